package mlx

// maxBlueFlame is the most that goes through a register at once.
const maxBlueFlame = 4 * blockSize

// Ring tells the adapter of the requests that More held back. A lone small WQE
// goes whole through the BlueFlame register, which saves the adapter a read.
func (q *SendQueue) Ring() {
	head := q.head
	held := head - q.rung
	if held == 0 {
		return
	}
	wqe, size := blockAt(q.ring, q.last), uint32(doorbellSize)
	if bytes := wqeSize(wqe); held == 1 && bytes > segmentSize && bytes <= q.blueFlame {
		if size = (bytes + blockSize - 1) &^ (blockSize - 1); int(q.last+size) > len(q.ring) {
			q.unwrap(q.unwrapped[:size])
			wqe = (*block)(q.unwrapped[:])
		}
	}
	register, value := q.register, swap32(q.index&0xffff)
	q.register, q.rung, q.lastSize = register^q.half, head, size
	showRelease(q.record, value)
	ringRegister(q.record, at(q.page, register), &wqe[0], value, size)
	if q.hooked {
		q.report()
	}
}

func wqeSize(wqe *block) uint32 { return uint32(wqe[7]&maxSegments) * segmentSize }

// unwrap copies the start of the last WQE.
func (q *SendQueue) unwrap(to []byte) { copy(to[copy(to, q.ring[q.last:]):], q.ring) }

func (q *SendQueue) report() {
	c := q.config
	if c.Trace != nil {
		q.trace(EventDoorbell, q.lastSize)
	}
	if c.Register.Rung != nil {
		c.Register.Rung(int(q.register^q.half), int(q.lastSize), [doorbellSize]byte(q.ring[q.last:]))
	}
}

func (q *SendQueue) trace(kind EventKind, size uint32) {
	bytes := make([]byte, size)
	q.unwrap(bytes)
	q.config.Trace(Event{Kind: kind, Transport: q.config.Layout.Transport, Queue: q.config.Number, Index: q.index & 0xffff, Bytes: bytes})
}
