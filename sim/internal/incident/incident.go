// Package incident names what goes wrong inside a simulated host.
//
// A program sees only a status or an event, as on hardware. The reason goes to
// one hook, inspect.Events.OnIncident. Packets that are discarded go to the
// fabric's OnDrop instead, wherever that happens.
package incident

import (
	"fmt"

	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// Incident is one failure, or one step towards a failure. Fields that its
// cause does not mention are zero.
type Incident struct {
	Cause Cause
	QPN   ib.QPN // the queue pair on this adapter, if there is one
	// Responder says that the queue pair was serving its peer's request.
	Responder bool

	PSN     ib.PSN
	Queue   uint32 // a CQ's number or a UAR's index
	Key     uint32
	Address uint64
	Length  uint64

	Field     string // of a WQE, a doorbell or a command
	Got, Want uint64

	// Suspected says that a check cannot be sure, since a correct program might do the same.
	Suspected bool
}

// Cause is why something failed. Zero is no failure.
type Cause uint8

// Memory accesses that a key does not allow. They come with Key, Address and Length.
const (
	UnknownKey Cause = iota + 1
	StaleKey
	UnboundWindow
	OtherPD
	OtherQP
	MissingRight
	OutOfRange
	MemoryGone
	NotAWindow
	WindowInUse
)

// Failures of the transport.
const (
	AckTimeout Cause = iota + 32
	SequenceNAK
	MissingResponse
	RNRNAK
	RetriesExceeded
	RNRRetriesExceeded
	PeerRefused
	BadResponse
	BadOpcodeSequence
	OtherPathMTU
	BadPayloadLength
	OperationDisabled
	MisalignedAtomic
	TooManyReads
	ReceiveTooShort
	MessageTooLong
	ForeignSRQ // Queue is its number
	UnknownAH  // Got is its number
	AHClosed   // likewise
	UnknownPeer
	UnsolicitedMismatch
)

// Misuse of the adapter, including what Linux accepts in silence.
const (
	MalformedWQE Cause = iota + 64
	BadDoorbell
	CQOverrun
	UnknownUAR
	MisalignedRecord
	RecvRingRounded
	RecvStrideInvalid
	AttributeCut

	// Only package misuse finds these.
	BufferChanged
	KeyInUse
	CQOverDepth
	AsleepOnArmedCQ
	AsleepOnUnarmedCQ
)

var causes = map[Cause]string{
	UnknownKey:    "no memory region or window has the key",
	StaleKey:      "the key is of a region that was deregistered, or of an earlier binding",
	UnboundWindow: "the key's window is not bound",
	OtherPD:       "the key belongs to another protection domain",
	OtherQP:       "the key's window is bound to another queue pair",
	MissingRight:  "the key lacks the access right",
	OutOfRange:    "the range is outside the key's",
	MemoryGone:    "the memory is no longer mapped",
	NotAWindow:    "the key is not of a window that can be changed that way",
	WindowInUse:   "the window is bound already",

	AckTimeout:         "no acknowledgement came in time",
	SequenceNAK:        "the peer missed a packet",
	MissingResponse:    "a response was lost",
	RNRNAK:             "the peer has no receive posted",
	RetriesExceeded:    "the retries ran out",
	RNRRetriesExceeded: "the RNR retries ran out",
	PeerRefused:        "the peer refused the request",
	BadResponse:        "a response does not fit its request",
	BadOpcodeSequence:  "a packet does not continue the message before it",
	OtherPathMTU:       "a packet's payload does not fit the path MTU",
	BadPayloadLength:   "a write's packets do not add up to its length",
	OperationDisabled:  "the queue pair's access flags forbid the operation",
	MisalignedAtomic:   "an atomic's address is not a multiple of 8",
	TooManyReads:       "the peer has more reads and atomics outstanding than allowed",
	ReceiveTooShort:    "the message is longer than the receive's buffers",
	MessageTooLong:     "the message is longer than the port can send",
	ForeignSRQ:         "the request names an SRQ that is not in the XRC domain of the QP that it reached",

	UnknownAH:           "the request's address handle is closed, or of another PD",
	AHClosed:            "the request's address handle was closed before its completion",
	UnknownPeer:         "the PD has no address handle for the sender, which an EFA needs for a read or write",
	UnsolicitedMismatch: "only one of the two QPs takes a write's immediate without a receive",

	MalformedWQE:      "a WQE is malformed",
	BadDoorbell:       "a doorbell has a wrong value",
	CQOverrun:         "the completion queue overran",
	UnknownUAR:        "the queue names a UAR that does not exist",
	MisalignedRecord:  "a doorbell record is not aligned to 8 bytes",
	RecvRingRounded:   "the receive ring's size is no power of two and was rounded down",
	RecvStrideInvalid: "the receive ring's stride is one that the adapter does not have",
	AttributeCut:      "an attribute was cut to the width of its field",

	BufferChanged:     "a send buffer changed before its completion",
	KeyInUse:          "a region was deregistered under a posted request",
	CQOverDepth:       "a CQ holds more completions than it was asked to",
	AsleepOnArmedCQ:   "a waiter sleeps on completions that came before the CQ was armed",
	AsleepOnUnarmedCQ: "a waiter sleeps on a CQ that is not armed",
}

func (c Cause) String() string {
	if text, ok := causes[c]; ok {
		return text
	}
	return fmt.Sprintf("cause %d", uint8(c))
}
