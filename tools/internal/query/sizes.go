package query

import (
	"context"
	"fmt"

	"github.com/doorbell-rdma/doorbell/umad"
	"github.com/doorbell-rdma/doorbell/umad/inspect"
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// defaults returns, for each selector, the values that are meant if it is not given.
func (q attributeQuery) defaults(ctx context.Context, local *umad.Port, target umad.Target) (map[string][]int, error) {
	node, err := inspect.ReadNode(ctx, local, target)
	if err != nil {
		return nil, err
	}
	last := int(node.Info.NumPorts)
	for _, name := range []string{"port", "in"} {
		if number := q.given[name]; number > last && (number != int(mad.AllPorts) || q.layout.Class == mad.ClassSubnet) {
			return nil, fmt.Errorf("the node at %v has ports up to %d, and no port %d", target, last, number)
		}
	}
	values := map[string][]int{"port": {int(node.Info.LocalPort)}, "in": {0}}
	if node.IsSwitch() {
		values = map[string][]int{"port": {0}, "in": span(0, last), "position": span(0, last/mad.MFTPorts)}
	}
	switch q.layout.New().(type) {
	case *mad.LinearForwardingTable, *mad.MulticastForwardingTable:
		if !node.IsSwitch() {
			return nil, fmt.Errorf("the node at %v is a %v, and only a switch has a %s", target, node.Info.NodeType, q.layout.Name)
		}
	case *mad.SLtoVLMappingTable, *mad.VLArbitrationTable:
		if node.IsSwitch() && last > 0 { // port 0 need have no QoS tables
			values["port"] = span(1, last)
		}
	case *mad.PortCounters, *mad.PortCountersExtended, *mad.PortInfo, *mad.MellanoxPortInfo:
		return values, nil // these have no blocks
	}
	sample, given := q.given["port"]
	if !given {
		sample = values["port"][0]
	}
	ports, err := node.ReadPorts(ctx, ib.Port(sample))
	if err != nil {
		return nil, err
	}
	values["block"] = ports[0].Blocks(q.layout.New())
	return values, nil
}

func span(first, last int) (numbers []int) {
	for n := first; n <= last; n++ {
		numbers = append(numbers, n)
	}
	return numbers
}
