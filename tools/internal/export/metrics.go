package export

import (
	"slices"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/doorbell-rdma/doorbell/tools/internal/cli"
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
	file  string // in sysfs
	field string // in PortCounters and PortCountersExtended

	// Error counters have neither of these, and share one metric.
	name, help string
	scale      float64
}

var portCounters = []portCounter{
	{"port_xmit_data", "PortXmitData", "transmit_bytes", "Bytes sent.", 4},
	{"port_rcv_data", "PortRcvData", "receive_bytes", "Bytes received.", 4},
	{"port_xmit_packets", "PortXmitPkts", "transmit_packets", "Packets sent.", 1},
	{"port_rcv_packets", "PortRcvPkts", "receive_packets", "Packets received.", 1},
	{"multicast_xmit_packets", "PortMulticastXmitPkts", "transmit_multicast_packets", "Multicast packets sent.", 1},
	{"multicast_rcv_packets", "PortMulticastRcvPkts", "receive_multicast_packets", "Multicast packets received.", 1},
	{"port_xmit_wait", "PortXmitWait", "transmit_wait_ticks", "Ticks in which the port had data and could send none.", 1},
	{file: "symbol_error", field: "SymbolErrorCounter"},
	{file: "link_error_recovery", field: "LinkErrorRecoveryCounter"},
	{file: "link_downed", field: "LinkDownedCounter"},
	{file: "port_rcv_errors", field: "PortRcvErrors"},
	{file: "port_rcv_remote_physical_errors", field: "PortRcvRemotePhysicalErrors"},
	{file: "port_rcv_switch_relay_errors", field: "PortRcvSwitchRelayErrors"},
	{file: "port_xmit_discards", field: "PortXmitDiscards"},
	{file: "port_xmit_constraint_errors", field: "PortXmitConstraintErrors"},
	{file: "port_rcv_constraint_errors", field: "PortRcvConstraintErrors"},
	{file: "local_link_integrity_errors", field: "LocalLinkIntegrityErrors"},
	{file: "excessive_buffer_overrun_errors", field: "ExcessiveBufferOverrunErrors"},
	{file: "VL15_dropped", field: "VL15Dropped"},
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
