package mlx

// Resize moves the queue to new memory, formatted by FormatCQ. It calls tell,
// which gives the memory to the kernel. Another goroutine may be polling meanwhile.
//
// The adapter ends the old ring with a resize CQE, and goes on in the new one at
// the next index. libmlx5 then copies the old CQEs over, under the CQ's lock. Here
// the poller reads the old ring to its end and changes rings there, as
// mlx5_poll_one does in Linux.
func (c *CQ) Resize(memory []byte, tell func() error) error {
	ring := newCQRing(memory)
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := tell(); err != nil {
		return err
	}
	c.later, c.config.Memory = append(c.later, ring), memory
	return nil
}

// changeRing consumes a resize CQE. It is the poller's.
func (c *CQ) changeRing() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.later) > 0 {
		c.cqRing, c.later[0] = c.later[0], cqRing{}
		c.later = c.later[1:]
	}
	c.index++
	storeRelease(c.record, swap32(c.index&mask24)) // disown starts from here, in this ring
}

// Stale returns how many CQEs take up room and complete nothing: those of retired
// queue pairs, and resize CQEs. Any goroutine may call it.
func (c *CQ) Stale() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.orphans) + len(c.later)
}
