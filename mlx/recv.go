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
	limit  uint32 // head may grow to this without a look at tail
	record *uint32
	hooked bool // there is a Trace or RecvPosted to call

	config  *QPConfig
	errFull error

	_    cacheLine
	tail uint32 // requests completed; the poller's
	_    cacheLine
}

// endOfList is the key that ends a list of buffers before the entry does.
const endOfList = 0x100

func (q *RecvQueue) init(c *QPConfig) {
	entries := c.Layout.Capacity.Recvs
	q.config = c
	q.ring = c.Memory[:c.Layout.sendOffset()]
	q.mask, q.stride = uint32(entries-1), uint32(c.Layout.RecvStride)
	q.ids = make([]uint64, entries)
	q.record = word(c.Record[:4])
	q.hooked = c.Trace != nil || c.RecvPosted != nil
	q.errFull = QueueFull("receives", entries)
}

// Recv posts a receive.
func (q *RecvQueue) Recv(id uint64, buffers ...Buffer) error {
	if q.head == q.limit {
		if q.limit = atomic.LoadUint32(&q.tail) + uint32(len(q.ids)); q.head == q.limit {
			return q.errFull
		}
	}
	index := q.head & q.mask
	if len(buffers) != 1 || !buffers[0].plain() || q.stride != segmentSize || q.hooked {
		return q.recvAny(index, id, buffers)
	}
	putBuffer(segmentAt(q.ring, index*segmentSize)[:], &buffers[0])
	q.publish(index, id)
	return nil
}

func (q *RecvQueue) publish(index uint32, id uint64) {
	q.ids[index] = id
	q.head++
	publishToDevice(q.record, swap32(q.head&0xffff))
}

func (q *RecvQueue) recvAny(index uint32, id uint64, buffers []Buffer) error {
	c := q.config
	if err := CheckBuffers(buffers, c.Layout.Capacity.RecvBuffers); err != nil {
		return err
	}
	wqe := q.ring[index*q.stride:][:q.stride]
	rest := wqe
	for i := range buffers {
		if buffers[i].Len > 0 {
			putBuffer(rest, &buffers[i])
			rest = rest[segmentSize:]
		}
	}
	if len(rest) > 0 {
		putBuffer(rest, &Buffer{Key: endOfList})
		rest = rest[segmentSize:]
	}
	if c.Trace != nil {
		c.Trace(Event{Kind: EventRecvWQE, Transport: c.Layout.Transport, Queue: c.Number, Index: q.head & 0xffff, Bytes: wqe[:len(wqe)-len(rest)]})
	}
	q.publish(index, id)
	if c.RecvPosted != nil {
		c.RecvPosted()
	}
	return nil
}

// Pending reports whether a receive has yet to be polled.
func (q *RecvQueue) Pending() bool { return q.head != atomic.LoadUint32(&q.tail) }

// complete frees the entry at index. It is the poller's.
func (q *RecvQueue) complete(index uint32) uint64 {
	showAcquire(q.record)
	id := q.ids[index&q.mask]
	storeRelease(&q.tail, q.tail+1)
	return id
}
