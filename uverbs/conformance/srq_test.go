package conformance_test

import (
	"slices"

	"github.com/doorbell-rdma/doorbell/uverbs"
)

var srqCases = []testCase{
	{"CQ/the default depth holds every receive of an SRQ", cqHoldsItsSRQ},
	{"SRQ/serves several QPs as it wraps", srqShared},
	{"SRQ/passes over an empty buffer", srqEmptyBuffer},
	{"SRQ/limit event", srqLimit},
	{"SRQ/outlives a QP that fails", srqOutlivesQP},
	{"SRQ/takes datagrams", srqDatagrams},
}

// throughSRQ returns a connection whose far end receives through srq.
func (b *bench) throughSRQ(srq *uverbs.SRQ) (near, far *uverbs.QP) {
	b.Helper()
	return b.join(b.near.createQP(uverbs.QPConfig{}), b.far.createQP(uverbs.QPConfig{SRQ: srq}), uverbs.ConnectConfig{})
}

func srqShared(b *bench) {
	srq := try(b.far.pd.CreateSRQ(uverbs.SRQConfig{Recvs: 4, Buffers: 2})).on(b)
	var near, far [3]*uverbs.QP
	for i := range near {
		near[i], far[i] = b.throughSRQ(srq)
	}
	b.refused(far[0].Recv(0), uverbs.ErrInvalidWork, "SRQ")

	post := func(id int) error { return srq.Recv(uint64(id), b.far.slice(100*id, 10), b.far.slice(100*id+10, 90)) }
	depth := srq.Capacity().Recvs
	for id := range depth {
		b.ok(post(id))
	}
	b.refused(post(depth), uverbs.ErrQueueFull)
	for id := range 3 * depth {
		b.ok(near[id%3].Send(0, 0, b.near.slice(100*id, 50)))
		b.near.expect(sent(0))
		equal(b, "the receiving QPN", b.far.expect(received(uint64(id), 50)).QPN, far[id%3].Number())
		b.sameBytes(b.far.memory[100*id:][:50], b.near.memory[100*id:][:50])
		b.ok(post(id + depth))
	}
}

func srqEmptyBuffer(b *bench) {
	srq := try(b.far.pd.CreateSRQ(uverbs.SRQConfig{Buffers: 2})).on(b)
	near, _ := b.throughSRQ(srq)
	want := slices.Clone(b.far.memory)
	copy(want[1000:], b.near.memory[:50])
	b.ok(srq.Recv(1, b.far.slice(0, 0), b.far.slice(1000, 50)))
	b.ok(near.Send(2, 0, b.near.slice(0, 50)))
	b.far.expect(received(1, 50))
	b.sameBytes(b.far.memory, want)
}

func srqLimit(b *bench) {
	srq := try(b.far.pd.CreateSRQ(uverbs.SRQConfig{Recvs: 16})).on(b)
	near, _ := b.throughSRQ(srq)
	for range 6 {
		b.ok(srq.Recv(1))
	}
	b.ok(srq.SetLimit(4))
	for left := 6; left > 3; left-- {
		equal(b, "the limit", try(srq.Limit()).on(b), 4)
		b.ok(near.Send(0, uverbs.Unsignaled))
		b.far.expect(received(1, 0))
	}
	b.far.expectEvent(uverbs.Event{Type: uverbs.EventSRQLimit, SRQ: srq})
	equal(b, "the limit after its event", try(srq.Limit()).on(b), 0)
}

func srqOutlivesQP(b *bench) {
	srq := try(b.far.pd.CreateSRQ(uverbs.SRQConfig{})).on(b)
	_, failing := b.throughSRQ(srq)
	near, _ := b.throughSRQ(srq)
	b.ok(srq.Recv(1))
	b.ok(failing.Flush())
	if !b.onRXE("has the last-WQE event only in recent kernels") {
		b.far.expectEvent(uverbs.Event{Type: uverbs.EventLastWQE, QP: failing})
	}
	b.ok(failing.Close())
	b.ok(near.Send(2, 0))
	b.far.expect(received(1, 0))
}

func srqDatagrams(b *bench) {
	srq := try(b.far.pd.CreateSRQ(uverbs.SRQConfig{})).on(b)
	near, far := b.near.createQP(uverbs.QPConfig{Type: uverbs.UD}), b.far.createQP(uverbs.QPConfig{Type: uverbs.UD, SRQ: srq})
	b.ok(srq.Recv(1, b.far.slice(0, 100)))
	b.ok(near.SendTo(2, 0, try(near.Destination(far.Endpoint(), uverbs.ConnectConfig{})).on(b), b.near.slice(0, 8)))
	b.far.expect(b.far.datagram(1, 8))
	b.sameBytes(b.far.memory[header:][:8], b.near.memory[:8])
}
