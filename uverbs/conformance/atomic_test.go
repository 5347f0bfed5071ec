package conformance_test

import (
	"encoding/binary"

	"github.com/doorbell-rdma/doorbell/uverbs"
)

// atomicCases are for two devices that both offer atomics.
var atomicCases = []testCase{
	{"atomic/compare-and-swap and fetch-and-add", atomicOperations},
	{"atomic/adds from several QPs", atomicContention},
	{"access/no right to add", lacking(uverbs.RemoteAtomic, uverbs.OpFetchAdd)},
	{"invalid request/an atomic that is not aligned", func(b *bench) {
		near, _ := b.rc()
		work := b.atomic(1, uverbs.OpFetchAdd, 0, 1)
		work.Remote = work.Remote.At(4)
		b.fails(near, work, uverbs.RemoteInvalidRequest)
	}},
}

func (s *side) hasAtomics() bool { return s.dev.Attrs().Atomics != uverbs.AtomicsNone }

// atomic returns work on the word at the start of far's region.
func (b *bench) atomic(id int, op uverbs.Op, compare, operand uint64) *uverbs.Work {
	return &uverbs.Work{
		ID: uint64(id), Op: op, Compare: compare, Operand: operand,
		Remote: b.far.mr.Remote(), Buffers: []uverbs.Buffer{b.near.slice(8*id, 8)},
	}
}

func atomicOperations(b *bench) {
	near, _ := b.rc()
	const first, second = 0x0102030405060708, 0xfffffffffffffffe
	binary.NativeEndian.PutUint64(b.far.memory, first)
	for _, step := range []struct {
		op                              uverbs.Op
		compare, operand, before, after uint64
	}{
		{uverbs.OpCompareSwap, first + 1, 9, first, first},
		{uverbs.OpCompareSwap, first, second, first, second},
		{uverbs.OpFetchAdd, 0, 0x100, second, 0xfe},
	} {
		b.ok(near.Post(b.atomic(0, step.op, step.compare, step.operand)))
		b.near.expect(outcome{Op: step.op, Len: 8})
		equal(b, "the value fetched", binary.NativeEndian.Uint64(b.near.memory), step.before)
		equal(b, "the value left", binary.NativeEndian.Uint64(b.far.memory), step.after)
	}
}

func atomicContention(b *bench) {
	const qps, each = 4, 10
	clear(b.far.memory[:8])
	for q := range qps {
		near, _ := b.rc()
		for i := range each {
			b.ok(near.Post(b.atomic(q*each+i, uverbs.OpFetchAdd, 0, 1)))
		}
	}
	seen := map[uint64]bool{}
	for _, c := range b.take(b.near.cq, qps*each) {
		b.ok(c.Err())
		seen[binary.NativeEndian.Uint64(b.near.memory[8*c.ID:])] = true
	}
	equal(b, "the number of different values fetched", len(seen), qps*each)
	equal(b, "the sum", binary.NativeEndian.Uint64(b.far.memory), qps*each)
}
