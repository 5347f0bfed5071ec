package query

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/doorbell-rdma/doorbell/tools/internal/manage"
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/umad/sa"
)

type recordQuery struct {
	example mad.Attribute
	fields  []string     // that were given, and so must match even if zero
	node    *manage.Node // whose LID goes into lidField
	smKey   uint64
}

func parseRecordQuery(layout *mad.Layout, args []string, smKey uint64) (recordQuery, error) {
	q := recordQuery{example: layout.New(), smKey: smKey}
	for i, arg := range args {
		name, value, named := strings.Cut(arg, "=")
		if _, hasLID := lidField(layout); !named && i == 0 && hasLID {
			node, err := manage.ParseNode(arg)
			q.node = &node
			if err != nil {
				return q, err
			}
			continue
		}
		field, ok := layout.Field(strings.TrimSpace(name))
		if !named || !ok {
			var names []string
			for _, f := range layout.Fields {
				names = append(names, f.Name)
			}
			return q, fmt.Errorf("%q is not NAME=VALUE for a field of %s: %s", arg, layout.Name, strings.Join(names, ", "))
		}
		if lid, _ := lidField(layout); slices.Contains(q.fields, field.Name) || q.node != nil && field.Name == lid.Name {
			return q, fmt.Errorf("%s is given twice", field.Name)
		}
		if err := field.Set(q.example, value); err != nil {
			return q, err
		}
		q.fields = append(q.fields, field.Name)
	}
	return q, nil
}

func lidField(layout *mad.Layout) (mad.Field, bool) {
	for _, name := range []string{"EndportLID", "FromLID", "DLID", "LID"} {
		if f, ok := layout.Field(name); ok {
			return f, true
		}
	}
	return mad.Field{}, false
}

func (q recordQuery) ask(ctx context.Context, s *manage.Session) ([]result, error) {
	local, err := s.Port.Active()
	if err != nil {
		return nil, err
	}
	if q.node != nil {
		lid, err := s.ResolveLID(ctx, *q.node)
		if err != nil {
			return nil, err
		}
		field, _ := lidField(q.example.Layout())
		if err := field.Set(q.example, fmt.Sprint(lid)); err != nil {
			return nil, err
		}
	}
	// Paths start here by default: those between all pairs would swamp a large fabric's SA.
	if path, ok := q.example.(*mad.PathRecord); ok && path.SLID == 0 && path.SGID.IsZero() {
		path.SLID = local.LID
	}
	for _, name := range []string{"MTU", "Rate", "PacketLife"} {
		selector, ok := q.example.Layout().Field(name + "Selector")
		if ok && slices.Contains(q.fields, name) && !slices.Contains(q.fields, selector.Name) {
			err = errors.Join(err, selector.Set(q.example, fmt.Sprint(uint8(mad.Exactly))))
		}
	}
	if err != nil {
		return nil, err
	}
	client := sa.Client{Port: s.Port, SMKey: q.smKey}
	records, err := client.Query(ctx, mad.GetTable, q.example, q.fields...)
	if _, secret := q.example.(*mad.PKeyTableRecord); secret && q.smKey == 0 && errors.Is(err, mad.StatusInvalidRequest) {
		err = fmt.Errorf("%w (it wants --sm-key, which is 1 unless opensm.conf sets sa_key)", err)
	}
	results := make([]result, len(records))
	for i, record := range records {
		results[i].Fields = record
		if node, ok := record.(*mad.NodeRecord); ok {
			results[i].Name = nameIn(s, &node.NodeInfo)
		}
	}
	return results, err
}
