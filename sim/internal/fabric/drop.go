package fabric

import (
	"fmt"
	"math"
	"time"

	"github.com/doorbell-rdma/doorbell/sim/internal/wire"
)

// Reason is why a packet was discarded. Zero is no reason.
type Reason uint8

// The reasons. Those from NoSuchQP on are found by adapters and agents.
const (
	Injected Reason = iota + 1
	LinkDown
	LostWithLink
	PortNotActive
	BadCRC
	Unroutable
	MappedToVL15
	VLNotOperational
	ExceedsMTU
	HeadOfQueueExpired
	NoWeight
	VL15Overflow
	WrongDestination
	HopLimitReached
	FrameTooLong
	NoSourceGID
	UnknownMAC
	RoCEv1AtRouter
	LinkLocalAtRouter
	NoNeighbour
	BufferFull
	PauseStorm
	PFCDeadlock

	NoSuchQP
	MissingGRH
	WrongQPState
	WrongTransport
	BadPKey
	BadQKey
	BadMKey
	NoReceive
	OutOfSequence
	BadDirectedRoute
	MalformedMAD
	UnexpectedMAD
)

var reasons = [...]string{
	Injected:           "a fault was injected",
	LinkDown:           "the link is down",
	LostWithLink:       "the link went down under it",
	PortNotActive:      "the port is not active",
	BadCRC:             "its CRC is wrong",
	Unroutable:         "the switch has no route to its destination",
	MappedToVL15:       "the SL-to-VL table maps its SL to VL15",
	VLNotOperational:   "the SL-to-VL table maps its SL to a VL that is not operational",
	ExceedsMTU:         "it is larger than the port's MTU",
	HeadOfQueueExpired: "it got no credit within the head-of-queue lifetime",
	NoWeight:           "its VL has no weight in the arbitration tables",
	VL15Overflow:       "the VL15 buffer is full",
	WrongDestination:   "it is addressed to another port",
	HopLimitReached:    "its hop limit ran out",
	FrameTooLong:       "the frame is longer than the port's limit",
	NoSourceGID:        "its source GID is gone from the table, or is of the other IP version",
	UnknownMAC:         "no port in the subnet has its MAC address",
	RoCEv1AtRouter:     "RoCE v1 does not cross a router",
	LinkLocalAtRouter:  "a link-local address does not cross a router",
	NoNeighbour:        "no port in the subnet answers for its IP address",
	BufferFull:         "the switch's buffer is full",
	PauseStorm:         "its queue was paused for longer than the PFC watchdog allows",
	PFCDeadlock:        "the PFC watchdog broke a deadlock",
	NoSuchQP:           "its destination QP does not exist",
	MissingGRH:         "it has no GRH, and its destination is a virtual function that is found by GID",
	WrongQPState:       "its destination QP is not ready to receive",
	WrongTransport:     "its destination QP is of another type",
	BadPKey:            "its P_Key does not match",
	BadQKey:            "its Q_Key does not match",
	BadMKey:            "its M_Key does not match",
	NoReceive:          "no receive is posted",
	OutOfSequence:      "it is out of sequence",
	BadDirectedRoute:   "its directed route cannot be followed",
	MalformedMAD:       "it is not a well-formed MAD",
	UnexpectedMAD:      "no management agent is waiting for it",
}

func (r Reason) String() string {
	if int(r) >= len(reasons) || r == 0 {
		return fmt.Sprintf("reason %d", uint8(r))
	}
	return reasons[r]
}

// Drop is the end of a packet that did not arrive. The packet is only lent.
type Drop struct {
	Time   time.Duration
	Port   *Port
	Reason Reason
	Packet *wire.Packet
}

func (d Drop) String() string {
	if d.Reason == FrameTooLong {
		return fmt.Sprintf("%v dropped a packet for %v: %v (%d bytes, against %d)", d.Port, d.Packet.DGID.Addr(), d.Reason, d.Packet.Size(), d.Port.FrameLimit)
	}
	if d.Packet.Framing != wire.InfiniBand {
		return fmt.Sprintf("%v dropped a packet for %v: %v", d.Port, d.Packet.DGID.Addr(), d.Reason)
	}
	return fmt.Sprintf("%v dropped a packet for LID %d on SL %d: %v", d.Port, d.Packet.DLID, d.Packet.SL, d.Reason)
}

// Drop counts and reports a packet that goes no further. The caller keeps it.
func (p *Port) Drop(packet *wire.Packet, reason Reason) {
	switch c := &p.Counters; reason {
	case LinkDown, PortNotActive, MappedToVL15, VLNotOperational, ExceedsMTU, HeadOfQueueExpired, NoWeight, NoSourceGID:
		c.XmitDiscards++
	case BadCRC:
		c.RcvErrors++
		c.SymbolErrors++
	case FrameTooLong:
		c.RcvErrors++
	case Unroutable, UnknownMAC, NoNeighbour:
		c.RcvSwitchRelayErrors++
	case BufferFull:
		p.fabric.Overflowed = true
	case VL15Overflow:
		c.VL15Dropped++
	case BadPKey:
		p.PKeyViolations = min(p.PKeyViolations, math.MaxUint16-1) + 1
	case BadQKey:
		p.QKeyViolations = min(p.QKeyViolations, math.MaxUint16-1) + 1
	}
	if f := p.fabric; f.OnDrop != nil {
		f.OnDrop(Drop{f.Clock.Now(), p, reason, packet})
	}
}

func (p *Port) discard(t *transit, reason Reason) {
	f := p.fabric
	p.Drop(t.packet, reason)
	f.Packets.Put(f.finish(t))
}
