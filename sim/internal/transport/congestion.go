package transport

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
