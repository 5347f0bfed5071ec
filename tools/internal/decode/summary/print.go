package summary

import (
	"cmp"
	"fmt"

	"github.com/doorbell-rdma/doorbell/tools/internal/cli"
	"github.com/doorbell-rdma/doorbell/tools/internal/decode/record"
)

// shownGroups is how many groups of failures, and of flushes, fill a screen.
const shownGroups = 10

// Print writes the report for people. With all, it leaves out no group.
func (r *Report) Print(out *record.Printer, all bool) {
	if r.First == nil {
		out.Line("No RDMA failure was found.")
		return
	}
	out.Line("Failures: %d. Flushes, which only follow a failure: %d.", r.Failures, r.Flushes)
	out.Line("")
	r.First.print(out)
	if len(r.Suspects) > 0 {
		out.Line("")
		out.Line("Suspects, likeliest first:")
	}
	for i, s := range r.Suspects {
		out.Line("  %d. %s", i+1, s.Name)
		out.Line("     %s", s.Reason)
	}
	out.Line("")
	r.printGroups(out, all)
	for _, note := range r.Notes {
		out.Line("")
		out.Line("%s", note)
	}
}

func (g *Group) print(out *record.Printer) {
	what, ends := "failure", ""
	if g.isFlush() {
		what = "flush"
	}
	if g.Host != "" {
		ends = ", on " + g.Host
	}
	if g.Peer != "" {
		ends += ", to " + g.Peer
	}
	out.Line("The first %s is at line %d of %s%s:", what, g.Line, g.File, ends)
	out.Line("  %s", g.Summary)
	for _, assumption := range g.Assumed {
		out.Line("  Assumed %s.", assumption)
	}
	out.Line("  %s", g.meaning)
}

func (r *Report) printGroups(out *record.Printer, all bool) {
	var rows []string
	shown := map[bool]int{}
	cell := func(s string) string { return cli.Safe(cmp.Or(s, "-")) }
	for _, g := range r.Groups {
		shown[g.isFlush()]++
		if all || shown[g.isFlush()] <= shownGroups {
			rows = append(rows, fmt.Sprintf("%d\t%s\t%s\t%s\t%s:%d", g.Count, g.Kind, cell(g.Host), cell(g.Peer), cell(g.File), g.Line))
		}
	}
	out.Table("COUNT\tKIND\tHOST\tPEER\tFIRST", rows)
	if hidden := len(r.Groups) - len(rows); hidden > 0 {
		out.Line("Groups not shown: %d. -v shows all.", hidden)
	}
}
