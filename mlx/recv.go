package mlx

import "sync/atomic"

// RecvQueue is a queue pair's own receive ring. It has no doorbell: the adapter
// reads the record when a message arrives.
type RecvQueue struct {
	ring   []byte
	mask   uint32 // entries - 1
	stride uint32
	ids    []uint64
	head   uint32 // requests posted
	limit  uint32 // the short path may post until head is here; recvAny sets it
	record *uint32

	config  *QPConfig
	errFull error

	_    cacheLine
	tail uint32 // requests completed; the poller's
	_    cacheLine
}

func (q *RecvQueue) init(c *QPConfig) {
	entries := c.Layout.Capacity.Recvs
	q.config = c
	q.ring = c.Memory[:c.Layout.sendOffset()]
	q.ids = make([]uint64, max(entries, 1)) // any CQE finds a slot
	q.mask, q.stride = uint32(len(q.ids)-1), uint32(c.Layout.RecvStride)
	q.record = word(c.Record[recvRecord:])
	q.errFull = queueFull("receives", entries)
}

// Recv posts a receive.
func (q *RecvQueue) Recv(id uint64, buffers ...Buffer) error {
	return inlined(func() error {
		head := q.head
		if len(buffers) != 1 || !buffers[0].plain() || head == q.limit {
			return q.recvAny(id, buffers)
		}
		index := head & q.mask
		*at(q.ids, index) = id
		view[dataSegment](q.ring, index*segmentSize).set(&buffers[0])
		q.publish(head + 1)
		return nil
	})
}

// RecvBatch posts receives and returns how many, with the error that stopped it short.
func (q *RecvQueue) RecvBatch(batch []Receive) (n int, err error) {
	for n = q.recvShort(batch); n < len(batch); n += 1 + q.recvShort(batch[n+1:]) {
		if err := q.recvAny(batch[n].ID, []Buffer{batch[n].Buffer}); err != nil {
			return n, err
		}
	}
	return n, nil
}

// recvShort posts as many as the short path takes before the ring's end, under one store of the record.
func (q *RecvQueue) recvShort(batch []Receive) (n int) {
	first := q.head & q.mask
	ids, ring := q.ids[first:], q.ring
	batch = batch[:min(len(batch), len(ids), int(q.limit-q.head))]
	ids = ids[:len(batch)]
	for offset := first * segmentSize; n < len(batch) && batch[n].Buffer.plain(); n, offset = n+1, offset+segmentSize {
		view[dataSegment](ring, offset).set(&batch[n].Buffer)
		ids[n] = batch[n].ID
	}
	q.publish(q.head + uint32(n))
	return n
}

// publish hands the receives up to head to the adapter.
func (q *RecvQueue) publish(head uint32) {
	q.head = head
	publishToDevice(q.record, swap32(head&counterMask))
}

// recvAny posts any receive, and moves the short path's limit on. That path writes
// entries of one segment and calls no hook, so other queues never get to use it.
func (q *RecvQueue) recvAny(id uint64, buffers []Buffer) error {
	c := q.config
	limit := atomic.LoadUint32(&q.tail) + uint32(c.Layout.Capacity.Recvs)
	if q.head == limit {
		return q.errFull
	}
	if err := checkBuffers(buffers, c.Layout.Capacity.RecvBuffers); err != nil {
		return err
	}
	q.limit = limit
	if q.stride != segmentSize || c.Trace != nil || c.RecvPosted != nil {
		q.limit = q.head + 1
	}
	index := q.head & q.mask
	q.ids[index] = id
	wqe := q.ring[index*q.stride:][:q.stride]
	size := putReceiveList(wqe, buffers)
	if c.Trace != nil {
		c.Trace(Event{Kind: EventRecvWQE, Transport: c.Layout.Transport, Queue: c.Number, Index: q.head & counterMask, Bytes: wqe[:size]})
	}
	q.publish(q.head + 1)
	if c.RecvPosted != nil {
		c.RecvPosted()
	}
	return nil
}

// putReceiveList writes the buffers of a receive, which must fit, and returns the
// bytes that it used. Empty buffers are left out.
func putReceiveList(list []byte, buffers []Buffer) (size uint32) {
	for i := range buffers {
		if buffers[i].Len > 0 {
			viewOf[dataSegment](list[size:]).set(&buffers[i])
			size += segmentSize
		}
	}
	if int(size) < len(list) {
		viewOf[dataSegment](list[size:]).set(&Buffer{Key: endOfList})
		size += segmentSize
	}
	return size
}

// Pending reports whether a receive has yet to be polled.
func (q *RecvQueue) Pending() bool { return q.head != atomic.LoadUint32(&q.tail) }

// complete frees the entry at index. Only the poller calls it.
func (q *RecvQueue) complete(index uint32) uint64 {
	showAcquire(q.record)
	id := *at(q.ids, index&q.mask)
	storeRelease(&q.tail, q.tail+1)
	return id
}
