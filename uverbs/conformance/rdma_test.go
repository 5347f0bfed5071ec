package conformance_test

import (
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
