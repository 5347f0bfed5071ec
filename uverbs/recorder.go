package uverbs

import (
	"fmt"
	"strings"

	"github.com/doorbell-rdma/doorbell/uverbs/internal/provider"
	"github.com/doorbell-rdma/doorbell/uverbs/work"
)

// FlightRecord is the last requests of a queue, oldest first. The last one failed.
type FlightRecord []work.Recorded

// FlightRecord reads up to n requests back from the QP's ring: the first one that failed,
// and those before it. Call it after an error completion, and before posting more, which
// overwrites the ring. The caller must own both queues. Nothing is copied or logged beforehand.
//
// The record is empty if no request has failed since the QP was created or reset, or if the QP
// is closed. It leaves out the receives of an SRQ, and on soft-RoCE all receives.
func (qp *QP) FlightRecord(n int) (record FlightRecord) {
	_ = qp.do("read the ring", func() error { // it fails only if the QP is closed
		if rings, ok := qp.queue.(provider.Recorder); ok {
			record = rings.FlightRecord(n)
		}
		return nil
	})
	return record
}

// String returns a line for each request.
func (r FlightRecord) String() string {
	var text strings.Builder
	for i, request := range r {
		label := "before"
		if i == len(r)-1 {
			label = "failed"
		}
		fmt.Fprintf(&text, "%s: ID %d, %s\n", label, request.ID, request.Text)
	}
	return text.String()
}
