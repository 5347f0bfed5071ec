package query

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/doorbell-rdma/doorbell/tools/internal/manage"
	"github.com/doorbell-rdma/doorbell/umad"
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// selection says which part of an attribute is meant, such as port 3, block 1.
type selection map[string]int

// selectorsOf lists what goes into each attribute's modifier. The first may be
// given as a bare number.
var selectorsOf = map[string][]string{
	"PortInfo": {"port"}, "MellanoxPortInfo": {"port"}, "PortCounters": {"port"}, "PortCountersExtended": {"port"},
	"PKeyTable": {"port", "block"}, "VLArbitrationTable": {"port", "block"}, "SLtoVLMappingTable": {"port", "in"},
	"GUIDInfo": {"block"}, "LinearForwardingTable": {"block"}, "MulticastForwardingTable": {"block", "position"},
}

var selectorLimits = map[string]int{
	"port": 255, "in": 255, "position": 15,
	"PKeyTable": 2047, "VLArbitrationTable": 4, "GUIDInfo": 31, "LinearForwardingTable": 767, "MulticastForwardingTable": 511,
}

type attributeQuery struct {
	layout *mad.Layout
	node   manage.Node
	given  selection
}

func parseAttributeQuery(layout *mad.Layout, args []string) (q attributeQuery, err error) {
	q = attributeQuery{layout: layout, given: selection{}}
	selectors := selectorsOf[layout.Name]
	for i, arg := range args {
		name, value, named := strings.Cut(strings.ToLower(arg), "=")
		switch {
		case !named && i == 0:
			if q.node, err = manage.ParseNode(arg); err != nil {
				return q, err
			}
			continue
		case len(selectors) == 0:
			return q, fmt.Errorf("%s has no parts to select, so %q is too much", layout.Name, arg)
		case !named && i == 1:
			name, value = selectors[0], arg
		case !slices.Contains(selectors, name):
			return q, fmt.Errorf("%s takes %s=, not %q", layout.Name, strings.Join(selectors, "= and "), arg)
		}
		limit := cmp.Or(selectorLimits[name], selectorLimits[layout.Name])
		if q.given[name], err = strconv.Atoi(value); err != nil || q.given[name] < 0 || q.given[name] > limit {
			return q, fmt.Errorf("%s %q is not a number from 0 to %d", name, value, limit)
		}
	}
	return q, nil
}

func (q attributeQuery) ask(ctx context.Context, s *manage.Session) (results []result, err error) {
	var target umad.Target
	if q.layout.Class == mad.ClassSubnet {
		target, err = s.Resolve(ctx, q.node)
	} else {
		target.LID, err = s.ResolveLID(ctx, q.node)
	}
	if err != nil {
		return nil, err
	}
	parts, err := q.parts(ctx, s.Port, target)
	if err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	batch := umad.Batch{Port: s.Port}
	for _, part := range parts {
		a := q.layout.New()
		batch.Get(target, a, part.apply(a), func(err error) {
			if results = append(results, result{part, a}); err != nil {
				stop(err)
			}
		})
	}
	err = batch.Run(ctx)
	return results, err
}

// apply returns the modifier that selects s, or for counters puts it into a.
func (s selection) apply(a mad.Attribute) uint32 {
	port, block := ib.Port(s["port"]), s["block"]
	switch a := a.(type) {
	case *mad.PortCounters:
		a.PortSelect = port
	case *mad.PortCountersExtended:
		a.PortSelect = port
	case *mad.PortInfo, *mad.MellanoxPortInfo:
		return uint32(port)
	case *mad.PKeyTable:
		return mad.PKeyModifier(port, uint16(block))
	case *mad.VLArbitrationTable:
		return mad.VLArbModifier(port, uint8(block))
	case *mad.SLtoVLMappingTable:
		return mad.SLtoVLModifier(ib.Port(s["in"]), port)
	case *mad.MulticastForwardingTable:
		return mad.MFTModifier(uint8(s["position"]), uint16(block))
	}
	return uint32(block)
}

// parts fills in the selectors that were not given, from the sizes that the node reports.
func (q attributeQuery) parts(ctx context.Context, port *umad.Port, target umad.Target) ([]selection, error) {
	selectors := selectorsOf[q.layout.Name]
	if len(selectors) == 0 {
		return []selection{nil}, nil
	}
	n := sizes{given: q.given}
	if err := n.read(ctx, port, target, q.layout); err != nil {
		return nil, err
	}
	parts := []selection{{}}
	for _, name := range selectors {
		values := n.values(q.layout, name)
		if value, ok := q.given[name]; ok {
			values = []int{value}
		}
		var longer []selection
		for _, part := range parts {
			for _, value := range values {
				longer = append(longer, maps.Clone(part))
				longer[len(longer)-1][name] = value
			}
		}
		parts = longer
	}
	return parts, nil
}

// sizes is what a node says of its own tables.
type sizes struct {
	given selection
	node  mad.NodeInfo
	port  mad.PortInfo
	sw    mad.SwitchInfo
}

func (n *sizes) isSwitch() bool { return n.node.NodeType == ib.Switch }

func (n *sizes) read(ctx context.Context, port *umad.Port, target umad.Target, layout *mad.Layout) error {
	if err := port.Get(ctx, target, &n.node, 0); err != nil {
		return err
	}
	for _, name := range []string{"port", "in"} {
		if number := n.given[name]; number > int(n.node.NumPorts) && (number != int(mad.AllPorts) || layout.Class == mad.ClassSubnet) {
			return fmt.Errorf("the node at %v has ports up to %d, and no port %d", target, n.node.NumPorts, number)
		}
	}
	if n.isSwitch() {
		if err := port.Get(ctx, target, &n.sw, 0); err != nil {
			return err
		}
	} else if strings.HasSuffix(layout.Name, "ForwardingTable") {
		return fmt.Errorf("the node at %v is a %v, and only a switch has a %s", target, n.node.NodeType, layout.Name)
	}
	if layout.Class != mad.ClassSubnet {
		return nil
	}
	return port.Get(ctx, target, &n.port, uint32(n.given["port"]))
}

func (n *sizes) values(layout *mad.Layout, selector string) []int {
	switch {
	case selector == "port" && n.isSwitch(), selector == "in" && !n.isSwitch():
		return []int{0}
	case selector == "port":
		return []int{int(n.node.LocalPort)}
	case selector == "in":
		return blocks(0, int(n.node.NumPorts)+1, 1)
	case selector == "position":
		return blocks(0, int(n.node.NumPorts)+1, 16)
	}
	switch layout.ID {
	case mad.AttrGUIDInfo:
		return blocks(0, int(n.port.GUIDCap), 8)
	case mad.AttrLinearForwardingTable:
		return blocks(0, int(n.sw.LinearFDBTop)+1, 64)
	case mad.AttrMulticastForwardingTable:
		return blocks(0, int(n.sw.MulticastFDBCap), 32)
	case mad.AttrVLArbitrationTable:
		return append(blocks(mad.VLArbLowBlock, int(n.port.VLArbLowCap), 32), blocks(mad.VLArbHighBlock, int(n.port.VLArbHighCap), 32)...)
	}
	if n.isSwitch() && n.given["port"] != 0 {
		return blocks(0, int(n.sw.PartitionEnforcementCap), 32)
	}
	return blocks(0, int(n.node.PartitionCap), 32)
}

// blocks numbers, from first on, the blocks of that size which hold the entries.
func blocks(first, entries, size int) (numbers []int) {
	for i := 0; i*size < entries; i++ {
		numbers = append(numbers, first+i)
	}
	return numbers
}
