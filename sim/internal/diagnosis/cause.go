package diagnosis

import (
	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/sim/internal/incident"
)

// Cause is why an operation went wrong.
type Cause string

// The causes, which package sim documents.
const (
	Injected        Cause = "injected fault"
	Corrupted       Cause = "bad CRC"
	DeviceFailed    Cause = "device failed"
	LinkDown        Cause = "link down"
	PortNotActive   Cause = "port not active"
	NoSubnetManager Cause = "no subnet manager"
	NoRoute         Cause = "no route"
	NotRoutable     Cause = "not routable"
	HopLimit        Cause = "hop limit"
	NoSourceGID     Cause = "no source GID"
	NoGRH           Cause = "no GRH"
	SLToVL          Cause = "SL not carried"
	NoWeight        Cause = "VL has no weight"
	NoCredit        Cause = "VL has no credit"
	PortMTU         Cause = "too big for port"
	BufferFull      Cause = "full buffer"
	PauseStorm      Cause = "pause storm"
	PFCDeadlock     Cause = "PFC deadlock"
	ECMPCollision   Cause = "ECMP collision"
	Timeout         Cause = "timeout"
	NoDoorbell      Cause = "no doorbell"
	NoSuchQP        Cause = "no such QP"
	QPNotReady      Cause = "QP not ready"
	PKey            Cause = "P_Key mismatch"
	QKey            Cause = "Q_Key mismatch"
	Sequence        Cause = "out of sequence"
	PathMTU         Cause = "path MTU mismatch"
	NoReceive       Cause = "no receive posted"
	ShortReceive    Cause = "receive too short"
	TooLong         Cause = "message too long"
	InvalidRequest  Cause = "invalid request"
	NoAH            Cause = "no address handle"
	CQOverrun       Cause = "CQ overrun"
	UnknownKey      Cause = "unknown key"
	StaleKey        Cause = "stale key"
	ForeignKey      Cause = "foreign key"
	MissingRight    Cause = "missing access right"
	OutOfRange      Cause = "out of range"
	MemoryGone      Cause = "memory gone"
	BadWindow       Cause = "bad window"
	Unsignaled      Cause = "unsignalled request"
	WrongCQ         Cause = "wrong CQ"
	Mutex           Cause = "mutex in a bubble"
	BufferChanged   Cause = "send buffer changed"
	MRInUse         Cause = "MR closed in use"
	CQDepth         Cause = "CQ over its depth"
	Asleep          Cause = "asleep on a CQ"
	MalformedWQE    Cause = "malformed WQE"
	BadDoorbell     Cause = "bad doorbell"
	BadAttribute    Cause = "bad attribute"
)

func causeOfDrop(reason fabric.Reason) Cause {
	switch reason {
	case fabric.Injected:
		return Injected
	case fabric.BadCRC:
		return Corrupted
	case fabric.LinkDown, fabric.LostWithLink:
		return LinkDown
	case fabric.PortNotActive:
		return PortNotActive
	case fabric.Unroutable, fabric.WrongDestination, fabric.UnknownMAC, fabric.NoNeighbour, fabric.BadDirectedRoute:
		return NoRoute
	case fabric.RoCEv1AtRouter, fabric.LinkLocalAtRouter:
		return NotRoutable
	case fabric.HopLimitReached:
		return HopLimit
	case fabric.NoSourceGID:
		return NoSourceGID
	case fabric.MissingGRH:
		return NoGRH
	case fabric.MappedToVL15, fabric.VLNotOperational:
		return SLToVL
	case fabric.NoWeight:
		return NoWeight
	case fabric.HeadOfQueueExpired, fabric.VL15Overflow:
		return NoCredit
	case fabric.ExceedsMTU, fabric.FrameTooLong:
		return PortMTU
	case fabric.BufferFull:
		return BufferFull
	case fabric.PauseStorm:
		return PauseStorm
	case fabric.PFCDeadlock:
		return PFCDeadlock
	case fabric.NoSuchQP, fabric.WrongTransport:
		return NoSuchQP
	case fabric.WrongQPState:
		return QPNotReady
	case fabric.BadPKey:
		return PKey
	case fabric.BadQKey:
		return QKey
	case fabric.NoReceive:
		return NoReceive
	case fabric.OutOfSequence:
		return Sequence
	}
	return InvalidRequest
}

// causeOfIncident is empty for a step of the protocol, which explains nothing.
var causeOfIncident = map[incident.Cause]Cause{
	incident.UnknownKey:    UnknownKey,
	incident.StaleKey:      StaleKey,
	incident.UnboundWindow: StaleKey,
	incident.MemoryGone:    MemoryGone,
	incident.OtherPD:       ForeignKey,
	incident.OtherQP:       ForeignKey,
	incident.MissingRight:  MissingRight,
	incident.OutOfRange:    OutOfRange,
	incident.NotAWindow:    BadWindow,
	incident.WindowInUse:   BadWindow,

	incident.BadResponse:       PathMTU,
	incident.OtherPathMTU:      PathMTU,
	incident.BadOpcodeSequence: InvalidRequest,
	incident.BadPayloadLength:  InvalidRequest,
	incident.OperationDisabled: InvalidRequest,
	incident.MisalignedAtomic:  InvalidRequest,
	incident.ForeignSRQ:        InvalidRequest,
	incident.TooManyReads:      InvalidRequest,
	incident.ReceiveTooShort:   ShortReceive,
	incident.MessageTooLong:    TooLong,

	incident.UnknownAH:           NoAH,
	incident.AHClosed:            NoAH,
	incident.UnknownPeer:         NoAH,
	incident.UnsolicitedMismatch: InvalidRequest,

	incident.CQOverrun:         CQOverrun,
	incident.MalformedWQE:      MalformedWQE,
	incident.BadDoorbell:       BadDoorbell,
	incident.UnknownUAR:        BadAttribute,
	incident.MisalignedRecord:  BadAttribute,
	incident.RecvRingRounded:   BadAttribute,
	incident.RecvStrideInvalid: BadAttribute,
	incident.AttributeCut:      BadAttribute,
	incident.BufferChanged:     BufferChanged,
	incident.KeyInUse:          MRInUse,
	incident.CQOverDepth:       CQDepth,
	incident.AsleepOnArmedCQ:   Asleep,
	incident.AsleepOnUnarmedCQ: Asleep,
}
