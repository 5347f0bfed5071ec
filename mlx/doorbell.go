package mlx

// maxBlueFlame is the most that goes through a register at once.
const maxBlueFlame = 4 * blockSize

// Ring tells the adapter of the requests that More held back. A lone small WQE
// goes whole through the BlueFlame register, which saves the adapter a read.
func (q *SendQueue) Ring() {
	if q.head == q.rung {
		return
	}
	wqe, size := &q.ring[q.last], uint32(doorbellSize)
	if bytes := wqeSize(blockAt(q.ring, q.last)); q.head-q.rung == 1 && bytes > segmentSize && bytes <= min(q.half, maxBlueFlame) {
		if size = (bytes + blockSize - 1) &^ (blockSize - 1); int(q.last+size) > len(q.ring) {
			var unwrapped [maxBlueFlame]byte
			q.unwrap(unwrapped[:size])
			wqe = &unwrapped[0]
		}
	}
	register := q.nextRegister()
	showRelease(q.record, q.recordValue())
	ringRegister(q.record, at(q.page, register), wqe, q.recordValue(), size)
	if q.config.Trace != nil {
		q.trace(EventDoorbell, size)
	}
	if q.told != nil {
		q.told(int(register), int(size), [doorbellSize]byte(q.ring[q.last:]))
	}
}

// ringShort is Ring for a short path, which has just written a WQE of that size
// that does not wrap.
func (q *SendQueue) ringShort(wqe *block, size uint32) {
	if q.head-q.rung != 1 || q.half == 0 {
		size = doorbellSize
	}
	showRelease(q.record, q.recordValue())
	ringRegister(q.record, at(q.page, q.nextRegister()), &wqe[0], q.recordValue(), size)
	if q.told != nil {
		q.told(int(q.register^q.half), int(size), [doorbellSize]byte(wqe[:]))
	}
}

func (q *SendQueue) recordValue() uint32 { return swap32(q.index & 0xffff) }

// nextRegister counts a doorbell, and returns the half that takes it.
func (q *SendQueue) nextRegister() uint32 {
	register := q.register
	q.register, q.rung = register^q.half, q.head
	return register
}

func wqeSize(wqe *block) uint32 { return uint32(wqe[7]&maxSegments) * segmentSize }

// unwrap copies the start of the last WQE.
func (q *SendQueue) unwrap(to []byte) { copy(to[copy(to, q.ring[q.last:]):], q.ring) }

func (q *SendQueue) trace(kind EventKind, size uint32) {
	bytes := make([]byte, size)
	q.unwrap(bytes)
	q.config.Trace(Event{Kind: kind, Transport: q.config.Layout.Transport, Queue: q.config.Number, Index: q.index & 0xffff, Bytes: bytes})
}
