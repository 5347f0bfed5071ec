package record

import (
	"fmt"
	"strings"
	"text/tabwriter"
)

// Table writes rows in columns, which tabs divide.
func (p *Printer) Table(heading string, rows []string) {
	var text strings.Builder
	w := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintf(w, "%s\n%s", heading, strings.Join(rows, "\n"))
	_ = w.Flush() // a Builder cannot fail
	for line := range strings.SplitSeq(text.String(), "\n") {
		p.Line("%s", line)
	}
}
