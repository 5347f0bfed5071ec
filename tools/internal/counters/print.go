package counters

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/doorbell-rdma/doorbell/tools/internal/cli"
	"github.com/doorbell-rdma/doorbell/umad/hoststate"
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
		Driver    map[string]uint64 `json:"driver_counters,omitempty"`
		Saturated []string          `json:"saturated,omitempty"`
		Interval  float64           `json:"interval_seconds,omitempty"`
	}{port: r.port, Counters: map[string]uint64{}, Driver: r.driver, Interval: r.seconds}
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

func (r reading) text(c inspect.Counter) string { return r.marked(c, fmt.Sprint(r.Values[c].N)) }

// marked returns the text of a counter, with a mark if it has stopped at its
// maximum. In a watch its growth is then unknown, and must not read as zero.
func (r reading) marked(c inspect.Counter, text string) string {
	switch {
	case !r.Values[c].Kept:
		return "-"
	case !r.Values[c].Saturated:
		return text
	case r.seconds > 0:
		return "unknown(max)"
	}
	return text + "(max)"
}

const noErrors = "none"

func (r reading) errorText() string {
	var words []string
	for c := range inspect.Counters() {
		if v := r.Values[c]; c.IsError() && v.N > 0 || v.Saturated && (c.IsError() || c == inspect.XmitWait) {
			words = append(words, fmt.Sprint(c, "=", r.text(c)))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(r.driver)) {
		if hoststate.TroubleOf(name) != hoststate.NoTrouble && r.driver[name] > 0 {
			words = append(words, fmt.Sprint(cli.Safe(name), "=", r.driver[name]))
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
		total := func(c inspect.Counter) string { return r.marked(c, scaled(r.bytes(c), "B")) }
		fmt.Fprintf(table, "%q\t%s\t%d\t%s\t%s\t%s\t%s\t%s\t%s\n", r.Description, r.lid(), r.Number,
			total(inspect.XmitData), total(inspect.RcvData),
			r.text(inspect.XmitPackets), r.text(inspect.RcvPackets), r.text(inspect.XmitWait), r.errorText())
	}
	return table.Flush()
}

func (r reading) writeDetail(table io.Writer) {
	if r.driver == nil {
		fmt.Fprintf(table, "# %v, LID %d\n", r.port, r.LID)
	} else {
		fmt.Fprintf(table, "# %v\n", r.port)
	}
	for c := range inspect.Counters() {
		if r.Values[c].Kept && (c == inspect.XmitData || c == inspect.RcvData) {
			fmt.Fprintf(table, "%v\t%s (%s)\n", c, r.text(c), scaled(r.bytes(c), "B"))
		} else if r.Values[c].Kept {
			fmt.Fprintf(table, "%v\t%s\n", c, r.text(c))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(r.driver)) {
		fmt.Fprintf(table, "%s\t%d\n", cli.Safe(name), r.driver[name])
	}
}

// lid returns a dash for a RoCE port, which has none.
func (p port) lid() string {
	if p.LID == 0 {
		return "-"
	}
	return fmt.Sprint(p.LID)
}

func writeRates(w io.Writer, changes report) error {
	table := newTable(w)
	fmt.Fprintf(table, "# after %.1f s\n", changes.Seconds)
	for i, r := range changes.Ports {
		if i == 0 {
			fmt.Fprintln(table, "NODE\tLID\tPORT\tXMIT\tRCV\tXMIT PKTS\tRCV PKTS\tXMIT WAIT\tNEW ERRORS")
		}
		bits := func(c inspect.Counter) string { return r.marked(c, scaled(8*r.bytes(c)/r.seconds, "b/s")) }
		packets := func(c inspect.Counter) string { return r.marked(c, scaled(float64(r.Values[c].N)/r.seconds, "/s")) }
		fmt.Fprintf(table, "%q\t%s\t%d\t%s\t%s\t%s\t%s\t%s\t%s\n", r.Description, r.lid(), r.Number,
			bits(inspect.XmitData), bits(inspect.RcvData), packets(inspect.XmitPackets), packets(inspect.RcvPackets),
			r.text(inspect.XmitWait), r.errorText())
	}
	return table.Flush()
}
