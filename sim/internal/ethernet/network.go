// Package ethernet is the network under RoCE: interfaces with their addresses
// and GID tables, switches and routers, and what they do about congestion.
//
// An address goes from interface.go to the GID table (gids.go). The kernel
// turns a GID into a MAC address (resolve.go), and the adapter frames packets
// with both (frame.go). ARP, neighbour discovery and spanning tree send no
// frames; their results are worked out from the topology.
//
// A frame's route is host.go, port.go and then at each switch routes.go (ECMP)
// and switch.go (the shared buffer, and ECN). A full buffer leads to pause.go,
// and a mark to dcqcn.go. A hop takes one event, and one more if the frame has
// to queue. trouble.go finds what the diagnosis tells.
//
// Everything runs under the clock's lock.
package ethernet

import (
	"fmt"
	"math/rand/v2"
	"syscall"
	"time"

	"github.com/doorbell-rdma/doorbell/sim/internal/clock"
	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/sim/internal/wire"
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// Sizes of the largest IP packet.
const (
	DefaultMTU = 1500
	SwitchMTU  = 9216
	MinMTU     = 256 + roceOverhead // the least that carries a path MTU
	MaxMTU     = 9978               // mlx5's

	// roceOverhead is what Linux keeps free for headers: GRH, UDP, BTH, XRC,
	// AtomicETH and ICRC.
	roceOverhead = 40 + 8 + 12 + 4 + 28 + 4
	// frameOverhead is the Ethernet header and the frame check sequence.
	frameOverhead = 14 + 4
)

// CheckMTU refuses a size that no port can be set to.
func CheckMTU(bytes int) error {
	if bytes < MinMTU || bytes > MaxMTU {
		return fmt.Errorf("an Ethernet MTU is from %d to %d, not %d: %w", MinMTU, MaxMTU, bytes, syscall.EINVAL)
	}
	return nil
}

// Network is the Ethernet part of a fabric.
type Network struct {
	clock  *clock.Clock
	fabric *fabric.Fabric
	spare  *frame
	Settings
	Observer Observer // or nil

	nodes   [][]port // by the node's index and the port's number; none for InfiniBand
	bridges []*bridge
	cnps    uint64

	lastStall *Stall // that a watchdog has acted on
	stalledAt time.Duration

	random      rand.PCG // its own, so that marks change no other draw
	sparePauses []*pauseFrame
	tuple       [40]byte
}

// NetworkOf returns a fabric's Ethernet, or nil if it has none.
func NetworkOf(f *fabric.Fabric) *Network {
	for _, n := range f.Nodes {
		if n.LinkLayer == ib.Ethernet && n.Ports > 0 {
			return portOf(n.Port(1)).network
		}
	}
	return nil
}

func (n *Network) allPorts(yield func(*port) bool) {
	for _, ports := range n.nodes {
		for i := 1; i < len(ports); i++ {
			if !yield(&ports[i]) {
				return
			}
		}
	}
}

// macOf makes a port's address from its node's index and its number.
func macOf(p *fabric.Port) wire.MAC {
	const locallyAdministered = 0x02
	rank := p.Node.Index + 1
	return wire.MAC{locallyAdministered, 0, byte(p.Number - 1), byte(rank >> 16), byte(rank >> 8), byte(rank)}
}

// station undoes macOf. It returns nil if no host or router has the address.
func (n *Network) station(m wire.MAC) *Interface {
	index, number := (int(m[3])<<16|int(m[4])<<8|int(m[5]))-1, int(m[2])+1
	if index < 0 || index >= len(n.nodes) || number >= len(n.nodes[index]) {
		return nil
	}
	if i := n.nodes[index][number].station; i != nil && i.MAC == m {
		return i
	}
	return nil
}

// Build sets up the Ethernet nodes of a fabric that was made from g. In the
// fabric, a router is a switch. The network needs [Network.Configure] before it carries anything.
func Build(f *fabric.Fabric, g *topo.Graph) error {
	n := &Network{clock: f.Clock, fabric: f, nodes: make([][]port, len(f.Nodes))}
	for _, node := range f.Nodes {
		if node.LinkLayer == ib.Ethernet {
			n.addNode(node, g.Nodes[node.Index].Type)
		}
	}
	for p := range n.allPorts {
		if p.Link != nil {
			p.peer, p.up = portOf(p.Peer), p.Link.Up()
			p.LinkChanged()
		}
	}
	n.findSegments()
	for p := range n.allPorts {
		if p.station == nil {
			continue
		}
		if err := p.station.setUp(&g.Nodes[p.Node.Index].Ports[p.Number]); err != nil {
			return fmt.Errorf("%v: %w", p.Port, err)
		}
	}
	return nil
}

func (n *Network) addNode(node *fabric.Node, kind ib.NodeType) {
	ports := make([]port, node.Ports+1)
	var b *bridge
	if node.Switch != nil {
		b = &bridge{ports: ports, network: n, node: node}
		n.bridges = append(n.bridges, b)
	}
	for i := 1; i < len(ports); i++ {
		p := &ports[i]
		if p.init(n, node.Port(ib.Port(i)), b); kind != ib.Switch {
			p.station = newInterface(p)
		}
		if kind == ib.Router {
			b.router = append(b.router, p.station)
		}
	}
	n.nodes[node.Index] = ports
	SetNodeMTU(node, SwitchMTU)
}

// SetNodeMTU sets the frame limit of every port of a switch or router.
func SetNodeMTU(n *fabric.Node, mtu int) {
	for p := range n.AllPorts {
		if p.Number != 0 {
			portOf(p).setFrameLimit(mtu + frameOverhead)
		}
	}
}
