package sim

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"syscall"

	"github.com/doorbell-rdma/doorbell/sim/internal/ethernet"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// Interface is the network interface of a RoCE port. Its methods do what an
// administrator does with ip(8), and programs see the events that Linux raises.
type Interface struct {
	host *Host
	nic  *ethernet.Interface
}

// Interface returns the network interface of one of the selected adapter's
// ports, which must be Ethernet.
func (h *Host) Interface(port ib.Port) (*Interface, error) {
	if port < 1 || int(port) > len(h.adapter.Ports) {
		return nil, fmt.Errorf("sim: %s has no port %d: %w", h.name, port, syscall.EINVAL)
	}
	if h.node.IsEFA() {
		return nil, fmt.Errorf("sim: %v is an EFA, whose address and MTU are fixed: %w", h, syscall.ENODEV)
	}
	nic := h.adapter.Ports[port-1].Ethernet
	if nic == nil {
		return nil, fmt.Errorf("sim: port %d of %s is InfiniBand; use a topology such as roce:2: %w", port, h.name, syscall.ENODEV)
	}
	return &Interface{h, nic}, nil
}

// Name returns eth0 for the host's first Ethernet port, and so on.
func (i *Interface) Name() string { return i.nic.Name }

// MAC returns the Ethernet address.
func (i *Interface) MAC() net.HardwareAddr { return slices.Clone(i.nic.MAC[:]) }

// Addrs returns the IP addresses, oldest first.
func (i *Interface) Addrs() []netip.Prefix {
	i.host.fabric.clock.Lock()
	defer i.host.fabric.clock.Unlock()
	return slices.Clone(i.nic.Addresses())
}

// AddAddr adds an IP address. Its RoCE v1 and v2 GIDs take the first free slots
// of the table. A slot that a QP or AH was made with is not free until that is closed.
func (i *Interface) AddAddr(address netip.Prefix) error {
	return i.change(func() error { return i.nic.AddAddress(address) })
}

// RemoveAddr removes an IP address, which leaves two holes in the GID table.
// Connections that use it lose their packets.
func (i *Interface) RemoveAddr(address netip.Addr) error {
	return i.change(func() error { return i.nic.RemoveAddress(address) })
}

// MoveGID moves an entry of the GID table to a free slot, to give the table the
// shape that it has in a container or after a history of changes.
func (i *Interface) MoveGID(from, to int) error {
	return i.change(func() error { return i.nic.MoveGID(from, to) })
}

// SetMTU sets the size of the largest IP packet, which starts at the topology's
// or else at 1500. The port's active MTU is the largest that fits with 96 bytes of headers.
func (i *Interface) SetMTU(bytes int) error {
	return i.change(func() error {
		err := ethernet.CheckMTU(bytes)
		if err == nil {
			i.nic.SetMTU(bytes)
		}
		return err
	})
}

// SetHopLimit sets the hop limit of the interface's routes, which starts at 64.
// Linux gives it to RC and UC QPs, in place of the one that they ask for.
func (i *Interface) SetHopLimit(hops int) error {
	return i.change(func() error {
		if hops < 1 || hops > 255 {
			return fmt.Errorf("a hop limit is from 1 to 255, not %d: %w", hops, syscall.EINVAL)
		}
		i.nic.HopLimit = uint8(hops)
		return nil
	})
}

// SetUp takes the link down or brings it up. The addresses stay.
func (i *Interface) SetUp(up bool) {
	i.host.fabric.clock.Lock()
	defer i.host.fabric.clock.Unlock()
	i.nic.Port.SetEnabled(up)
}

func (i *Interface) change(do func() error) error {
	i.host.fabric.clock.Lock()
	defer i.host.fabric.clock.Unlock()
	if err := do(); err != nil {
		return fmt.Errorf("sim: %s: %w", i.host.name, err)
	}
	return nil
}

// SetSwitchMTU sets the size of the largest IP packet that the named Ethernet
// switch or router carries, which starts at 9216. It drops larger ones in silence.
func (f *Fabric) SetSwitchMTU(name string, bytes int) error {
	graph := f.config.Topology
	described, err := graph.Find(name)
	if err == nil {
		err = ethernet.CheckMTU(bytes)
	}
	if err != nil {
		return fmt.Errorf("sim: %w", err)
	}
	f.clock.Lock()
	defer f.clock.Unlock()
	node := f.network.Nodes[slices.Index(graph.Nodes, described)]
	if node.Switch == nil || node.LinkLayer != ib.Ethernet {
		return fmt.Errorf("sim: %v is not an Ethernet switch or router: %w", described, syscall.EINVAL)
	}
	ethernet.SetNodeMTU(node, bytes)
	return nil
}
