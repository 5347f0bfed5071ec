package proptest_test

import (
	"encoding/binary"
	"slices"

	"github.com/doorbell-rdma/doorbell/uverbs"
)

const (
	targetSize = 4 * longest // of the memory that a peer writes and reads
	inlineSize = 100
	wordSize   = 8
)

// request is a step, made to fit its flow.
type request struct {
	uverbs.Work
	mistake mistake
	offset  int     // in the target
	length  int     // there, or of the message
	data    []byte  // of a send or write
	local   scatter // its own buffers
	arrived bool    // UC and UD: a receive has completed for it
}

func (r *request) isAtomic() bool { return r.Op == uverbs.OpFetchAdd || r.Op == uverbs.OpCompareSwap }
func (r *request) isWrite() bool  { return r.Op == uverbs.OpWrite || r.Op == uverbs.OpWriteImm }
func (r *request) isSend() bool   { return r.Op == uverbs.OpSend || r.Op == uverbs.OpSendImm }
func (r *request) fetches() bool  { return r.Op == uverbs.OpRead || r.isAtomic() }

func (r *request) needsReceive() bool { return r.isSend() || r.Op == uverbs.OpWriteImm }

// apply is the whole model of a request: what it does to the target, and what it fetches.
func (r *request) apply(target []byte) (fetched []byte) {
	if r.isWrite() {
		copy(target[r.offset:], r.data)
	}
	if !r.fetches() {
		return nil
	}
	place := target[r.offset:][:r.length]
	fetched = slices.Clone(place)
	if r.Op == uverbs.OpFetchAdd {
		binary.NativeEndian.PutUint64(place, binary.NativeEndian.Uint64(place)+r.Operand)
	} else if r.Op == uverbs.OpCompareSwap && binary.NativeEndian.Uint64(place) == r.Compare {
		binary.NativeEndian.PutUint64(place, r.Operand)
	}
	return fetched
}

func (m mistake) status() uverbs.Status {
	switch m {
	case noMistake:
		return uverbs.Success
	case wrongLocalKey:
		return uverbs.LocalProtectionError
	case misalignedAtomic, tooLongToReceive:
		return uverbs.RemoteInvalidRequest
	}
	return uverbs.RemoteAccessError
}

// isRemote reports whether it is the responder that finds the mistake, and fails too.
func (m mistake) isRemote() bool { return m != noMistake && m != wrongLocalKey }

// shape turns a step into a request that the flow's transport can carry, and that can show the mistake.
func (f *flow) shape(s step, m mistake) *request {
	r := &request{Work: uverbs.Work{Op: s.Op, Flags: s.Flags}, length: min(s.Length, longest)}
	if f.Type == uverbs.RC {
		r.mistake = m
	} else if !r.isSend() && (f.Type == uverbs.UD || !r.isWrite()) {
		r.Op = uverbs.OpSend
	}
	switch r.mistake {
	case noMistake:
	case misalignedAtomic:
		r.Op = uverbs.OpFetchAdd
	case tooLongToReceive:
		r.Op, r.length = uverbs.OpSend, longest+1
	default:
		if r.length = max(r.length, 1); r.Op == uverbs.OpBind || r.isSend() && m.isRemote() {
			r.Op = uverbs.OpWrite
		}
	}
	switch {
	case r.Op == uverbs.OpBind:
		r.length = 0
	case r.isAtomic():
		r.length, s.Offset, s.Pieces = wordSize, s.Offset&^(wordSize-1), 1
	case f.Type == uverbs.UD:
		r.length %= f.datagramSize() + 1
	case s.Pieces == 0 && r.mistake == noMistake && !r.fetches():
		r.length %= inlineSize + 1
	}
	r.offset = min(s.Offset, targetSize-r.length)
	if f.Type == uverbs.UC && r.isWrite() {
		// Any may be lost, so they must not overlap. Those that do not fit become sends.
		if r.offset = f.written; r.offset+r.length > targetSize {
			r.Op = uverbs.OpSend
		} else {
			f.written += r.length
		}
	}
	if s.Pieces == 0 && r.length <= inlineSize && r.mistake == noMistake && (r.isSend() || r.isWrite()) {
		r.Inline = [][]byte{}
	}
	r.local = newScatter(f.localSize, r.length, max(s.Pieces, 1))
	f.localSize += room(r.length)
	return r
}

// furnish gives each request of the round its memory and its values.
func (f *flow) furnish() {
	f.local = f.newRegion(f.from.pd, f.localSize, uverbs.LocalWrite)
	future := slices.Clone(f.target.want)
	var reads []*request // since the last fence
	for i, r := range f.requests {
		r.ID, r.Imm, r.Operand = uint64(i), uint32(f.random.Uint64()), f.random.Uint64()|1
		r.Remote, r.Buffers = f.target.mr.Remote().At(r.offset), r.local.buffers(f.local.mr)
		if f.Type == uverbs.UD {
			r.To = f.destination
		}
		if !r.fetches() {
			r.data = r.local.gather(f.local.have, r.length)
		}
		switch {
		case r.Inline != nil:
			r.Inline, r.Buffers = [][]byte{r.data[:r.length/2], r.data[r.length/2:]}, nil
		case r.Op == uverbs.OpCompareSwap && i%3 != 0:
			r.Compare = binary.NativeEndian.Uint64(future[r.offset:])
		}
		// Without a fence, a write or an atomic may overtake a read.
		overlaps := func(read *request) bool { return read.offset < r.offset+r.length && r.offset < read.offset+read.length }
		if (r.isWrite() || r.isAtomic()) && slices.ContainsFunc(reads, overlaps) {
			r.Flags |= uverbs.Fence
		}
		if r.Flags&uverbs.Fence != 0 {
			reads = reads[:0]
		}
		if r.Op == uverbs.OpRead {
			reads = append(reads, r)
		}
		if r.needsReceive() {
			f.messages = append(f.messages, r)
		}
		r.apply(future)
		f.spoil(r)
	}
	f.to.inbox.expected += len(f.messages)
}

func (f *flow) spoil(r *request) {
	start, over := f.target.mr.Remote(), 1
	if r.isAtomic() {
		over = wordSize
	}
	switch r.mistake {
	case wrongRemoteKey:
		r.Remote.Key ^= 1
	case pastTheEnd:
		r.Remote.Addr = start.Addr + uint64(targetSize-r.length+over)
	case beforeTheStart:
		r.Remote.Addr = start.Addr - uint64(over)
	case missingRight:
		r.Remote = f.private.Remote().At(r.offset)
	case misalignedAtomic:
		r.Remote.Addr = start.Addr + 4
	case wrongLocalKey:
		foreign := r.local.buffers(must(f.from.otherPD.Register(f.local.have, uverbs.LocalWrite)))
		r.Buffers[len(foreign)-1] = foreign[len(foreign)-1]
	}
}
