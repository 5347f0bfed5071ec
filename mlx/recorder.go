package mlx

import (
	"slices"
	"sync/atomic"
)

// A WQE stays in its ring until a later one takes its place, so the ring is a
// record of the last requests. The poller only notes which one failed first.

// failure is a queue's first error completion.
type failure struct {
	index   uint16 // of the WQE, from its CQE
	tail    uint32 // requests completed, through that one
	flushed bool
}

// noteFailure is called for an error completion, once its WQE is freed.
func (qp *QP) noteFailure(ofSend bool, index uint16, status Status) {
	first, tail := &qp.failedRecv, &qp.Recv.tail
	if ofSend {
		first, tail = &qp.failedSend, &qp.Send.tail
	} else if qp.returns != nil { // an SRQ's entry goes back to be used again
		return
	}
	if first.Load() == nil {
		first.Store(&failure{index, atomic.LoadUint32(tail), status == Flushed})
	}
}

// Recorded is a request that is still in its ring.
type Recorded struct {
	ID  uint64
	WQE Event
}

// FlightRecord returns up to n requests, oldest first, that end with the first one that
// failed. It returns nothing if none has failed, or if later posts have overwritten that
// one. The caller must own both queues.
func (qp *QP) FlightRecord(n int) (record []Recorded) {
	send, recv := qp.failedSend.Load(), qp.failedRecv.Load()
	switch {
	case recv != nil && (send == nil || send.flushed && !recv.flushed):
		record = qp.Recv.backFrom(recv, n)
	case send != nil:
		record = qp.Send.backFrom(send, n)
	}
	slices.Reverse(record)
	return record
}

func (q *SendQueue) backFrom(f *failure, n int) (record []Recorded) {
	head := f.tail
	// A WQE takes one block or more, so each block may be where the one before begins.
	for age := uint32(uint16(q.index) - f.index); age <= uint32(len(q.slots)) && len(record) < n; age++ {
		index := q.index - age
		slot, start := q.slots[index&q.mask], index&q.mask*blockSize
		if slot.head != head || slot == (sendSlot{}) {
			if record == nil {
				break
			}
			continue
		}
		wqe := make([]byte, view[controlSegment](q.ring, start).size())
		beforeWrap := copy(wqe, q.ring[start:])
		copy(wqe[beforeWrap:], q.ring)
		record = append(record, Recorded{slot.id, q.config.event(EventSendWQE, index, wqe)})
		head--
	}
	return record
}

func (q *RecvQueue) backFrom(f *failure, n int) (record []Recorded) {
	for index := f.tail - 1; q.head-index <= uint32(len(q.ids)) && len(record) < n; index-- {
		wqe := q.ring[index&q.mask*q.stride:][:q.stride]
		if !slices.ContainsFunc(wqe, func(b byte) bool { return b != 0 }) { // never posted
			break
		}
		record = append(record, Recorded{q.ids[index&q.mask], q.config.event(EventRecvWQE, index, slices.Clone(wqe))})
	}
	return record
}

func (c *QPConfig) event(kind EventKind, index uint32, bytes []byte) Event {
	return Event{Kind: kind, Transport: c.Layout.Transport, Queue: c.Number, Index: index & counterMask, Bytes: bytes}
}
