package provider

import (
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
	"github.com/doorbell-rdma/doorbell/uverbs/work"
)

// A provider may leave out any interface of this file.

// Explainer is a [QP] whose completions say more than verbs can.
type Explainer interface {
	// Cause says what usually lies behind one of the vendor's codes for a failure.
	Cause(vendor uint8) string
	// Sender returns the GID that a datagram came from, in place of a header in its buffer.
	Sender(work.Completion) (ib.GID, error)
}

// Negotiator is a [QP] that has options to agree on with its peer.
type Negotiator interface {
	// ECE returns the options, or zeros if the adapter has none.
	ECE() (vendor, options uint32)
	// AcceptECE gives the next Modify the peer's options.
	AcceptECE(options uint32)
	// Modify takes the place of the core's command.
	Modify(abi.ModifyQP) error
}

// Recorder is a [QP] whose rings can be read back.
type Recorder interface {
	// FlightRecord returns up to n requests, oldest first, that end with the first one that failed.
	FlightRecord(n int) []work.Recorded
}

// Lister is a [QP] whose adapter is not known to flush its queues in the error state.
type Lister interface {
	// Outstanding returns a flushed completion for each request that has yet to
	// give one in cq. Nobody may post, or poll cq, meanwhile.
	Outstanding(cq CQ) []work.Completion
}
