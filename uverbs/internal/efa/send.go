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
	staged     []wqe // by request number
	llq        []wqe
	bell       doorbell
	rung       uint64 // posted, as of the last doorbell
	quietBatch uint64 // batch, or zero if the queue is observed
	lapShift   uint8
	observed   bool // by a trace or a simulated adapter

	longest   [work.OpRead + 1]int64 // bytes for each operation, or -1 if the queue lacks it
	maxInline int

	batch  uint64 // the most that one doorbell may announce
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
	if !q.observed {
		q.quietBatch = q.batch
	}
	q.longest[work.OpSend], q.maxInline = s.MaxSend, qp.capacity.Inline
	for _, op := range []work.Op{work.OpRead, work.OpWrite} {
		if q.longest[op] = s.MaxRDMA; !s.Has(op) {
			q.longest[op] = -1
		}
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

// Takes reports whether a request of one buffer may go by Send or RDMA. If not, Post says why.
func (q *SendQueue) Takes(op work.Op, flags work.Flags, to ib.QPN, length uint32) bool {
	return q.takes(flags, to) && int64(length) <= q.longest[op]
}

// TakesInline is Takes for SendInline.
func (q *SendQueue) TakesInline(flags work.Flags, to ib.QPN, length int) bool {
	return q.takes(flags, to) && length <= q.maxInline
}

func (q *SendQueue) takes(flags work.Flags, to ib.QPN) bool {
	return q.posted.Load() != q.freed.Load() && flags&orderedFlags == 0 && to <= math.MaxUint16
}

// Send is the short path for a send of one buffer.
func (q *SendQueue) Send(id uint64, flags work.Flags, to Peer, b work.Buffer) {
	inlinedPath(func() {
		w := q.begin(id, work.OpSend, uint64(efaio.OpSend), to, 1)
		w.buffers[0].setLocal(b)
		w.buffers[1].set(0, 0, 0)
		q.end(flags)
	})
}

// SendInline is the short path for inline data.
func (q *SendQueue) SendInline(id uint64, flags work.Flags, to Peer, data []byte) {
	inlinedPath(func() {
		if w := q.begin(id, work.OpSend, uint64(efaio.OpSend)|efaio.SendInline, to, len(data)); len(data) == efaio.MaxInline {
			w.buffers[0].lenKey, w.buffers[0].addr = le.Uint64(data), le.Uint64(data[8:])
			w.buffers[1].lenKey, w.buffers[1].addr = le.Uint64(data[16:]), le.Uint64(data[24:])
		} else {
			w.buffers = [2]wqeBuffer{}
			copy(abi.Bytes(&w.buffers), data)
		}
		q.end(flags)
	})
}

// RDMA is the short path for OpRead and OpWrite.
func (q *SendQueue) RDMA(id uint64, op work.Op, flags work.Flags, to Peer, addr uint64, key uint32, b work.Buffer) {
	inlinedPath(func() {
		control := efaio.OpWrite
		if op == work.OpRead {
			control = efaio.OpRead
		}
		w := q.begin(id, op, uint64(control), to, 1)
		w.buffers[0].set(addr, b.Len, key)
		w.buffers[1].setLocal(b)
		q.end(flags)
	})
}

// begin takes a free number, and writes the first half of its WQE.
func (q *SendQueue) begin(id uint64, op work.Op, control uint64, to Peer, count int) (w *wqe) {
	inlinedStep(func() {
		posted := q.posted.Load()
		number := uint64(*entry(q.free, posted&q.mask))
		s := entry(q.slots, number)
		w = entry(q.staged, number)
		s.id, s.sequence, s.op = id, uint32(posted), op
		control |= efaio.SendAlways | posted>>(q.lapShift&63)&1*efaio.SendPhase
		w.head = number | control<<16 | uint64(to.QPN)<<32 | uint64(count)<<48
		w.immAH, w.qkey = uint64(ahNumber(to.Path))<<32, uint64(to.QKey)
	})
	return w
}

func (q *SendQueue) end(flags work.Flags) {
	inlinedStep(func() {
		posted := q.posted.Load() + 1
		q.posted.publish(posted)
		switch {
		case flags&work.More != 0 && posted-q.rung < q.quietBatch:
		case q.observed:
			q.endObserved(flags)
		default:
			ringSends(q, posted)
		}
	})
}

// endObserved puts a WQE that is held back in the LLQ of a simulated adapter, where the diagnosis looks for it.
//
//go:noinline
func (q *SendQueue) endObserved(flags work.Flags) {
	if posted := q.posted.Load(); flags&work.More == 0 || posted-q.rung == q.batch {
		q.Ring()
	} else if last := (posted - 1) & q.mask; q.bell.rung != nil {
		q.llq[last] = q.staged[q.free[last]]
	}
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
	posted := q.posted.Load()
	if posted == q.rung {
		return
	}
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
