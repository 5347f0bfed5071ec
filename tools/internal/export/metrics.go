package export

import (
	"slices"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/doorbell-rdma/doorbell/tools/internal/cli"
	"github.com/doorbell-rdma/doorbell/umad/hoststate"
	"github.com/doorbell-rdma/doorbell/umad/inspect"
)

// collector is a function that reads its metrics afresh for each scrape.
type collector func(sink)

// Describe promises nothing, since which metrics exist depends on the devices.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(out chan<- prometheus.Metric) { c(out) }

type sink chan<- prometheus.Metric

func (s sink) put(m metric, value float64, labels ...string) {
	safe := make([]string, len(labels))
	for i, label := range labels {
		safe[i] = cli.Safe(label) // a label must be UTF-8, and a node's name need not be
	}
	s <- prometheus.MustNewConstMetric(m.desc, m.kind, value, safe...)
}

// putKnown leaves out a value of zero, which stands for one that could not be read.
func (s sink) putKnown(m metric, value float64, labels ...string) {
	if value != 0 {
		s.put(m, value, labels...)
	}
}

func oneIf(yes bool) float64 {
	if yes {
		return 1
	}
	return 0
}

func bytesPerSecond(gbps float64) float64 { return gbps * 1e9 / 8 }

type metric struct {
	desc *prometheus.Desc
	kind prometheus.ValueType
}

func gauge(name, help string, labels ...string) metric {
	return metric{prometheus.NewDesc("rdma_"+name, help, labels, nil), prometheus.GaugeValue}
}

func counter(name, help string, labels ...string) metric {
	return metric{prometheus.NewDesc("rdma_"+name+"_total", help, labels, nil), prometheus.CounterValue}
}

// trafficCounters have a metric each. The error counters share one.
var trafficCounters = map[inspect.Counter]struct {
	name, help string
	scale      float64
}{
	inspect.XmitData:             {"transmit_bytes", "Bytes sent.", inspect.DataUnit},
	inspect.RcvData:              {"receive_bytes", "Bytes received.", inspect.DataUnit},
	inspect.XmitPackets:          {"transmit_packets", "Packets sent.", 1},
	inspect.RcvPackets:           {"receive_packets", "Packets received.", 1},
	inspect.MulticastXmitPackets: {"transmit_multicast_packets", "Multicast packets sent.", 1},
	inspect.MulticastRcvPackets:  {"receive_multicast_packets", "Multicast packets received.", 1},
	inspect.XmitWait:             {"transmit_wait_ticks", "Ticks in which the port had data and could send none.", 1},
}

// portMetrics are the same for a port of this host and a port of the fabric,
// but for their prefix and the labels that name the port.
type portMetrics struct {
	rate, errors, saturated metric
	traffic                 map[inspect.Counter]metric
}

func newPortMetrics(prefix string, labels ...string) portMetrics {
	withCounter := append(slices.Clone(labels), "counter")
	m := portMetrics{
		rate:      gauge(prefix+"rate_bytes_per_second", "The link's nominal rate.", labels...),
		errors:    counter(prefix+"errors", "Errors and discards, by the name that sysfs gives the counter.", withCounter...),
		saturated: gauge(prefix+"saturated", "A counter that has stopped at its maximum, and so hides what happens. The value is always 1.", withCounter...),
		traffic:   map[inspect.Counter]metric{},
	}
	for c, about := range trafficCounters {
		m.traffic[c] = counter(prefix+about.name, about.help, labels...)
	}
	return m
}

// putCounters reports each counter that the port keeps.
func (m portMetrics) putCounters(out sink, r *inspect.Reading, labels ...string) {
	for c := range inspect.Counters() {
		value, name := r.Values[c], hoststate.FileOf(c)
		if !value.Kept || name == "" {
			continue
		}
		withCounter := append(slices.Clip(labels), name)
		if about, own := trafficCounters[c]; own {
			out.put(m.traffic[c], float64(value.N)*about.scale, labels...)
		} else if c.IsError() {
			out.put(m.errors, float64(value.N), withCounter...)
		}
		if value.Saturated {
			out.put(m.saturated, 1, withCounter...)
		}
	}
}
