package mlx

import "sync/atomic"

// orphan is a CQE whose queue pair was retired before it was polled. libmlx5
// edits such CQEs out of the ring under the CQ's lock. With no lock, we note
// their indexes and the poller skips them.
type orphan struct {
	returns *returnLane // unless nil, the CQE holds this SRQ's entry
	entry   uint32
}

// disown notes the CQEs of a queue pair that the adapter no longer serves.
//
// The poller may be at work. It reads the directory and then slowPoll, and the
// caller changes them in the other order, so a poller that meets the next holder
// of the user index also meets the orphans. One that meets neither delivers the
// completion, just before the retirement. The scan may read a slot that has been
// consumed and is being written again; that index is behind the poller, and swept.
//
//go:norace
func (c *CQ) disown(qp *QP) {
	c.mu.Lock()
	defer c.mu.Unlock()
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
		cqe := ring.entry(index)
		opcode := CQEOpcode(cqe[cqeOwner] >> 4)
		if opcode == CQEResize && len(later) > 0 {
			ring, later = later[0], later[1:]
			continue
		}
		if uint32(cqe[cqeUserIndex+1])<<16|uint32(cqe[cqeUserIndex+2])<<8|uint32(cqe[cqeUserIndex+3]) != qp.config.UserIndex {
			continue
		}
		if _, known := c.orphans[index]; known {
			continue // of an earlier holder of the index
		}
		o := orphan{entry: uint32(cqe[cqeLastWord])<<8 | uint32(cqe[cqeLastWord+1])}
		if opcode != CQERequester && opcode != CQERequesterError {
			o.returns = qp.returns
		}
		if c.orphans == nil {
			c.orphans, c.swept = map[uint32]orphan{}, index
		}
		c.orphans[index] = o
		c.slowPoll.Store(true)
	}
}

func (c *CQ) consumed() uint32 { return swap32(atomic.LoadUint32(c.record)) }

// behind compares 24-bit indexes.
func behind(a, b uint32) bool { return int32((a-b)<<8) < 0 }

// admit traces the CQE of this index, and reports whether it is to be delivered.
func (c *CQ) admit(index uint32) bool {
	if c.config.Trace != nil {
		c.config.Trace(Event{Kind: EventCQE, Queue: c.config.Number, Index: index & mask24, Bytes: c.entry(index)[:]})
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	o, orphaned := c.orphans[index&mask24]
	if orphaned {
		delete(c.orphans, index&mask24)
		o.release()
	}
	if behind(c.swept+c.mask, index) {
		c.sweep(index)
	}
	if len(c.orphans) == 0 {
		c.orphans = nil
		c.slowPoll.Store(c.config.Trace != nil)
	}
	return !orphaned
}

func (o orphan) release() {
	if o.returns != nil {
		o.returns.complete(o.entry)
	}
}

// sweep forgets orphans that were consumed while they were being noted.
func (c *CQ) sweep(consumed uint32) {
	c.swept = consumed
	for index := range c.orphans {
		if behind(index, consumed) {
			delete(c.orphans, index)
		}
	}
}

// Retire gives back the SRQ entries that unpolled CQEs hold, once the kernel
// has destroyed the queue.
func (c *CQ) Retire() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.sweep(c.consumed())
	for index, o := range c.orphans {
		o.release()
		c.orphans[index] = orphan{}
	}
	for _, lane := range c.lanes {
		lane.ended.Store(true)
	}
}
