package topo

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"syscall"

	"github.com/doorbell-rdma/doorbell/umad"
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
	}
	if err := d.arrive(&local, nil, nil, rate{}); err != nil {
		return nil, nil, fmt.Errorf("%v: %w", port, err)
	}
	if err := cmp.Or(d.batch.Run(ctx), context.Cause(ctx)); err != nil {
		return nil, nil, err
	}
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
	warned     map[*Node]bool
	problems   []problem
}

type problem struct {
	place fmt.Stringer
	err   error
}

// get asks a node that is already known, and warns of its first failure only.
func (d *discovery) get(n *Node, route mad.Route, a mad.Attribute, port ib.Port, then func()) {
	d.batch.Get(umad.Target{Route: route}, a, uint32(port), func(err error) {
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

// note keeps a problem for the warnings. The loss of the local adapter is no
// flaw of a remote node, and ends the walk.
func (d *discovery) note(place fmt.Stringer, err error) {
	if errors.Is(err, syscall.EIO) {
		d.stop(fmt.Errorf("%v has failed or was removed: %w", d.batch.Port, err))
	}
	d.problems = append(d.problems, problem{place, err})
}

// cross finds out what is behind a port. route leads to the port's own node.
func (d *discovery) cross(from *Port, route mad.Route, r rate) {
	route = route.Via(from.Number)
	info := new(mad.NodeInfo)
	d.batch.Get(umad.Target{Route: route}, info, 0, func(err error) {
		if err == nil {
			if err = d.arrive(info, route, from, r); err != nil {
				err = fmt.Errorf("route %v: %w", route, err)
			}
		}
		if err != nil {
			d.note(from, fmt.Errorf("the node behind it is left out: %w", err))
		}
	})
}

// arrive takes in the node at the end of route, whose last hop left by from.
func (d *discovery) arrive(info *mad.NodeInfo, route mad.Route, from *Port, r rate) error {
	_, knownType := spellings[info.NodeType]
	ownSwitch := from == nil && info.NodeType == ib.Switch
	if !knownType || info.NodeGUID == 0 || info.PortGUID == 0 || info.NumPorts > MaxPorts || uint8(info.LocalPort) > info.NumPorts || info.LocalPort == 0 && !ownSwitch {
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
		if err := Connect(from, here, r.width, r.speed); err != nil {
			return fmt.Errorf("%w; two nodes may share the GUID %v", err, n.GUID)
		}
	}
	if n.Type != ib.Switch {
		here.GUID, d.byPortGUID[info.PortGUID] = info.PortGUID, here
		d.readPort(here, route, new(capabilities))
	}
	return nil
}

func (d *discovery) add(info *mad.NodeInfo, route mad.Route) *Node {
	n := d.graph.AddNode(info.NodeType, info.NodeGUID, "", int(info.NumPorts))
	n.SystemGUID, n.VendorID, n.DeviceID = info.SystemGUID, info.VendorID, info.DeviceID
	if d.byGUID[n.GUID] = n; len(d.graph.Nodes) > MaxNodes {
		d.stop(fmt.Errorf("the fabric has more nodes than the %d LIDs of a subnet", MaxNodes))
	}
	if d.progress != nil {
		d.progress(len(d.graph.Nodes))
	}
	name := new(mad.NodeDescription)
	d.get(n, route, name, 0, func() { n.Description = name.Description.String() })
	if n.Type == ib.Switch {
		n.setSwitchPortGUID(info.PortGUID)
		d.byPortGUID[info.PortGUID] = &n.Ports[0]
		switchInfo, caps := new(mad.SwitchInfo), new(capabilities)
		d.get(n, route, switchInfo, 0, func() { n.EnhancedPort0 = switchInfo.EnhancedPort0 })
		for i := range n.Ports {
			if i == 0 || ib.Port(i) != info.LocalPort {
				d.readPort(&n.Ports[i], route, caps)
			}
		}
	}
	return n
}

// capabilities says which speed fields of a PortInfo mean nothing. A switch
// tells it in port 0, which is read first.
type capabilities struct{ noExtended, noExtended2 bool }

func (d *discovery) readPort(p *Port, route mad.Route, caps *capabilities) {
	info := new(mad.PortInfo)
	d.get(p.Node, route, info, p.Number, func() {
		if p == p.Addressed() {
			p.LID, p.LMC = info.LID, info.LMC
			caps.noExtended = info.CapabilityMask&mad.HasExtendedSpeeds == 0
			caps.noExtended2 = info.CapabilityMask&mad.HasCapabilityMask2 == 0 || info.CapabilityMask2&mad.HasExtendedSpeeds2 == 0
		}
		if p.Number != 0 && p.Peer == nil && info.State > ib.PortDown {
			d.follow(p, route, caps.rate(info))
		}
	})
}

func (c *capabilities) rate(info *mad.PortInfo) rate {
	if c.noExtended {
		info.LinkSpeedExtActive = 0
	}
	if c.noExtended2 {
		info.LinkSpeedExtActive2 = 0
	}
	return rate{info.LinkWidthActive, info.Speed()}
}

// follow settles a link's rate, and then crosses it.
func (d *discovery) follow(p *Port, route mad.Route, r rate) {
	if r.width.Lanes() == 0 || r.speed.Gbps() == 0 {
		d.warn(p.Node, fmt.Errorf("port %d has width %v and speed %v; taking 1x SDR", p.Number, r.width, r.speed))
		r = rate{ib.Width1x, ib.SDR}
	}
	if r.speed != ib.QDR || p.Node.VendorID != mad.VendorMellanox {
		d.cross(p, route, r)
		return
	}
	vendor := new(mad.MellanoxPortInfo)
	d.batch.Get(umad.Target{Route: route}, vendor, uint32(p.Number), func(err error) {
		if err == nil && vendor.IsFDR10() { // chips older than FDR10 refuse
			r.speed = ib.FDR10
		}
		d.cross(p, route, r)
	})
}
