package counters

import (
	"cmp"
	"context"
	"fmt"

	"github.com/doorbell-rdma/doorbell/tools/internal/manage"
	"github.com/doorbell-rdma/doorbell/umad"
	"github.com/doorbell-rdma/doorbell/umad/inspect"
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

type port struct {
	Description string  `json:"description"`
	GUID        ib.GUID `json:"guid"`
	LID         ib.LID  `json:"lid"`
	Number      ib.Port `json:"port"`
}

func (p port) String() string { return fmt.Sprintf("%q port %d", p.Description, p.Number) }

func (o *options) fabricPorts(ctx context.Context, m *meter) (ports []port, err error) {
	if _, err := m.Port.Active(); err != nil {
		return nil, err
	}
	subnet, err := m.Discover(ctx)
	if err != nil {
		return nil, err
	}
	m.incomplete = len(subnet.Flaws) > 0
	for _, p := range subnet.Counted() {
		if p.Peer != nil || o.errors {
			ports = append(ports, port{p.Node.Name(), p.Node.GUID, p.Addressed().LID, p.Number})
		}
	}
	return ports, nil
}

func (o *options) nodePorts(ctx context.Context, m *meter) (ports []port, err error) {
	nodes, err := m.Each(ctx, o.node)
	for _, node := range nodes {
		more, err := o.portsOf(ctx, m, node)
		if err != nil {
			return nil, err
		}
		ports = append(ports, more...)
	}
	return ports, err
}

func (o *options) portsOf(ctx context.Context, m *meter, named manage.Node) (ports []port, err error) {
	lid, err := m.ResolveLID(ctx, named)
	if err != nil {
		return nil, err
	}
	found, err := inspect.ReadNode(ctx, m.Port, umad.Target{LID: lid})
	if err != nil {
		return nil, err
	}
	found.Rename(m.Names)
	node := found.Info
	first, last := int(node.LocalPort), int(node.LocalPort)
	switch {
	case o.port != nil && uint8(*o.port) > node.NumPorts:
		return nil, fmt.Errorf("%q has ports up to %d, and no port %d", found.Description, node.NumPorts, *o.port)
	case o.port != nil && *o.port == 0 && node.NodeType != ib.Switch:
		return nil, fmt.Errorf("%q is no switch, and so has no port 0", found.Description)
	case o.port != nil:
		first, last = int(*o.port), int(*o.port)
	case node.NodeType == ib.Switch:
		first, last = 1, int(node.NumPorts)
	}
	if node.NodeType != ib.Switch && first != int(node.LocalPort) { // each port of an adapter answers for itself
		var info mad.PortInfo
		if err := m.Port.Get(ctx, umad.Target{LID: lid}, &info, uint32(first)); err != nil {
			return nil, err
		}
		lid = cmp.Or(info.LID, lid)
	}
	for number := first; number <= last; number++ {
		ports = append(ports, port{found.Description, node.NodeGUID, lid, ib.Port(number)})
	}
	return ports, nil
}
