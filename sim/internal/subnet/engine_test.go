package subnet

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/sim/internal/sm"
	"github.com/doorbell-rdma/doorbell/umad/smconf"
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

const firstSwitch ib.GUID = 0x1000

// cabled returns switches with one adapter each, and the given cables between them.
func cabled(switches int, cables ...[2]int) *topo.Graph {
	g := &topo.Graph{}
	for i := range switches {
		g.AddNode(ib.Switch, firstSwitch+ib.GUID(i), fmt.Sprint("switch", i), 24)
	}
	free := func(n *topo.Node) *topo.Port {
		return &n.Ports[1+slices.IndexFunc(n.Ports[1:], func(p topo.Port) bool { return p.Peer == nil })]
	}
	for i := range switches {
		host := g.AddNode(ib.CA, 0x2000+ib.GUID(i)<<4, fmt.Sprint("host", i), 1)
		must(0, topo.Connect(free(host), free(g.Nodes[i]), ib.Width4x, ib.EDR))
	}
	for _, c := range cables {
		must(0, topo.Connect(free(g.Nodes[c[0]]), free(g.Nodes[c[1]]), ib.Width4x, ib.EDR))
	}
	return g
}

func ring(switches int) *topo.Graph {
	var cables [][2]int
	for i := range switches {
		cables = append(cables, [2]int{i, (i + 1) % switches})
	}
	return cabled(switches, cables...)
}

// withoutTrunk returns a fabric that lacks its first cable between switches.
func withoutTrunk(spec string) *topo.Graph {
	g := must(topo.Generate(spec))
	for l := range g.Links() {
		if l.A.Node.Type == ib.Switch && l.B.Node.Type == ib.Switch {
			l.A.Peer, l.B.Peer = nil, nil
			break
		}
	}
	return g
}

func routed(t testing.TB, g *topo.Graph, engines string, roots ...ib.GUID) *rig {
	routing := smconf.Routing{Roots: roots}
	for name := range strings.FieldsSeq(engines) {
		routing.Engines = append(routing.Engines, smconf.Engine(name))
	}
	r := build(t, g).manage(sm.Config{Config: smconf.Config{Routing: routing}})
	r.checkAllReachable()
	return r
}

// hasCreditLoop looks for a cycle of ports, each of which waits for the next.
func (r *rig) hasCreditLoop() bool {
	next := map[*fabric.Port][]*fabric.Port{}
	for _, from := range r.adapters() {
		for _, to := range r.adapters() {
			ports := path(from, to.LID)
			for i := 1; i < len(ports); i++ {
				next[ports[i-1]] = append(next[ports[i-1]], ports[i])
			}
		}
	}
	open := map[*fabric.Port]bool{}
	var loops func(p *fabric.Port) bool
	loops = func(p *fabric.Port) bool {
		if on, seen := open[p]; seen {
			return on
		}
		open[p] = true
		open[p] = slices.ContainsFunc(next[p], loops)
		return open[p]
	}
	return slices.ContainsFunc(r.adapters(), loops)
}

func TestUpDownEndsCreditLoops(t *testing.T) {
	if !routed(t, ring(5), "minhop").hasCreditLoop() || routed(t, ring(5), "updn", firstSwitch).hasCreditLoop() {
		t.Error("a ring must loop under minhop, and not under updn")
	}
	for seed := range uint64(40) {
		random := rand.New(rand.NewPCG(seed, 0))
		switches := 3 + random.IntN(10)
		var cables [][2]int
		for i := 1; i < switches; i++ {
			cables = append(cables, [2]int{i, random.IntN(i)})
			if other := random.IntN(switches); other != i {
				cables = append(cables, [2]int{i, other})
			}
		}
		if r := routed(t, cabled(switches, cables...), "updn", firstSwitch+ib.GUID(random.IntN(switches))); r.hasCreditLoop() || r.warnings != nil {
			t.Errorf("seed %d: a credit loop, or warnings %q", seed, r.warnings)
		}
	}
}

// In a shift, each host sends to the one that is a fixed number of places on.
func TestFatTreeSharesNoLinkInAnyShift(t *testing.T) {
	for _, spec := range []string{"fattree:4", "fattree:6"} {
		r := routed(t, must(topo.Generate(spec)), "ftree")
		hosts := r.adapters()
		for shift := 1; shift < len(hosts); shift++ {
			used := map[*fabric.Port]bool{}
			for i, from := range hosts {
				for _, p := range path(from, hosts[(i+shift)%len(hosts)].LID) {
					if used[p] {
						t.Fatalf("%s, shift %d: %v carries two flows", spec, shift, p)
					}
					used[p] = true
				}
			}
		}
		if r.hasCreditLoop() || r.warnings != nil {
			t.Errorf("%s: a credit loop, or warnings %q", spec, r.warnings)
		}
	}
}

func TestEnginesThatDoNotFitSayWhy(t *testing.T) {
	for _, tc := range []struct {
		graph         *topo.Graph
		engines       string
		roots         []ib.GUID
		because, used string
	}{
		{ring(5), "updn", nil, "no switch is equally far", "minhop"},
		{ring(5), "updn", []ib.GUID{1}, "names none of the switches", "minhop"},
		{ring(5), "ftree updn", []ib.GUID{firstSwitch}, "on different levels", "updn"},
		{ring(5), "ftree", nil, "this subnet has 1", "minhop"},
		{must(topo.Generate("pair")), "ftree", nil, "fewer than two switches", "minhop"},
		{withoutTrunk("fattree:4"), "ftree updn", nil, "not cabled alike", "updn"},
	} {
		got := routed(t, tc.graph, tc.engines, tc.roots...).warnings
		if len(got) != 1 || !strings.Contains(got[0], tc.because) || !strings.Contains(got[0], tc.used+" routes the subnet") {
			t.Errorf("%s: %q, want %q and %s", tc.engines, got, tc.because, tc.used)
		}
	}
}
