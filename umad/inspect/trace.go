package inspect

import (
	"cmp"
	"context"
	"fmt"

	"github.com/doorbell-rdma/doorbell/umad"
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// Hop is one link of a path.
type Hop struct {
	// In is the port by which the path entered the node of From, or 0 if the path
	// starts there. It selects the SL-to-VL table; see [Port.ReadQoS].
	In       ib.Port
	From, To *Port
}

// Rate returns the rate of the link.
func (h Hop) Rate() Rate { return LinkRate(h.From.Rate, h.To.Rate) }

// Trace follows the switches' forwarding tables from a port to the owner of a LID.
// Where the path breaks, it returns the hops so far with the error. names is a
// node name map, and may be nil.
//
// Trace asks by directed route, since the tables may be what is broken. But if
// from is a LID, they must at least lead there from the local port.
func Trace(ctx context.Context, local *umad.Port, from umad.Target, to ib.LID, names map[ib.GUID]string) ([]Hop, error) {
	if from.LID != 0 {
		from.Route = nil
	}
	source, err := ReadNode(ctx, local, umad.Target{Route: from.Route})
	if err != nil {
		return nil, err
	}
	source.Rename(names)
	approach, err := source.walk(ctx, cmp.Or(from.LID, source.Home.LID))
	if err != nil {
		return nil, fmt.Errorf("on the way from here to %v: %w", from, err)
	}
	if len(approach) > 0 {
		source = approach[len(approach)-1].To.Node
	}
	return source.walk(ctx, to)
}

func (n *Node) walk(ctx context.Context, lid ib.LID) (hops []Hop, err error) {
	seen := map[ib.GUID]bool{}
	for at, in := n, ib.Port(0); !at.Owns(lid); {
		switch {
		case !at.IsSwitch() && at != n:
			return hops, fmt.Errorf("the path to LID %d ends at %v, which is not its owner", lid, at)
		case seen[at.Info.NodeGUID]:
			return hops, fmt.Errorf("the path to LID %d runs in a loop through %v", lid, at)
		}
		seen[at.Info.NodeGUID] = true
		out, err := at.outPort(ctx, lid)
		if err != nil {
			return hops, err
		}
		next, err := out.peer(ctx)
		if err != nil {
			return hops, err
		}
		hops = append(hops, Hop{In: in, From: out, To: next})
		at, in = next.Node, next.Number
	}
	return hops, nil
}

// outPort returns the active port by which the node sends to lid.
func (n *Node) outPort(ctx context.Context, lid ib.LID) (*Port, error) {
	number := n.Info.LocalPort
	if n.IsSwitch() {
		number = mad.NoPort
	}
	if n.IsSwitch() && int(lid) < n.forwardedLIDs() {
		var table mad.LinearForwardingTable
		if err := n.Local.Get(ctx, n.Target, &table, uint32(int(lid)/forwardingBlock)); err != nil {
			return nil, err
		}
		number = table.Ports[int(lid)%forwardingBlock]
	}
	if number == mad.NoPort || number == 0 {
		return nil, fmt.Errorf("%v has no route to LID %d", n, lid)
	}
	ports, err := n.ReadPorts(ctx, number)
	if err != nil {
		return nil, err
	}
	if state := ports[0].Info.State; state != ib.PortActive {
		return nil, fmt.Errorf("%v sends LID %d to port %d, which is %v", n, lid, number, state)
	}
	return ports[0], nil
}

// peer reads the other end of the link. The node of p was reached by directed route.
func (p *Port) peer(ctx context.Context) (*Port, error) {
	route := p.Node.Target.Route
	// An adapter forwards no SMP, but its neighbour is where its own route came from.
	back := !p.Node.IsSwitch() && len(route) > 0
	there := route.Via(p.Number)
	if back {
		there = route[:len(route)-1]
	}
	node, err := ReadNode(ctx, p.Node.Local, umad.Target{Route: there})
	if err != nil {
		return nil, fmt.Errorf("the node behind %v: %w", p, err)
	}
	node.Rename(p.Node.names)
	number := node.Info.LocalPort
	if back {
		number = route[len(route)-1]
	}
	ports, err := node.ReadPorts(ctx, number)
	if err != nil {
		return nil, err
	}
	return ports[0], nil
}
