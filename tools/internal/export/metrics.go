package export

import (
	"slices"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/doorbell-rdma/doorbell/tools/internal/cli"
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

// portCounter is one of the counters that every InfiniBand port has.
type portCounter struct {
	file    string // in sysfs
	counter inspect.Counter

	// Error counters have neither of these, and share one metric.
	name, help string
	scale      float64
}

var portCounters = []portCounter{
	{"port_xmit_data", inspect.XmitData, "transmit_bytes", "Bytes sent.", inspect.DataUnit},
	{"port_rcv_data", inspect.RcvData, "receive_bytes", "Bytes received.", inspect.DataUnit},
	{"port_xmit_packets", inspect.XmitPackets, "transmit_packets", "Packets sent.", 1},
	{"port_rcv_packets", inspect.RcvPackets, "receive_packets", "Packets received.", 1},
	{"multicast_xmit_packets", inspect.MulticastXmitPackets, "transmit_multicast_packets", "Multicast packets sent.", 1},
	{"multicast_rcv_packets", inspect.MulticastRcvPackets, "receive_multicast_packets", "Multicast packets received.", 1},
	{"port_xmit_wait", inspect.XmitWait, "transmit_wait_ticks", "Ticks in which the port had data and could send none.", 1},
	{file: "symbol_error", counter: inspect.SymbolErrors},
	{file: "link_error_recovery", counter: inspect.LinkErrorRecovery},
	{file: "link_downed", counter: inspect.LinkDowned},
	{file: "port_rcv_errors", counter: inspect.RcvErrors},
	{file: "port_rcv_remote_physical_errors", counter: inspect.RcvRemotePhysicalErrors},
	{file: "port_rcv_switch_relay_errors", counter: inspect.RcvSwitchRelayErrors},
	{file: "port_xmit_discards", counter: inspect.XmitDiscards},
	{file: "port_xmit_constraint_errors", counter: inspect.XmitConstraintErrors},
	{file: "port_rcv_constraint_errors", counter: inspect.RcvConstraintErrors},
	{file: "local_link_integrity_errors", counter: inspect.LocalLinkIntegrityErrors},
	{file: "excessive_buffer_overrun_errors", counter: inspect.ExcessiveBufferOverruns},
	{file: "VL15_dropped", counter: inspect.VL15Dropped},
}

// portMetrics are the same for a port of this host and a port of the fabric,
// but for their prefix and the labels that name the port.
type portMetrics struct {
	rate, errors metric
	traffic      map[string]metric
}

func newPortMetrics(prefix string, labels ...string) portMetrics {
	m := portMetrics{
		rate:    gauge(prefix+"rate_bytes_per_second", "The link's nominal rate.", labels...),
		errors:  counter(prefix+"errors", "Errors and discards, by the name that sysfs gives the counter.", append(slices.Clone(labels), "counter")...),
		traffic: map[string]metric{},
	}
	for _, c := range portCounters {
		if c.name != "" {
			m.traffic[c.name] = counter(prefix+c.name, c.help, labels...)
		}
	}
	return m
}

func (m portMetrics) putRate(out sink, gbps float64, labels ...string) {
	out.put(m.rate, gbps*1e9/8, labels...)
}

// putCounters reports each counter that read has.
func (m portMetrics) putCounters(out sink, read func(portCounter) (uint64, bool), labels ...string) {
	for _, c := range portCounters {
		switch value, ok := read(c); {
		case !ok:
		case c.name == "":
			out.put(m.errors, float64(value), append(slices.Clone(labels), c.file)...)
		default:
			out.put(m.traffic[c.name], float64(value)*c.scale, labels...)
		}
	}
}
