package mlx

import "sync/atomic"

// Poll moves completions to out and returns how many. It does not wait.
func (c *CQ) Poll(out []Completion) int {
	return inlined(func() int {
		if !c.Ready() || len(out) == 0 {
			return 0
		}
		return c.Take(out)
	})
}

// Take is the rest of Poll. Ready must have reported true, and out must not be empty.
func (c *CQ) Take(out []Completion) int {
	if c.slowPoll.Load() {
		return c.pollAny(out, 0)
	}
	// This loop takes the commonest completions, as long as they are of one QP. It ends with the ring's
	// lap, so one test finds a CQE both written and common: it has the first one's owner bit.
	const received = uint32(CQERecv) << 4
	index, qp, n := c.index, c.recent, 0
	cqe := c.entry(index)
	last := lastWord(cqe)
	owner := last & cqeOwnerBit
	for last&(cqeOpcodeBits&^received|cqeHoldsData|cqeOwnerBit) == owner {
		fenceFromDevice()
		if be.Uint32(cqe[cqeUserIndex:])&mask24 != atomic.LoadUint32(&qp.user) { // loaded after the CQE, which may be of the index's next holder
			break
		}
		done := &out[n]
		*done = Completion{} // a literal with fields would be built on the stack, and copied slowly
		done.Timestamp, done.QPN = be.Uint64(cqe[cqeTimestamp:]), qp.number
		if last&received == 0 {
			id, op := qp.Send.complete(last >> 16)
			done.ID, done.Op = id, op
			if op >= OpRead {
				done.Len = fetched(op, cqe)
			}
		} else {
			if qp.datagram {
				break
			}
			done.Len, done.PKeyIndex, done.Op = be.Uint32(cqe[cqeLen:]), be.Uint16(cqe[cqeImm+2:]), OpRecv
			if qp.returns != nil {
				done.ID = qp.returns.complete(last >> 16)
			} else {
				done.ID = qp.Recv.complete(last >> 16)
			}
		}
		index++
		if n++; n == len(out) || index&c.mask == 0 {
			break
		}
		cqe = c.entry(index)
		last = lastWord(cqe)
	}
	if c.index = index; n < len(out) && c.Ready() {
		return c.pollAny(out, n)
	}
	storeRelease(c.record, swap32(index&mask24))
	return n
}

// nobody is the recent QP of a CQ that has had none.
var nobody = QP{user: noUser}

const noUser = ^uint32(0)

// pollAny goes on from out[n]. A short count must mean that the CQ is empty, so
// it makes up for the CQEs that it skips.
func (c *CQ) pollAny(out []Completion, n int) int {
	for n < len(out) && c.Ready() {
		fenceFromDevice()
		cqe := c.entry(c.index)
		if CQEOpcode(cqe[cqeOwner]>>4) == CQEResize {
			c.changeRing()
			continue
		}
		// The directory is read before slowPoll: see disown.
		qp := c.directory.get(be.Uint32(cqe[cqeUserIndex:]) & mask24)
		if (!c.slowPoll.Load() || c.admit(c.index)) && qp != nil && qp.complete(cqe, &out[n]) {
			n++
			if qp != c.recent && !qp.ofSRQ {
				c.recent = qp
			}
		}
		c.index++
	}
	storeRelease(c.record, swap32(c.index&mask24))
	return n
}

func fetched(op Op, cqe *block) uint32 {
	switch op {
	case OpRead:
		return be.Uint32(cqe[cqeLen:])
	case OpCompareSwap, OpFetchAdd:
		return atomicSize
	}
	return 0
}

// complete turns a CQE into a completion and frees its WQE. It reports false
// for a CQE that names no request.
func (qp *QP) complete(cqe *block, out *Completion) bool {
	last := be.Uint32(cqe[cqeLastWord:])
	opcode, index := CQEOpcode(last>>4&0xf), last>>16
	*out = Completion{QPN: qp.number}
	if qp.ofSRQ {
		if opcode == CQERequester || opcode == CQERequesterError {
			return false
		}
		out.QPN = be.Uint32(cqe[cqeQPNWord:]) & mask24
	}

	if last&cqeHoldsData != 0 && opcode != CQERequester && opcode <= CQERecvInv {
		out.Status = qp.scatter(cqe, index) // first, since the poster may write over a WQE once it is freed
	}
	switch {
	case opcode == CQERequester || opcode == CQERequesterError:
		out.ID, out.Op = qp.Send.complete(index)
	case opcode > CQERecvInv && opcode != CQEResponderError:
		return false
	case qp.returns != nil:
		out.ID, out.Op = qp.returns.complete(index), OpRecv
	default:
		out.ID, out.Op = qp.Recv.complete(index), OpRecv
	}

	if opcode >= CQERequesterError {
		out.Status, out.Vendor = Syndrome(cqe[cqeSyndrome]).Status(), cqe[cqeVendor]
		qp.noteFailure(opcode == CQERequesterError, uint16(index), out.Status)
		return true
	}
	if out.Status != Success {
		qp.noteFailure(false, uint16(index), out.Status)
	}
	out.Timestamp = be.Uint64(cqe[cqeTimestamp:])
	if opcode == CQERequester {
		out.Len = fetched(out.Op, cqe)
		return true
	}

	out.Len = be.Uint32(cqe[cqeLen:])
	imm := be.Uint32(cqe[cqeImm:])
	if qp.datagram {
		source := be.Uint32(cqe[cqeSource:])
		out.SourceQPN = source & mask24
		if !qp.config.Ethernet { // there the SL's bits are the kind of IP header (handle_responder in Linux)
			out.SL, out.SourceLID, out.PathBits = uint8(source>>24&0xf), be.Uint16(cqe[cqeSourceLID:]), cqe[cqePathBits]&0x7f
		}
		if source>>28&3 != 0 {
			out.Flags = HasGRH
		}
	}
	switch opcode {
	case CQERecv:
		out.PKeyIndex = uint16(imm)
	case CQERecvWriteImm:
		out.Op = OpRecvWrite
		fallthrough
	case CQERecvImm:
		out.Imm, out.Flags = imm, out.Flags|HasImm
	default:
		out.Imm, out.Flags = imm, out.Flags|HasInvalidated
	}
	return true
}
