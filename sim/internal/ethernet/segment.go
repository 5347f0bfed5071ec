package ethernet

import (
	"net/netip"

	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// segment is the interfaces and switches that hear each other's broadcasts.
type segment struct {
	// These two are by a switch's index.
	routes []routes
	links  [][]trunk
	// choices is each list of ports that some switch picks from.
	choices  [][]ib.Port
	choiceOf map[fabric.PortSet]uint32

	holders  map[netip.Addr][]*Interface
	gateways []*Interface
}

func newSegment() *segment {
	return &segment{holders: map[netip.Addr][]*Interface{}, choices: [][]ib.Port{undecided: nil}, choiceOf: map[fabric.PortSet]uint32{}}
}

// findSegments follows the cables, at the start and after some have been moved.
func (n *Network) findSegments() {
	n.recabled = false
	for _, b := range n.bridges {
		b.segment = nil
	}
	for _, b := range n.bridges {
		if b.segment == nil && b.router == nil {
			b.startSegment()
		}
	}
	for p := range n.allPorts {
		if p.station != nil {
			p.station.join()
		}
	}
	for _, f := range n.frames {
		f.readdress()
	}
}

// startSegment makes the segment that a switch shares with those cabled to it.
func (b *bridge) startSegment() {
	s, members := newSegment(), []*bridge{b}
	b.segment, b.index = s, 0
	for i := 0; i < len(members); i++ {
		var links []trunk
		for number := range members[i].ports {
			p := &members[i].ports[number]
			if p.peer == nil || p.peer.station != nil {
				continue
			}
			next := p.peer.bridge
			if next.segment == nil {
				next.segment, next.index, members = s, int32(len(members)), append(members, next)
			}
			links = append(links, trunk{next.index, p.Number, p.up})
		}
		s.links = append(s.links, links)
	}
	s.routes = make([]routes, len(members))
}

// join puts an interface into the segment that it is cabled to. Interfaces join in the order of their ports.
func (i *Interface) join() {
	i.edge = noEdge
	switch peer := i.port.peer; {
	case peer != nil && peer.station == nil:
		i.segment, i.edge, i.exit = peer.bridge.segment, peer.bridge.index, peer.Number
	case peer != nil && (peer.Node.Index < i.Port.Node.Index || peer.Node == i.Port.Node && peer.Number < i.Port.Number):
		i.segment = peer.station.segment
	default:
		i.segment = newSegment()
	}
	if i.port.bridge != nil {
		i.segment.gateways = append(i.segment.gateways, i)
	}
	for _, a := range i.addresses {
		i.segment.holders[a.Addr()] = append(i.segment.holders[a.Addr()], i)
	}
}

// readdress looks a frame's destination up again, if the frame is under way.
func (f *frame) readdress() {
	if f.packet == nil || f.at == nil {
		return
	}
	f.address(f.from)
	if b := f.at.bridge; b != nil && b.segment != nil && b.segment != f.from.segment {
		f.to, f.edge = nil, noEdge
	}
}
