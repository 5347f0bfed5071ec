package mlx

var opcodes = [...]Opcode{
	OpSend: OpcodeSend, OpSendImm: OpcodeSendImm, OpSendInv: OpcodeSendInv,
	OpWrite: OpcodeWrite, OpWriteImm: OpcodeWriteImm, OpRead: OpcodeRead,
	OpCompareSwap: OpcodeCompareSwap, OpFetchAdd: OpcodeFetchAdd, OpBind: OpcodeUMR, OpInvalidate: OpcodeUMR,
}

// Post posts any request. If it refuses one, the requests that More held back
// are rung, so that none is stranded.
//
// The WQEs are those of libmlx5's _mlx5_post_send.
func (q *SendQueue) Post(w *Work) error {
	err := q.checkRoom()
	if err == nil {
		err = q.config.Layout.Check(w)
	}
	if err != nil {
		q.Ring()
		return err
	}
	control := view[controlSegment](q.ring, q.begin())
	q.setControl(control, opcodes[w.Op], 0, w.Flags)
	if w.Flags&Fence == 0 { // which is the stronger
		control.flags |= q.fence
	}
	q.fence = 0
	switch w.Op {
	case OpSendImm, OpWriteImm:
		control.operand = toBE32(w.Imm)
	case OpSendInv, OpBind, OpInvalidate:
		control.operand = toBE32(w.Key)
	}
	end := cursor{ring: q.ring, start: q.last, size: segmentSize}
	if w.SRQ != 0 {
		*next[xrcSegment](&end) = xrcSegment{srq: toBE32(w.SRQ)}
	}
	q.putBody(&end, w)
	control.segments = uint8(end.size / segmentSize)
	q.finish(w.ID, w.Op, w.Flags)
	return nil
}

// PostRaw posts a WQE that the caller has built, after writing the queue's index
// and number into its control segment. Of the flags only More applies. The
// completion has no Op.
func (q *SendQueue) PostRaw(id uint64, flags Flags, wqe []byte) error {
	err := q.checkRoom()
	if err == nil {
		err = q.checkRaw(wqe)
	}
	if err != nil {
		q.Ring()
		return err
	}
	given, control := viewOf[controlSegment](wqe), view[controlSegment](q.ring, q.begin())
	q.setControl(control, given.opcode, uint32(given.segments), 0)
	control.modifier = given.modifier
	const rewritten = 8 // the fields up to controlSegment.segments
	end := cursor{ring: q.ring, start: q.last, size: rewritten}
	end.write(wqe[rewritten:])

	flags &= More
	if given.flags&flagCompletion == 0 {
		flags |= Unsignaled
	}
	q.finish(id, 0, flags)
	return nil
}

// putBody writes all that follows the control segment.
func (q *SendQueue) putBody(end *cursor, w *Work) {
	switch {
	case w.Op == OpBind:
		putBind(end, w, q.config.Number)
		q.fence = flagSmallFence
	case w.Op == OpInvalidate:
		putInvalidate(end)
		q.fence = flagSmallFence
	case w.Op == OpCompareSwap || w.Op == OpFetchAdd:
		putAtomic(end, w)
	case w.To.AV != nil:
		next[addressVector](end).set(w.To)
		putData(end, w)
	case w.Op == OpWrite || w.Op == OpWriteImm || w.Op == OpRead:
		next[remoteSegment](end).set(w.Remote)
		putData(end, w)
	default:
		putData(end, w)
	}
}

func putAtomic(end *cursor, w *Work) {
	next[remoteSegment](end).set(w.Remote)
	operands := next[atomicSegment](end)
	operands.swapOrAdd = toBE64(w.Operand)
	if w.Op == OpCompareSwap {
		operands.compare = toBE64(w.Compare)
	}
	next[dataSegment](end).set(&Buffer{Addr: w.Buffers[0].Addr, Len: atomicSize, Key: w.Buffers[0].Key})
}

// putData writes a request's buffers or its inline data.
func putData(end *cursor, w *Work) {
	for i := range w.Buffers {
		if w.Buffers[i].Len > 0 {
			next[dataSegment](end).set(&w.Buffers[i])
		}
	}
	if length := uint32(inlineLen(w.Inline)); length > 0 {
		padded := end.size + inlineSegments(length)*segmentSize
		next[inlineHeader](end).set(length)
		for _, data := range w.Inline {
			end.write(data)
		}
		end.size = padded
	}
}

// finish counts the last WQE, and rings the doorbell unless more will follow.
func (q *SendQueue) finish(id uint64, op Op, flags Flags) {
	size := q.lastControl().size()
	if q.config.Trace != nil {
		q.trace(EventSendWQE, size)
	}
	q.advance(id, op, flags, wholeBlocks(size)/blockSize)
	q.allowShortPaths()
	if flags&More == 0 {
		q.Ring()
	}
}

// cursor is the end of a WQE that is being built. It follows the ring's wrap.
type cursor struct {
	ring        []byte
	start, size uint32
}

func (c *cursor) offset() uint32 { return (c.start + c.size) & uint32(len(c.ring)-1) }

// next appends a T, which must end within the cursor's block.
func next[T any](c *cursor) *T {
	part := view[T](c.ring, c.offset())
	c.size += sizeOf[T]()
	return part
}

// write appends any bytes.
func (c *cursor) write(p []byte) {
	beforeWrap := copy(c.ring[c.offset():], p)
	copy(c.ring, p[beforeWrap:])
	c.size += uint32(len(p))
}
