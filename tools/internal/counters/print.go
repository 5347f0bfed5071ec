package counters

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
)

// The data counters count units of four bytes.
const dataUnit = 4

type report struct {
	Seconds float64    `json:"seconds,omitempty"` // since a watch began
	Ports   []*reading `json:"ports"`
}

func (r *reading) text(key string) string {
	value, kept := r.Counters[key]
	switch {
	case !kept:
		return "-"
	case slices.Contains(r.Saturated, key):
		return fmt.Sprint(value, "(max)")
	}
	return fmt.Sprint(value)
}

func (r *reading) errorText() string {
	var words []string
	for _, c := range r.errors() {
		words = append(words, c.name+"="+r.text(c.key))
	}
	if words == nil {
		return "none"
	}
	return strings.Join(words, " ")
}

func (r *reading) bytes(direction string) float64 {
	return dataUnit * float64(r.Counters["port_"+direction+"_data"])
}

func scaled(value float64, unit string) string {
	prefixes := []string{"", "k", "M", "G", "T", "P", "E"}
	for value >= 999.5 && len(prefixes) > 1 {
		value, prefixes = value/1000, prefixes[1:]
	}
	return fmt.Sprintf("%.3g %s%s", value, prefixes[0], unit)
}

func newTable(w io.Writer) *tabwriter.Writer { return tabwriter.NewWriter(w, 0, 0, 2, ' ', 0) }

// writeTotals writes a row for each port, or in detail a row for each counter.
func writeTotals(w io.Writer, readings []*reading, detail bool) error {
	table := newTable(w)
	for i, r := range readings {
		if detail {
			r.writeDetail(table)
			continue
		}
		if i == 0 {
			fmt.Fprintln(table, "NODE\tLID\tPORT\tXMIT\tRCV\tXMIT PKTS\tRCV PKTS\tXMIT WAIT\tERRORS")
		}
		fmt.Fprintf(table, "%q\t%d\t%d\t%s\t%s\t%s\t%s\t%s\t%s\n", r.Description, r.LID, r.Number,
			scaled(r.bytes("xmit"), "B"), scaled(r.bytes("rcv"), "B"),
			r.text("port_xmit_pkts"), r.text("port_rcv_pkts"), r.text("port_xmit_wait"), r.errorText())
	}
	return table.Flush()
}

func (r *reading) writeDetail(table io.Writer) {
	fmt.Fprintf(table, "# %v, LID %d\n", r.port, r.LID)
	for _, c := range counters {
		value, kept := r.Counters[c.key]
		if kept && strings.HasSuffix(c.name, "Data") {
			fmt.Fprintf(table, "%s\t%s (%s)\n", c.name, r.text(c.key), scaled(dataUnit*float64(value), "B"))
		} else if kept {
			fmt.Fprintf(table, "%s\t%s\n", c.name, r.text(c.key))
		}
	}
}

func writeRates(w io.Writer, changes report) error {
	table := newTable(w)
	fmt.Fprintf(table, "# after %.1f s\n", changes.Seconds)
	for i, r := range changes.Ports {
		if i == 0 {
			fmt.Fprintln(table, "NODE\tLID\tPORT\tXMIT\tRCV\tXMIT PKTS\tRCV PKTS\tXMIT WAIT\tNEW ERRORS")
		}
		rate := func(amount float64, unit string) string { return scaled(amount/r.Interval, unit) }
		fmt.Fprintf(table, "%q\t%d\t%d\t%s\t%s\t%s\t%s\t%s\t%s\n", r.Description, r.LID, r.Number,
			rate(8*r.bytes("xmit"), "b/s"), rate(8*r.bytes("rcv"), "b/s"),
			rate(float64(r.Counters["port_xmit_pkts"]), "/s"), rate(float64(r.Counters["port_rcv_pkts"]), "/s"),
			r.text("port_xmit_wait"), r.errorText())
	}
	return table.Flush()
}
