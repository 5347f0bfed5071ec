package conformance_test

import (
	"encoding/binary"
	"slices"

	"github.com/doorbell-rdma/doorbell/uverbs"
)

func fetched(id uint64, size int) outcome { return outcome{ID: id, Op: uverbs.OpRead, Len: size} }

var rdmaCases = slices.Concat(
	eachConnected("write/sizes", func(b *bench, near, far *uverbs.QP) {
		for _, size := range b.sizes() {
			want := slices.Clone(b.far.memory)
			copy(want[7:], b.near.memory[size:][:size])
			b.ok(far.Recv(1))
			b.ok(near.Write(2, 0, b.far.mr.Remote().At(7), b.near.slice(size, size/2), b.near.slice(size+size/2, size-size/2)))
			b.ok(near.Send(3, uverbs.Unsignaled)) // UC completes a write when it leaves
			b.near.expect(written(2))
			b.far.expect(received(1, 0))
			b.sameBytes(b.far.memory, want)
		}
	}),
	eachConnected("write/immediate uses up a receive and leaves its buffer", func(b *bench, near, far *uverbs.QP) {
		for _, size := range []int{0, 100, 9000} {
			want := slices.Clone(b.far.memory)
			copy(want[64:], b.near.memory[size:][:size])
			b.ok(far.Recv(1, b.far.slice(0, 16)))
			b.ok(near.Post(&uverbs.Work{
				ID: 2, Op: uverbs.OpWriteImm, Imm: 0xfeedf00d, Remote: b.far.mr.Remote().At(64), Buffers: []uverbs.Buffer{b.near.slice(size, size)},
			}))
			b.near.expect(outcome{ID: 2, Op: uverbs.OpWriteImm})
			b.far.expect(outcome{ID: 1, Op: uverbs.OpRecvWrite, Len: size, Flags: uverbs.HasImm, Imm: 0xfeedf00d})
			b.sameBytes(b.far.memory, want)
		}
	}),
	[]testCase{
		{"write/inline", writeInline},
		{"write/of nothing needs no key, nor does a read", rdmaOfNothing},
		{"read/sizes", readSizes},
		{"read/more than may be in flight", readMany},
		{"read/a fence holds a send back", readThenFence},
		{"atomic/compare-and-swap and fetch-and-add", atomicOperations},
		{"atomic/adds from several QPs", atomicContention},
	},
)

func writeInline(b *bench) {
	near, _ := b.rc()
	b.ok(near.Post(&uverbs.Work{ID: 1, Op: uverbs.OpWrite, Remote: b.far.mr.Remote().At(memorySize - 8), Inline: [][]byte{[]byte("door"), []byte("bell")}}))
	b.near.expect(written(1))
	b.sameBytes(b.far.memory[memorySize-8:], []byte("doorbell"))
	b.far.expectNothing()
}

func rdmaOfNothing(b *bench) {
	near, _ := b.rc()
	b.ok(near.Write(1, 0, uverbs.Remote{}))
	b.ok(near.Read(2, 0, uverbs.Remote{}))
	b.near.expect(written(1), fetched(2, 0))
}

func readSizes(b *bench) {
	near, _ := b.connect(uverbs.QPConfig{SendBuffers: 2})
	for _, size := range b.sizes() {
		want, head := slices.Clone(b.near.memory), size/3
		copy(want[30000:], b.far.memory[size:][:head])
		copy(want[1:], b.far.memory[size:][head:size])
		b.ok(near.Read(1, 0, b.far.mr.Remote().At(size), b.near.slice(30000, head), b.near.slice(1, size-head)))
		b.near.expect(fetched(1, size))
		b.sameBytes(b.near.memory, want)
	}
}

func readMany(b *bench) {
	const reads, size = 64, memorySize / 64
	near, _ := b.rc()
	var want []outcome
	for i := range reads {
		b.ok(near.Read(uint64(i), uverbs.More, b.far.mr.Remote().At(i*size), b.near.slice(i*size, size)))
		want = append(want, fetched(uint64(i), size))
	}
	b.ok(near.Ring())
	b.near.expect(want...)
	b.sameBytes(b.near.memory, b.far.memory)
}

func readThenFence(b *bench) {
	const size = memorySize / 2
	near, far := b.rc()
	b.ok(far.Recv(1, b.far.slice(size, size)))
	b.ok(near.Read(2, uverbs.More, b.far.mr.Remote(), b.near.slice(0, size)))
	b.ok(near.Send(3, uverbs.Fence, b.near.slice(0, size)))
	b.near.expect(fetched(2, size), sent(3))
	b.far.expect(received(1, size))
	b.sameBytes(b.far.memory[size:], b.far.memory[:size])
}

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
