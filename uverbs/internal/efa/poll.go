package efa

import (
	"slices"
	"sync/atomic"

	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/abi/efaio"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
	"github.com/doorbell-rdma/doorbell/uverbs/work"
)

// cqe is struct efa_io_rx_cdesc_ex. A send's completion ends after qpn.
type cqe struct {
	head                       uint32 // request number, status and flags
	qpn, length, ah, sourceQPN uint16
	imm                        uint32
	source                     ib.GID // of a stranger's send; a write has the upper half of its length here
}

// The parts of a CQE's head.
const (
	statusShift = 16
	flagsShift  = 24
	statusBits  = 0xff << statusShift
	queueBits   = efaio.CQEQueueMask << flagsShift
	// unusualBits are those of a receive that is more than a plain send's.
	unusualBits = (efaio.CQEHasImm | efaio.CQEOpMask | efaio.CQEUnsolicited) << flagsShift
)

// subCQ is one ring of a CQ.
type subCQ struct {
	ring     []cqe
	index    counter
	lapShift uint8
	number   int
	next     *subCQ
	// The queues that completed last, which the poller tries before the directory.
	sends *SendQueue
	recvs *RecvQueue
}

// nobody has the recent queues of a ring that has had none.
var nobody = func() *Rings {
	r := new(Rings)
	r.Send.key.Store(retired)
	r.Recv.key.Store(retired)
	return r
}()

// at returns an entry, its head, and whether the adapter has written it. The phase is 1 in the first lap.
func (s *subCQ) at(index uint64) (e *cqe, head uint32, written bool) {
	e = &s.ring[index&uint64(len(s.ring)-1)]
	head = atomic.LoadUint32(&e.head)
	return e, head, (head>>flagsShift^uint32(index>>(s.lapShift&63)))&efaio.CQEPhase != 0
}

// stint is how many entries one ring may give before the others come first, so that it cannot starve them.
const stint = 32

// Poll moves completions to out and returns how many.
func (c *CQ) Poll(out []work.Completion) int {
	return inlined(func() int {
		s := c.turn
		for range c.subs {
			if _, _, written := s.at(s.index.Load()); written {
				return c.take(s, out)
			}
			s = s.next
		}
		return 0
	})
}

func (c *CQ) take(first *subCQ, out []work.Completion) (n int) {
	for s := first; n < len(out); {
		start := s.index.Load()
		index := start
		for ; n < len(out); index++ {
			e, head, written := s.at(index)
			if !written {
				break
			}
			fenceFromDevice()
			// A queue's key matches only a success, and is loaded after the CQE, which may be of the QPN's next holder.
			key, done := head&(statusBits|queueBits)|uint32(e.qpn), &out[n]
			*done = work.Completion{} // a literal with fields would be built on the stack, and copied slowly
			done.QPN = ib.QPN(e.qpn)
			switch {
			case key == s.sends.key.Load():
				s.sends.complete(uint16(head), done)
			case key|head&unusualBits == s.recvs.key.Load() && e.ah != efaio.UnknownAH:
				done.ID, _ = s.recvs.finish(uint16(head))
				done.Op, done.Len, done.SourceLID, done.SourceQPN = work.OpRecv, uint32(e.length), ib.LID(e.ah), ib.QPN(e.sourceQPN)
			case !c.completeAny(s, index, done):
				continue
			}
			n++
		}
		s.index.publish(index)
		c.consumed += uint32(index - start)
		if index^start >= stint {
			c.turn = s.next
		}
		if s = s.next; s == first {
			break
		}
	}
	if c.bell.register != nil {
		fenceFromDevice() // the entries are read before the adapter may use them again
		if value := uint32(efaio.NewCQDoorbell(c.consumed, c.events.Load(), false)); c.bell.store(value) {
			c.bell.tell(value)
		}
	}
	return n
}

func (q *SendQueue) complete(number uint16, done *work.Completion) {
	inlinedStep(func() {
		if q.slots[uint64(number)&q.mask].op == work.OpRead {
			done.Len = q.readLength(number) // first, since the poster may write over a WQE once it is freed
		}
		done.ID, done.Op = q.finish(number)
	})
}

// completeAny reports false for an entry that a closed or reset queue left behind.
func (c *CQ) completeAny(s *subCQ, index uint64, done *work.Completion) bool {
	e, head, _ := s.at(index)
	trace := c.context.hooks.Trace
	if trace != nil {
		trace(efaio.Event{Kind: efaio.EventCQE, Queue: c.number, Index: uint32(uint16(index)), Bytes: slices.Clone(abi.Bytes(e))})
	}
	rings := c.context.directory.find(e.qpn)
	if rings == nil {
		return false
	}
	number, status, flags := uint16(head), efaio.Status(head>>statusShift), uint8(head>>flagsShift)
	queue, isSend := &rings.Recv.requests, flags&efaio.CQEQueueMask == efaio.CQESendQueue
	if isSend {
		queue = &rings.Send.requests
	} else if flags&efaio.CQEQueueMask != efaio.CQERecvQueue {
		return false // the ring of a removed adapter reads as zeros, which have the phase of every other lap
	}
	if queue.cq != c || index < queue.born[s.number] || !queue.outstanding() {
		return false
	}
	done.Status, done.Vendor = status.Verbs(), uint8(status)
	switch {
	case isSend && status != efaio.StatusOK:
		rings.Send.noteFailure(number)
		done.ID, done.Op = queue.finish(number)
	case isSend:
		rings.Send.complete(number, done)
	default:
		done.Op = work.OpRecv
		if status == efaio.StatusOK {
			rings.Recv.describe(e, flags, done)
		}
		done.ID, _ = queue.finish(number)
	}
	switch {
	case trace != nil: // every entry must come this way
	case isSend:
		s.sends = &rings.Send
	default:
		s.recvs = &rings.Recv
	}
	return true
}

// describe fills in what arrived.
func (q *RecvQueue) describe(e *cqe, flags uint8, done *work.Completion) {
	done.Len, done.SourceLID, done.SourceQPN = uint32(e.length), ib.LID(e.ah), ib.QPN(e.sourceQPN)
	if flags&efaio.CQEHasImm != 0 {
		done.Imm, done.Flags = e.imm, work.HasImm
	}
	if efaio.Op(flags&efaio.CQEOpMask>>efaio.CQEOpShift) == efaio.OpWrite {
		done.Op, done.Len = work.OpRecvWrite, done.Len|uint32(le.Uint16(e.source[:]))<<16
	} else if e.ah == efaio.UnknownAH {
		done.Timestamp = q.strangers.admit(&e.source)
	}
}
