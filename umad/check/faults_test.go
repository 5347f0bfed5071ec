package check_test

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/umad"
	"github.com/doorbell-rdma/doorbell/umad/check"
	"github.com/doorbell-rdma/doorbell/umad/inspect"
	"github.com/doorbell-rdma/doorbell/umad/snapshot"
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

func TestWrongSettingsOutlastASweepAndEndWithTheFault(t *testing.T) {
	g, _ := topo.Star(4)
	a, b, spare, hub := g.Nodes[1].Port(1), g.Nodes[2].Port(1), g.Nodes[3].Port(1), g.Nodes[4]
	for want, fault := range map[string]sim.Fault{
		"stuck-link": sim.StuckInInit(a), "moved-link": sim.SwapCables(a, b), "link-errors": sim.RaiseCounter(a, inspect.RcvErrors, 10),
		"duplicate-lid": sim.DuplicateLID(a, b), "duplicate-guid": sim.DuplicateGUID(a, b), "pkey": sim.WrongPKey(a, 0x8001),
		"unreachable": sim.Misroute(hub, a, 255), "two-masters": sim.StrayMaster(a), "mixed-firmware": sim.OldFirmware(a.Node),
		"slow-link": sim.Slow(a, ib.Width2x, ib.FDR10),
	} {
		synctest.Test(t, func(t *testing.T) {
			fabric, _ := sim.New(sim.Config{Topology: g})
			defer fabric.Close()
			port, _ := umad.Open(fabric.Host(0), umad.Config{})
			defer port.Close()
			injection, err := fabric.Inject(fault)
			if err != nil {
				t.Fatal(err)
			}
			judge := func() []check.Finding {
				time.Sleep(5 * time.Second)
				subnet, err := snapshot.Read(t.Context(), port, snapshot.Config{})
				if err != nil {
					t.Fatal(err)
				}
				return check.Fabric(subnet, &snapshot.Snapshot{Graph: g})
			}
			_, _ = fabric.Inject(sim.Cut(spare).For(time.Millisecond)) // which makes the manager sweep
			if found := judge(); found[0].Check != want {
				t.Errorf("want %s, found %v", want, found)
			}
			injection.Stop()
			if found := judge(); !check.OK(found) {
				t.Errorf("after %s has ended: %v", want, found)
			}
		})
	}
}

func TestWrongSettingsAreVetted(t *testing.T) {
	g, _ := topo.Star(2)
	a, b, hub := g.Nodes[0].Port(1), g.Nodes[1].Port(1), g.Nodes[2]
	fabric, _ := sim.New(sim.Config{Topology: g})
	defer fabric.Close()
	for want, fault := range map[string]sim.Fault{
		"are on one cable": sim.SwapCables(a, a.Peer), "same switch": sim.DuplicateLID(a.Peer, b.Peer), "both ports are on": sim.DuplicateGUID(a, a),
		"not an InfiniBand switch": sim.Misroute(a.Node, b, 1), "has no port 9": sim.Misroute(hub, b, 9), "manager already": sim.StrayMaster(a.Peer),
		"takes only the counters": sim.SaturateCounter(a, inspect.XmitData), "grows by more than 0": sim.RaiseCounter(a, inspect.XmitWait, 0),
		"the port is nil": sim.StuckInInit(nil),
	} {
		if _, err := fabric.Inject(fault); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

// Nothing but the check itself crosses these links.
func TestAnIdleLinkThatDamagesPacketsIsNamed(t *testing.T) {
	g := generate("fattree:4")
	for name, rate := range map[string]float64{"agg-1-0:3": 0.05, "host-2-0-0:1": 0.2} {
		bad := portAt(g, name)
		for seed := range uint64(4) {
			s := take(t, sim.Config{Topology: g, Seed: seed}, sim.Corrupt(sim.Packets{Link: bad}).Rate(rate))
			expect(t, check.Fabric(s, nil), fmt.Sprintf("error: link-errors: The link ...%v", bad))
		}
	}
}
