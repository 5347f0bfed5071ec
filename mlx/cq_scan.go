package mlx

import "sync/atomic"

// scan visits the CQEs of a queue pair that have yet to be polled, and consumes
// none. The caller holds the lock, and the poller may be at work. So the scan may
// read a slot that is being written again, whose index is then behind the poller.
//
//go:norace
func (c *CQ) scan(qp *QP, visit func(index uint32, cqe block)) {
	ring, later := c.cqRing, c.later
	for index := c.consumed(); ; index = (index + 1) & mask24 {
		if !ring.written(index) {
			if now := c.consumed(); behind(index, now) {
				index = now - 1 // the adapter has lapped the scan
				continue
			}
			return
		}
		fenceFromDevice()
		cqe := *ring.entry(index)
		if CQEOpcode(cqe[cqeOwner]>>4) == CQEResize && len(later) > 0 {
			ring, later = later[0], later[1:]
			continue
		}
		if be.Uint32(cqe[cqeUserIndex:])&mask24 != qp.config.UserIndex {
			continue
		}
		if _, ofEarlierHolder := c.orphans[index]; !ofEarlierHolder {
			visit(index, cqe)
		}
	}
}

func (c *CQ) consumed() uint32 { return swap32(atomic.LoadUint32(c.record)) }

// behind compares 24-bit indexes.
func behind(a, b uint32) bool { return int32((a-b)<<8) < 0 }

// PeekSends looks among the CQEs that have yet to be polled for the outcome of the
// sends: the first that failed, or else the last that was posted. It consumes
// nothing. The caller owns the send queue, and another goroutine may be polling.
func (qp *QP) PeekSends() (outcome Completion, found bool) {
	c, q := qp.config.SendCQ, &qp.Send
	c.mu.Lock()
	defer c.mu.Unlock()
	c.scan(qp, func(index uint32, cqe block) {
		if found || behind(index, c.consumed()) {
			return
		}
		slot := q.slots[uint32(be.Uint16(cqe[cqeLastWord:]))&q.mask]
		outcome = Completion{ID: slot.id, Op: slot.op, QPN: qp.number}
		switch CQEOpcode(cqe[cqeOwner] >> 4) {
		case CQERequester:
			found = slot.head == q.head
		case CQERequesterError:
			outcome.Status, outcome.Vendor, found = Syndrome(cqe[cqeSyndrome]).Status(), cqe[cqeVendor], true
		}
	})
	return outcome, found
}
