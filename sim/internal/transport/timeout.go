package transport

import (
	"cmp"
	"time"

	"github.com/doorbell-rdma/doorbell/sim/internal/incident"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// By the specification a requester waits for its timeout, once more than it has
// retries. A ConnectX-6 on RoCE was measured to differ (unionxic/
// rdma-fault-characterization, harness/ack_timeout/NOTES.md), and TimeoutFloor
// follows that card:
//
//   - Each retry stands for an interval of twice the timeout, and at least 537 ms.
//   - Within the first interval the card sends again several times, at doubling steps.
//   - The request fails at the end of the last interval.
//   - Zero retries act as four.
const (
	floorTimeout   ib.Timeout = 16
	firstEarlyWait ib.Timeout = 13 // 34 ms
	retriesForZero            = 4
)

func (q *QP) floorInterval() time.Duration { return 2 * max(q.attrs.Timeout, floorTimeout).Duration() }

func (q *QP) renewRetries(retries uint8) {
	q.retries, q.earlyWaits = retries, 0
	if q.TimeoutFloor {
		q.retries = cmp.Or(retries, retriesForZero)
	}
}

// ackWait returns how long the requester now waits for an acknowledgement.
func (q *QP) ackWait() time.Duration {
	if !q.TimeoutFloor {
		return q.attrs.Timeout.Duration()
	}
	return max(q.earlyWaits, firstEarlyWait.Duration())
}

// timedOut follows an ackWait in which nothing was acknowledged.
func (q *QP) timedOut() {
	if q.TimeoutFloor {
		q.earlyWaits = min(q.earlyWaits+q.ackWait(), q.floorInterval())
		if q.earlyWaits < q.floorInterval() {
			q.report(incident.Incident{Cause: incident.AckTimeout, PSN: q.unacked})
			q.recovering = true
			q.goBack()
			return
		}
		if q.retries == 1 {
			q.retries = 0
		}
	}
	q.retry(incident.AckTimeout, AckTimeouts)
}
