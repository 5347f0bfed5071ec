package mlx

import (
	"fmt"
	"sync/atomic"
)

const (
	smallFence = 0x20 // orders a WQE behind the change of a key
	atomicSize = 8
	// maxSegments is what the control segment's six bits can count.
	maxSegments = 0x3f
	// maxDataSegments is what a datagram has left of them: one fewer than the largest layout grants.
	maxDataSegments = maxSegments - blockSize/segmentSize
)

var opcodes = [...]Opcode{
	OpSend: OpcodeSend, OpSendImm: OpcodeSendImm, OpSendInv: OpcodeSendInv,
	OpWrite: OpcodeWrite, OpWriteImm: OpcodeWriteImm, OpRead: OpcodeRead,
	OpCompareSwap: OpcodeCompareSwap, OpFetchAdd: OpcodeFetchAdd, OpBind: OpcodeUMR, OpInvalidate: OpcodeUMR,
}

// Post posts any request. If it refuses one, the requests that More held back
// are rung, so that none is stranded.
func (q *SendQueue) Post(w *Work) error {
	err := q.room()
	if err == nil {
		err = q.config.Layout.Check(w)
	}
	if err != nil {
		q.Ring()
		return err
	}
	wqe := q.begin()
	q.control(wqe, opcodes[w.Op], 0, w.Flags)
	if w.Flags&Fence == 0 {
		wqe[11] |= q.fence
	}
	q.fence = 0
	at := cursor{ring: q.ring, start: q.last, size: segmentSize}
	q.build(w, wqe, &at)
	wqe[7] = byte(at.size / segmentSize)
	q.finish(w.ID, w.Op, w.Flags)
	return nil
}

// PostRaw posts a WQE that the caller has built, after writing the queue's index
// and number into its control segment. Of the flags only More applies. The
// completion has no Op.
func (q *SendQueue) PostRaw(id uint64, flags Flags, wqe []byte) error {
	err := q.room()
	if err == nil {
		err = q.checkRaw(wqe)
	}
	if err != nil {
		q.Ring()
		return err
	}
	first := q.begin()
	q.control(first, Opcode(wqe[3]), uint32(wqe[7]), 0)
	first[0] = wqe[0]
	at := cursor{ring: q.ring, start: q.last, size: doorbellSize}
	at.write(wqe[doorbellSize:])
	q.finish(id, 0, flags&More|^Flags(wqe[11])&Unsignaled)
	return nil
}

func (q *SendQueue) checkRaw(wqe []byte) error {
	if len(wqe) < segmentSize || len(wqe) != int(wqe[7])*segmentSize {
		return fmt.Errorf("%w: a WQE of %d bytes whose control segment does not say so", ErrInvalidWork, len(wqe))
	}
	if slot := len(q.ring) / q.config.Layout.Capacity.Sends &^ (blockSize - 1); len(wqe) > min(slot, maxSegments*segmentSize) {
		return exceeded(ErrInvalidWork, "bytes in one WQE", len(wqe), slot)
	}
	return nil
}

func (q *SendQueue) room() error {
	switch {
	case q.head-atomic.LoadUint32(&q.tail) < uint32(q.config.Layout.Capacity.Sends):
		return nil
	case q.Pending() || len(q.ring) == 0:
		return q.errFull
	}
	if q.head-atomic.LoadUint32(&q.tail) < uint32(q.config.Layout.Capacity.Sends) {
		return nil // the poller took the last signalled request just now
	}
	return q.errStuck
}

// Check returns why a queue pair of this layout would refuse w, or nil.
func (l *QPLayout) Check(w *Work) error {
	switch {
	case w.Op == 0:
		return fmt.Errorf("%w: it has no Op", ErrInvalidWork)
	case !l.Transport.Supports(w.Op):
		return fmt.Errorf("%w: %v has no %v", ErrInvalidWork, l.Transport, w.Op)
	case l.Transport == UD && w.To.AV == nil:
		return fmt.Errorf("%w: a datagram needs a destination", ErrInvalidWork)
	case l.Transport != UD && w.To.AV != nil:
		return fmt.Errorf("%w: %v sends to its peer, and takes no destination", ErrInvalidWork, l.Transport)
	case w.Op == OpBind && (len(w.Buffers) != 1 || !w.Buffers[0].plain()):
		return fmt.Errorf("%w: a window is bound to one buffer of 1 byte to 2 GiB", ErrInvalidWork)
	case w.Op == OpBind, w.Op == OpInvalidate:
		return nil
	case (w.Op == OpCompareSwap || w.Op == OpFetchAdd) && (len(w.Buffers) != 1 || w.Buffers[0].Len < atomicSize):
		return fmt.Errorf("%w: %v needs one buffer of 8 bytes for the old value", ErrInvalidWork, w.Op)
	case w.Inline == nil:
		return CheckBuffers(w.Buffers, min(l.Capacity.SendBuffers, maxDataSegments))
	case w.Op >= OpRead:
		return fmt.Errorf("%w: %v takes no inline data", ErrInvalidWork, w.Op)
	case len(w.Buffers) > 0:
		return fmt.Errorf("%w: both buffers and inline data", ErrInvalidWork)
	}
	limit := min(l.Capacity.Inline, maxDataSegments*segmentSize-inlineHeaderSize)
	if n := inlineLen(w.Inline); n > limit {
		return exceeded(ErrInlineTooLong, "inline bytes", n, limit)
	}
	return nil
}

func inlineLen(data [][]byte) (n int) {
	for _, d := range data {
		n += len(d)
	}
	return n
}

// build writes all that follows the control segment.
func (q *SendQueue) build(w *Work, wqe *block, at *cursor) {
	switch w.Op {
	case OpSendImm, OpWriteImm:
		be.PutUint32(wqe[12:], w.Imm)
	case OpSendInv, OpBind, OpInvalidate:
		be.PutUint32(wqe[12:], w.Key)
	}
	switch {
	case w.Op == OpBind || w.Op == OpInvalidate:
		putUMR(w, q.config.Number, at)
		q.fence = smallFence
		return
	case w.Op == OpCompareSwap || w.Op == OpFetchAdd:
		putAtomic(w, wqe)
		at.size = blockSize
		return
	case w.To.AV != nil:
		w.To.putQueue(wqe)
		w.To.AV.put(wqe)
		at.size = blockSize
	case w.Op >= OpWrite:
		w.Remote.put(wqe)
		at.size += segmentSize
	}
	for i := range w.Buffers {
		if w.Buffers[i].Len > 0 { // the adapter reads a length of zero as 2 GiB
			w.Buffers[i].put(at.segment())
		}
	}
	if n := uint32(inlineLen(w.Inline)); n > 0 {
		be.PutUint32(at.segment()[:], inlineBit|n)
		at.size -= segmentSize - inlineHeaderSize
		for _, d := range w.Inline {
			at.write(d)
		}
		at.size = (at.size + segmentSize - 1) &^ (segmentSize - 1)
	}
}

func putAtomic(w *Work, wqe *block) {
	w.Remote.put(wqe)
	put64(&wqe[32], w.Operand)
	if w.Op == OpCompareSwap {
		put64(&wqe[40], w.Compare)
	}
	(&Buffer{Addr: w.Buffers[0].Addr, Len: atomicSize, Key: w.Buffers[0].Key}).put((*segment)(wqe[48:]))
}

// finish counts the last WQE.
func (q *SendQueue) finish(id uint64, op Op, flags Flags) {
	c, size := q.config, wqeSize(blockAt(q.ring, q.last))
	if c.Trace != nil {
		q.trace(EventSendWQE, size)
	}
	q.advance(id, op, flags, (size+blockSize-1)/blockSize)
	q.allowShortPaths()
	if flags&More == 0 {
		q.Ring()
	}
}

// allowShortPaths decides how far they may go from here.
func (q *SendQueue) allowShortPaths() {
	c := q.config
	q.connectedLimit, q.datagramLimit = q.head, q.head
	if capacity := &c.Layout.Capacity; c.Trace == nil && q.fence == 0 && capacity.SendBuffers > 0 {
		limit := atomic.LoadUint32(&q.tail) + uint32(capacity.Sends)
		if c.Layout.Transport == UD {
			q.datagramLimit = limit
		} else {
			q.connectedLimit = limit
		}
	}
}

// cursor appends to a WQE, following the ring's wrap.
type cursor struct {
	ring        []byte
	start, size uint32
}

func (c *cursor) offset() uint32 { return (c.start + c.size) & uint32(len(c.ring)-1) }

func (c *cursor) segment() *segment {
	s := segmentAt(c.ring, c.offset())
	c.size += segmentSize
	return s
}

func (c *cursor) write(p []byte) {
	copy(c.ring, p[copy(c.ring[c.offset():], p):])
	c.size += uint32(len(p))
}
