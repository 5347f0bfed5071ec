package inspect

import (
	"iter"
	"reflect"

	"github.com/doorbell-rdma/doorbell/umad/mad"
)

// Counter is one of the counters that a port may keep.
type Counter uint8

// The counters, in the order of PortCountersExtended (16.1.4.11).
const (
	XmitData Counter = iota // in units of [DataUnit]
	RcvData
	XmitPackets
	RcvPackets
	UnicastXmitPackets
	UnicastRcvPackets
	MulticastXmitPackets
	MulticastRcvPackets
	SymbolErrors
	LinkErrorRecovery
	LinkDowned
	RcvErrors
	RcvRemotePhysicalErrors
	RcvSwitchRelayErrors
	XmitDiscards
	XmitConstraintErrors
	RcvConstraintErrors
	LocalLinkIntegrityErrors
	ExcessiveBufferOverruns
	VL15Dropped
	XmitWait
	QP1Dropped

	counterCount
)

// DataUnit is how many bytes [XmitData] and [RcvData] count as one.
const DataUnit = 4

// counterKind says what a counter counts.
type counterKind uint8

const (
	traffic counterKind = iota
	congestion
	fault
)

// A Set clears the counters that it selects. As in libibmad's
// performance_reset_via, select bits 0 to 15 are those of CounterSelect, and the
// higher ones those of CounterSelect2.
const (
	select2  = 16
	notBasic = -1 // PortCounters lacks the counter
)

// counterTable says where each counter is. The select bits are those that
// rdma-core's perfquery uses.
var counterTable = [counterCount]struct {
	field                 string // in both attributes
	kind                  counterKind
	basicBit, extendedBit int
	needs                 uint16 // the agent's capability, if the counter is optional
}{
	XmitData:                 {"PortXmitData", traffic, 12, 0, 0},
	RcvData:                  {"PortRcvData", traffic, 13, 1, 0},
	XmitPackets:              {"PortXmitPkts", traffic, 14, 2, 0},
	RcvPackets:               {"PortRcvPkts", traffic, 15, 3, 0},
	UnicastXmitPackets:       {"PortUnicastXmitPkts", traffic, notBasic, 4, mad.PerfExtended},
	UnicastRcvPackets:        {"PortUnicastRcvPkts", traffic, notBasic, 5, mad.PerfExtended},
	MulticastXmitPackets:     {"PortMulticastXmitPkts", traffic, notBasic, 6, mad.PerfExtended},
	MulticastRcvPackets:      {"PortMulticastRcvPkts", traffic, notBasic, 7, mad.PerfExtended},
	SymbolErrors:             {"SymbolErrorCounter", fault, 0, select2 + 0, 0},
	LinkErrorRecovery:        {"LinkErrorRecoveryCounter", fault, 1, select2 + 1, 0},
	LinkDowned:               {"LinkDownedCounter", fault, 2, select2 + 2, 0},
	RcvErrors:                {"PortRcvErrors", fault, 3, select2 + 3, 0},
	RcvRemotePhysicalErrors:  {"PortRcvRemotePhysicalErrors", fault, 4, select2 + 4, 0},
	RcvSwitchRelayErrors:     {"PortRcvSwitchRelayErrors", fault, 5, select2 + 5, 0},
	XmitDiscards:             {"PortXmitDiscards", fault, 6, select2 + 6, 0},
	XmitConstraintErrors:     {"PortXmitConstraintErrors", fault, 7, select2 + 7, 0},
	RcvConstraintErrors:      {"PortRcvConstraintErrors", fault, 8, select2 + 8, 0},
	LocalLinkIntegrityErrors: {"LocalLinkIntegrityErrors", fault, 9, select2 + 9, 0},
	ExcessiveBufferOverruns:  {"ExcessiveBufferOverrunErrors", fault, 10, select2 + 10, 0},
	VL15Dropped:              {"VL15Dropped", fault, 11, select2 + 11, 0},
	XmitWait:                 {"PortXmitWait", congestion, select2 + 0, select2 + 12, mad.PerfXmitWait},
	QP1Dropped:               {"QP1Dropped", fault, select2 + 1, select2 + 13, mad.PerfQP1Dropped},
}

// Counters yields every counter, in order.
func Counters() iter.Seq[Counter] {
	return func(yield func(Counter) bool) {
		for c := range counterCount {
			if !yield(c) {
				return
			}
		}
	}
}

// String returns the specification's name, such as PortXmitData.
func (c Counter) String() string { return counterTable[c].field }

// Key returns the name in JSON, such as port_xmit_data.
func (c Counter) Key() string {
	field, _ := reflect.TypeFor[mad.PortCountersExtended]().FieldByName(c.String())
	return field.Tag.Get("json")
}

// IsError reports whether the counter stays zero on a healthy port. [XmitWait]
// shows congestion, which is no error.
func (c Counter) IsError() bool { return counterTable[c].kind == fault }

// counterSource is where one counter is read: a field of one of the two attributes.
type counterSource struct {
	extended bool
	field    mad.Field // has no bits if the agent does not keep the counter
}

// agent is what a node's performance agent keeps, as its ClassPortInfo tells.
type agent struct {
	sources                     [counterCount]counterSource // the widest of each counter
	encoded                     [2][mad.Size]byte           // where decode works
	basicSelect, extendedSelect uint32                      // all that each attribute holds
}

func newAgent(info *mad.ClassPortInfo) *agent {
	var (
		a           agent
		wideTraffic = info.CapabilityMask&(mad.PerfExtended|mad.PerfExtendedTraffic) != 0
		wideOthers  = wideTraffic && info.CapabilityMask2&mad.PerfExtendedErrors != 0
	)
	for c, entry := range counterTable {
		if info.CapabilityMask&entry.needs != entry.needs {
			continue
		}
		source := &a.sources[c]
		if entry.basicBit != notBasic {
			a.basicSelect |= 1 << entry.basicBit
			source.field, _ = new(mad.PortCounters).Layout().Field(entry.field)
		}
		if wideOthers || wideTraffic && entry.kind == traffic {
			a.extendedSelect |= 1 << entry.extendedBit
			source.field, _ = new(mad.PortCountersExtended).Layout().Field(entry.field)
			source.extended = true
		}
	}
	return &a
}

// attributes returns what to Get to read a port's counters, or to Set to clear
// them: PortCounters and then, if the agent has it, PortCountersExtended.
func (a *agent) attributes(at Place) []mad.Attribute {
	all := []mad.Attribute{&mad.PortCounters{
		PortSelect: at.Port, CounterSelect: uint16(a.basicSelect), CounterSelect2: uint8(a.basicSelect >> select2),
	}}
	if a.extendedSelect != 0 {
		all = append(all, &mad.PortCountersExtended{
			PortSelect: at.Port, CounterSelect: uint16(a.extendedSelect), CounterSelect2: a.extendedSelect >> select2,
		})
	}
	return all
}

// decode fills r from the answers to [agent.attributes].
func (a *agent) decode(answers []mad.Attribute, r *Reading) {
	basic, extended := &a.encoded[0], &a.encoded[1]
	answers[0].Encode(basic[:])
	if len(answers) > 1 {
		answers[1].Encode(extended[:])
	}
	for c, source := range a.sources {
		encoded := basic[:]
		if source.extended {
			encoded = extended[:]
		}
		n, bits := source.field.Uint(encoded), source.field.Bits
		r.Values[c] = Value{N: n, Kept: bits > 0, Saturated: bits > 0 && n == 1<<bits-1}
	}
}
