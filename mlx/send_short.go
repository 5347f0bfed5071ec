package mlx

import "sync/atomic"

// The short paths post a request of one buffer in a few stores, and are compiled
// into their callers (see inlined). Each makes one test, for a request of its
// shape and a queue below its limit. Whatever fails the test goes to Post, which
// alone knows the errors, and which then moves the limit on.

// Send posts a SEND on a connected queue pair.
func (q *SendQueue) Send(id uint64, flags Flags, buffers ...Buffer) error {
	return inlined(func() error {
		if len(buffers) != 1 || !buffers[0].plain() || !q.below(q.connectedLimit) {
			return q.Post(&Work{ID: id, Op: OpSend, Flags: flags, Buffers: buffers})
		}
		wqe := view[sendWQE](q.ring, q.begin())
		q.setControl(&wqe.control, OpcodeSend, sendSegments, flags)
		wqe.data.set(&buffers[0])
		q.advance(id, OpSend, flags, 1)
		if flags&More == 0 {
			q.ringShort(&wqe.control, blockSize)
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
		wqe := view[rdmaWQE](q.ring, q.begin())
		q.setControl(&wqe.control, opcode, rdmaSegments, flags)
		wqe.remote.set(remote)
		wqe.data.set(&buffers[0])
		q.advance(id, op, flags, 1)
		if flags&More == 0 {
			q.ringShort(&wqe.control, blockSize)
		}
		return nil
	})
}

// SendTo posts a datagram.
func (q *SendQueue) SendTo(id uint64, flags Flags, to Datagram, buffers ...Buffer) error {
	const blocks = 2
	return inlined(func() error {
		if len(buffers) != 1 || !buffers[0].plain() || !q.below(q.datagramLimit) || to.AV == nil || q.atLastBlock() {
			return q.Post(&Work{ID: id, Op: OpSend, Flags: flags, To: to, Buffers: buffers})
		}
		wqe := view[datagramWQE](q.ring, q.begin())
		q.setControl(&wqe.control, OpcodeSend, datagramSegments, flags)
		wqe.address.set(to)
		view[dataSegment](q.ring, q.last+blockSize).set(&buffers[0])
		q.advance(id, OpSend, flags, blocks)
		if flags&More == 0 {
			q.ringShort(&wqe.control, blocks*blockSize)
		}
		return nil
	})
}

// SendInline posts a SEND whose data is copied into the WQE. The data needs no
// registration, and is the caller's again at once.
func (q *SendQueue) SendInline(id uint64, flags Flags, data ...[]byte) error {
	return inlined(func() error {
		if len(data) != 1 || !fitsOneBlock(data[0]) || !q.below(q.connectedLimit) {
			return q.Post(&Work{ID: id, Op: OpSend, Flags: flags, Inline: data})
		}
		length := uint32(len(data[0]))
		wqe := view[inlineWQE](q.ring, q.begin())
		q.setControl(&wqe.control, OpcodeSend, 1+inlineSegments(length), flags)
		wqe.header.set(length)
		q.advance(id, OpSend, flags, 1)
		copyShort(&wqe.data, data[0])
		if flags&More == 0 {
			q.ringShort(&wqe.control, blockSize)
		}
		return nil
	})
}

// fitsOneBlock reports whether data has from 1 to inlineRoom bytes. Every
// connected queue allows that much.
func fitsOneBlock(data []byte) bool { return uint(len(data)-1) < inlineRoom }

// copyShort spares the call of copy for 16 to 32 bytes, with two moves that may overlap.
func copyShort(to *[inlineRoom]byte, from []byte) {
	if n := len(from) - segmentSize; uint(n) <= segmentSize {
		first, last := segment(from), segment(from[n:])
		*(*segment)(to[:]), *(*segment)(to[n:]) = first, last
	} else {
		copy(to[:], from)
	}
}

// below reports whether head has yet to reach a limit, across any wrap.
func (q *SendQueue) below(limit uint32) bool { return int32(limit-q.head) > 0 }

// atLastBlock reports whether a WQE of two blocks would wrap round the ring.
func (q *SendQueue) atLastBlock() bool { return q.index&q.mask == q.mask }

// allowShortPaths lets the short paths of the queue's transport use the room that
// there is now, unless the next request needs something that only Post does.
func (q *SendQueue) allowShortPaths() {
	c := q.config
	q.connectedLimit, q.datagramLimit = q.head, q.head
	if c.Trace != nil || q.fence != 0 || c.Layout.Capacity.SendBuffers == 0 || c.Layout.Transport == XRCSend {
		return
	}
	limit := atomic.LoadUint32(&q.tail) + uint32(c.Layout.Capacity.Sends)
	if c.Layout.Transport == UD {
		q.datagramLimit = limit
	} else {
		q.connectedLimit = limit
	}
}
