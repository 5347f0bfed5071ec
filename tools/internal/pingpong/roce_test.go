package pingpong_test

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/sim/simtest"
	"github.com/doorbell-rdma/doorbell/tools/internal/cli/clitest"
	"github.com/doorbell-rdma/doorbell/tools/internal/pingpong"
	"github.com/doorbell-rdma/doorbell/umad/topo"
)

func TestOnRoCE(t *testing.T) {
	for _, kind := range []string{"rc", "uc", "ud", "srq"} {
		for flags, peer := range map[string]string{
			"--topology roce:2":        "::ffff:10.0.0.2",
			"--topology roce:2 -g 0":   "fe80::ff:fe00:2",
			"--topology roce:1+1":      "::ffff:10.0.1.2",
			"--topology roce:1+1 -g 3": "::ffff:10.0.1.2",
			"--topology roce:1+1 -g 5": "2001:db8:a00:100::2",
		} {
			t.Run(kind+" "+flags, func(t *testing.T) {
				clitest.Run(t, pingpong.Command(), strings.Fields(kind+" -c -n 40 "+flags)...).Prints("GID "+peer, "40 iters in")
			})
		}
	}
}

func TestRoCEMistakes(t *testing.T) {
	for args, phrases := range map[string][]string{
		"rc --topology roce:1+1 -g 2":  {"retry counter exceeded (12)", "RoCE v1 does not cross a router"},
		"rc --topology roce:1+1 -g 1":  {"neighbour resolution", "link-local"},
		"rc --topology roce:2 -g 9":    {"index 9", "empty"},
		"rc --topology roce:2 -m 4096": {"4096", "1024"},
		"ud --topology roce:2 -s 1025": {"port MTU (1024)"},
	} {
		t.Run(args, func(t *testing.T) {
			clitest.Run(t, pingpong.Command(), strings.Fields(args)...).Fails(1, phrases...)
		})
	}
}

// A path that loses only large packets lets a small pingpong pass.
func TestSwitchThatDropsOver400Bytes(t *testing.T) {
	play := func(size string, judge func(clitest.Result)) {
		synctest.Test(t, func(t *testing.T) {
			fabric := simtest.NewWith(t, sim.Config{Topology: must(topo.RoCE(2))})
			check(fabric.SetSwitchMTU("switch0", 400))
			ctx, stop := context.WithCancel(t.Context())
			served := make(chan struct{})
			go func() {
				defer close(served)
				clitest.Process{Local: fabric.Host(1), Context: ctx}.Run(t, pingpong.Command(), "rc", "-e", "-n", "20", "-s", size)
			}()
			synctest.Wait()
			result := clitest.Process{Local: fabric.Host(0)}.Run(t, pingpong.Command(), "rc", "-e", "-n", "20", "-s", size, "host1")
			stop()
			<-served
			judge(result)
		})
	}
	play("256", func(r clitest.Result) { r.Prints("20 iters in") })
	play("4096", func(r clitest.Result) { r.Fails(1, "Failed status transport retry counter exceeded (12) for wr_id 2") })
}
