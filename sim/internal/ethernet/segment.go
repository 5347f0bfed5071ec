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

// findSegments follows the cables.
func (n *Network) findSegments() {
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
}

// startSegment makes the segment that a switch shares with those cabled to it.
func (b *bridge) startSegment() {
	s, members := newSegment(), []*bridge{b}
	b.segment = s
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

// join puts an interface into the segment that it is cabled to.
func (i *Interface) join() {
	switch peer := i.port.peer; {
	case peer != nil && peer.station == nil:
		i.segment, i.edge, i.exit = peer.bridge.segment, peer.bridge.index, peer.Number
	case peer != nil && peer.station.segment != nil:
		i.segment = peer.station.segment
	default:
		i.segment = newSegment()
	}
	if i.port.bridge != nil {
		i.segment.gateways = append(i.segment.gateways, i)
	}
}
