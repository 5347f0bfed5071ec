package mlx

// Arm asks for one event at the next completion or, with solicitedOnly, at the
// next solicited or failed one.
func (c *CQ) Arm(solicitedOnly bool) {
	request := c.events.Load()&3<<28 | c.index&mask24
	if solicitedOnly {
		request |= 1 << 24
	}
	var head [doorbellSize]byte
	be.PutUint32(head[:], request)
	be.PutUint32(head[4:], c.config.Number)
	if c.config.Trace != nil {
		c.config.Trace(Event{Kind: EventArm, Queue: c.config.Number, Index: request, Bytes: append([]byte(nil), head[:]...)})
	}
	c.config.Register.Store((*[4]byte)(c.config.Record[4:]), request, head)
}

// Notified counts an event that was read from the completion channel. The
// adapter ignores an Arm that does not carry the count. Any goroutine may call it.
func (c *CQ) Notified() { c.events.Add(1) }
