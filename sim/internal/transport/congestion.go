package transport

import "time"

// This file has what congestion control on Ethernet needs of a queue pair.

// TrafficClass returns that of the next packet. The queue pair must have one to send.
func (q *QP) TrafficClass() uint8 {
	if q.Service == UD && q.cursor != nil {
		return q.cursor.Path.TrafficClass
	}
	return q.attrs.Path.TrafficClass
}

// SendAck sends an acknowledgement that is due and follows no response, so that
// it does not wait for a rate limit on the queue pair's data.
func (q *QP) SendAck() {
	if len(q.responses) == 0 {
		q.sendLastAck()
	}
}

// scatter lengthens a timeout by up to a sixteenth, once a buffer has overflowed. Exact timers
// would bring the senders of an incast back together each time, and the same one would always lose.
func (q *QP) scatter(wait time.Duration) time.Duration {
	if !q.fabric.Overflowed {
		return wait
	}
	return wait + time.Duration(q.fabric.Clock.Rand().Int64N(int64(wait/16)+1))
}
