package mlx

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
// completion, just before the retirement. An index that the poller has passed is swept.
func (c *CQ) disown(qp *QP) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.scan(qp, func(index uint32, cqe block) {
		o := orphan{entry: uint32(be.Uint16(cqe[cqeLastWord:]))}
		if opcode := CQEOpcode(cqe[cqeOwner] >> 4); opcode != CQERequester && opcode != CQERequesterError {
			o.returns = qp.returns
		}
		if c.orphans == nil {
			c.orphans, c.swept = map[uint32]orphan{}, index
		}
		c.orphans[index] = o
		c.slowPoll.Store(true)
	})
}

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
