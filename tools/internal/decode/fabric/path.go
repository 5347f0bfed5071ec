package fabric

import (
	"fmt"
	"slices"

	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// Part is a switch or a cable.
type Part struct {
	Switch *topo.Node
	Cable  *topo.Port // one of its ends, and always the same
}

// CableAt returns the cable of a linked port.
func CableAt(p *topo.Port) Part {
	switch far := p.Peer; {
	case p.Node.Type != far.Node.Type:
		if p.Node.Type == ib.Switch {
			p = far
		}
	case far.Node.GUID < p.Node.GUID, far.Node == p.Node && far.Number < p.Number:
		p = far
	}
	return Part{Cable: p}
}

func (p Part) String() string {
	if p.Switch != nil {
		return nodeName(p.Switch)
	}
	near, far := p.Cable, p.Cable.Peer
	return fmt.Sprintf("%s port %d to %s port %d", nodeName(near.Node), near.Number, nodeName(far.Node), far.Number)
}

// Hosts returns how many adapters are cabled to the part.
func (p Part) Hosts() (n int) {
	if p.Switch == nil {
		return 0
	}
	for port := range p.Switch.Linked() {
		if port.Peer.Node.Type == ib.CA {
			n++
		}
	}
	return n
}

// HasRoutes reports whether the switches' forwarding tables are known.
func (f *Fabric) HasRoutes() bool { return f.routes != nil }

// Path returns the switches, and the cables between switches, that a connection
// needs, in either direction. With no forwarding tables, those are the parts that
// every shortest path crosses.
func (f *Fabric) Path(a, b *topo.Port) (parts []Part) {
	if a.Peer == nil || b.Peer == nil || a.Peer.Node.Type != ib.Switch || b.Peer.Node.Type != ib.Switch {
		return nil
	}
	if !f.HasRoutes() {
		return f.unavoidable(a.Peer.Node, b.Peer.Node)
	}
	add := func(p Part) {
		if !slices.Contains(parts, p) {
			parts = append(parts, p)
		}
	}
	for _, exit := range slices.Concat(f.routes.Exits(a, b), f.routes.Exits(b, a)) {
		add(Part{Switch: exit.Node})
		if exit.Peer != nil && exit.Peer.Node.Type == ib.Switch {
			add(CableAt(exit))
		}
	}
	return parts
}

// unavoidable walks all shortest paths at once, a hop at a time. A part is on all
// of them if it is the only one at its distance.
func (f *Fabric) unavoidable(from, to *topo.Node) []Part {
	if parts, ok := f.between[[2]*topo.Node{from, to}]; ok {
		return parts
	}
	distance := f.distancesTo(to)
	var parts []Part
	for level := []*topo.Node{from}; len(level) > 0; {
		var next []*topo.Node
		var cables []*topo.Port
		seen := map[*topo.Node]bool{}
		for _, n := range level {
			for p := range n.Linked() {
				if d, ok := distance[p.Peer.Node]; !ok || d != distance[n]-1 {
					continue
				}
				cables = append(cables, p)
				if !seen[p.Peer.Node] {
					seen[p.Peer.Node], next = true, append(next, p.Peer.Node)
				}
			}
		}
		if len(level) == 1 {
			parts = append(parts, Part{Switch: level[0]})
		}
		if len(cables) == 1 {
			parts = append(parts, CableAt(cables[0]))
		}
		level = next
	}
	f.between[[2]*topo.Node{from, to}] = parts
	return parts
}

// distancesTo returns the hops to one switch from each that can reach it.
func (f *Fabric) distancesTo(to *topo.Node) map[*topo.Node]int {
	if known, ok := f.distances[to]; ok {
		return known
	}
	distance := map[*topo.Node]int{to: 0}
	for queue := []*topo.Node{to}; len(queue) > 0; queue = queue[1:] {
		for p := range queue[0].Linked() {
			if _, seen := distance[p.Peer.Node]; !seen && p.Peer.Node.Type == ib.Switch {
				distance[p.Peer.Node] = distance[queue[0]] + 1
				queue = append(queue, p.Peer.Node)
			}
		}
	}
	f.distances[to] = distance
	return distance
}
