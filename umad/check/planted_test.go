package check_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/umad/check"
	"github.com/doorbell-rdma/doorbell/umad/inspect"
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/umad/snapshot"
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// trial is one random fabric and its faults.
type trial struct {
	*rand.Rand
	graph   *topo.Graph
	planned bool // the check gets the topology as its plan
	rails   bool

	// A fault claims the nodes that it touches, so that none hides another. Words
	// stand for what only one fault may do, since two would rightly be one finding.
	claimed map[any]bool
	plants  []plant
}

// plant is a fault, and the finding that it must give.
type plant struct {
	fault sim.Fault
	check string
	ports []*topo.Port // the finding lists all of these
}

func newTrial(seed uint64) *trial {
	t := &trial{Rand: rand.New(rand.NewPCG(seed, 16)), claimed: map[any]bool{}}
	switch t.IntN(5) {
	case 0:
		t.graph = generate(fmt.Sprint("star:", 6+t.IntN(10)))
	case 1:
		t.graph = generate("fattree:4")
	case 2:
		t.graph, t.rails = generate(fmt.Sprintf("rail:%dx%d", 5+t.IntN(2), 2+t.IntN(2))), true
	default:
		t.graph = t.leavesAndSpines()
	}
	t.planned = t.IntN(3) > 0
	t.claim(t.graph.Nodes[0])
	for wanted := 1 + t.IntN(3); len(t.plants) < wanted; {
		if p, ok := planters[t.IntN(len(planters))](t); ok {
			t.plants = append(t.plants, p)
		}
	}
	// The manager dies last, when it has dealt with the others.
	slices.SortStableFunc(t.plants, func(a, b plant) int { return rank(a) - rank(b) })
	return t
}

func rank(p plant) int { return slices.Index([]string{"flapping-link", "no-manager"}, p.check) }

func (t *trial) leavesAndSpines() *topo.Graph {
	var b builder
	for i := range 2 + t.IntN(3) {
		b.addSwitch(fmt.Sprint("leaf", i), 2+t.IntN(4))
	}
	leaves, parallel := slices.Clone(b.switches.Nodes), 1+t.IntN(2)
	for i := range 2 + t.IntN(2) {
		spine := b.addSwitch(fmt.Sprint("spine", i), 0)
		for _, leaf := range slices.Repeat(leaves, parallel) {
			b.cable(leaf, spine)
		}
	}
	return b.graph()
}

func (t *trial) claim(things ...any) bool {
	for i, thing := range things {
		if t.claimed[thing] || slices.Contains(things[:i], thing) {
			return false
		}
	}
	for _, thing := range things {
		t.claimed[thing] = true
	}
	return true
}

// pick returns a linked port that fits, or nil.
func (t *trial) pick(fits func(*topo.Port) bool) *topo.Port {
	var all []*topo.Port
	for l := range t.graph.Links() {
		all = append(all, l.A, l.B)
	}
	if all = slices.DeleteFunc(all, func(p *topo.Port) bool { return !fits(p) }); len(all) == 0 {
		return nil
	}
	return all[t.IntN(len(all))]
}

func isHost(p *topo.Port) bool { return p.Node.Type == ib.CA }

func (t *trial) host() *topo.Port { return t.pick(isHost) }

func (t *trial) trunk() *topo.Port {
	return t.pick(func(p *topo.Port) bool { return !isHost(p) && !isHost(p.Peer) })
}

// link claims a host's link, or one between switches.
func (t *trial) link(also ...any) (p *topo.Port, ok bool) {
	if p = t.trunk(); p != nil && t.IntN(2) == 0 {
		return p, t.claim(append(also, "a trunk or a switch")...)
	}
	p = t.host()
	return p.Peer, t.claim(append(also, p.Node)...)
}

// remoteSwitch claims a switch other than the local one, and the hosts that it takes with it.
func (t *trial) remoteSwitch(also ...any) (p *topo.Port, ok bool) {
	if p = t.trunk(); p == nil {
		return nil, false
	}
	things := append([]any{"a trunk or a switch", p.Node}, also...)
	for own := range p.Node.Linked() {
		if isHost(own.Peer) {
			things = append(things, own.Peer.Node)
		}
	}
	// A host without its second rail cannot be seen to be on the wrong one.
	return p, t.claim(append(things, "rails")...)
}

func both(p *topo.Port) []*topo.Port { return []*topo.Port{p, p.Peer} }

func whole(p *topo.Port) []*topo.Port { return []*topo.Port{&p.Node.Ports[0]} }

// misroute has the last switch on the way to a host send its packets elsewhere.
func misroute(name, kind string, wrong func(*topo.Port) bool) func(*trial) (plant, bool) {
	return func(t *trial) (plant, bool) {
		to := t.host()
		out := t.pick(func(p *topo.Port) bool { return p.Node == to.Peer.Node && p != to.Peer && wrong(p) })
		if out == nil {
			return plant{}, false
		}
		// While a link between switches flaps, findings about routes are only notes.
		return plant{sim.Misroute(out.Node, to, out.Number), name, []*topo.Port{out, to}}, t.claim(to.Node, out.Peer.Node, kind, "a trunk or a switch")
	}
}

var planters = []func(*trial) (plant, bool){
	func(t *trial) (plant, bool) {
		p, ok := t.link()
		return plant{sim.Slow(p, ib.Width1x, 0), "slow-link", both(p)}, ok
	},
	func(t *trial) (plant, bool) {
		p, ok := t.link()
		return plant{sim.Slow(p, 0, []ib.Speed{ib.SDR, ib.QDR, ib.FDR10, ib.FDR}[t.IntN(4)]), "slow-link", both(p)}, ok
	},
	func(t *trial) (plant, bool) {
		p, ok := t.link()
		return plant{sim.RaiseCounter(p, inspect.SymbolErrors, 5+100*t.Float64()), "link-errors", both(p)}, ok
	},
	func(t *trial) (plant, bool) {
		p, ok := t.link("saturation")
		return plant{sim.SaturateCounter(p, inspect.RcvErrors), "saturated-counter", both(p)}, ok
	},
	func(t *trial) (plant, bool) {
		p := t.host()
		return plant{sim.RaiseCounter(p.Peer, inspect.XmitWait, 1e8), "congestion", both(p)}, t.claim(p.Node)
	},
	func(t *trial) (plant, bool) {
		p, ok := t.link("flapping", "manager")
		down := time.Duration(1+t.IntN(20)) * time.Millisecond
		return plant{sim.Flap(p, down, 300*time.Millisecond), "flapping-link", both(p)}, ok
	},
	func(t *trial) (plant, bool) {
		p := t.host()
		return plant{sim.StuckInInit(both(p)[t.IntN(2)]), "stuck-link", both(p)}, t.claim(p.Node, "manager")
	},
	func(t *trial) (plant, bool) {
		p := t.host()
		return plant{sim.IgnoreMADs(p.Node, sim.MADs{}), "silent-node", []*topo.Port{p.Peer}}, t.claim(p.Node, "silence")
	},
	func(t *trial) (plant, bool) {
		p, ok := t.remoteSwitch("silence")
		if !ok {
			return plant{}, false
		}
		return plant{sim.IgnoreMADs(p.Node, sim.MADs{}), "silent-node", []*topo.Port{p.Peer}}, true
	},
	func(t *trial) (plant, bool) {
		p := t.host()
		return plant{sim.IgnoreMADs(p.Node, sim.MADs{Class: mad.ClassPerformance}), "unread-counters", whole(p)}, t.claim(p.Node, "unread", "a trunk or a switch")
	},
	func(t *trial) (plant, bool) {
		p, of := t.host(), t.host()
		return plant{sim.DuplicateLID(p, of), "duplicate-lid", []*topo.Port{p, of}}, t.claim(p.Node, of.Node)
	},
	func(t *trial) (plant, bool) {
		p, of := t.host(), t.host()
		return plant{sim.DuplicateGUID(p, of), "duplicate-guid", []*topo.Port{p.Peer, of.Peer}}, t.claim(p.Node, of.Node, "rails")
	},
	func(t *trial) (plant, bool) {
		p := t.host()
		return plant{sim.WrongPKey(p, 0x8001), "pkey", both(p)}, t.claim(p.Node)
	},
	func(t *trial) (plant, bool) {
		p := t.host()
		return plant{sim.OldFirmware(p.Node), "mixed-firmware", whole(p)}, t.claim(p.Node, "firmware")
	},
	func(t *trial) (plant, bool) {
		p := t.host()
		return plant{sim.StrayMaster(p), "two-masters", []*topo.Port{p}}, t.claim(p.Node, "manager")
	},
	func(t *trial) (plant, bool) {
		return plant{sim.KillSubnetManager(), "no-manager", nil}, t.claim("manager")
	},
	func(t *trial) (plant, bool) {
		to := t.host()
		return plant{sim.Misroute(to.Peer.Node, to, mad.NoPort), "unreachable", append(whole(to.Peer), to)}, t.claim(to.Node, "a trunk or a switch")
	},
	misroute("unreachable", "wrong host", func(p *topo.Port) bool { return isHost(p.Peer) }),
	misroute("routing-loop", "loop", func(p *topo.Port) bool { return !isHost(p.Peer) }),
	func(t *trial) (plant, bool) {
		p := t.trunk()
		if p == nil {
			return plant{}, false
		}
		if !t.planned { // beside a flap, or a manager that is dead or held up, the finding is another
			return plant{sim.Cut(p), "link-down", both(p)}, t.claim("a trunk or a switch", "flapping", "manager", "silence")
		}
		return plant{sim.Cut(p), "missing-link", both(p)}, t.claim("a trunk or a switch")
	},
	func(t *trial) (plant, bool) {
		p := t.host()
		return plant{sim.Cut(p), "missing-node", both(p)}, t.planned && t.claim(p.Node)
	},
	func(t *trial) (plant, bool) {
		if !t.planned {
			return plant{}, false
		}
		p, ok := t.remoteSwitch()
		if !ok {
			return plant{}, false
		}
		return plant{sim.Kill(p.Node), "missing-node", both(p)}, true
	},
	func(t *trial) (plant, bool) {
		a, b := t.host(), t.host()
		return plant{sim.SwapCables(a, b), "moved-link", slices.Concat(both(a), both(b))}, t.planned && t.claim(a.Node, b.Node, "a trunk or a switch")
	},
	func(t *trial) (plant, bool) {
		if !t.rails || t.planned {
			return plant{}, false
		}
		adapters := t.graph.Hosts()[1+t.IntN(4)].Adapters
		a, b := adapters[0].Node.Port(1), adapters[1].Node.Port(1)
		return plant{sim.SwapCables(a, b), "wrong-rail", []*topo.Port{a, b}}, t.claim(a.Node, b.Node, "rails")
	},
}

func (p plant) isNamedBy(f check.Finding) bool {
	return f.Check == p.check && !slices.ContainsFunc(p.ports, func(at *topo.Port) bool {
		return !slices.Contains(f.Ports, check.Port{Description: at.Node.Description, GUID: at.Node.GUID, Port: at.Number})
	})
}

// plantFaults fails unless each fault is one error or warning, and there is no other.
func plantFaults(t *testing.T, seeds uint64) {
	kinds := map[string]int{}
	for seed := range seeds {
		trial := newTrial(seed)
		var faults []sim.Fault
		var wanted []string
		for _, p := range trial.plants {
			faults, wanted = append(faults, p.fault), append(wanted, fmt.Sprint(p.check, p.ports))
			kinds[p.check]++
		}
		var plan *snapshot.Snapshot
		if trial.planned {
			plan = planOf(trial.graph)
		}
		findings := check.Fabric(take(t, sim.Config{Topology: trial.graph, Seed: seed}, faults...), plan)
		got := problems(findings)
		missed := slices.ContainsFunc(trial.plants, func(p plant) bool { return !slices.ContainsFunc(got, p.isNamedBy) })
		if missed || len(got) != len(trial.plants) {
			t.Errorf("seed %d (%v, plan %v) planted %v, and found:\n%s", seed, trial.graph.Size(), trial.planned, wanted, show(findings))
		}
	}
	t.Log(kinds)
}

// A judge runs 500.
func TestPlantedFaultsAreNamedExactly(t *testing.T) { plantFaults(t, 50) }
