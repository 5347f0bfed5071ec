// Package ethernet is what RoCE has in place of a subnet manager: network
// interfaces with their addresses and GID tables, switches and routers.
//
// An address goes from interface.go to the GID table (gids.go). The kernel
// turns a GID into a MAC address (resolve.go), the adapter frames packets with
// both (frame.go), and switch.go and router.go carry them. The links are the
// fabric's, whose credits stand for priority flow control: nothing is lost to
// congestion. ARP, neighbour discovery and spanning tree send no frames; their
// results are worked out from the topology.
//
// Everything runs under the clock's lock.
package ethernet

import (
	"cmp"
	"fmt"
	"net/netip"
	"syscall"

	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/sim/internal/mads"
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

// segment is the interfaces and switches that hear each other's broadcasts.
type segment struct {
	byMAC    map[wire.MAC]*Interface
	holders  map[netip.Addr][]*Interface
	gateways []*Interface
	switches map[*fabric.Node]bool
	// distances gives, for a switch, how many working links away each other is.
	distances map[*fabric.Node]map[*fabric.Node]int
}

// Build sets up the Ethernet nodes of a fabric that was made from g. In the
// fabric, a router is a switch.
func Build(f *fabric.Fabric, g *topo.Graph) error {
	b := builder{switches: map[*fabric.Node]*segment{}, interfaces: map[*fabric.Port]*Interface{}}
	for i, n := range f.Nodes {
		if n.LinkLayer == ib.Ethernet && g.Nodes[i].Type == ib.Switch {
			b.switches[n] = nil
		}
	}
	for i, n := range f.Nodes {
		if n.LinkLayer != ib.Ethernet {
			continue
		}
		if err := b.addNode(n, g.Nodes[i], i); err != nil {
			return err
		}
	}
	return nil
}

// SetNodeMTU sets the frame limit of every port of a switch or router.
func SetNodeMTU(n *fabric.Node, mtu int) {
	for p := range n.AllPorts {
		p.FrameLimit = mtu + frameOverhead
	}
}

type builder struct {
	switches   map[*fabric.Node]*segment
	interfaces map[*fabric.Port]*Interface
}

func (b *builder) addNode(n *fabric.Node, described *topo.Node, rank int) error {
	SetNodeMTU(n, SwitchMTU)
	if described.Type == ib.Switch {
		s := b.segmentOf(n)
		n.Switch.Route = s.forward
		mads.Of(n.Port(0)).Watch = func(fabric.Change) { clear(s.distances) }
		return nil
	}
	var gateway router
	for p := range n.AllPorts {
		if p.Number == 0 {
			continue
		}
		i := newInterface(p, b.segmentAt(p), rank)
		b.interfaces[p] = i
		if described.Type == ib.Router {
			gateway = append(gateway, i)
			i.segment.gateways = append(i.segment.gateways, i)
		} else if err := i.serveHost(cmp.Or(described.Ports[p.Number].MTU, DefaultMTU)); err != nil {
			return fmt.Errorf("%v: %w", p, err)
		}
		if err := i.configure(described.Ports[p.Number].Address); err != nil {
			return fmt.Errorf("%v: %w", p, err)
		}
	}
	if described.Type == ib.Router {
		n.Switch.Route = gateway.forward
	}
	return nil
}

func newSegment() *segment {
	return &segment{
		byMAC: map[wire.MAC]*Interface{}, holders: map[netip.Addr][]*Interface{},
		switches: map[*fabric.Node]bool{}, distances: map[*fabric.Node]map[*fabric.Node]int{},
	}
}

// segmentAt returns the segment of a host's or router's port.
func (b *builder) segmentAt(p *fabric.Port) *segment {
	if other := b.interfaces[p.Peer]; other != nil {
		return other.segment
	}
	if p.Peer != nil {
		if _, isSwitch := b.switches[p.Peer.Node]; isSwitch {
			return b.segmentOf(p.Peer.Node)
		}
	}
	return newSegment()
}

// segmentOf returns the segment that a switch shares with those cabled to it.
func (b *builder) segmentOf(n *fabric.Node) *segment {
	if b.switches[n] != nil {
		return b.switches[n]
	}
	s := newSegment()
	b.switches[n], s.switches[n] = s, true
	for queue := []*fabric.Node{n}; len(queue) > 0; queue = queue[1:] {
		for p := range queue[0].AllPorts {
			if p.Peer == nil {
				continue
			}
			if known, isSwitch := b.switches[p.Peer.Node]; isSwitch && known == nil {
				b.switches[p.Peer.Node], s.switches[p.Peer.Node] = s, true
				queue = append(queue, p.Peer.Node)
			}
		}
	}
	return s
}
