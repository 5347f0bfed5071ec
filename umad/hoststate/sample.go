package hoststate

import (
	"fmt"
	"maps"
	"time"

	"github.com/doorbell-rdma/doorbell/umad/inspect"
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// Sample is what changes about a port, at one time.
type Sample struct {
	At    time.Time    `json:"at"`
	State ib.PortState `json:"state,omitzero"` // zero once the device has gone
	Phys  ib.PhysState `json:"physical_state,omitzero"`
	Gbps  float64      `json:"gbps,omitzero"` // zero without a link

	// Standard holds InfiniBand's counters, by [FileOf]. Many RoCE drivers keep them too.
	Standard map[string]uint64 `json:"standard,omitzero"`
	// Driver holds the driver's own counters, and on Ethernet the interface's
	// carrier_down_count and rx_crc_errors.
	Driver map[string]uint64 `json:"driver,omitzero"`
}

var counterFiles = map[inspect.Counter]string{
	inspect.XmitData: "port_xmit_data", inspect.RcvData: "port_rcv_data",
	inspect.XmitPackets: "port_xmit_packets", inspect.RcvPackets: "port_rcv_packets",
	inspect.UnicastXmitPackets: "unicast_xmit_packets", inspect.UnicastRcvPackets: "unicast_rcv_packets",
	inspect.MulticastXmitPackets: "multicast_xmit_packets", inspect.MulticastRcvPackets: "multicast_rcv_packets",

	inspect.XmitWait:                 "port_xmit_wait",
	inspect.SymbolErrors:             "symbol_error",
	inspect.LinkErrorRecovery:        "link_error_recovery",
	inspect.LinkDowned:               "link_downed",
	inspect.RcvErrors:                "port_rcv_errors",
	inspect.RcvRemotePhysicalErrors:  "port_rcv_remote_physical_errors",
	inspect.RcvSwitchRelayErrors:     "port_rcv_switch_relay_errors",
	inspect.XmitDiscards:             "port_xmit_discards",
	inspect.XmitConstraintErrors:     "port_xmit_constraint_errors",
	inspect.RcvConstraintErrors:      "port_rcv_constraint_errors",
	inspect.LocalLinkIntegrityErrors: "local_link_integrity_errors",
	inspect.ExcessiveBufferOverruns:  "excessive_buffer_overrun_errors",
	inspect.VL15Dropped:              "VL15_dropped",
}

// efaTraffic lists the driver's counters that stand in for standard ones on EFA, which has none.
var efaTraffic = []struct {
	counter inspect.Counter
	name    string
	unit    uint64 // InfiniBand counts data in words
}{
	{inspect.XmitData, "tx_bytes", 4}, {inspect.RcvData, "rx_bytes", 4}, {inspect.XmitPackets, "tx_pkts", 1}, {inspect.RcvPackets, "rx_pkts", 1},
}

// FileOf returns the name that sysfs gives a counter, or nothing if sysfs lacks it.
func FileOf(c inspect.Counter) string { return counterFiles[c] }

func readSample(h host.Host, device string, p *Port) Sample {
	dir := deviceFolder(h, device).sub("ports", fmt.Sprint(p.Number))
	s := Sample{
		At: time.Now(), State: ib.PortState(dir.number("state")), Phys: ib.PhysState(dir.number("phys_state")),
		Standard: map[string]uint64{}, Driver: map[string]uint64{},
	}
	if s.State != ib.PortDown { // or else the file holds the last rate, or a default
		s.Gbps = dir.number("rate")
	}
	for _, file := range counterFiles {
		dir.count(s.Standard, "counters/"+file)
	}
	own, _ := h.Counters(device, p.Number) // some drivers keep none
	maps.Copy(s.Driver, own)
	if name := dir.text("gid_attrs/ndevs/0"); name != "" && p.IsEthernet() {
		netdev := folder{dir.sys, "class/net"}.sub(name)
		netdev.count(s.Driver, "carrier_down_count")
		netdev.count(s.Driver, "statistics/rx_crc_errors")
	}
	return s
}

// Reading returns the standard counters as a performance agent would give them.
// Linux takes the error counters from PortCounters, where they stop at the top of their fields.
func (s *Sample) Reading() inspect.Reading {
	r, layout := inspect.Reading{At: s.At}, new(mad.PortCounters).Layout()
	for c, file := range counterFiles {
		n, kept := s.Standard[file]
		field, narrow := layout.Field(c.String())
		r.Values[c] = inspect.Value{N: n, Kept: kept, Saturated: narrow && n == 1<<field.Bits-1}
	}
	for _, own := range efaTraffic {
		if n, kept := s.Driver[own.name]; kept && !r.Values[own.counter].Kept {
			r.Values[own.counter] = inspect.Value{N: n / own.unit, Kept: true}
		}
	}
	return r
}

// Moved returns a sample of how far the counters moved from Earlier to Latest, and
// in what time. A counter that has gone down was cleared or has wrapped, and counts from zero.
func (p *Port) Moved() (Sample, time.Duration) {
	if p.Earlier.At.IsZero() {
		return Sample{}, 0
	}
	moved := p.Latest
	moved.Standard, moved.Driver = since(p.Latest.Standard, p.Earlier.Standard), since(p.Latest.Driver, p.Earlier.Driver)
	return moved, max(p.Latest.At.Sub(p.Earlier.At), 0)
}

func since(now, before map[string]uint64) map[string]uint64 {
	moved := make(map[string]uint64, len(now))
	for name, n := range now {
		if earlier, known := before[name]; known && n >= earlier {
			moved[name] = n - earlier
		} else if known {
			moved[name] = n
		}
	}
	return moved
}
