package topo

import (
	"cmp"
	"context"
	"fmt"

	"github.com/doorbell-rdma/doorbell/umad"
	"github.com/doorbell-rdma/doorbell/umad/inspect"
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// DiscoverConfig tunes [Discover]. The zero value works.
type DiscoverConfig struct {
	Window   int             // the most SMPs in flight; by default 8
	Progress func(nodes int) // unless nil, called for each new node
}

// Discover walks the fabric behind a port by directed routes, breadth first, so
// it needs no subnet manager. The local node comes first in the graph. A node
// that answers badly, or not at all, costs a warning; only the local one must answer.
func Discover(ctx context.Context, port *umad.Port, config DiscoverConfig) (*Graph, []Warning, error) {
	found, err := Explore(ctx, port, config)
	if err != nil {
		return nil, nil, err
	}
	var warnings []Warning
	for _, flaw := range found.Flaws {
		warnings = append(warnings, Warning{Text: flaw.String()})
	}
	return found.Graph, warnings, nil
}

// Discovery is all that a walk of a fabric has learned.
type Discovery struct {
	Graph *Graph
	Local *Port // where the walk began
	// Ports holds what each port answered. Its node has the directed route.
	Ports map[*Port]*inspect.Port
	Flaws []Flaw
}

// FlawKind says what a [Flaw] has cost.
type FlawKind string

// The kinds of flaw.
const (
	Unread    FlawKind = "unread"    // some of the port's own node could not be read
	LeftOut   FlawKind = "left-out"  // the node behind the port did not say who it is
	Duplicate FlawKind = "duplicate" // the node behind the port has another's GUID, and is left out
)

// Flaw is a place where a walk could not see the whole fabric.
type Flaw struct {
	Kind   FlawKind
	Port   *Port   // of which only the node counts if the kind is Unread
	GUID   ib.GUID // the one that is a Duplicate
	Reason string
}

func (f Flaw) String() string {
	if f.Kind == Unread {
		return fmt.Sprintf("%v: %s", f.Port.Node, f.Reason)
	}
	return fmt.Sprintf("%v: the node behind it is left out: %s", f.Port, f.Reason)
}

// Explore is [Discover] for a caller that also wants the ports' answers, as
// package snapshot does.
func Explore(ctx context.Context, port *umad.Port, config DiscoverConfig) (*Discovery, error) {
	var local mad.NodeInfo
	if err := port.Get(ctx, umad.Target{}, &local, 0); err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	d := explorer{
		Discovery: &Discovery{Graph: &Graph{}, Ports: map[*Port]*inspect.Port{}},
		batch:     umad.Batch{Port: port, Window: config.Window}, progress: config.Progress, stop: stop,
		byGUID: map[ib.GUID]*Node{}, byPortGUID: map[ib.GUID]*Port{}, warned: map[*Node]bool{},
	}
	if _, err := d.arrive(&local, nil, nil); err != nil {
		return nil, fmt.Errorf("%v: %w", port, err)
	}
	d.Local = d.Graph.Nodes[0].Port(local.LocalPort)
	if err := cmp.Or(d.batch.Run(ctx), context.Cause(ctx)); err != nil {
		return nil, err
	}
	d.settleRates()
	return d.Discovery, nil
}

type explorer struct {
	*Discovery
	batch    umad.Batch
	progress func(int)
	stop     context.CancelCauseFunc

	byGUID     map[ib.GUID]*Node
	byPortGUID map[ib.GUID]*Port
	warned     map[*Node]bool
}

// get asks a node that is already known, and warns of its first failure only.
func (d *explorer) get(n *Node, route mad.Route, a mad.Attribute, then func()) {
	d.batch.Get(umad.Target{Route: route}, a, 0, func(err error) {
		if err == nil {
			then()
		} else {
			d.warn(n, err)
		}
	})
}

func (d *explorer) warn(n *Node, err error) {
	if !d.warned[n] {
		d.warned[n] = true
		d.Flaws = append(d.Flaws, Flaw{Kind: Unread, Port: &n.Ports[0], Reason: err.Error()})
	}
}

// cross finds out what is behind a port. route leads to the port's own node.
func (d *explorer) cross(from *Port, route mad.Route) {
	route = route.Via(from.Number)
	info := new(mad.NodeInfo)
	d.batch.Get(umad.Target{Route: route}, info, 0, func(err error) {
		if err != nil {
			d.Flaws = append(d.Flaws, Flaw{Kind: LeftOut, Port: from, Reason: err.Error()})
			return
		}
		duplicate, err := d.arrive(info, route, from)
		if err == nil {
			return
		}
		flaw := Flaw{LeftOut, from, duplicate, fmt.Sprintf("route %v: %v", route, err)}
		if duplicate != 0 {
			flaw.Kind = Duplicate
		}
		d.Flaws = append(d.Flaws, flaw)
	})
}

// arrive takes in the node at the end of route, whose last hop left by from. If
// it fails because a GUID is taken, it returns that GUID.
func (d *explorer) arrive(info *mad.NodeInfo, route mad.Route, from *Port) (duplicate ib.GUID, err error) {
	_, knownType := spellings[info.NodeType]
	ownSwitch := from == nil && info.NodeType == ib.Switch
	if !knownType || info.NodeGUID == 0 || info.PortGUID == 0 || info.NumPorts > maxPorts || uint8(info.LocalPort) > info.NumPorts || info.LocalPort == 0 && !ownSwitch {
		return 0, fmt.Errorf("malformed NodeInfo: type %v, GUIDs %v and %v, reached on port %d of %d",
			info.NodeType, info.NodeGUID, info.PortGUID, info.LocalPort, info.NumPorts)
	}
	n, known := d.byGUID[info.NodeGUID]
	owner := d.byPortGUID[info.PortGUID]
	if owner != nil && (owner.Node != n || owner.Number != info.LocalPort && n.Type != ib.Switch) {
		return info.PortGUID, fmt.Errorf("a second port has the GUID %v", info.PortGUID)
	}
	if !known {
		n = d.add(info, route)
	}
	here := n.Port(info.LocalPort)
	switch {
	case from != nil && from.Peer != nil && from.Peer == here:
		return 0, nil // both ends were crossed at once
	case here == nil || n.Type != info.NodeType || n.NumPorts() != int(info.NumPorts):
		return n.GUID, fmt.Errorf("a second node has the GUID %v", n.GUID)
	case from != nil:
		if err := Connect(from, here, 0, 0); err != nil { // settleRates fills in the rate
			return n.GUID, fmt.Errorf("%w; two nodes may share the GUID %v", err, n.GUID)
		}
	}
	if n.Type != ib.Switch {
		here.GUID, d.byPortGUID[info.PortGUID] = info.PortGUID, here
		d.readPort(here, &inspect.Node{Target: umad.Target{Route: route}, Info: *info})
	}
	return 0, nil
}

func (d *explorer) add(info *mad.NodeInfo, route mad.Route) *Node {
	n := d.Graph.AddNode(info.NodeType, info.NodeGUID, "", int(info.NumPorts))
	n.SystemGUID, n.VendorID, n.DeviceID = info.SystemGUID, info.VendorID, info.DeviceID
	d.byGUID[n.GUID] = n
	if len(d.Graph.Nodes) > maxNodes {
		d.stop(fmt.Errorf("the fabric has more nodes than the %d LIDs of a subnet", maxNodes))
	}
	if d.progress != nil {
		d.progress(len(d.Graph.Nodes))
	}
	name := new(mad.NodeDescription)
	d.get(n, route, name, func() { n.Description = name.Description.String() })
	if n.Type == ib.Switch {
		n.setSwitchPortGUID(info.PortGUID)
		d.byPortGUID[info.PortGUID] = &n.Ports[0]
		asked := &inspect.Node{Target: umad.Target{Route: route}, Info: *info}
		d.get(n, route, &asked.Switch, func() { n.EnhancedPort0 = asked.Switch.EnhancedPort0 })
		for i := range n.Ports { // port 0 comes first, and tells the capabilities of all
			d.readPort(&n.Ports[i], asked)
		}
	}
	return n
}

// readPort notes a port's address and rate, and crosses its link if that is new.
func (d *explorer) readPort(p *Port, node *inspect.Node) {
	node.GetPort(&d.batch, p.Number, func(found *inspect.Port, err error) {
		if err != nil {
			d.warn(p.Node, err)
			return
		}
		d.Ports[p] = found
		if p == p.Addressed() {
			p.LID, p.LMC, node.Home = found.Info.LID, found.Info.LMC, found.Info
		}
		if p.Number != 0 && found.Info.State > ib.PortDown && p.Peer == nil {
			d.cross(p, node.Target.Route)
		}
	})
}

func (d *explorer) settleRates() {
	for link := range d.Graph.Links() {
		r := inspect.LinkRate(d.rate(link.A), d.rate(link.B))
		if r.Gbps() == 0 {
			d.warn(link.A.Node, fmt.Errorf("port %d has width %v and speed %v; taking 1x SDR", link.A.Number, r.Width, r.Speed))
			r = inspect.Rate{Width: ib.Width1x, Speed: ib.SDR}
		}
		join(link.A, link.B, r.Width, r.Speed)
	}
}

// rate returns one end's view of its link, which is zero if it did not answer.
func (d *explorer) rate(p *Port) inspect.Rate {
	if found := d.Ports[p]; found != nil {
		return found.Rate
	}
	return inspect.Rate{}
}

// Routes returns a shortest directed route from a local port to each port with a
// LID that it reaches: port 0 of a switch, or a linked port of an adapter.
func Routes(local *Port) map[*Port]mad.Route {
	routes := map[*Port]mad.Route{local.Addressed(): nil}
	for queue := []*Port{local.Addressed()}; len(queue) > 0; queue = queue[1:] {
		at := queue[0]
		for p := range at.Node.Linked() {
			next := p.Peer.Addressed()
			// Only a switch passes an SMP on.
			if _, known := routes[next]; !known && (at.Node.Type == ib.Switch || p == local) {
				routes[next], queue = routes[at].Via(p.Number), append(queue, next)
			}
		}
	}
	return routes
}
