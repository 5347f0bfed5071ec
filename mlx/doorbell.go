package mlx

// maxBlueFlame is the most that goes through a register at once.
const maxBlueFlame = 4 * blockSize

// Ring tells the adapter of the requests that More held back. It moves the
// doorbell record, and then stores the start of the last WQE to the register, as
// libmlx5's post_send_db does. A lone small WQE goes whole through a BlueFlame
// register, which saves the adapter a read.
func (q *SendQueue) Ring() {
	if q.head == q.rung {
		return
	}
	wqe, size := &q.ring[q.last], uint32(doorbellSize)
	if bytes := q.lastControl().size(); q.head-q.rung == 1 && bytes > segmentSize && bytes <= min(q.half, maxBlueFlame) {
		size = wholeBlocks(bytes)
		if int(q.last+size) > len(q.ring) {
			var unwrapped [maxBlueFlame]byte
			q.unwrap(unwrapped[:size])
			wqe = &unwrapped[0]
		}
	}
	if shared := q.config.Register.Shared; shared != nil {
		shared.mu.Lock()
		defer shared.mu.Unlock()
		q.register = uint32(q.config.Register.Offset) + shared.half
		shared.half ^= q.half
	}
	register := q.nextRegister()
	showRelease(q.record, q.recordValue())
	ringRegister(q.record, at(q.page, register), wqe, q.recordValue(), size)
	if q.config.Trace != nil {
		q.trace(EventDoorbell, size)
	}
	if rung := q.config.Register.Rung; rung != nil {
		rung(int(register), int(size), q.lastControl().doorbell())
	}
}

// ringShort is Ring for a short path, which has just written a WQE of that size
// that does not wrap.
func (q *SendQueue) ringShort(wqe *controlSegment, size uint32) {
	if !q.plainRegister {
		q.Ring()
		return
	}
	if q.head-q.rung != 1 || q.half == 0 {
		size = doorbellSize
	}
	showRelease(q.record, q.recordValue())
	ringRegister(q.record, at(q.page, q.nextRegister()), &wqe.modifier, q.recordValue(), size)
}

func (q *SendQueue) recordValue() uint32 { return swap32(q.index & counterMask) }

// nextRegister counts a doorbell, and returns the half that takes it.
func (q *SendQueue) nextRegister() uint32 {
	register := q.register
	q.register, q.rung = register^q.half, q.head
	return register
}

// unwrap copies the start of the last WQE.
func (q *SendQueue) unwrap(to []byte) { copy(to[copy(to, q.ring[q.last:]):], q.ring) }

func (q *SendQueue) trace(kind EventKind, size uint32) {
	bytes := make([]byte, size)
	q.unwrap(bytes)
	q.config.Trace(Event{Kind: kind, Transport: q.config.Layout.Transport, Queue: q.config.Number, Index: q.index & counterMask, Bytes: bytes})
}
