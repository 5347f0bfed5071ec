package efa

import (
	"math"
	"math/bits"
	"slices"

	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/abi/efaio"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
	"github.com/doorbell-rdma/doorbell/uverbs/internal/provider"
	"github.com/doorbell-rdma/doorbell/uverbs/work"
)

// wqe is struct efa_io_tx_wqe, in the words that a post stores.
type wqe struct {
	head    uint64 // request number, control bits, destination QP and count
	immAH   uint64
	qkey    uint64
	_       uint64
	buffers [2]wqeBuffer // or inline data, or the remote and the local buffer
}

type wqeBuffer struct{ lenKey, addr uint64 }

func (w *wqeBuffer) set(addr uint64, length, key uint32) {
	w.lenKey, w.addr = uint64(length)|uint64(key)<<32, addr
}

func (w *wqeBuffer) setLocal(b work.Buffer) { w.set(b.Addr, b.Len, b.Key&efaio.KeyMask) }

// SendQueue is the poster's side of a send ring. That ring, the LLQ, is
// write-combining memory on the adapter, and takes only whole WQEs. So a WQE is built
// in host memory, under its request's number, and copied when the doorbell rings.
type SendQueue struct {
	requests
	staged   []wqe // by request number
	llq      []wqe
	bell     doorbell
	rung     uint64 // posted, as of the last doorbell
	batch    uint64 // the most that one doorbell may announce
	lapShift uint8
	observed bool // by a trace or a simulated adapter

	// The most bytes for each operation, or -1 if the queue lacks it.
	maxSend, maxRead, maxWrite int64

	qp     *QP
	failed slot // the first request that failed, or zero; the poller sets it
}

func (q *SendQueue) init(qp *QP) {
	depth, s := qp.capacity.Sends, qp.service
	q.requests.init("sends", depth, qp.number, efaio.CQESendQueue, qp.sendCQ)
	q.qp, q.staged, q.llq, q.bell = qp, make([]wqe, depth), qp.llq, qp.sendBell
	q.lapShift, q.observed = uint8(bits.TrailingZeros(uint(depth))), qp.context.hooks.Trace != nil || q.bell.rung != nil
	q.batch = uint64(max(depth-1, 1)) // a doorbell for the whole ring would look like none
	if most := qp.context.queues.MaxTxBatch; most != 0 {
		q.batch = min(q.batch, uint64(most))
	}
	q.maxSend, q.maxRead, q.maxWrite = s.MaxSend, -1, -1
	if s.Has(work.OpRead) {
		q.maxRead = s.MaxRDMA
	}
	if s.Has(work.OpWrite) {
		q.maxWrite = s.MaxRDMA
	}
}

// Peer is the destination of a request.
type Peer struct {
	Path *provider.Path
	QPN  ib.QPN
	QKey ib.QKey
}

// orderedFlags mean something only on a queue that keeps order.
const orderedFlags = work.Unsignaled | work.Fence

// inlined returns f(). The compiler inlines a closure that is called once at ten
// times the size of a function, which saves the short paths a call.
func inlined[T any](f func() T) T { return f() }

// TrySend is the short path for a send of one buffer. If it reports false it has
// done nothing, and Post says why.
func (q *SendQueue) TrySend(id uint64, flags work.Flags, to Peer, b work.Buffer) bool {
	return inlined(func() bool {
		if !q.takes(flags, to) || int64(b.Len) > q.maxSend {
			return false
		}
		w := q.begin(id, work.OpSend, uint64(efaio.OpSend), to, 1)
		w.buffers[0].setLocal(b)
		w.buffers[1].set(0, 0, 0)
		q.end(flags)
		return true
	})
}

// TryRDMA is TrySend for OpRead and OpWrite.
func (q *SendQueue) TryRDMA(id uint64, op work.Op, flags work.Flags, to Peer, addr uint64, key uint32, b work.Buffer) bool {
	return inlined(func() bool {
		control, most := efaio.OpWrite, q.maxWrite
		if op == work.OpRead {
			control, most = efaio.OpRead, q.maxRead
		}
		if !q.takes(flags, to) || int64(b.Len) > most {
			return false
		}
		w := q.begin(id, op, uint64(control), to, 1)
		w.buffers[0].set(addr, b.Len, key)
		w.buffers[1].setLocal(b)
		q.end(flags)
		return true
	})
}

func (q *SendQueue) takes(flags work.Flags, to Peer) bool {
	return q.posted.Load() != q.freed.Load() && flags&orderedFlags == 0 && to.QPN <= math.MaxUint16
}

// begin takes a free number, and writes the first half of its WQE.
func (q *SendQueue) begin(id uint64, op work.Op, control uint64, to Peer, count int) *wqe {
	return inlined(func() *wqe {
		posted := q.posted.Load()
		number := q.free[posted&q.mask]
		s, w := &q.slots[number], &q.staged[number]
		s.id, s.sequence, s.op = id, uint32(posted), op
		control |= efaio.SendAlways | posted>>(q.lapShift&63)&1*efaio.SendPhase
		w.head = uint64(number) | control<<16 | uint64(to.QPN)<<32 | uint64(count)<<48
		w.immAH, w.qkey = uint64(ahNumber(to.Path))<<32, uint64(to.QKey)
		return w
	})
}

func (q *SendQueue) end(flags work.Flags) {
	inlined(func() bool {
		posted := q.posted.Load() + 1
		q.posted.publish(posted)
		if flags&work.More == 0 || posted-q.rung == q.batch {
			q.ring(posted)
		}
		return true
	})
}

var controls = [...]uint64{
	work.OpSend: uint64(efaio.OpSend), work.OpSendImm: uint64(efaio.OpSend) | efaio.SendHasImm,
	work.OpWrite: uint64(efaio.OpWrite), work.OpWriteImm: uint64(efaio.OpWrite) | efaio.SendHasImm,
	work.OpRead: uint64(efaio.OpRead),
}

// Post posts any request. One that it refuses rings those that More held back.
func (q *SendQueue) Post(r *provider.Request) error {
	length := r.Len()
	if err := q.check(r, length); err != nil {
		q.Ring()
		return err
	}
	control, count := controls[r.Op], len(r.Buffers)
	if r.Inline != nil {
		control, count = control|efaio.SendInline, int(length)
	}
	w := q.begin(r.ID, r.Op, control, Peer{r.Path, r.QPN, r.QKey}, count)
	if control&efaio.SendHasImm != 0 {
		w.immAH |= uint64(r.Imm)
	}
	w.buffers = [2]wqeBuffer{}
	local := w.buffers[:]
	if r.Op.HasRemote() {
		w.buffers[0].set(r.RemoteAddr, uint32(length), r.RemoteKey)
		local = local[1:]
	}
	for i, b := range r.Buffers {
		local[i].setLocal(b)
	}
	room := abi.Bytes(&w.buffers)
	for _, data := range r.Inline {
		room = room[copy(room, data):]
	}
	q.end(r.Flags)
	return nil
}

func (q *SendQueue) check(r *provider.Request, length uint64) error {
	s := q.qp.service
	if err := s.Check(r, &q.qp.capacity); err != nil {
		return err
	}
	switch rdma := r.Op.HasRemote(); {
	case r.QPN > math.MaxUint16:
		return provider.Invalid("QP %#x is not on an EFA, whose numbers have 16 bits", uint32(r.QPN))
	case rdma && r.Inline != nil:
		return provider.Invalid("on EFA only a send takes inline data; write from a registered buffer")
	case rdma && len(r.Buffers) > 1:
		return &work.LimitError{What: "buffers in one " + r.Op.String(), Asked: int64(len(r.Buffers)), Limit: 1, Err: work.ErrTooManyBuffers}
	case rdma && length > uint64(s.MaxRDMA):
		return &work.LimitError{What: "bytes in one " + r.Op.String(), Asked: int64(length), Limit: s.MaxRDMA, Err: work.ErrInvalidWork}
	case !rdma && length > uint64(s.MaxSend):
		return &work.LimitError{What: "bytes in one datagram", Asked: int64(length), Limit: s.MaxSend, Err: work.ErrInvalidWork, Advice: "a send is one packet"}
	case q.posted.Load() == q.freed.Load():
		return q.errFull
	}
	return nil
}

// Ring tells the adapter of the requests that More held back.
func (q *SendQueue) Ring() {
	if posted := q.posted.Load(); posted != q.rung {
		q.ring(posted)
	}
}

func (q *SendQueue) ring(posted uint64) {
	inlined(func() bool {
		if q.observed {
			q.ringObserved(posted)
		} else {
			ringSends(q, posted)
		}
		q.rung = posted
		return true
	})
}

func (q *SendQueue) ringObserved(posted uint64) {
	if trace := q.qp.context.hooks.Trace; trace != nil {
		for i := q.rung; i != posted; i++ {
			bytes := abi.Bytes(&q.staged[q.free[i&q.mask]])
			trace(efaio.Event{Kind: efaio.EventSendWQE, Queue: uint32(q.qp.number), Index: uint32(uint16(i)), Bytes: slices.Clone(bytes)})
		}
		trace(efaio.Event{Kind: efaio.EventDoorbell, Queue: uint32(q.qp.number), Index: uint32(uint16(posted))})
	}
	ringSends(q, posted)
	if q.bell.rung != nil {
		q.bell.tell(uint32(uint16(posted)))
	}
}

// readLength returns the size of the read that holds a number.
func (q *SendQueue) readLength(number uint16) uint32 {
	return uint32(q.staged[uint64(number)&q.mask].buffers[0].lenKey)
}
