package mlx

import "sync/atomic"

// SendQueue is the send ring of a queue pair.
//
// A request takes three steps. The poster writes its WQE at the ring's next free
// block, counts it, and rings the doorbell. Later the poller frees the WQE and all
// before it. Each side owns one counter, so neither takes a lock.
//
// [SendQueue.Post] builds any request. The other posting methods write the
// commonest ones in a few stores, and pass the rest to Post.
type SendQueue struct {
	ring  []byte
	mask  uint32     // blocks - 1
	slots []sendSlot // by the index of a WQE's first block
	qpn   uint64     // in its place in the control segment's first word

	// The counters wrap, so only their differences mean anything.
	index    uint32 // blocks posted
	head     uint32 // requests posted
	signaled uint32 // head after the last signalled request
	rung     uint32 // head at the last doorbell
	last     uint32 // offset in the ring of the last WQE

	// The short paths may post while head is below their limit. Leaving a limit
	// at head sends them all to Post, so tracing and fences cost them no test.
	connectedLimit, datagramLimit uint32

	record        *uint32
	page          []byte
	register      uint32 // offset in the page of the half to ring next; of the first half if it is shared
	half          uint32 // bytes in each half of the register; zero without BlueFlame
	plainRegister bool   // it has no lock and no hook
	hooked        bool
	fence         uint8 // control flags that the next WQE must have
	shared        *SharedRegister

	config            *QPConfig
	errFull, errStuck error

	_    cacheLine
	tail uint32 // requests completed; the poller's
	_    cacheLine
}

// sendSlot is what the poller needs to know about a WQE.
type sendSlot struct {
	id   uint64
	head uint32 // after this request
	op   Op
}

func (q *SendQueue) init(c *QPConfig) {
	layout := &c.Layout
	c.Register.check()
	q.config = c
	q.ring = c.Memory[layout.sendOffset():layout.Size()]
	q.slots = make([]sendSlot, max(layout.SendBlocks, 1)) // any CQE finds a slot
	q.mask = uint32(len(q.slots) - 1)
	q.qpn = uint64(c.Number) << qpnShift
	q.record = word(c.Record[sendRecord:])
	q.page, q.register, q.half = c.Register.Page, uint32(c.Register.Offset), uint32(c.Register.BlueFlame)
	q.shared, q.hooked = c.Register.Shared, c.Register.Rung != nil
	q.plainRegister = q.shared == nil && !q.hooked

	full := queueFull("sends", layout.Capacity.Sends)
	stuck := *full
	stuck.Advice = "none signalled, so it cannot drain"
	q.errFull, q.errStuck = full, &stuck
}

// checkRoom returns why the queue cannot take another request, or nil.
func (q *SendQueue) checkRoom() error {
	switch {
	case q.hasRoom():
		return nil
	case q.Pending() || len(q.ring) == 0:
		return q.errFull
	case q.hasRoom(): //nolint:gocritic // asked again, in case the poller took the last signalled request just now
		return nil
	}
	return q.errStuck
}

func (q *SendQueue) hasRoom() bool {
	return q.head-atomic.LoadUint32(&q.tail) < uint32(q.config.Layout.Capacity.Sends)
}

// begin starts the next WQE, and returns its offset in the ring.
func (q *SendQueue) begin() uint32 {
	q.last = q.index & q.mask * blockSize
	return q.last
}

// lastControl returns the control segment of the WQE that begin last started.
func (q *SendQueue) lastControl() *controlSegment { return view[controlSegment](q.ring, q.last) }

// setControl writes every field of the next WQE's control segment, in two stores.
func (q *SendQueue) setControl(c *controlSegment, opcode Opcode, segments uint32, flags Flags) {
	setEight(&c.modifier, uint64(uint16(q.index))<<indexShift|q.qpn|(uint64(opcode)<<opcodeShift|uint64(segments)))
	setEight(&c.signature, uint64((flags^Unsignaled)&(Unsignaled|Solicited|Fence))<<flagsShift)
}

// advance counts the WQE that begin started.
func (q *SendQueue) advance(id uint64, op Op, flags Flags, blocks uint32) {
	head := q.head + 1
	index := q.index
	*at(q.slots, index&q.mask) = sendSlot{id, head, op}
	q.head, q.index = head, index+blocks
	if flags&Unsignaled == 0 {
		q.signaled = head
	}
}

// Pending reports whether a signalled request has yet to be polled.
func (q *SendQueue) Pending() bool {
	tail := atomic.LoadUint32(&q.tail)
	return q.signaled-tail-1 < q.head-tail // tail < signaled <= head, across any wrap
}

// complete frees the WQE at index and all before it. Only the poller calls it.
func (q *SendQueue) complete(index uint32) (id uint64, op Op) {
	showAcquire(q.record)
	slot := *at(q.slots, index&q.mask)
	storeRelease(&q.tail, slot.head)
	return slot.id, slot.op
}
