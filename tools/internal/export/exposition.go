package export

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/doorbell-rdma/doorbell/tools/internal/cli"
)

// contentType names Prometheus's text format, which this file writes.
const contentType = "text/plain; version=0.0.4; charset=utf-8"

// A metric is what its samples share. Its help is one line with no backslash.
type metric struct {
	name, help, kind string
	labels           []string // in the order of put's arguments
	sorted           []int    // their indexes, in the order of their names
}

func newMetric(name, help, kind string, labels []string) *metric {
	m := &metric{name: "rdma_" + name, help: help, kind: kind, labels: labels}
	for _, label := range slices.Sorted(slices.Values(labels)) {
		m.sorted = append(m.sorted, slices.Index(labels, label))
	}
	return m
}

func gauge(name, help string, labels ...string) *metric {
	return newMetric(name, help, "gauge", labels)
}

func counter(name, help string, labels ...string) *metric {
	return newMetric(name+"_total", help, "counter", labels)
}

// collector is a function that reads its metrics afresh for each scrape.
type collector func(sink)

// A sink holds the samples of one scrape.
type sink map[*metric][]sample

type sample struct {
	labels string // as they are written, with their braces
	value  float64
}

var escapeLabel = strings.NewReplacer(`\`, `\\`, `"`, `\"`)

func (s sink) put(m *metric, value float64, labels ...string) {
	var text string
	if len(m.labels) > 0 {
		pairs := make([]string, len(labels))
		for n, i := range m.sorted {
			// A label must be UTF-8 on one line, and a node's name need not be.
			pairs[n] = m.labels[i] + `="` + escapeLabel.Replace(cli.Safe(labels[i])) + `"`
		}
		text = "{" + strings.Join(pairs, ",") + "}"
	}
	s[m] = append(s[m], sample{text, value})
}

// putKnown leaves out a value of zero, which stands for one that could not be read.
func (s sink) putKnown(m *metric, value float64, labels ...string) {
	if value != 0 {
		s.put(m, value, labels...)
	}
}

// writeMetrics writes one scrape, sorted. Of samples with the same labels it
// writes one and reports the fault, since Prometheus could not tell them apart.
func writeMetrics(w io.Writer, collect collector) error {
	all := sink{}
	collect(all)
	var repeated error
	out := bufio.NewWriter(w)
	for _, m := range slices.SortedFunc(maps.Keys(all), func(a, b *metric) int { return cmp.Compare(a.name, b.name) }) {
		fmt.Fprintf(out, "# HELP %s %s\n# TYPE %[1]s %[3]s\n", m.name, m.help, m.kind)
		samples := all[m]
		slices.SortFunc(samples, func(a, b sample) int { return cmp.Compare(a.labels, b.labels) })
		for i, s := range samples {
			if i > 0 && s.labels == samples[i-1].labels {
				repeated = fmt.Errorf("%s%s was read twice", m.name, s.labels)
				continue
			}
			fmt.Fprintf(out, "%s%s %g\n", m.name, s.labels, s.value)
		}
	}
	return cmp.Or(out.Flush(), repeated)
}
