package snapshot

import (
	"slices"

	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// Routes follows a snapshot's forwarding tables. A host, here, is an active port
// of an adapter or a router that has a LID and is cabled to a switch. An aggregation
// node is part of its switch, and no host.
type Routes struct {
	snapshot *Snapshot
	byNode   map[*topo.Node]*router
	routers  []*router
	leaves   []*router    // those with hosts
	channels []*topo.Port // the active ports that lead from a switch to a switch
}

// router is a switch, laid out so that millions of lookups need no map.
type router struct {
	node  *topo.Node
	index int
	table []ib.Port
	exits []exit // by port number
	hosts []*topo.Port
}

type exit struct {
	active  bool
	next    *router // nil unless the port is one of the channels
	channel int32
}

// Routes indexes the tables as they are now.
func (s *Snapshot) Routes() *Routes {
	r := &Routes{snapshot: s, byNode: map[*topo.Node]*router{}}
	for n := range s.Graph.OfType(ib.Switch) {
		r.byNode[n] = &router{node: n, index: len(r.routers), table: s.Nodes[n].Forwarding, exits: make([]exit, len(n.Ports))}
		r.routers = append(r.routers, r.byNode[n])
	}
	for _, at := range r.routers {
		for p := range at.node.Linked() {
			e := &at.exits[p.Number]
			e.active = s.State(p) == ib.PortActive && s.State(p.Peer) == ib.PortActive
			switch next := r.byNode[p.Peer.Node]; {
			case e.active && next != nil:
				e.next, e.channel = next, int32(len(r.channels))
				r.channels = append(r.channels, p)
			case e.active && p.Peer.LID != 0 && !p.Peer.Node.IsAggregationNode():
				at.hosts = append(at.hosts, p.Peer)
			}
		}
		if at.hosts != nil {
			r.leaves = append(r.leaves, at)
		}
	}
	return r
}

// Hosts returns how many hosts there are.
func (r *Routes) Hosts() (n int) {
	for _, leaf := range r.leaves {
		n += len(leaf.hosts)
	}
	return n
}

// BreakKind is the way in which a route fails.
type BreakKind uint8

// The ways in which a route can end.
const (
	Reached     BreakKind = iota
	NoRoute               // the table has no port for the LID
	DeadPort              // its port has no active link to a known node
	WrongHost             // its port leads to a host that does not own the LID
	Loop                  // the route comes back to a switch that it has crossed
	UnreadTable           // the switch did not give its table
)

// Break is a place at which the routes to one LID fail.
type Break struct {
	Kind BreakKind
	// At is the port that the table names, or else port 0 of its switch. For a
	// Loop it is each port of the circle, in order.
	At      []*topo.Port
	To      *topo.Port // the host
	LID     ib.LID     // which of its LIDs
	Sources int        // how many hosts' routes end here
}

// step returns the port by which the switch sends a LID of to on. If the route
// ends here, next is nil and kind says how.
func (at *router) step(lid ib.LID, to *topo.Port) (out ib.Port, next *router, kind BreakKind) {
	out = mad.NoPort
	if int(lid) < len(at.table) {
		out = at.table[lid]
	}
	switch {
	case at.node == to.Node:
		return 0, nil, Reached
	case at.table == nil:
		return 0, nil, UnreadTable
	case out == 0 || int(out) >= len(at.exits):
		return 0, nil, NoRoute
	case at.exits[out].next != nil:
		return out, at.exits[out].next, Reached
	case !at.exits[out].active:
		return out, nil, DeadPort
	case at.node.Ports[out].Peer != to:
		return out, nil, WrongHost
	}
	return out, nil, Reached
}

// Trace returns how the route from one port to the first LID of another ends.
// Either may be any port of a switch.
func (r *Routes) Trace(from, to *topo.Port) BreakKind {
	return r.follow(from, to, func(*topo.Port) {})
}

// Exits returns the port by which each switch sends that route on, as far as the
// tables lead. It is port 0 of a switch that sends the route nowhere.
func (r *Routes) Exits(from, to *topo.Port) (exits []*topo.Port) {
	r.follow(from, to, func(exit *topo.Port) { exits = append(exits, exit) })
	return exits
}

func (r *Routes) follow(from, to *topo.Port, visit func(exit *topo.Port)) BreakKind {
	from, to = from.Addressed(), to.Addressed()
	at := r.byNode[from.Node]
	switch {
	case from == to || from.Peer == to:
		return Reached
	case at == nil && (from.Peer == nil || r.snapshot.State(from) != ib.PortActive):
		return DeadPort
	case at == nil:
		at = r.byNode[from.Peer.Node]
	}
	for hops := 0; at != nil && hops <= len(r.routers); hops++ {
		out, next, kind := at.step(to.LID, to)
		visit(&at.node.Ports[out])
		if next == nil {
			return kind
		}
		at = next
	}
	if at == nil {
		return WrongHost
	}
	return Loop
}

// Walk follows the routes from every host to every LID of every other, and calls
// broken for each place where some fail. It returns which links wait for which,
// for [Routes.CreditLoop].
//
// A switch forwards by destination alone, so Walk visits it once for each LID.
// The work is the size of the tables, not the number of pairs.
func (r *Routes) Walk(broken func(Break)) Waits {
	w := walk{Routes: r, waits: make(Waits, len(r.channels)), visits: make([]visit, len(r.routers))}
	for home, to := range r.destinations {
		for lid := range lids(to) {
			w.toward(home, to, lid)
			for _, b := range w.breaks {
				broken(b)
			}
		}
	}
	return w.waits
}

func (r *Routes) destinations(yield func(home *router, to *topo.Port) bool) {
	for _, home := range r.leaves {
		for _, to := range home.hosts {
			if !yield(home, to) {
				return
			}
		}
	}
}

func lids(p *topo.Port) func(yield func(ib.LID) bool) {
	return func(yield func(ib.LID) bool) {
		for i := range ib.LID(1) << p.LMC {
			if !yield(p.LID + i) {
				return
			}
		}
	}
}

type walk struct {
	*Routes
	waits  Waits
	visits []visit // by router
	breaks []Break
	path   []*router
}

// visit is what is known of the route from one switch to the present LID.
type visit struct {
	outcome int32 // one of the constants, or the index of a break plus one
	out     ib.Port
}

const (
	unvisited = 0
	onPath    = -1
	arrives   = -2
)

func (w *walk) toward(home *router, to *topo.Port, lid ib.LID) {
	clear(w.visits)
	w.breaks = w.breaks[:0]
	for _, leaf := range w.leaves {
		sources := len(leaf.hosts)
		if leaf == home {
			sources--
		}
		if sources == 0 {
			continue
		}
		if outcome := w.follow(leaf, to, lid); outcome != arrives {
			w.breaks[outcome-1].Sources += sources
		}
	}
}

// follow goes from a switch until the route ends or joins a known one.
func (w *walk) follow(at *router, to *topo.Port, lid ib.LID) (outcome int32) {
	fail := func(kind BreakKind, ports ...*topo.Port) int32 {
		w.breaks = append(w.breaks, Break{Kind: kind, At: ports, To: to, LID: lid})
		return int32(len(w.breaks))
	}
	w.path = w.path[:0]
	for outcome = w.visits[at.index].outcome; outcome == unvisited; {
		out, next, kind := at.step(lid, to)
		w.visits[at.index], w.path = visit{onPath, out}, append(w.path, at)
		switch {
		case next != nil:
			at, outcome = next, w.visits[next.index].outcome
		case kind == Reached:
			outcome = arrives
		default:
			outcome = fail(kind, &at.node.Ports[out])
		}
	}
	if outcome == onPath {
		var circle []*topo.Port
		for _, on := range w.path[slices.Index(w.path, at):] {
			circle = append(circle, &on.node.Ports[w.visits[on.index].out])
		}
		outcome = fail(Loop, circle...)
	}
	for _, on := range w.path {
		w.visits[on.index].outcome = outcome
		if first := on.exits[w.visits[on.index].out]; outcome == arrives && first.next != nil {
			if second := first.next.exits[w.visits[first.next.index].out]; second.next != nil {
				w.waits.add(first.channel, second.channel)
			}
		}
	}
	return outcome
}
