package transport

import (
	"github.com/doorbell-rdma/doorbell/sim/internal/wire"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// Progress is how far a requester has come. Only a diagnosis reads it.
type Progress struct {
	// Oldest is the first request that is not complete, or nil. It is only lent.
	Oldest *Request
	// The PSNs from Unacked up to Sent have left and have no acknowledgement.
	Unacked, Sent ib.PSN
	// Acknowledged counts the PSNs before Unacked, and never wraps.
	Acknowledged int64
	// Attempts counts the times that the requester has gone back.
	Attempts int64
	// RNRNAKs counts those that have stopped it.
	RNRNAKs            int64
	WaitingForReceiver bool
}

// Progress returns the state of the sending half.
func (q *QP) Progress() Progress {
	return Progress{q.head, q.unacked, q.sent, q.acknowledged, q.attempts, q.rnrNAKs, q.waitingForReceiver}
}

// Served is a request packet, as a responder remembers it.
type Served struct {
	Requester wire.Requester
	Opcode    wire.Opcode
}

// Serving returns the request packet that came last.
func (q *QP) Serving() Served { return q.serving }

// Receiving returns the receive that a message has begun to fill, or nil. It is only lent.
func (q *QP) Receiving() *Receive { return q.receive }

// Sending returns the request whose packet comes next, or nil. It is only lent.
func (q *QP) Sending() *Request { return q.cursor }
