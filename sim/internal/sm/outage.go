package sm

import (
	"slices"

	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/umad/smconf"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// outage is a link that has gone down since the last sweep, and the routes that this changed.
type outage struct {
	port, peer *Port // the first is a switch's
	replaced   []entry
	detours    map[*Port]int // how many LIDs each port has taken over
	tables     *tableChanges
}

// entry is one of a linear forwarding table.
type entry struct {
	node *Node
	lid  ib.LID
	out  ib.Port
}

// canLose reports whether routes can be mended round a link. Engines other than
// min-hop may rank the switches anew, or cease to fit.
func (s *Subnet) canLose(p *Port) bool {
	if p.isTrunk() {
		return s.engine == smconf.MinHop && p.LID() != 0 && p.Peer.LID() != 0
	}
	return p.Peer != s.Local && p.Peer.lid != 0
}

// lose takes a link out of the picture, and out of every route.
func (s *Subnet) lose(p *Port, tables *tableChanges) {
	o := &outage{port: p, peer: p.Peer, detours: map[*Port]int{}, tables: tables}
	s.outages = append(s.outages, o)
	if o.peer.Node.Switch != nil {
		s.routeAround(o)
		return
	}
	o.port.Peer, o.peer.Peer = nil, nil
	for _, n := range s.switches {
		for i := range ib.LID(o.peer.LIDs()) {
			o.set(n, o.peer.lid+i, mad.NoPort)
		}
	}
}

// regain undoes lose. Later outages have built on this one, so they are worked out again.
func (s *Subnet) regain(p *Port, tables *tableChanges) {
	i := s.outageOf(p)
	undone := slices.Clone(s.outages[i:])
	s.outages = s.outages[:i]
	for _, o := range slices.Backward(undone) {
		o.port.Peer, o.peer.Peer = o.peer, o.port
		for _, e := range slices.Backward(o.replaced) {
			tables.set(e)
		}
	}
	for _, o := range undone[1:] {
		s.lose(o.port, tables)
	}
}

func (s *Subnet) outageOf(p *Port) int {
	return slices.IndexFunc(s.outages, func(o *outage) bool { return o.port == p || o.peer == p })
}

// formerPeer returns where a port's link leads, or led before an outage, or nil.
func (s *Subnet) formerPeer(p *Port) *Port {
	switch i := s.outageOf(p); {
	case i < 0:
		return p.Peer
	case s.outages[i].port == p:
		return s.outages[i].peer
	default:
		return s.outages[i].port
	}
}

func (o *outage) set(n *Node, lid ib.LID, out ib.Port) {
	if old := n.Switch.Linear[lid]; old != out {
		o.replaced = append(o.replaced, entry{n, lid, old})
		o.tables.set(entry{n, lid, out})
	}
}

// routeAround keeps every route shortest. Mostly the switch at the break has another way
// that is as short, and nothing else changes. Otherwise it takes a search from the destination.
func (s *Subnet) routeAround(o *outage) {
	type broken struct {
		at   *Node
		lid  ib.LID
		hops int
	}
	var routes []broken
	for _, p := range []*Port{o.port, o.peer} {
		for lid, out := range p.Node.Switch.Linear {
			if out == p.Number {
				routes = append(routes, broken{p.Node, ib.LID(lid), p.Node.hopsTo(ib.LID(lid))})
			}
		}
	}
	o.port.Peer, o.peer.Peer = nil, nil
	searches := map[*Node][]uint8{}
	for _, r := range routes {
		if o.detour(r.at, r.lid, func(next *Node) bool { return next.hopsTo(r.lid) == r.hops-1 }) {
			continue
		}
		home := s.homeOf(r.lid)
		if searches[home] == nil {
			searches[home] = s.distancesTo(home)
		}
		for _, n := range s.switches {
			distance := searches[home]
			closer := func(next *Node) bool { return distance[next.Switch.index] < distance[n.Switch.index] }
			if out := n.Toward(r.lid); n != home && (!out.isTrunk() || !closer(out.Peer.Node)) && !o.detour(n, r.lid, closer) {
				o.set(n, r.lid, mad.NoPort)
			}
		}
	}
}

// detour routes a LID to a neighbour that fits, by the port that has taken over the fewest.
func (o *outage) detour(n *Node, lid ib.LID, fits func(*Node) bool) (found bool) {
	var best *Port
	for _, p := range n.Ports {
		if p.isTrunk() && (best == nil || o.detours[p] < o.detours[best]) && fits(p.Peer.Node) {
			best = p
		}
	}
	if best != nil {
		o.detours[best]++
		o.set(n, lid, best.Number)
	}
	return best != nil
}

// homeOf returns the switch at which the routes to a LID end.
func (s *Subnet) homeOf(lid ib.LID) *Node {
	if p := s.ByLID(lid); p != nil && p.switchPort() != nil {
		return p.switchPort().Node
	}
	// Its link is coming back, or its outage is about to be worked out again.
	return s.switches[slices.IndexFunc(s.switches, func(n *Node) bool { return n.hopsTo(lid) == 0 })]
}

// hopsTo returns how many trunks a switch's route to a LID crosses, or unreached.
func (n *Node) hopsTo(lid ib.LID) int {
	for hops := range unreached {
		switch out := n.Toward(lid); {
		case out.isTrunk():
			n = out.Peer.Node
		case out != nil && (out.Number == 0 || out.Peer != nil):
			return hops
		default:
			return unreached
		}
	}
	return unreached
}

// distancesTo returns how far each switch is from one, by their indexes.
func (s *Subnet) distancesTo(home *Node) []uint8 {
	distance := slices.Repeat([]uint8{unreached}, len(s.switches))
	distance[home.Switch.index] = 0
	for queue := []*Node{home}; len(queue) > 0; queue = queue[1:] {
		for _, p := range queue[0].Ports {
			if p.isTrunk() && distance[p.Peer.Node.Switch.index] == unreached {
				distance[p.Peer.Node.Switch.index] = distance[p.Node.Switch.index] + 1
				queue = append(queue, p.Peer.Node)
			}
		}
	}
	return distance
}

// tableChanges is the blocks of linear tables that have been changed in the picture and not yet written.
type tableChanges struct {
	blocks  []block
	written map[block][linearBlock]ib.Port
}

type block struct {
	node  *Node
	first int // LID
}

func (b block) ports() *[linearBlock]ib.Port {
	return (*[linearBlock]ib.Port)(b.node.Switch.Linear[b.first:])
}

func (c *tableChanges) set(e entry) {
	b := block{e.node, int(e.lid) / linearBlock * linearBlock}
	if c.written == nil {
		c.written = map[block][linearBlock]ib.Port{}
	}
	if _, noted := c.written[b]; !noted {
		c.blocks, c.written[b] = append(c.blocks, b), *b.ports()
	}
	e.node.Switch.Linear[e.lid] = e.out
}

func (c *tableChanges) changed() []block {
	return slices.DeleteFunc(slices.Clone(c.blocks), func(b block) bool { return *b.ports() == c.written[b] })
}

func (c *tableChanges) revert() {
	for _, b := range c.blocks {
		*b.ports() = c.written[b]
	}
}
