package subnet

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/doorbell-rdma/doorbell/sim/internal/clock"
	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/sim/internal/sm"
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/umad/smconf"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

func (r *rig) flap(link *fabric.Link) {
	var restore func()
	r.during(func() { restore = link.Cut() })
	r.during(restore)
}

func (r *rig) tables() (all []ib.Port) {
	for _, n := range r.Nodes {
		if n.Switch != nil {
			all = append(all, n.Switch.Linear...)
		}
	}
	return all
}

func TestAFlapTakesFewRequestsAndLeavesTheRoutes(t *testing.T) {
	for _, engine := range []smconf.Engine{smconf.MinHop, smconf.UpDown, smconf.FatTree} {
		r := managed(t, "fattree:8", sm.Config{Config: smconf.Config{Routing: smconf.Routing{Engines: []smconf.Engine{engine}}}})
		bringUp, tables := r.manager.Info().ActivityCount, r.tables()
		for _, p := range []*fabric.Port{r.port("host-5-1-1"), r.port("agg-3-0"), r.port("core-2")} {
			if engine != smconf.MinHop && p.Node.Switch != nil {
				continue
			}
			before := r.manager.Info().ActivityCount
			r.flap(p.Link)
			sent := r.manager.Info().ActivityCount - before
			if t.Logf("%v, %v: %d requests, and %d at first", engine, p, sent, bringUp); sent > bringUp/10 {
				t.Error("that is too many")
			}
			if !slices.Equal(tables, r.tables()) {
				t.Errorf("the routes differ after %v has come back", p)
			}
			r.checkAllReachable()
		}
	}
}

// distances returns how many links lie between a port's node and each that it can reach.
func distances(from *fabric.Port) map[*fabric.Node]int {
	found := map[*fabric.Node]int{from.Node: 0}
	for queue := []*fabric.Node{from.Node}; len(queue) > 0; queue = queue[1:] {
		for p := range queue[0].AllPorts {
			if p.Peer == nil || p.Phys != ib.PhysLinkUp {
				continue
			}
			if _, seen := found[p.Peer.Node]; !seen {
				found[p.Peer.Node], queue = found[p.Node]+1, append(queue, p.Peer.Node)
			}
		}
	}
	return found
}

func TestRoutesStayShortestAsLinksComeAndGo(t *testing.T) {
	for seed := range uint64(12) {
		r := managed(t, "fattree:4", sm.Config{Config: smconf.Config{LMC: uint8(seed % 2), QoS: seed%4 == 3}})
		random, cut := rand.New(rand.NewPCG(seed, 0)), []func(){}
		change := func() {
			if i := random.IntN(6); i < len(cut) {
				cut[i]()
				cut = slices.Delete(cut, i, i+1)
			} else {
				n := r.Nodes[random.IntN(len(r.Nodes))]
				cut = append(cut, n.Port(ib.Port(1+random.IntN(n.Ports))).Link.Cut())
			}
		}
		// Changes come all at once, or while the manager is dealing with the first.
		spread := []time.Duration{1, 300 * time.Microsecond, time.Millisecond}[seed%3]
		for step := range 60 {
			for range 1 + random.IntN(4) {
				r.Clock.After(&clock.Event{Fire: change}, time.Duration(random.Int64N(int64(spread))))
			}
			r.drain()
			managed := distances(r.manager.Port().End)
			if known := len(r.manager.Subnet.Nodes); known != len(managed) {
				t.Fatalf("seed %d, step %d: the manager knows %d nodes of %d", seed, step, known, len(managed))
			}
			for _, known := range r.manager.Subnet.Nodes {
				if n := r.node(known.Description.Description.String()); n.Switch != nil && !slices.Equal(known.Switch.Linear, n.Switch.Linear[:len(known.Switch.Linear)]) {
					t.Fatalf("seed %d, step %d: %v has another table than the manager thinks", seed, step, n)
				}
			}
			for _, from := range r.adapters() {
				if managed[from.Node] == 0 {
					continue
				}
				want := distances(from)
				for _, to := range r.adapters() {
					for i := range ib.LID(1) << to.LMC {
						if got := len(path(from, to.LID+i)); from != to && got != want[to.Node] {
							t.Fatalf("seed %d, step %d: %v to %v takes %d links, want %d", seed, step, from, to, got, want[to.Node])
						}
					}
				}
			}
		}
		if spread == 1 && r.warnings != nil {
			t.Errorf("seed %d: warnings %q", seed, r.warnings)
		}
	}
}

func TestASweepFindsWhatNoTrapReports(t *testing.T) {
	r := managed(t, "fattree:4", sm.Config{})
	far, flapping := r.port("host-3-1-1"), r.port("host-1-0-0").Link
	far.Link.Limit(ib.Width1x, 0)
	if r.flap(flapping); r.manager.Subnet.ByLID(far.LID).Info.LinkWidthActive != ib.Width1x {
		t.Error("the manager does not know that a link has narrowed")
	}
	right, info := far.SMLID, r.manager.Subnet.ByLID(far.LID).Info.Unchanged()
	info.SMLID = 99
	if r.ask(r.port("host-0-0-0"), far.LID, mad.New(mad.ClassSubnet, mad.Set, &info, 1)); far.SMLID != 99 {
		t.Fatal("the Set did nothing")
	}
	if r.flap(flapping); far.SMLID != right {
		t.Errorf("the port's SM LID is %d, want %d", far.SMLID, right)
	}
}

// BenchmarkFlap takes a link down and up. Read it beside its link=all line, the bring-up.
func BenchmarkFlap(b *testing.B) {
	b.Run("link=all", func(b *testing.B) {
		for b.Loop() {
			managed(b, "fattree:16", sm.Config{})
		}
	})
	for _, link := range [][2]string{{"host", "host-5-1-1"}, {"edge", "agg-3-0"}, {"core", "core-2"}} {
		b.Run("link="+link[0], func(b *testing.B) {
			r := managed(b, "fattree:16", sm.Config{})
			for flapping := r.port(link[1]).Link; b.Loop(); {
				r.flap(flapping)
			}
		})
	}
}
