package sm

import (
	"slices"

	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

const linearBlock = len(mad.LinearForwardingTable{}.Ports)

// trunk is a link from one switch to another, as the router sees it.
type trunk struct {
	load int32 // adapters' LIDs whose traffic it carries
	to   uint16
	port ib.Port
}

// router computes min-hop routes, one destination switch at a time.
//
// Among equal ports it picks the least loaded. It counts a LID only on the
// switches that traffic from adapters really crosses on its way there; counting
// it everywhere makes the levels of a fat tree choose in step, and leaves most
// of the top unused.
type router struct {
	vertices []vertex
	order    []uint16 // the switches by their distance from the destination
	distance []uint8
	closer   []int32 // the trunks of each vertex that lead one hop nearer
	trunks   []trunk
}

type vertex struct {
	linear, kept       []ib.Port
	firstTrunk, trunks int32
	firstCloser, ways  int32
	hasAdapters        bool
	crossedBy          ib.LID
}

// route fills each switch's linear table. Routes of an earlier sweep stay
// while they are shortest, unless there is a new link to spread them over.
func (s *Subnet) route(before *Subnet, report func(phase string, done, total int)) {
	r := newRouter(s, before)
	homes := make([][]*Port, len(s.switches))
	for _, p := range s.Ends {
		if entry := p.switchPort(); entry != nil {
			home := entry.Node.Switch.index
			homes[home] = append(homes[home], p)
			r.vertices[home].hasAdapters = r.vertices[home].hasAdapters || entry != p
		}
	}
	for home, ends := range homes {
		r.search(uint16(home))
		for _, p := range ends {
			for i := range p.LIDs() {
				lid := p.lid + ib.LID(i)
				r.vertices[home].linear[lid] = p.switchPort().Number
				r.spread(lid, p.Node.Switch == nil)
			}
		}
		report("routing", home+1, len(homes))
	}
}

// switchPort returns the switch port at which routes to an end port end, or nil.
func (p *Port) switchPort() *Port {
	if p.Node.Switch != nil {
		return p
	}
	if p.Peer != nil && p.Peer.Node.Switch != nil {
		return p.Peer
	}
	return nil
}

func (p *Port) isTrunk() bool { return p != nil && p.Peer != nil && p.Peer.Node.Switch != nil }

func newRouter(s, before *Subnet) *router {
	r := &router{vertices: make([]vertex, len(s.switches)), distance: make([]uint8, len(s.switches))}
	empty := slices.Repeat([]ib.Port{mad.NoPort}, (int(s.topLID())/linearBlock+1)*linearBlock)
	newLink := false
	for i, n := range s.switches {
		n.Switch.Linear = slices.Clone(empty)
		v := &r.vertices[i]
		v.linear, v.firstTrunk = n.Switch.Linear, int32(len(r.trunks))
		for _, p := range n.Ports {
			if p.isTrunk() {
				r.trunks = append(r.trunks, trunk{to: uint16(p.Peer.Node.Switch.index), port: p.Number})
				v.trunks++
				newLink = newLink || !before.former(p).isTrunk()
			}
		}
		if old := before.former(n.Ports[0]); old != nil {
			v.kept = old.Node.Switch.Linear
		}
	}
	for i := 0; newLink && i < len(r.vertices); i++ {
		r.vertices[i].kept = nil
	}
	return r
}

// search walks breadth first from a switch.
func (r *router) search(home uint16) {
	const unreached = 255
	for i := range r.distance {
		r.distance[i] = unreached
	}
	r.distance[home] = 0
	r.order, r.closer = append(r.order[:0], home), r.closer[:0]
	for i := 0; i < len(r.order); i++ {
		v, here := &r.vertices[r.order[i]], r.distance[r.order[i]]
		v.firstCloser = int32(len(r.closer))
		for t := v.firstTrunk; t < v.firstTrunk+v.trunks; t++ {
			switch to := r.trunks[t].to; {
			case r.distance[to] == unreached:
				r.distance[to] = here + 1
				r.order = append(r.order, to)
			case r.distance[to] < here:
				r.closer = append(r.closer, t)
			}
		}
		v.ways = int32(len(r.closer)) - v.firstCloser
	}
}

// spread routes one LID, from the farthest switch inwards.
func (r *router) spread(lid ib.LID, toAdapter bool) {
	for _, i := range slices.Backward(r.order[1:]) {
		v := &r.vertices[i]
		ways := r.closer[v.firstCloser : v.firstCloser+v.ways]
		crossed := toAdapter && (v.hasAdapters || v.crossedBy == lid)
		best := r.keptWay(v, ways, lid)
		switch {
		case best != nil:
		case crossed:
			best = &r.trunks[ways[0]]
			for _, way := range ways[1:] {
				if t := &r.trunks[way]; t.load < best.load {
					best = t
				}
			}
		default:
			best = &r.trunks[ways[uint32(lid)%uint32(len(ways))]]
		}
		v.linear[lid] = best.port
		if crossed {
			best.load++
			r.vertices[best.to].crossedBy = lid
		}
	}
}

func (r *router) keptWay(v *vertex, ways []int32, lid ib.LID) *trunk {
	if int(lid) < len(v.kept) {
		for _, way := range ways {
			if t := &r.trunks[way]; t.port == v.kept[lid] {
				return t
			}
		}
	}
	return nil
}
