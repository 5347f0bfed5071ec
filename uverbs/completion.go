package uverbs

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/doorbell-rdma/doorbell/uverbs/ib"
	"github.com/doorbell-rdma/doorbell/uverbs/internal/provider"
	"github.com/doorbell-rdma/doorbell/uverbs/work"
)

// Completion is the end of one work request: its ID, its Status, the Len of what
// arrived, and more. [work.Completion] describes each field.
type Completion work.Completion

// Err returns nil for a success, and else a [*CompletionError]. [QP.Explain] says more.
func (c Completion) Err() error {
	if c.Status == Success {
		return nil
	}
	return &CompletionError{Completion: c}
}

// CompletionError is a failed work request. errors.Is matches it against its [Status].
type CompletionError struct {
	Completion Completion

	// QP.Explain sets the rest, for a connected QP.
	Peer   Endpoint
	Source GIDEntry      // set if packets carry a GID
	Budget time.Duration // how long the QP tries, at least, before RetryExceeded

	roceBudget time.Duration // zero on InfiniBand
	cause      string        // the provider's, if it knows more than the status says
}

var usualCauses = map[Status]string{
	LocalLengthError:     "the message is longer than the receive buffer, or than the port or the MTU allows",
	LocalQPError:         "the adapter found the request malformed",
	LocalProtectionError: "a buffer is outside its region, or the region is closed, read-only or of another PD",
	Flushed:              "the QP is in the error state; the first failed completion says why",
	BindError:            "the window is bound already, or its region does not allow this bind",
	LocalAccessError:     "the peer wrote to memory that its key does not allow",
	RemoteInvalidRequest: "the peer's receive buffer is too short, its path MTU differs, or its QP does not allow the operation",
	RemoteAccessError:    "the key is wrong or withdrawn, or does not allow this range or this operation",
	RemoteOperationError: "the peer's receive buffer could not be written",
	RetryExceeded:        "the peer did not answer",
	RNRRetryExceeded:     "the peer had no receive posted",
	ResponseTimeout:      "the peer did not answer",

	RemoteInvalidRDRequest: "the peer has no such QP, or that QP has another Q_Key",
}

func usualCause(c *Completion) string {
	switch {
	case c.Status == RemoteInvalidRequest && c.Op.IsAtomic():
		return "the remote address is not a multiple of 8, or the peer's QP does not allow atomics"
	case c.Status == RemoteOperationError && (c.Op == OpRead || c.Op == OpWrite || c.Op == OpWriteImm):
		return "the peer could not carry it out; on EFA it needs a Destination for this end"
	}
	return usualCauses[c.Status]
}

func (e *CompletionError) Error() string {
	c := &e.Completion
	var text strings.Builder
	fmt.Fprintf(&text, "%v %d on QP %#06x", c.Op, c.ID, uint32(c.QPN))
	if e.Peer.QPN != 0 {
		fmt.Fprintf(&text, " to QP %#06x at %s", uint32(e.Peer.QPN), e.Peer.place())
	}
	if !e.Source.GID.IsZero() {
		fmt.Fprintf(&text, " from %v", e.Source)
	}
	fmt.Fprintf(&text, ": %v (%d", c.Status, uint8(c.Status))
	if c.Vendor != 0 {
		fmt.Fprintf(&text, ", vendor %#x", c.Vendor)
	}
	text.WriteString(")")
	if cause := cmp.Or(e.cause, usualCause(c)); cause != "" {
		text.WriteString(": " + cause)
	}
	if c.Status == RetryExceeded && e.Budget > 0 {
		fmt.Fprintf(&text, " for at least %v", e.Budget.Round(time.Microsecond))
	}
	if c.Status == RetryExceeded && e.roceBudget > e.Budget {
		fmt.Fprintf(&text, " (on RoCE an adapter may try for %v)", e.roceBudget.Round(time.Millisecond))
	}
	if c.Status == RetryExceeded && e.Source.Type != ib.GIDInfiniBand && !e.Source.routable() {
		text.WriteString("; " + e.Source.Reach())
	}
	return text.String()
}

func (e *CompletionError) Unwrap() error { return e.Completion.Status }

// Explain is c.Err with what the QP knows: its peer, its GID and its time budget.
func (qp *QP) Explain(c Completion) error {
	if c.Status == Success {
		return nil
	}
	qp.mu.Lock()
	defer qp.mu.Unlock()
	e, a := &CompletionError{Completion: c}, &qp.attrs
	if queue, ok := qp.queue.(provider.Explainer); ok {
		e.cause = queue.Cause(c.Vendor)
	}
	if qp.transport != UD && a.PeerQPN != 0 {
		e.Peer = Endpoint{LID: a.Address.LID, GID: a.Address.GID, QPN: a.PeerQPN}
		e.Source = qp.source
		if a.Timeout != 0 {
			e.Budget = a.retryTime()
			if e.Source.Type != ib.GIDInfiniBand {
				e.roceBudget = roceBudget(a.Timeout, a.Retries)
			}
		}
	}
	return e
}

// roceBudget returns how long a ConnectX-6 on RoCE was measured to try
// (unionxic/rdma-fault-characterization, harness/ack_timeout/NOTES.md).
func roceBudget(timeout ib.Timeout, retries int) time.Duration {
	const floor, retriesForZero = 16, 4
	return time.Duration(cmp.Or(retries, retriesForZero)) * 2 * max(timeout, floor).Duration()
}
