package sm

import (
	"slices"

	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/umad/smconf"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

const linearBlock = len(mad.LinearForwardingTable{}.Ports)

// trunk is a link from one switch to another, as the router sees it.
type trunk struct {
	load int32 // adapters' LIDs whose traffic it carries
	to   uint16
	port ib.Port
}

// router computes routes, one destination switch at a time.
//
// Among equal ports it picks the least loaded. It counts a LID only on the
// switches that traffic from adapters really crosses on its way there; counting
// it everywhere makes the levels of a fat tree choose in step, and leaves most
// of the top unused.
type router struct {
	engine   smconf.Engine
	vertices []vertex
	order    []uint16 // the switches by their distance from the destination
	distance []uint8
	closer   []int32 // the trunks of each vertex that lead one hop nearer
	joined   []int32 // room for the result of joining
	trunks   []trunk
}

type vertex struct {
	linear, kept       []ib.Port
	firstTrunk, trunks int32
	firstCloser, ways  int32
	crossedBy          ib.LID
	joins              ib.LID  // the last LID whose reserved way the switch is on, or can go up to
	reserved           ib.Port // where that way goes on, if the switch is on it
	rank               uint8   // hops from the nearest root
	descends           bool    // its ways to the destination go down
	adapters           []*Port
	up                 []climb
	node               *Node
}

func (v *vertex) hasAdapters() bool { return len(v.adapters) > 0 }

func (r *router) trunksOf(v *vertex) []trunk { return r.trunks[v.firstTrunk : v.firstTrunk+v.trunks] }

func (r *router) waysOf(v *vertex) []int32 { return r.closer[v.firstCloser : v.firstCloser+v.ways] }

// route fills each switch's linear table. Routes of an earlier sweep stay
// while they are shortest, unless there is a new link to spread them over.
func (s *sweep) route() {
	if s.found.switches == nil {
		return
	}
	r, routed := newRouter(s.found, s.before), 0
	done := func() {
		routed++
		s.report("routing", routed, len(r.vertices))
	}
	s.chooseEngine(r)
	s.found.engine = r.engine
	search := r.search
	switch r.engine {
	case smconf.FatTree:
		r.routeFatTree(done)
		return
	case smconf.UpDown:
		search = r.searchUpDown
	}
	for home := range r.vertices {
		v := &r.vertices[home]
		search(uint16(home))
		slices.SortFunc(v.adapters, func(a, b *Port) int { return int(a.lid) - int(b.lid) })
		for _, p := range v.adapters {
			r.routeTo(v, p)
		}
		r.routeTo(v, v.node.Ports[0])
		done()
	}
}

// routeTo routes the LIDs of a port at the switch that was last searched from.
func (r *router) routeTo(home *vertex, p *Port) {
	for i := 0; p.lid != 0 && i < p.LIDs(); i++ {
		lid := p.lid + ib.LID(i)
		home.linear[lid] = p.switchPort().Number
		r.spread(lid, p.Node.Switch == nil)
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
		v.node, v.linear, v.firstTrunk = n, n.Switch.Linear, int32(len(r.trunks))
		for _, p := range n.Ports {
			if p.isTrunk() {
				r.trunks = append(r.trunks, trunk{to: uint16(p.Peer.Node.Switch.index), port: p.Number})
				v.trunks++
				newLink = newLink || !before.former(p).isTrunk()
			} else if p.Peer != nil && p.Peer.lid != 0 {
				v.adapters = append(v.adapters, p.Peer)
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

func (r *router) startSearch(home uint16) {
	for i := range r.distance {
		r.distance[i] = unreached
	}
	r.distance[home] = 0
	r.order, r.closer = append(r.order[:0], home), r.closer[:0]
}

// search walks breadth first from a switch, and notes each other's shortest ways to it.
func (r *router) search(home uint16) {
	r.startSearch(home)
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
		ways := r.waysOf(v)
		if v.joins == lid {
			ways = r.joining(v, lid)
		}
		crossed := toAdapter && (v.hasAdapters() || v.crossedBy == lid)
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
