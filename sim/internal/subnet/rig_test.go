package subnet

import (
	"slices"
	"testing"
	"time"

	"github.com/doorbell-rdma/doorbell/sim/internal/clock"
	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/sim/internal/mads"
	"github.com/doorbell-rdma/doorbell/sim/internal/sm"
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// rig is a fabric whose lock the test holds.
type rig struct {
	testing.TB
	*fabric.Fabric
	manager  *Management
	warnings []string
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func build(t testing.TB, g *topo.Graph) *rig {
	r := &rig{TB: t, Fabric: fabric.New(clock.New(1))}
	r.Clock.Lock()
	t.Cleanup(func() { r.Clock.Close(); r.Clock.Unlock() })
	if err := Build(r.Fabric, g); err != nil {
		t.Fatal(err)
	}
	return r
}

func (r *rig) manage(config sm.Config) *rig {
	config.Warn = func(err error) { r.warnings = append(r.warnings, err.Error()) }
	r.manager = must(Manage(Homes(r.Fabric)[0], config))
	return r
}

func managed(t testing.TB, spec string, config sm.Config) *rig {
	return build(t, must(topo.Generate(spec))).manage(config)
}

// drain runs until nothing is left to happen.
func (r *rig) drain() { r.Clock.Settle(func() bool { return false }) }

// during calls f from an event, so that the timers it sets run at CPU speed too.
func (r *rig) during(f func()) {
	r.Clock.After(&clock.Event{Fire: f}, 0)
	r.drain()
}

func (r *rig) node(name string) *fabric.Node {
	return r.Nodes[slices.IndexFunc(r.Nodes, func(n *fabric.Node) bool { return n.Description == name })]
}

func (r *rig) port(name string) *fabric.Port { return r.node(name).Port(1) }

// ask sends a request and returns its answer, or nil after a timeout.
func (r *rig) ask(from *fabric.Port, to ib.LID, m mad.Message) (answer mad.Message) {
	agent := must(mads.Of(from).Register(mads.Registration{QPN: m.Class().QPN(), RMPPVersion: 1}))
	defer agent.Close()
	r.during(func() {
		_ = agent.Send(mads.Address{LID: to, QPN: m.Class().QPN()}, m, mads.Wait{
			Timeout: time.Second,
			Done: func(_ mads.Address, m mad.Message, err error) {
				if err == nil {
					answer = slices.Clone(m)
				}
			},
		})
	})
	return answer
}

// path follows the forwarding tables, and returns the ports that a packet
// leaves by, or nil if it does not arrive.
func path(from *fabric.Port, to ib.LID) (ports []*fabric.Port) {
	for out := from; out != nil && out.State == ib.PortActive && len(ports) < 64; {
		ports = append(ports, out)
		n := out.Peer.Node
		if out.Peer.Owns(to) {
			return ports
		}
		if n.Switch == nil || to > n.Switch.LinearTop {
			break
		}
		out = n.Port(n.Switch.Linear[to])
	}
	return nil
}

func (r *rig) adapters() (ports []*fabric.Port) {
	for _, n := range r.Nodes {
		for p := range n.AllPorts {
			if n.Switch == nil && p.Phys == ib.PhysLinkUp {
				ports = append(ports, p)
			}
		}
	}
	return ports
}

func (r *rig) checkAllReachable() {
	r.Helper()
	for _, from := range r.adapters() {
		for _, to := range r.adapters() {
			for i := range ib.LID(1) << to.LMC {
				if from != to && path(from, to.LID+i) == nil {
					r.Fatalf("%v (%v) does not reach %v at LID %d; warnings %q", from, from.State, to, to.LID+i, r.warnings)
				}
			}
		}
	}
}
