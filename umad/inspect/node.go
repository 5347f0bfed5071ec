// Package inspect reads what a live InfiniBand fabric holds, and knows what it
// means. It changes nothing, except that a [Meter] can reset counters.
//
// [ReadNode] gives a [Node], which reads its ports and its forwarding table. A
// [Port] knows its link's [Rate], and reads its QoS and P_Key tables. [Trace]
// follows the forwarding tables from one LID to another, and a [Meter] sweeps
// the counters of many ports.
//
// Each value is a copy of what the node answered, and never refreshes itself.
// Section numbers are those of the InfiniBand specification, volume 1.
package inspect

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/doorbell-rdma/doorbell/umad"
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/umad/sa"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// Node is a switch, or an adapter as one of its ports shows it.
type Node struct {
	Local  *umad.Port  // through which it is asked
	Target umad.Target // where it is asked

	Info        mad.NodeInfo
	Description string // as the node gave it, so it may hold any bytes
	// Home is the port that has the LID and the capabilities: port 0 of a switch,
	// or the port of an adapter that Target reaches.
	Home   mad.PortInfo
	Switch mad.SwitchInfo // zero on an adapter

	names map[ib.GUID]string // for its neighbours on a path
}

// ReadNode asks a node who it is. A virtual function cannot ask nodes, so there
// the SA answers, and of Home and Switch only the LID is filled in.
func ReadNode(ctx context.Context, local *umad.Port, at umad.Target) (*Node, error) {
	n := &Node{Local: local, Target: at}
	var name mad.NodeDescription
	err := local.Get(ctx, at, &n.Info, 0)
	switch {
	case errors.Is(err, errors.ErrUnsupported) && at.LID != 0:
		var record mad.NodeRecord
		record, err = sa.Get(ctx, &sa.Client{Port: local}, mad.NodeRecord{LID: at.LID})
		n.Info, name, n.Home.LID = record.NodeInfo, record.NodeDescription, record.LID
	case err == nil:
		requests := []request{{&name, 0}, {&n.Home, 0}} // to an adapter, port 0 is the one that was reached
		if n.IsSwitch() {
			requests = append(requests, request{&n.Switch, 0})
		}
		err = n.get(ctx, requests)
	}
	if err != nil {
		return nil, err
	}
	n.Description = name.Description.String()
	return n, nil
}

// Rename replaces the description with the node's name in a node name map, if it has one.
func (n *Node) Rename(names map[ib.GUID]string) {
	n.names, n.Description = names, cmp.Or(names[n.Info.NodeGUID], names[n.Info.PortGUID], n.Description)
}

// IsSwitch reports whether n is a switch.
func (n *Node) IsSwitch() bool { return n.Info.NodeType == ib.Switch }

// Owns reports whether lid is one of the LIDs of the node's Home.
func (n *Node) Owns(lid ib.LID) bool { return lid>>n.Home.LMC == n.Home.LID>>n.Home.LMC }

func (n *Node) String() string { return fmt.Sprintf("%q (LID %d)", n.Description, n.Home.LID) }

// Port is one port of a [Node].
type Port struct {
	Node   *Node
	Number ib.Port
	Info   mad.PortInfo
	// Rate is this end's view of the link, and zero without one. [LinkRate] joins
	// the views of both ends.
	Rate Rate

	vendor mad.MellanoxPortInfo // zero unless Info says QDR
}

func (p *Port) String() string { return fmt.Sprintf("%v port %d", p.Node, p.Number) }

// ReadPorts reads the ports with those numbers, and returns them in that order.
func (n *Node) ReadPorts(ctx context.Context, numbers ...ib.Port) ([]*Port, error) {
	ports := make([]*Port, len(numbers))
	err := n.run(ctx, func(batch *umad.Batch, done func(error)) {
		for i, number := range numbers {
			n.GetPort(batch, number, func(p *Port, err error) {
				ports[i] = p
				done(err)
			})
		}
	})
	if err != nil {
		return nil, err
	}
	return ports, nil
}

// GetPort adds the reading of one port to a batch, for a caller that asks many
// nodes at once. Of n it needs Target and Info, and on a switch also Home by the
// time that the answer comes.
func (n *Node) GetPort(batch *umad.Batch, number ib.Port, done func(*Port, error)) {
	p := &Port{Node: n, Number: number}
	batch.Get(n.Target, &p.Info, uint32(number), func(err error) {
		if err != nil {
			done(nil, err)
			return
		}
		p.getRate(batch, func() { done(p, nil) })
	})
}

// request is an attribute to fill, and the modifier that selects it.
type request struct {
	attribute mad.Attribute
	modifier  uint32
}

func (n *Node) get(ctx context.Context, requests []request) error {
	return n.run(ctx, func(batch *umad.Batch, done func(error)) {
		for _, r := range requests {
			batch.Get(n.Target, r.attribute, r.modifier, done)
		}
	})
}

// run runs the requests that add puts in a batch. It gives up at the first
// failure, so that a silent node costs one timeout.
func (n *Node) run(ctx context.Context, add func(batch *umad.Batch, done func(error))) error {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	batch := &umad.Batch{Port: n.Local}
	add(batch, func(err error) {
		if err != nil {
			stop(err)
		}
	})
	return batch.Run(ctx)
}
