package sim_test

import (
	"io/fs"
	"strings"
	"testing"

	"github.com/doorbell-rdma/doorbell/sim"
)

func TestTheLatestFaultOnASettingCountsAndTheLastGivesItBack(t *testing.T) {
	for file, c := range map[string]struct {
		faults func(bench) [2]sim.Fault
		right  string
		wrong  [2]string
	}{
		"ports/1/pkeys/0": {func(f bench) [2]sim.Fault {
			return [2]sim.Fault{sim.WrongPKey(f.port(0), 0x8001), sim.WrongPKey(f.port(0), 0x8002)}
		}, "0xffff", [2]string{"0x8001", "0x8002"}},
		"device/current_link_width": {func(f bench) [2]sim.Fault {
			return [2]sim.Fault{sim.SlowSlot(f.Host(0), 4, 0), sim.SlowSlot(f.Host(0), 1, 0)}
		}, "16", [2]string{"4", "1"}},
	} {
		for stopsFirst := range 2 {
			onBench(t, "pair", func(t *testing.T, f bench) {
				expect := func(when, want string) {
					if now := strings.TrimSpace(string(got(fs.ReadFile(f.Host(0).Sysfs(), "class/infiniband/mlx5_0/"+file)))); now != want {
						t.Errorf("%s is %s %s, want %s", file, now, when, want)
					}
				}
				faults := c.faults(f)
				injected := [2]*sim.Injection{f.inject(faults[0]), f.inject(faults[1])}
				check(t, f.SetSubnetManager(sim.SubnetManager{}))
				expect("under both faults", c.wrong[1])
				injected[stopsFirst].Stop()
				expect("under one", c.wrong[1-stopsFirst])
				injected[1-stopsFirst].Stop()
				expect("under none", c.right)
			})
		}
	}
}
