package summary

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"text/tabwriter"

	"github.com/doorbell-rdma/doorbell/tools/internal/cli"
)

// shownGroups is how many groups of failures, and of flushes, fill a screen.
const shownGroups = 10

// Print writes the report for people. With all, it leaves out no group.
func (r *Report) Print(w io.Writer, all bool) error {
	var text bytes.Buffer
	line := func(format string, args ...any) { fmt.Fprintln(&text, cli.Safe(fmt.Sprintf(format, args...))) }
	if r.First == nil {
		line("No RDMA failure was found.")
	} else {
		line("Failures: %d. Flushes, which only follow a failure: %d.", r.Failures, r.Flushes)
		line("")
		r.First.print(line)
	}
	if len(r.Suspects) > 0 {
		line("")
		line("Suspects, likeliest first:")
	}
	for i, s := range r.Suspects {
		line("  %d. %s", i+1, s.Name)
		line("     %s", s.Reason)
	}
	if r.First != nil {
		line("")
		r.printGroups(&text, all)
	}
	for _, note := range r.Notes {
		line("")
		line("%s", note)
	}
	_, err := text.WriteTo(w)
	return err
}

func (g *Group) print(line func(format string, args ...any)) {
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
	line("The first %s is at line %d of %s%s:", what, g.Line, g.File, ends)
	line("  %s", g.Summary)
	for _, assumption := range g.Assumed {
		line("  Assumed %s.", assumption)
	}
	line("  %s", g.meaning)
}

func (r *Report) printGroups(text *bytes.Buffer, all bool) {
	table := tabwriter.NewWriter(text, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "COUNT\tKIND\tHOST\tPEER\tFIRST")
	shown, hidden := map[bool]int{}, 0
	for _, g := range r.Groups {
		shown[g.isFlush()]++
		if shown[g.isFlush()] > shownGroups && !all {
			hidden++
			continue
		}
		cell := func(s string) string { return cli.Safe(cmp.Or(s, "-")) }
		fmt.Fprintf(table, "%d\t%s\t%s\t%s\t%s:%d\n", g.Count, g.Kind, cell(g.Host), cell(g.Peer), cell(g.File), g.Line)
	}
	_ = table.Flush() // a buffer takes everything
	if hidden > 0 {
		fmt.Fprintf(text, "Groups not shown: %d. -v shows all.\n", hidden)
	}
}
