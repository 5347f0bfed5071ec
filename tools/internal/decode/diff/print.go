package diff

import (
	"cmp"
	"fmt"

	"github.com/doorbell-rdma/doorbell/tools/internal/cli"
	"github.com/doorbell-rdma/doorbell/tools/internal/decode/record"
)

// Print writes the result as text.
func (r *Result) Print(out *record.Printer) {
	for _, pair := range r.Differences {
		out.Line("%s at line %d of %s, and at line %d of %s:", pair.Type, pair.LineA, r.nameA, pair.LineB, r.nameB)
		var rows []string
		for _, c := range pair.Fields {
			rows = append(rows, fmt.Sprintf("%d\t%s\t%s\t%s\t%s", cmp.Or(c.A, c.B).Offset, c.Section, c.Name, textOf(c.A, c.B), textOf(c.B, c.A)))
		}
		out.Table("BYTE\tPART\tFIELD\tFIRST\tSECOND", rows)
		out.Line("")
	}
	for _, entries := range r.Unmatched {
		out.Line("Not compared: %s.", entries)
	}
	out.Line("%s compared, %d different.", cli.Counted(r.Compared, "pair"), len(r.Differences))
}

func textOf(f, other *record.Field) string {
	switch {
	case f == nil:
		return "(absent)"
	case other != nil && f.Text == other.Text: // it shows only the first bytes
		return f.Bytes
	}
	return cli.Safe(f.Text)
}
