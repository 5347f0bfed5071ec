package subnet

import (
	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/sim/internal/mads"
	"github.com/doorbell-rdma/doorbell/sim/internal/sa"
	"github.com/doorbell-rdma/doorbell/sim/internal/sm"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// Management is a subnet manager and its SA.
type Management struct {
	*sm.Manager
	sa *sa.Server
}

// Home returns where a manager runs unless it is told otherwise: on the switch
// next to the first linked adapter, so that no host is special. Without one it
// is that adapter, or else the first node. It is nil if the fabric has no InfiniBand.
func Home(f *fabric.Fabric) (home *fabric.Port) {
	for _, n := range f.Nodes {
		for p := range n.AllPorts {
			switch {
			case n.LinkLayer != ib.InfiniBand:
			case n.Switch == nil && p.Peer != nil && p.Peer.Node.Switch != nil:
				return p.Peer.Node.Port(0)
			case n.Switch == nil && p.Peer != nil:
				return p
			case home == nil:
				home = p
			}
		}
	}
	return home
}

// Manage is Start, and runs the first sweep to the end at CPU speed. It does not
// wait for later ones, since a flapping link may ask for them without end.
func Manage(home *fabric.Port, config sm.Config) (*Management, error) {
	m, err := Start(home, config)
	if err == nil {
		home.Node.Fabric.Clock.Settle(func() bool { return m.Swept() || !m.Busy() })
	}
	return m, err
}

// Start starts management on an end port.
func Start(home *fabric.Port, config sm.Config) (*Management, error) {
	manager, err := sm.Start(mads.Of(home), config)
	if err != nil {
		return nil, err
	}
	server, err := sa.Start(manager)
	if err != nil {
		manager.Stop()
		return nil, err
	}
	return &Management{manager, server}, nil
}

// Stop ends both. Ports keep what they were given.
func (m *Management) Stop() {
	m.sa.Stop()
	m.Manager.Stop()
}
