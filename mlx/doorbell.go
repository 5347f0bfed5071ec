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
	var register uint32
	if q.shared != nil {
		q.shared.mu.Lock()
		defer q.shared.mu.Unlock()
		register = q.nextShared()
	} else {
		register = q.nextRegister()
	}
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
	if q.head-q.rung != 1 || q.half == 0 {
		size = doorbellSize
	}
	if !q.plainRegister {
		q.ringShared(wqe, size)
		return
	}
	showRelease(q.record, q.recordValue())
	ringRegister(q.record, at(q.page, q.nextRegister()), &wqe.modifier, q.recordValue(), size)
}

// ringShared is the rest of ringShort for a register with a lock or a hook. Most of
// many queues come here, so it reads nothing of the configuration, which would miss the cache.
func (q *SendQueue) ringShared(wqe *controlSegment, size uint32) {
	if q.hooked {
		q.Ring()
		return
	}
	showRelease(q.record, q.recordValue())
	q.shared.mu.Lock()
	ringRegister(q.record, at(q.page, q.nextShared()), &wqe.modifier, q.recordValue(), size)
	q.shared.mu.Unlock()
}

func (q *SendQueue) recordValue() uint32 { return swap32(q.index & counterMask) }

// nextRegister counts a doorbell, and returns the half that takes it.
func (q *SendQueue) nextRegister() uint32 {
	register := q.register
	q.register, q.rung = register^q.half, q.head
	return register
}

// nextShared is nextRegister for a shared register, whose lock the caller holds.
func (q *SendQueue) nextShared() uint32 {
	register := q.register + q.shared.half
	q.shared.half, q.rung = q.shared.half^q.half, q.head
	return register
}

// unwrap copies the start of the last WQE.
func (q *SendQueue) unwrap(to []byte) { copy(to[copy(to, q.ring[q.last:]):], q.ring) }

func (q *SendQueue) trace(kind EventKind, size uint32) {
	bytes := make([]byte, size)
	q.unwrap(bytes)
	q.config.Trace(Event{Kind: kind, Transport: q.config.Layout.Transport, Queue: q.config.Number, Index: q.index & counterMask, Bytes: bytes})
}
