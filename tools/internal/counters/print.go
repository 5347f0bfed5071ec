package counters

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"github.com/doorbell-rdma/doorbell/umad/inspect"
)

type report struct {
	Seconds float64   `json:"seconds,omitempty"` // since a watch began
	Ports   []reading `json:"ports"`
}

// MarshalJSON leaves out the counters that the port does not keep.
func (r reading) MarshalJSON() ([]byte, error) {
	doc := struct {
		port
		Counters  map[string]uint64 `json:"counters"`
		Saturated []string          `json:"saturated,omitempty"`
		Interval  float64           `json:"interval_seconds,omitempty"`
	}{port: r.port, Counters: map[string]uint64{}, Interval: r.seconds}
	for c := range inspect.Counters() {
		if r.Values[c].Kept {
			doc.Counters[c.Key()] = r.Values[c].N
		}
		if r.Values[c].Saturated {
			doc.Saturated = append(doc.Saturated, c.Key())
		}
	}
	return json.Marshal(doc)
}

func (r reading) text(c inspect.Counter) string {
	switch value := r.Values[c]; {
	case !value.Kept:
		return "-"
	case value.Saturated:
		return fmt.Sprint(value.N, "(max)")
	default:
		return fmt.Sprint(value.N)
	}
}

const noErrors = "none"

func (r reading) errorText() string {
	var words []string
	for c := range inspect.Counters() {
		if c.IsError() && r.Values[c].N > 0 {
			words = append(words, fmt.Sprint(c, "=", r.text(c)))
		}
	}
	return cmp.Or(strings.Join(words, " "), noErrors)
}

func (r reading) bytes(data inspect.Counter) float64 {
	return inspect.DataUnit * float64(r.Values[data].N)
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
func writeTotals(w io.Writer, readings []reading, detail bool) error {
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
			scaled(r.bytes(inspect.XmitData), "B"), scaled(r.bytes(inspect.RcvData), "B"),
			r.text(inspect.XmitPackets), r.text(inspect.RcvPackets), r.text(inspect.XmitWait), r.errorText())
	}
	return table.Flush()
}

func (r reading) writeDetail(table io.Writer) {
	fmt.Fprintf(table, "# %v, LID %d\n", r.port, r.LID)
	for c := range inspect.Counters() {
		if c == inspect.XmitData || c == inspect.RcvData {
			fmt.Fprintf(table, "%v\t%s (%s)\n", c, r.text(c), scaled(r.bytes(c), "B"))
		} else if r.Values[c].Kept {
			fmt.Fprintf(table, "%v\t%s\n", c, r.text(c))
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
		rate := func(amount float64, unit string) string { return scaled(amount/r.seconds, unit) }
		fmt.Fprintf(table, "%q\t%d\t%d\t%s\t%s\t%s\t%s\t%s\t%s\n", r.Description, r.LID, r.Number,
			rate(8*r.bytes(inspect.XmitData), "b/s"), rate(8*r.bytes(inspect.RcvData), "b/s"),
			rate(float64(r.Values[inspect.XmitPackets].N), "/s"), rate(float64(r.Values[inspect.RcvPackets].N), "/s"),
			r.text(inspect.XmitWait), r.errorText())
	}
	return table.Flush()
}
