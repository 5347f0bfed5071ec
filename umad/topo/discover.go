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
	var local mad.NodeInfo
	if err := port.Get(ctx, umad.Target{}, &local, 0); err != nil {
		return nil, nil, err
	}
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	d := discovery{
		batch: umad.Batch{Port: port, Window: config.Window}, progress: config.Progress, stop: stop,
		graph: &Graph{}, byGUID: map[ib.GUID]*Node{}, byPortGUID: map[ib.GUID]*Port{}, warned: map[*Node]bool{},
		rates: map[*Port]inspect.Rate{},
	}
	if err := d.arrive(&local, nil, nil); err != nil {
		return nil, nil, fmt.Errorf("%v: %w", port, err)
	}
	if err := cmp.Or(d.batch.Run(ctx), context.Cause(ctx)); err != nil {
		return nil, nil, err
	}
	d.settleRates()
	var warnings []Warning
	for _, p := range d.problems { // only now is every description known
		warnings = append(warnings, Warning{Text: fmt.Sprintf("%v: %v", p.place, p.err)})
	}
	return d.graph, warnings, nil
}

type discovery struct {
	batch    umad.Batch
	progress func(int)
	stop     context.CancelCauseFunc

	graph      *Graph
	byGUID     map[ib.GUID]*Node
	byPortGUID map[ib.GUID]*Port
	rates      map[*Port]inspect.Rate // as each end sees its link
	warned     map[*Node]bool
	problems   []problem
}

type problem struct {
	place fmt.Stringer
	err   error
}

// get asks a node that is already known, and warns of its first failure only.
func (d *discovery) get(n *Node, route mad.Route, a mad.Attribute, then func()) {
	d.batch.Get(umad.Target{Route: route}, a, 0, func(err error) {
		if err == nil {
			then()
		} else {
			d.warn(n, err)
		}
	})
}

func (d *discovery) warn(n *Node, err error) {
	if !d.warned[n] {
		d.warned[n] = true
		d.note(n, err)
	}
}

// note keeps a problem for the warnings.
func (d *discovery) note(place fmt.Stringer, err error) {
	d.problems = append(d.problems, problem{place, err})
}

// cross finds out what is behind a port. route leads to the port's own node.
func (d *discovery) cross(from *Port, route mad.Route) {
	route = route.Via(from.Number)
	info := new(mad.NodeInfo)
	d.batch.Get(umad.Target{Route: route}, info, 0, func(err error) {
		if err == nil {
			if err = d.arrive(info, route, from); err != nil {
				err = fmt.Errorf("route %v: %w", route, err)
			}
		}
		if err != nil {
			d.note(from, fmt.Errorf("the node behind it is left out: %w", err))
		}
	})
}

// arrive takes in the node at the end of route, whose last hop left by from.
func (d *discovery) arrive(info *mad.NodeInfo, route mad.Route, from *Port) error {
	_, knownType := spellings[info.NodeType]
	ownSwitch := from == nil && info.NodeType == ib.Switch
	if !knownType || info.NodeGUID == 0 || info.PortGUID == 0 || info.NumPorts > maxPorts || uint8(info.LocalPort) > info.NumPorts || info.LocalPort == 0 && !ownSwitch {
		return fmt.Errorf("malformed NodeInfo: type %v, GUIDs %v and %v, reached on port %d of %d",
			info.NodeType, info.NodeGUID, info.PortGUID, info.LocalPort, info.NumPorts)
	}
	n, known := d.byGUID[info.NodeGUID]
	owner := d.byPortGUID[info.PortGUID]
	if owner != nil && (owner.Node != n || owner.Number != info.LocalPort && n.Type != ib.Switch) {
		return fmt.Errorf("a second port has the GUID %v", info.PortGUID)
	}
	if !known {
		n = d.add(info, route)
	}
	here := n.Port(info.LocalPort)
	switch {
	case from != nil && from.Peer != nil && from.Peer == here:
		return nil // both ends were crossed at once
	case here == nil || n.Type != info.NodeType || n.NumPorts() != int(info.NumPorts):
		return fmt.Errorf("a second node has the GUID %v", n.GUID)
	case from != nil:
		if err := Connect(from, here, 0, 0); err != nil { // settleRates fills in the rate
			return fmt.Errorf("%w; two nodes may share the GUID %v", err, n.GUID)
		}
	}
	if n.Type != ib.Switch {
		here.GUID, d.byPortGUID[info.PortGUID] = info.PortGUID, here
		d.readPort(here, &inspect.Node{Target: umad.Target{Route: route}, Info: *info})
	}
	return nil
}

func (d *discovery) add(info *mad.NodeInfo, route mad.Route) *Node {
	n := d.graph.AddNode(info.NodeType, info.NodeGUID, "", int(info.NumPorts))
	n.SystemGUID, n.VendorID, n.DeviceID = info.SystemGUID, info.VendorID, info.DeviceID
	d.byGUID[n.GUID] = n
	if len(d.graph.Nodes) > maxNodes {
		d.stop(fmt.Errorf("the fabric has more nodes than the %d LIDs of a subnet", maxNodes))
	}
	if d.progress != nil {
		d.progress(len(d.graph.Nodes))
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
func (d *discovery) readPort(p *Port, node *inspect.Node) {
	node.GetPort(&d.batch, p.Number, func(found *inspect.Port, err error) {
		if err != nil {
			d.warn(p.Node, err)
			return
		}
		if p == p.Addressed() {
			p.LID, p.LMC, node.Home = found.Info.LID, found.Info.LMC, found.Info
		}
		if p.Number == 0 || found.Info.State <= ib.PortDown {
			return
		}
		d.rates[p] = found.Rate
		if p.Peer == nil {
			d.cross(p, node.Target.Route)
		}
	})
}

func (d *discovery) settleRates() {
	for link := range d.graph.Links() {
		r := inspect.LinkRate(d.rates[link.A], d.rates[link.B])
		if r.Gbps() == 0 {
			d.warn(link.A.Node, fmt.Errorf("port %d has width %v and speed %v; taking 1x SDR", link.A.Number, r.Width, r.Speed))
			r = inspect.Rate{Width: ib.Width1x, Speed: ib.SDR}
		}
		join(link.A, link.B, r.Width, r.Speed)
	}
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
