package query

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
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
	node   *manage.Node // nil if none was given
	given  selection
}

func parseAttributeQuery(layout *mad.Layout, args []string) (q attributeQuery, err error) {
	q = attributeQuery{layout: layout, given: selection{}}
	selectors := selectorsOf[layout.Name]
	for i, arg := range args {
		name, value, named := strings.Cut(strings.ToLower(arg), "=")
		name = strings.TrimSpace(name)
		switch {
		case !named && i == 0:
			q.node = new(manage.Node)
			if *q.node, err = manage.ParseNode(arg); err != nil {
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
		if _, twice := q.given[name]; twice {
			return q, fmt.Errorf("%s is given twice", name)
		}
		first, last := 0, cmp.Or(selectorLimits[name], selectorLimits[layout.Name])
		if name == "block" && layout.ID == mad.AttrVLArbitrationTable {
			first = mad.VLArbLowBlock
		}
		var n mad.Hex64 // which reads decimal too
		if n.UnmarshalText([]byte(value)) != nil || n < mad.Hex64(first) || n > mad.Hex64(last) {
			return q, fmt.Errorf("%s %q is not a number from %d to %d", name, value, first, last)
		}
		q.given[name] = int(n)
	}
	return q, nil
}

func (q attributeQuery) target(ctx context.Context, s *manage.Session) (umad.Target, error) {
	node := *cmp.Or(q.node, new(manage.Node))
	switch {
	case q.layout.Class != mad.ClassSubnet:
		lid, err := s.ResolveLID(ctx, node)
		return umad.Target{LID: lid}, err
	case q.layout.ID == mad.AttrSMInfo && q.node == nil:
		local, err := s.Port.Active()
		return umad.Target{LID: local.SMLID}, err
	}
	return s.Resolve(ctx, node)
}

func (q attributeQuery) ask(ctx context.Context, s *manage.Session) (results []result, err error) {
	target, err := q.target(ctx, s)
	if err != nil {
		return nil, err
	}
	parts, err := q.parts(ctx, s.Port, target)
	if err != nil {
		return nil, err
	}
	name := mappedName(ctx, s, target)
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	batch := umad.Batch{Port: s.Port}
	for _, part := range parts {
		a := q.layout.New()
		batch.Get(target, a, part.apply(a), func(err error) {
			results = append(results, result{part, name, a})
			if err != nil {
				stop(err)
			}
		})
	}
	err = batch.Run(ctx)
	return results, err
}

// mappedName returns what the node name map calls a node, or "" if it or the node does not tell.
func mappedName(ctx context.Context, s *manage.Session, target umad.Target) string {
	var info mad.NodeInfo
	if len(s.Names) == 0 || s.Port.Get(ctx, target, &info, 0) != nil {
		return ""
	}
	return nameIn(s, &info)
}

func nameIn(s *manage.Session, info *mad.NodeInfo) string {
	return cmp.Or(s.Names[info.NodeGUID], s.Names[info.PortGUID])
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
	defaults, err := q.defaults(ctx, port, target)
	if err != nil {
		return nil, err
	}
	parts := []selection{{}}
	for _, name := range selectors {
		values := defaults[name]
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
