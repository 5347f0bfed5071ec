package hca

import (
	"github.com/doorbell-rdma/doorbell/sim/internal/incident"
	"github.com/doorbell-rdma/doorbell/sim/internal/memory"
	"github.com/doorbell-rdma/doorbell/sim/internal/transport"
)

// An indirect key joins parts of other keys. Its list gives each part's length (KLMs),
// or they all have one (KSMs), or it is a pattern that repeats with a stride.

// A pattern is an mlx5_wqe_umr_repeat_block_seg, and then an mlx5_wqe_umr_repeat_ent_seg
// for each part. Both are in rdma-core's providers/mlx5/mlx5dv.h.
const (
	patternMark  = 0x400 // where any other entry has its key
	patternCount = 8
	patternParts = 14

	partStride = 0
	partLength = 2

	maxPartShift = 31
)

func (l *translations) isPattern() bool {
	return len(l.entries) >= SegmentSize && be.Uint32(l.entries[dataKey:]) == patternMark
}

// part returns the part that an entry names.
func (l *translations) part(entry []byte) transport.Segment {
	s := parseSegment(entry)
	if l.equal {
		s.Length = 1 << min(l.pageShift, maxPartShift)
	}
	return s
}

// noteEntries makes an indirect key with at most one part a window.
func (k *Key) noteEntries() {
	l := k.list
	if !l.indirect {
		return
	}
	k.window, k.target = !l.isPattern(), transport.Segment{}
	if k.window && len(l.entries) >= SegmentSize {
		k.target = l.part(l.entries)
		k.window = uint64(k.target.Length) >= k.Length || len(l.entries) < 2*SegmentSize && k.target.Length == 0
	}
}

// partFrom returns what is left of the part that an offset lies in. It is empty past the last.
func (l *translations) partFrom(offset uint64) transport.Segment {
	list, round := l.entries, uint64(0)
	pattern := l.isPattern()
	if pattern {
		size := uint64(be.Uint32(list[dataLength:]))
		if size == 0 || offset/size >= uint64(be.Uint32(list[patternCount:])) {
			return transport.Segment{}
		}
		round, offset = offset/size, offset%size
		list = list[SegmentSize:min(len(list), SegmentSize*(1+int(be.Uint16(list[patternParts:]))))]
	}
	for ; len(list) >= SegmentSize; list = list[SegmentSize:] {
		s := l.part(list)
		if pattern {
			s.Address, s.Length = s.Address+round*uint64(be.Uint16(list[partStride:])), uint32(be.Uint16(list[partLength:]))
		}
		if offset < uint64(s.Length) {
			s.Address, s.Length = s.Address+offset, s.Length-uint32(offset)
			return s
		}
		offset -= uint64(s.Length)
	}
	return transport.Segment{}
}

// findPart follows one level of indirection, so that no list can lead to itself.
// A part may reach past its key: only what is accessed has to lie inside.
func (k *Key) findPart(offset uint64, write bool) (memory.Region, uint64, uint64) {
	s := k.list.partFrom(offset)
	under := k.adapter.Key(s.Key)
	if under == nil || under.Value() != s.Key || under.free || under.PD != k.PD || under.window || under.list != nil && under.list.indirect {
		return nil, 0, 0
	}
	start := s.Address - under.Start
	if start > under.Length || write && under.Access&transport.LocalWrite == 0 {
		return nil, 0, 0
	}
	return under.Memory, start, min(uint64(s.Length), under.Length-start)
}

// checkParts refuses an access that leads nowhere before any of it is made. It looks
// at a bounded number of parts, and a fault beyond those shows when they are reached.
func (k *Key) checkParts(offset, length uint64, write bool) incident.Cause {
	for parts := 0; k.list.indirect && length > 0 && parts < MaxIndirectEntries; parts++ {
		_, _, n := k.findPart(offset, write)
		if n == 0 {
			return incident.OutOfRange
		}
		offset, length = offset+n, length-min(n, length)
	}
	return 0
}
