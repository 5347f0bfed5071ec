package efa

import (
	"math"

	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/abi/efaabi"
	"github.com/doorbell-rdma/doorbell/uverbs/abi/efaio"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
	"github.com/doorbell-rdma/doorbell/uverbs/internal/provider"
	"github.com/doorbell-rdma/doorbell/uverbs/work"
)

// descriptor is struct efa_io_rx_desc: one buffer of a receive.
type descriptor struct{ addr, numberLenKey uint64 }

// set offers at most 64 KiB of the buffer, which is more than any send holds.
func (d *descriptor) set(number uint16, b work.Buffer, ends uint32) {
	d.addr, d.numberLenKey = b.Addr, uint64(number)|uint64(min(b.Len, math.MaxUint16))<<16|uint64(b.Key&efaio.KeyMask|ends)<<32
}

// RecvQueue is the poster's side of a receive ring, which is write-only host memory.
type RecvQueue struct {
	requests
	ring      []descriptor
	written   uint32 // descriptors
	bell      doorbell
	traced    bool
	strangers strangers
	qp        *QP
}

func (q *RecvQueue) init(qp *QP) {
	q.requests.init("receives", qp.capacity.Recvs, qp.number, efaio.CQERecvQueue, qp.recvCQ)
	q.qp, q.ring, q.bell, q.traced = qp, qp.descriptors, qp.recvBell, qp.context.hooks.Trace != nil
	if qp.context.has(efaabi.QueryDeviceCapsCQWithSGID) {
		q.strangers.gids = make([]ib.GID, qp.capacity.Recvs)
	}
}

// TryPost is the short path for a receive of one buffer. If it reports false it
// has done nothing, and Post takes over.
func (q *RecvQueue) TryPost(id uint64, b work.Buffer) bool {
	return inlined(func() bool {
		posted, written := q.posted.Load(), q.written
		if posted == q.freed.Load() || q.traced {
			return false
		}
		q.at(written).set(q.number(posted, id), b, efaio.RecvFirst|efaio.RecvLast)
		q.announce(posted+1, written+1)
		return true
	})
}

// Post posts any receive. One with no buffers gets an empty descriptor, since the adapter counts those.
func (q *RecvQueue) Post(id uint64, buffers []work.Buffer) error {
	if err := provider.CheckBuffers(buffers, q.qp.capacity.RecvBuffers); err != nil {
		return err
	}
	posted := q.posted.Load()
	if posted == q.freed.Load() {
		return q.errFull
	}
	if len(buffers) == 0 {
		buffers = []work.Buffer{{}}
	}
	var bytes []byte
	number, ends := q.number(posted, id), efaio.RecvFirst
	for i, b := range buffers {
		if i == len(buffers)-1 {
			ends |= efaio.RecvLast
		}
		var d descriptor
		d.set(number, b, ends)
		*q.at(q.written + uint32(i)) = d
		if q.traced {
			bytes = append(bytes, abi.Bytes(&d)...)
		}
		number, ends = 0, 0
	}
	if q.traced {
		q.qp.context.hooks.Trace(efaio.Event{Kind: efaio.EventRecvWQE, Queue: uint32(q.qp.number), Index: uint32(uint16(q.written)), Bytes: bytes})
	}
	q.announce(posted+1, q.written+uint32(len(buffers)))
	return nil
}

// TryBatch posts as many receives as it can with one doorbell, and returns how many.
func (q *RecvQueue) TryBatch(batch []work.Receive) int {
	posted, written := q.posted.Load(), q.written
	batch = batch[:min(uint64(len(batch)), q.freed.Load()-posted)]
	if len(batch) == 0 || q.traced {
		return 0
	}
	for i := range batch {
		q.at(written).set(q.number(posted, batch[i].ID), batch[i].Buffer, efaio.RecvFirst|efaio.RecvLast)
		posted, written = posted+1, written+1
	}
	q.announce(posted, written)
	return len(batch)
}

func (q *RecvQueue) at(index uint32) *descriptor { return &q.ring[int(index)&(len(q.ring)-1)] }

// number takes the next free number for a request.
func (q *RecvQueue) number(posted, id uint64) uint16 {
	number := q.free[posted&q.mask]
	q.slots[number].id = id
	return number
}

func (q *RecvQueue) announce(posted uint64, written uint32) {
	inlinedStep(func() {
		q.written = written
		q.posted.publish(posted)
		fenceToDevice()
		if q.bell.store(uint32(uint16(written))) {
			q.bell.tell(uint32(uint16(written)))
		}
	})
}
