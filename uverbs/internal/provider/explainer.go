package provider

import (
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
	"github.com/doorbell-rdma/doorbell/uverbs/work"
)

// Explainer is a [QP] whose completions say more than verbs can. A provider may leave it out.
type Explainer interface {
	// Cause says what usually lies behind one of the vendor's codes for a failure.
	Cause(vendor uint8) string
	// Sender returns the GID that a datagram came from, in place of a header in its buffer.
	Sender(work.Completion) (ib.GID, error)
}
