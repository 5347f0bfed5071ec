package sim

import (
	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/sim/internal/incident"
)

// Cause is why an operation went wrong. Later versions may add causes. The
// comments say what a [Finding]'s Got and Want hold.
type Cause string

// Causes in the network.
const (
	CauseInjected        Cause = "injected fault"
	CauseCorrupted       Cause = "bad CRC"
	CauseDeviceFailed    Cause = "device failed" // or was removed
	CauseLinkDown        Cause = "link down"
	CausePortNotActive   Cause = "port not active"
	CauseNoSubnetManager Cause = "no subnet manager"
	CauseNoRoute         Cause = "no route"     // or nobody has the address
	CauseNotRoutable     Cause = "not routable" // RoCE v1 or a link-local address met a router
	CauseHopLimit        Cause = "hop limit"
	CauseNoSourceGID     Cause = "no source GID"
	CauseSLToVL          Cause = "SL not carried"   // Got is the VL that it maps to
	CauseNoWeight        Cause = "VL has no weight" // Got is the VL
	CauseNoCredit        Cause = "VL has no credit" // Got is the VL
	CausePortMTU         Cause = "too big for port" // the payload's size, or on Ethernet the frame's; the limit
	CauseTimeout         Cause = "timeout"          // nothing was dropped, but no answer came in time
)

// Causes at a queue pair.
const (
	CauseNoDoorbell     Cause = "no doorbell" // the request is in its ring, and the adapter was never told
	CauseNoSuchQP       Cause = "no such QP"  // or it is of another type, or the peer answers another
	CauseQPNotReady     Cause = "QP not ready"
	CausePKey           Cause = "P_Key mismatch"    // the packet's; the receiver's
	CauseQKey           Cause = "Q_Key mismatch"    // the packet's; the receiver's
	CauseSequence       Cause = "out of sequence"   // the sender's PSN; the receiver's
	CausePathMTU        Cause = "path MTU mismatch" // the packet's payload; the receiver's path MTU
	CauseNoReceive      Cause = "no receive posted" // Got counts the RNR NAKs that the QP has had
	CauseShortReceive   Cause = "receive too short" // the bytes that had come; the room
	CauseTooLong        Cause = "message too long"  // its length; the limit
	CauseInvalidRequest Cause = "invalid request"   // any other that the receiver does not serve
	CauseCQOverrun      Cause = "CQ overrun"        // Want is the size of the ring
)

// Causes in a memory key, which is a [Finding]'s Key.
const (
	CauseUnknownKey   Cause = "unknown key"
	CauseStaleKey     Cause = "stale key"   // its region is closed, or its window is not bound
	CauseForeignKey   Cause = "foreign key" // of another PD, or a window bound to another QP
	CauseMissingRight Cause = "missing access right"
	CauseOutOfRange   Cause = "out of range"
	CauseBadWindow    Cause = "bad window" // it cannot be bound or invalidated so
)

// Misuse, each with the one of the [Checks] that finds it.
const (
	CauseBufferChanged Cause = "send buffer changed" // CheckBuffers
	CauseMRInUse       Cause = "MR closed in use"    // CheckMRs
	CauseCQDepth       Cause = "CQ over its depth"   // CheckCQDepth: the completions; the depth asked for
	CauseAsleep        Cause = "asleep on a CQ"      // CheckWaiters: Got counts the completions
	CauseMalformedWQE  Cause = "malformed WQE"       // CheckRings: the field's value; the right one, if there is one
	CauseBadDoorbell   Cause = "bad doorbell"        // CheckRings: likewise
	CauseBadAttribute  Cause = "bad attribute"       // CheckRings: one that Linux accepts, and changes in silence
)

func causeOfDrop(reason fabric.Reason) Cause {
	switch reason {
	case fabric.Injected:
		return CauseInjected
	case fabric.BadCRC:
		return CauseCorrupted
	case fabric.LinkDown, fabric.LostWithLink:
		return CauseLinkDown
	case fabric.PortNotActive:
		return CausePortNotActive
	case fabric.Unroutable, fabric.WrongDestination, fabric.UnknownMAC, fabric.NoNeighbour, fabric.BadDirectedRoute:
		return CauseNoRoute
	case fabric.RoCEv1AtRouter, fabric.LinkLocalAtRouter:
		return CauseNotRoutable
	case fabric.HopLimitReached:
		return CauseHopLimit
	case fabric.NoSourceGID:
		return CauseNoSourceGID
	case fabric.MappedToVL15, fabric.VLNotOperational:
		return CauseSLToVL
	case fabric.NoWeight:
		return CauseNoWeight
	case fabric.HeadOfQueueExpired, fabric.VL15Overflow:
		return CauseNoCredit
	case fabric.ExceedsMTU, fabric.FrameTooLong:
		return CausePortMTU
	case fabric.NoSuchQP, fabric.WrongTransport:
		return CauseNoSuchQP
	case fabric.WrongQPState:
		return CauseQPNotReady
	case fabric.BadPKey:
		return CausePKey
	case fabric.BadQKey:
		return CauseQKey
	case fabric.NoReceive:
		return CauseNoReceive
	case fabric.OutOfSequence:
		return CauseSequence
	}
	return CauseInvalidRequest
}

// causeOfIncident is empty for a step of the protocol, which explains nothing.
var causeOfIncident = map[incident.Cause]Cause{
	incident.UnknownKey:    CauseUnknownKey,
	incident.StaleKey:      CauseStaleKey,
	incident.UnboundWindow: CauseStaleKey,
	incident.MemoryGone:    CauseStaleKey,
	incident.OtherPD:       CauseForeignKey,
	incident.OtherQP:       CauseForeignKey,
	incident.MissingRight:  CauseMissingRight,
	incident.OutOfRange:    CauseOutOfRange,
	incident.NotAWindow:    CauseBadWindow,
	incident.WindowInUse:   CauseBadWindow,

	incident.BadResponse:       CausePathMTU,
	incident.OtherPathMTU:      CausePathMTU,
	incident.BadOpcodeSequence: CauseInvalidRequest,
	incident.BadPayloadLength:  CauseInvalidRequest,
	incident.OperationDisabled: CauseInvalidRequest,
	incident.MisalignedAtomic:  CauseInvalidRequest,
	incident.TooManyReads:      CauseInvalidRequest,
	incident.ReceiveTooShort:   CauseShortReceive,
	incident.MessageTooLong:    CauseTooLong,

	incident.CQOverrun:         CauseCQOverrun,
	incident.MalformedWQE:      CauseMalformedWQE,
	incident.BadDoorbell:       CauseBadDoorbell,
	incident.UnknownUAR:        CauseBadAttribute,
	incident.MisalignedRecord:  CauseBadAttribute,
	incident.RecvRingRounded:   CauseBadAttribute,
	incident.RecvStrideInvalid: CauseBadAttribute,
	incident.AttributeCut:      CauseBadAttribute,
	incident.BufferChanged:     CauseBufferChanged,
	incident.KeyInUse:          CauseMRInUse,
	incident.CQOverDepth:       CauseCQDepth,
	incident.AsleepOnArmedCQ:   CauseAsleep,
	incident.AsleepOnUnarmedCQ: CauseAsleep,
}
