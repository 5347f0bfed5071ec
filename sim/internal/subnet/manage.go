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

// Homes returns where the manager of each InfiniBand subnet runs, unless it is
// told otherwise: on the switch next to the subnet's first adapter, so that no
// host is special. Without a switch it is that adapter, and without an adapter
// the first switch.
func Homes(f *fabric.Fabric) (homes []*fabric.Port) {
	managed := map[int32]bool{0: true} // a port with no link is in no subnet
	for _, switches := range []bool{false, true} {
		for _, n := range f.Nodes {
			if n.LinkLayer != ib.InfiniBand || (n.Switch != nil) != switches {
				continue
			}
			for p := range n.AllPorts {
				if managed[p.Subnet] {
					continue
				}
				if !switches && p.Peer.Node.Switch != nil {
					p = p.Peer.Node.Port(0)
				}
				homes, managed[p.Subnet] = append(homes, p), true
			}
		}
	}
	return homes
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
