package manage

import (
	"strings"

	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// Counters is one port's counters, in the attributes that its agent has.
type Counters struct {
	agent    *mad.ClassPortInfo
	basic    mad.PortCounters
	extended mad.PortCountersExtended
}

// NewCounters prepares to read or clear all counters of a port.
func NewCounters(agent *mad.ClassPortInfo, port ib.Port) *Counters {
	c := &Counters{agent: agent}
	var optional uint8 // the bits that select PortXmitWait and QP1Dropped
	for i, ability := range []uint16{mad.PerfXmitWait, mad.PerfQP1Dropped} {
		if c.has(ability) {
			optional |= 1 << i
		}
	}
	c.basic = mad.PortCounters{PortSelect: port, CounterSelect: 0xffff, CounterSelect2: optional}
	c.extended = mad.PortCountersExtended{PortSelect: port, CounterSelect: 0xff}
	if c.hasExtendedErrors() {
		c.extended.CounterSelect2 = uint32(optional)<<12 | 0xfff
	}
	return c
}

func (c *Counters) has(abilities uint16) bool { return c.agent.CapabilityMask&abilities != 0 }

func (c *Counters) hasExtended() bool { return c.has(mad.PerfExtended | mad.PerfExtendedTraffic) }

func (c *Counters) hasExtendedErrors() bool {
	return c.hasExtended() && c.agent.CapabilityMask2&mad.PerfExtendedErrors != 0
}

// Attributes returns what to Get to fill c, or to Set to clear the counters.
func (c *Counters) Attributes() []mad.Attribute {
	if c.hasExtended() {
		return []mad.Attribute{&c.basic, &c.extended}
	}
	return []mad.Attribute{&c.basic}
}

// Value returns the widest form of the counter with that field name, and its
// width, which is zero if the port does not keep it.
func (c *Counters) Value(name string) (value uint64, bits int) {
	from := mad.Attribute(&c.basic)
	switch {
	case name == "PortXmitWait" && !c.has(mad.PerfXmitWait), name == "QP1Dropped" && !c.has(mad.PerfQP1Dropped):
		return 0, 0
	case strings.Contains(name, "cast") && !c.has(mad.PerfExtended):
		return 0, 0
	case IsTraffic(name) && c.hasExtended(), c.hasExtendedErrors():
		from = &c.extended
	}
	field, _ := from.Layout().Field(name)
	var encoded [mad.Size]byte
	from.Encode(encoded[:])
	return field.Uint(encoded[:]), field.Bits
}

// IsTraffic reports whether the counter with that field name counts data or packets.
func IsTraffic(name string) bool {
	return strings.HasSuffix(name, "Data") || strings.HasSuffix(name, "Pkts")
}
