package subnet

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/doorbell-rdma/doorbell/sim/internal/clock"
	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/sim/internal/mads"
	"github.com/doorbell-rdma/doorbell/sim/internal/sm"
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/umad/smconf"
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

func TestFatTreeRoutesAreShortestAndBalanced(t *testing.T) {
	for _, lmc := range []uint8{0, 2} {
		r := managed(t, "fattree:6", sm.Config{Config: smconf.Config{LMC: lmc}})
		r.checkAllReachable()
		load := map[*fabric.Port]int{}
		for _, from := range r.adapters() {
			for _, to := range r.adapters() {
				a, b, want := from.Node.Description, to.Node.Description, 6
				if a[:len("host-0-0")] == b[:len("host-0-0")] {
					want = 2
				} else if a[:len("host-0")] == b[:len("host-0")] {
					want = 4
				}
				for i := range ib.LID(1) << lmc {
					hops := path(from, to.LID+i)
					if len(hops) != want || to.LMC != lmc {
						t.Fatalf("%s to %s takes %d links, want %d; LMC %d", a, b, len(hops), want, to.LMC)
					}
					for _, p := range hops {
						load[p]++
					}
				}
			}
		}
		for _, n := range r.Nodes {
			for p := range n.AllPorts {
				// 9 hosts of a pod send to 45 others over 9 links.
				if want := 45 << lmc; strings.HasPrefix(n.Description, "agg") && p.Number > 3 && load[p] != want {
					t.Fatalf("LMC %d: %v carries %d routes, want %d", lmc, p, load[p], want)
				}
			}
		}
	}
}

func TestWithoutAManagerPortsStayInInit(t *testing.T) {
	r := build(t, topo.Pair())
	r.drain()
	if p := r.port("host0"); p.State != ib.PortInit || p.LID != 0 || p.SMLID != 0 {
		t.Errorf("state %v, LID %d, SM LID %d", p.State, p.LID, p.SMLID)
	}
}

func TestOddFabrics(t *testing.T) {
	var backToBack, looped topo.Graph
	a, b := backToBack.AddNode(ib.CA, 0x10, "a", 2), backToBack.AddNode(ib.CA, 0x20, "b", 1)
	looped = *topo.Pair()
	hub := looped.Nodes[2]
	twoPorts := looped.AddNode(ib.CA, 0x30, "two ports", 2)
	for _, link := range [][2]*topo.Port{
		{a.Port(2), b.Port(1)}, {hub.Port(7), hub.Port(8)}, {hub.Port(3), twoPorts.Port(1)}, {hub.Port(4), twoPorts.Port(2)},
	} {
		if err := topo.Connect(link[0], link[1], ib.Width4x, ib.NDR); err != nil {
			t.Fatal(err)
		}
	}
	for _, g := range []*topo.Graph{&backToBack, &looped, must(topo.Star(254))} {
		r := build(t, g).manage(sm.Config{Config: smconf.Config{QoS: true}})
		if r.checkAllReachable(); r.warnings != nil {
			t.Errorf("warnings: %q", r.warnings)
		}
	}
}

func TestRecordedLIDsAreKept(t *testing.T) {
	g := must(topo.Star(4))
	for i, lid := range []ib.LID{700, 700, 7, 0} {
		g.Nodes[i].Ports[1].LID = lid
	}
	r := build(t, g)
	managers := NewManagers(r.Fabric, g)
	if err := managers.Replace(Config{Each: sm.Config{Config: smconf.Config{LMC: 1}}}); err != nil {
		t.Fatal(err)
	}
	r.manager = managers.all[0].running
	r.checkAllReachable()
	var got []ib.LID
	for _, p := range r.adapters() {
		got = append(got, p.LID)
	}
	if want := []ib.LID{700, 2, 4, 6}; !slices.Equal(got, want) {
		t.Errorf("LIDs %v, want %v", got, want)
	}
}

func TestRunningOutOfLIDsWarns(t *testing.T) {
	r := managed(t, "fattree:12", sm.Config{Config: smconf.Config{LMC: 7}})
	if len(r.warnings) != 1 || !strings.Contains(r.warnings[0], "LIDs ran out") || r.Nodes[0].Port(1).State != ib.PortActive {
		t.Errorf("warnings %q", r.warnings)
	}
}

func TestTrapBringsNewRoutes(t *testing.T) {
	r := managed(t, "fattree:4", sm.Config{})
	far := r.port("host-3-1-1")
	lid, tables := far.LID, slices.Clone(r.node("core-0").Switch.Linear)
	for _, link := range []*fabric.Link{r.node("agg-3-0").Port(1).Link, r.node("agg-2-1").Port(3).Link, far.Link, r.port("host-0-0-0").Link} {
		var restore func()
		r.during(func() { restore = link.Cut() })
		r.checkAllReachable()
		r.during(restore)
		r.checkAllReachable()
	}
	if far.LID != lid || !slices.Equal(tables, r.node("core-0").Switch.Linear) {
		t.Errorf("with every link back, LID %d is %d, or the routes differ", lid, far.LID)
	}
}

func TestSweepSurvivesLoss(t *testing.T) {
	r := build(t, must(topo.FatTree(4)))
	r.Fault = func(fabric.Crossing) fabric.Verdict { return fabric.Verdict{Drop: r.Clock.Rand().IntN(200) == 0} }
	r.during(func() { r.manager = &Management{Manager: must(sm.Start(mads.Of(Homes(r.Fabric)[0]), sm.Config{}))} })
	r.checkAllReachable()
}

func TestTroubledNodeCostsOneWarning(t *testing.T) {
	for want, ignore := range map[string]bool{
		`"host1" at route 0,2 refused Set(SLtoVLMappingTable): status 0x001c invalid attribute or modifier value`: false,
		`"host1" at route 0,2 did not answer Set(SLtoVLMappingTable)`:                                             true,
	} {
		r := build(t, must(topo.Star(3)))
		mads.Of(r.port("host1")).Interfere = func(m mad.Message) (mad.Status, bool) {
			if m.AttributeID() != mad.AttrSLtoVLMappingTable {
				return 0, false
			}
			return mad.StatusInvalidValue, ignore
		}
		r.manage(sm.Config{Config: smconf.Config{QoS: true}})
		if !slices.Equal(r.warnings, []string{want}) || path(r.port("host0"), r.port("host2").LID) == nil {
			t.Errorf("warnings %q, want %q; host2 is %v", r.warnings, want, r.port("host2").State)
		}
	}
}

func TestStoppedManagerLeavesPortsAndFallsIdle(t *testing.T) {
	r := managed(t, "star:3", sm.Config{})
	r.during(func() {
		r.manager.Sweep()
		r.manager.Stop()
		r.port("host2").Link.Retrain()
	})
	if a, c := r.port("host0").State, r.port("host2").State; a != ib.PortActive || c != ib.PortInit {
		t.Errorf("host0 is %v and host2 %v", a, c)
	}
	r.manage(sm.Config{}).checkAllReachable()
}

func BenchmarkBringUp(b *testing.B) {
	for _, spec := range []string{"pair", "fattree:14", "fattree:24"} {
		b.Run(fmt.Sprint("topology=", spec), func(b *testing.B) {
			g := must(topo.Generate(spec))
			b.ReportAllocs()
			for b.Loop() {
				f := fabric.New(clock.New(1))
				f.Clock.Lock()
				if err := Build(f, g); err != nil {
					b.Fatal(err)
				}
				must(Manage(Homes(f)[0], sm.Config{}))
				f.Clock.Close()
				f.Clock.Unlock()
			}
		})
	}
}
