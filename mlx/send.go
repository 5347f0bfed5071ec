package mlx

import "sync/atomic"

// SendQueue is the send ring of a queue pair.
//
// The methods in this file write the commonest WQEs in a few stores. Whatever
// they decline goes through [SendQueue.Post], which can build any.
type SendQueue struct {
	ring  []byte
	mask  uint32     // blocks - 1
	slots []sendSlot // by the index of a WQE's first block
	qpn   uint64     // in its place in the control segment

	index    uint32 // blocks posted
	head     uint32 // requests posted
	signaled uint32 // head after the last signalled request
	rung     uint32 // head at the last doorbell
	last     uint32 // offset of the last WQE

	// The short paths may post while head is below their limit. Leaving a limit
	// at head sends them all to Post, so tracing and fences cost them no test.
	connectedLimit, datagramLimit uint32

	record   *uint32
	page     []byte
	register uint32 // offset of the half to ring next
	half     uint32 // zero without BlueFlame
	told     func(offset, length int, head [doorbellSize]byte)
	fence    byte // owed to the next WQE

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
	q.qpn = uint64(c.Number) << 8
	q.record = word(c.Record[4:])
	q.page, q.register, q.half = c.Register.Page, uint32(c.Register.Offset), uint32(c.Register.BlueFlame)
	q.told = c.Register.Rung

	full := QueueFull("sends", layout.Capacity.Sends)
	stuck := *full
	stuck.Advice = "none signalled, so it cannot drain"
	q.errFull, q.errStuck = full, &stuck
}

// Send posts a SEND on a connected queue pair.
func (q *SendQueue) Send(id uint64, flags Flags, buffers ...Buffer) error {
	return inlined(func() error {
		if len(buffers) != 1 || !buffers[0].plain() || !q.below(q.connectedLimit) {
			return q.Post(&Work{ID: id, Op: OpSend, Flags: flags, Buffers: buffers})
		}
		wqe := q.begin()
		q.control(wqe, OpcodeSend, 2, flags)
		buffers[0].put((*segment)(wqe[16:]))
		q.advance(id, OpSend, flags, 1)
		if flags&More == 0 {
			q.ringShort(wqe, blockSize)
		}
		return nil
	})
}

// Write posts an RDMA WRITE.
func (q *SendQueue) Write(id uint64, flags Flags, to Remote, buffers ...Buffer) error {
	return q.rdma(OpWrite, OpcodeWrite, id, flags, to, buffers)
}

// Read posts an RDMA READ.
func (q *SendQueue) Read(id uint64, flags Flags, from Remote, buffers ...Buffer) error {
	return q.rdma(OpRead, OpcodeRead, id, flags, from, buffers)
}

func (q *SendQueue) rdma(op Op, opcode Opcode, id uint64, flags Flags, remote Remote, buffers []Buffer) error {
	return inlined(func() error {
		if len(buffers) != 1 || !buffers[0].plain() || !q.below(q.connectedLimit) || op == OpRead && q.config.Layout.Transport != RC {
			return q.Post(&Work{ID: id, Op: op, Flags: flags, Remote: remote, Buffers: buffers})
		}
		wqe := q.begin()
		q.control(wqe, opcode, 3, flags)
		remote.put(wqe)
		buffers[0].put((*segment)(wqe[32:]))
		q.advance(id, op, flags, 1)
		if flags&More == 0 {
			q.ringShort(wqe, blockSize)
		}
		return nil
	})
}

// SendTo posts a datagram.
func (q *SendQueue) SendTo(id uint64, flags Flags, to Datagram, buffers ...Buffer) error {
	return inlined(func() error {
		if len(buffers) != 1 || !buffers[0].plain() || !q.below(q.datagramLimit) || to.AV == nil || ^q.index&q.mask == 0 {
			return q.Post(&Work{ID: id, Op: OpSend, Flags: flags, To: to, Buffers: buffers})
		}
		wqe := q.begin()
		q.control(wqe, OpcodeSend, 5, flags)
		to.putQueue(wqe)
		to.AV.put(wqe)
		buffers[0].put(segmentAt(q.ring, q.last+blockSize))
		q.advance(id, OpSend, flags, 2)
		if flags&More == 0 {
			q.ringShort(wqe, 2*blockSize)
		}
		return nil
	})
}

// SendInline posts a SEND whose data is copied into the WQE. The data needs no
// registration, and is the caller's again at once.
func (q *SendQueue) SendInline(id uint64, flags Flags, data ...[]byte) error {
	return inlined(func() error {
		if len(data) != 1 || uint(len(data[0])-1) >= inlineRoom || !q.below(q.connectedLimit) {
			return q.Post(&Work{ID: id, Op: OpSend, Flags: flags, Inline: data})
		}
		n := uint32(len(data[0]))
		wqe := q.begin()
		q.control(wqe, OpcodeSend, 1+inlineSegments(n), flags)
		*word(wqe[16:]) = swap32(inlineBit | n)
		q.advance(id, OpSend, flags, 1)
		copyShort((*[inlineRoom]byte)(wqe[20:]), data[0])
		if flags&More == 0 {
			q.ringShort(wqe, blockSize)
		}
		return nil
	})
}

const (
	inlineBit = 1 << 31
	// inlineRoom is what a WQE's first block holds. A queue with short paths allows this much.
	inlineRoom = blockSize - segmentSize - inlineHeaderSize
)

// copyShort spares the call of copy for 16 to 32 bytes, with two moves that may overlap.
func copyShort(to *[inlineRoom]byte, from []byte) {
	if n := len(from) - segmentSize; uint(n) <= segmentSize {
		first, last := segment(from), segment(from[n:])
		*(*segment)(to[:]), *(*segment)(to[n:]) = first, last
	} else {
		copy(to[:], from)
	}
}

func inlineSegments(n uint32) uint32 { return (inlineHeaderSize + n + segmentSize - 1) / segmentSize }

func (r Remote) put(wqe *block) {
	put64(&wqe[16], r.Addr)
	put64(&wqe[24], uint64(r.Key)<<32)
}

func (q *SendQueue) below(limit uint32) bool { return int32(limit-q.head) > 0 }

// begin returns the first block of the next WQE.
func (q *SendQueue) begin() *block {
	q.last = q.index & q.mask * blockSize
	return blockAt(q.ring, q.last)
}

// control writes a control segment.
func (q *SendQueue) control(wqe *block, opcode Opcode, segments uint32, flags Flags) {
	put64(&wqe[0], uint64(uint16(q.index))<<40|q.qpn|(uint64(opcode)<<32|uint64(segments)))
	put64(&wqe[8], uint64((flags^Unsignaled)&(Unsignaled|Solicited|Fence))<<32)
}

// advance counts the WQE that begin began.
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
	return q.signaled-tail-1 < q.head-tail
}

// complete frees the WQE at index and all before it. It is the poller's.
func (q *SendQueue) complete(index uint32) (id uint64, op Op) {
	showAcquire(q.record)
	slot := *at(q.slots, index&q.mask)
	storeRelease(&q.tail, slot.head)
	return slot.id, slot.op
}
