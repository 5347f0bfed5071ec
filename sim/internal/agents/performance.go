package agents

import (
	"math"

	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// counter indexes the counters that the model moves.
type counter int

const (
	symbolErrors counter = iota
	linkDowned
	rcvErrors
	relayErrors
	xmitDiscards
	vl15Dropped
	xmitWait
	xmitData
	rcvData
	xmitPackets
	rcvPackets
	xmitUnicast
	rcvUnicast
	xmitMulticast
	rcvMulticast
	counters
)

type readings [counters]uint64

// clearings holds the readings at which each counter was last cleared. The two
// attributes are cleared apart.
type clearings struct{ basic, extended readings }

// The bit that selects each counter for clearing: CounterSelect, and from bit
// 16 CounterSelect2.
var (
	basicSelect = map[counter]int{
		symbolErrors: 0, linkDowned: 2, rcvErrors: 3, relayErrors: 5, xmitDiscards: 6, vl15Dropped: 11,
		xmitData: 12, rcvData: 13, xmitPackets: 14, rcvPackets: 15, xmitWait: 16,
	}
	extendedSelect = map[counter]int{
		xmitData: 0, rcvData: 1, xmitPackets: 2, rcvPackets: 3,
		xmitUnicast: 4, rcvUnicast: 5, xmitMulticast: 6, rcvMulticast: 7,
	}
)

func read(c *fabric.Counters) readings {
	return readings{
		symbolErrors: c.SymbolErrors, linkDowned: c.LinkDowned, rcvErrors: c.RcvErrors, relayErrors: c.RcvSwitchRelayErrors,
		xmitDiscards: c.XmitDiscards, vl15Dropped: c.VL15Dropped, xmitWait: c.XmitWait,
		xmitData: c.XmitBytes / 4, rcvData: c.RcvBytes / 4, xmitPackets: c.XmitPackets, rcvPackets: c.RcvPackets,
		xmitUnicast: c.XmitPackets - c.XmitMulticast, rcvUnicast: c.RcvPackets - c.RcvMulticast,
		xmitMulticast: c.XmitMulticast, rcvMulticast: c.RcvMulticast,
	}
}

func (r *request) performance(id mad.AttributeID) mad.Status {
	switch {
	case id == mad.AttrClassPortInfo && !r.set:
		info := mad.ClassPortInfo{BaseVersion: 1, ClassVersion: 1, CapabilityMask: mad.PerfExtended | mad.PerfXmitWait, ResponseTime: responseTime}
		if r.end.Node.Switch != nil {
			info.CapabilityMask |= mad.PerfAllPorts
		}
		info.Encode(r.data)
		return mad.StatusOK
	case id == mad.AttrPortCounters:
		return r.portCounters()
	case id == mad.AttrPortCountersExtended:
		return r.extendedCounters()
	case id == mad.AttrPortSamplesControl && !r.set:
		return r.samplesControl()
	}
	return mad.StatusUnsupportedAttribute
}

// samplesControl gives the tick of XmitWait in symbol times, of ten bits each.
// The agent takes no samples.
func (r *request) samplesControl() mad.Status {
	const bitsInSymbol = 10
	var control mad.PortSamplesControl
	_ = control.Decode(r.data)
	p := r.selected(control.PortSelect)
	if p == nil {
		return mad.StatusInvalidValue
	}
	control = mad.PortSamplesControl{PortSelect: control.PortSelect, Tick: uint8(math.Round(float64(fabric.WaitTick)*p.Speed.Gbps()/bitsInSymbol) - 1)}
	clear(r.data)
	control.Encode(r.data)
	return mad.StatusOK
}

// collect clears the selected counters if the request is a Set, and sums the
// selected ports. It reports false if there is no such port.
func (r *request) collect(number ib.Port, extended bool, selection uint32) (sum readings, ok bool) {
	all := number == mad.AllPorts && r.end.Node.Switch != nil
	for p := range r.end.Node.AllPorts {
		if !all && (p != r.selected(number) || p.Address != r.end.Address) {
			continue
		}
		kept, now := r.state(p), read(p.ReadCounters())
		if kept.cleared == nil {
			kept.cleared = new(clearings)
		}
		since, selectBits := &kept.cleared.basic, basicSelect
		if extended {
			since, selectBits = &kept.cleared.extended, extendedSelect
		}
		for c, bit := range selectBits {
			if r.set && selection>>bit&1 != 0 {
				since[c] = now[c]
			}
			sum[c] += now[c] - since[c]
		}
		ok = true
	}
	return sum, ok
}

func saturate[T uint8 | uint16 | uint32](n uint64) T { return T(min(n, uint64(^T(0)))) }

func (r *request) portCounters() mad.Status {
	var c mad.PortCounters
	_ = c.Decode(r.data)
	n, ok := r.collect(c.PortSelect, false, uint32(c.CounterSelect2)<<16|uint32(c.CounterSelect))
	if !ok {
		return mad.StatusInvalidValue
	}
	c = mad.PortCounters{
		PortSelect: c.PortSelect, CounterSelect: c.CounterSelect, CounterSelect2: c.CounterSelect2,
		SymbolErrorCounter:       saturate[uint16](n[symbolErrors]),
		LinkDownedCounter:        saturate[uint8](n[linkDowned]),
		PortRcvErrors:            saturate[uint16](n[rcvErrors]),
		PortRcvSwitchRelayErrors: saturate[uint16](n[relayErrors]),
		PortXmitDiscards:         saturate[uint16](n[xmitDiscards]),
		VL15Dropped:              saturate[uint16](n[vl15Dropped]),
		PortXmitData:             saturate[uint32](n[xmitData]),
		PortRcvData:              saturate[uint32](n[rcvData]),
		PortXmitPkts:             saturate[uint32](n[xmitPackets]),
		PortRcvPkts:              saturate[uint32](n[rcvPackets]),
		PortXmitWait:             saturate[uint32](n[xmitWait]),
	}
	c.Encode(r.data)
	return mad.StatusOK
}

func (r *request) extendedCounters() mad.Status {
	var c mad.PortCountersExtended
	_ = c.Decode(r.data)
	n, ok := r.collect(c.PortSelect, true, uint32(c.CounterSelect))
	if !ok {
		return mad.StatusInvalidValue
	}
	c = mad.PortCountersExtended{
		PortSelect: c.PortSelect, CounterSelect: c.CounterSelect,
		PortXmitData: n[xmitData], PortRcvData: n[rcvData], PortXmitPkts: n[xmitPackets], PortRcvPkts: n[rcvPackets],
		PortUnicastXmitPkts: n[xmitUnicast], PortUnicastRcvPkts: n[rcvUnicast],
		PortMulticastXmitPkts: n[xmitMulticast], PortMulticastRcvPkts: n[rcvMulticast],
	}
	c.Encode(r.data)
	return mad.StatusOK
}
