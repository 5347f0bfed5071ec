// Package diff compares the WQEs, CQEs and MADs of two texts, field by field.
package diff

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/doorbell-rdma/doorbell/tools/internal/cli"
	"github.com/doorbell-rdma/doorbell/tools/internal/decode/record"
)

// mostEntries is how many a side holds: twice the longest send queue.
const mostEntries = 1 << 16

// Side is the entries of one text.
type Side struct {
	Name    string
	entries map[string][]record.Record // by their type
	count   int
}

// types are the kinds of entry that can be compared with each other.
var types = []string{"send WQE", "receive WQE", "CQE", "MAD"}

// Add takes a record, and passes over any that is no WQE, CQE or MAD.
func (s *Side) Add(r record.Record) error {
	if r.Raw == nil {
		return nil
	}
	s.count++
	if s.count > mostEntries {
		return fmt.Errorf("it holds more than %d entries; compare a part of it", mostEntries)
	}
	name := r.Kind.Title()
	if r.Kind == record.WQE {
		name = "receive WQE"
		if len(r.Sections) > 0 && r.Sections[0].Name == "control" {
			name = "send WQE"
		}
	}
	if s.entries == nil {
		s.entries = map[string][]record.Record{}
	}
	s.entries[name] = append(s.entries[name], record.Record{Line: r.Line, Sections: r.Sections, Raw: slices.Clone(r.Raw)})
	return nil
}

func (s *Side) holds() string {
	var held []string
	for _, name := range types {
		if n := len(s.entries[name]); n > 0 {
			held = append(held, cli.Counted(n, name))
		}
	}
	if held == nil {
		return s.Name + " holds no WQE, CQE or MAD"
	}
	return s.Name + " holds " + strings.Join(held, ", ")
}

// Result is how two texts differ.
type Result struct {
	Compared    int      `json:"compared"`
	Differences []Pair   `json:"differences"`
	Unmatched   []string `json:"unmatched,omitempty"` // entries that one side has more of

	nameA, nameB string
}

// Pair is two entries that differ.
type Pair struct {
	Type   string   `json:"type"`
	LineA  int      `json:"line_a"`
	LineB  int      `json:"line_b"`
	Fields []Change `json:"fields"`
}

// Change is a field with two values. One is nil if only the other entry has the field.
type Change struct {
	Section string        `json:"section"`
	Name    string        `json:"name"`
	A       *record.Field `json:"a"`
	B       *record.Field `json:"b"`
}

// Compare holds the first entry of each type in a against the first in b, and so on.
func Compare(a, b *Side) (*Result, error) {
	r := &Result{Differences: []Pair{}, nameA: a.Name, nameB: b.Name}
	for _, name := range types {
		inA, inB := a.entries[name], b.entries[name]
		both := min(len(inA), len(inB))
		for i := range both {
			if changes := changesOf(inA[i], inB[i]); changes != nil {
				r.Differences = append(r.Differences, Pair{name, inA[i].Line, inB[i].Line, changes})
			}
		}
		r.Compared += both
		for _, side := range []*Side{a, b} {
			if more := side.entries[name][both:]; len(more) > 0 {
				r.Unmatched = append(r.Unmatched, fmt.Sprintf("%s in %s, from line %d", cli.Counted(len(more), name), side.Name, more[0].Line))
			}
		}
	}
	if r.Compared == 0 {
		return nil, errors.New("nothing to compare: " + a.holds() + ", and " + b.holds())
	}
	return r, nil
}

// place names a field. A repeated section has its number: "data", then "data 2".
type place struct {
	section, field string
	repeat         int // of the field's name within its section
}

func fieldsOf(r record.Record) (order []place, fields map[place]*record.Field) {
	fields = map[place]*record.Field{}
	sections := map[string]int{}
	for _, s := range r.Sections {
		name := s.Name
		sections[name]++
		if n := sections[name]; n > 1 {
			name = fmt.Sprint(name, " ", n)
		}
		repeats := map[string]int{}
		for i, f := range s.Fields {
			at := place{name, f.Name, repeats[f.Name]}
			repeats[f.Name]++
			order, fields[at] = append(order, at), &s.Fields[i]
		}
	}
	return order, fields
}

func changesOf(a, b record.Record) (changes []Change) {
	orderA, fieldsA := fieldsOf(a)
	orderB, fieldsB := fieldsOf(b)
	onlyB := slices.DeleteFunc(orderB, func(at place) bool { return fieldsA[at] != nil })
	for _, at := range slices.Concat(orderA, onlyB) {
		if inA, inB := fieldsA[at], fieldsB[at]; !same(inA, inB) {
			changes = append(changes, Change{at.section, at.field, inA, inB})
		}
	}
	if slices.ContainsFunc(changes, func(c Change) bool { return c.A == nil || c.B == nil }) {
		return changes // the layouts differ, so bytes at one offset have nothing in common
	}
	return append(changes, unnamed(a.Raw, b.Raw, changes)...)
}

func same(a, b *record.Field) bool {
	switch {
	case a == nil || b == nil:
		return false
	case a.Value != nil && b.Value != nil: // their bytes may hold other fields too
		return *a.Value == *b.Value && len(a.Bytes) == len(b.Bytes)
	}
	return a.Bytes == b.Bytes
}

// unnamed returns the runs of bytes that differ outside the changed fields, such as reserved ones.
func unnamed(a, b []byte, named []Change) (changes []Change) {
	differs := make([]bool, max(len(a), len(b)))
	for i := range differs {
		differs[i] = i >= len(a) || i >= len(b) || a[i] != b[i]
	}
	for _, c := range named {
		for _, f := range []*record.Field{c.A, c.B} {
			clear(differs[min(f.Offset, len(differs)):min(f.Offset+len(f.Bytes)/2, len(differs))])
		}
	}
	for start := 0; start < len(differs); start++ {
		end := start
		for end < len(differs) && differs[end] {
			end++
		}
		if end > start {
			changes = append(changes, Change{"other", "Bytes", run(a, start, end), run(b, start, end)})
			start = end
		}
	}
	return changes
}

func run(entry []byte, start, end int) *record.Field {
	end = min(end, len(entry))
	if start >= end {
		return nil
	}
	return new(record.NewField(entry, "Bytes", 8*start, 8*(end-start), fmt.Sprintf("%x", entry[start:end])))
}
