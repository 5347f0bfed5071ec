package conformance_test

import (
	"errors"
	"fmt"
	"slices"
	"syscall"
	"testing"

	"github.com/doorbell-rdma/doorbell/uverbs"
)

// libibverbs gives ENOMEM for a full queue, too many buffers and too much inline data alike.
var refusalCases = []testCase{
	{"refusal/a full send queue", refuseFullSendQueue},
	{"refusal/a full receive queue", func(b *bench) {
		qp := b.near.createQP(uverbs.QPConfig{Recvs: 5})
		depth := qp.Capacity().Recvs
		for range depth {
			b.ok(qp.Recv(1))
		}
		b.exceeds(qp.Recv(1), uverbs.ErrQueueFull, depth)
	}},
	{"refusal/a batch says how much of it was posted", refuseEndOfBatch},
	{"refusal/too many buffers", func(b *bench) {
		near, far := b.rc()
		most, one := near.Capacity(), []uverbs.Buffer{b.near.slice(0, 1)}
		b.exceeds(near.Send(1, 0, slices.Repeat(one, most.SendBuffers+1)...), uverbs.ErrTooManyBuffers, most.SendBuffers)
		b.exceeds(near.Recv(1, slices.Repeat(one, most.RecvBuffers+1)...), uverbs.ErrTooManyBuffers, most.RecvBuffers)
		b.transfer(near, far, 8)
	}},
	{"refusal/too much inline data rings the rest of its batch", func(b *bench) {
		near, _ := b.rc()
		most := near.Capacity().Inline
		b.ok(near.Write(1, uverbs.More, uverbs.Remote{}))
		b.exceeds(near.SendInline(2, uverbs.More, make([]byte, most+1)), uverbs.ErrInlineTooLong, most)
		b.near.expect(written(1))
	}},
	{"refusal/an operation that the transport lacks", func(b *bench) {
		uc, _ := b.connect(uverbs.QPConfig{Type: uverbs.UC})
		b.refused(uc.Read(1, 0, b.far.mr.Remote(), b.near.slice(0, 8)), uverbs.ErrInvalidWork)
		ud, _, _ := b.ud()
		b.refused(ud.Write(1, 0, b.far.mr.Remote(), b.near.slice(0, 8)), uverbs.ErrInvalidWork)
		b.refused(ud.Send(1, 0, b.near.slice(0, 8)), uverbs.ErrInvalidWork)
	}},
	{"refusal/more than the device has", func(b *bench) {
		most := b.near.dev.Attrs()
		_, err := b.near.dev.CreateCQ(uverbs.CQConfig{Depth: most.MaxCQE + 1})
		b.exceeds(err, syscall.EINVAL, most.MaxCQE)
		b.exceeds(b.near.cq.Resize(most.MaxCQE+1), syscall.EINVAL, most.MaxCQE)
		_, err = b.near.pd.CreateQP(uverbs.QPConfig{SendCQ: b.near.cq, Sends: most.MaxQPWR + 1})
		b.exceeds(err, syscall.EINVAL, most.MaxQPWR)
	}},
}

// exceeds expects an error that names a limit, and the one more that was asked for.
func (b *bench) exceeds(err, want error, limit int) {
	b.Helper()
	b.refused(err, want, fmt.Sprint(limit), fmt.Sprint(limit+1))
	if e, ok := errors.AsType[*uverbs.LimitError](err); !ok || e.Limit != int64(limit) || e.Asked != e.Limit+1 {
		b.Errorf("%#v does not hold the limit %d", err, limit)
	}
}

func refuseEndOfBatch(b *bench) {
	near, far := b.connect(uverbs.QPConfig{Recvs: 5})
	depth := far.Capacity().Recvs
	batch := make([]uverbs.Receive, depth+2)
	for i := range batch {
		batch[i] = uverbs.Receive{ID: uint64(i), Buffer: b.far.slice(8*i, 8)}
	}
	posted, err := far.RecvBatch(batch)
	equal(b, "the number posted", posted, depth)
	b.refused(err, uverbs.ErrQueueFull)
	for i := range depth {
		b.ok(near.Send(0, uverbs.Unsignaled, b.near.slice(8*i, 8)))
		b.far.expect(received(uint64(i), 8))
	}
	b.sameBytes(b.far.memory[:8*depth], b.near.memory[:8*depth])
}

func refuseFullSendQueue(b *bench) {
	near, _ := b.connect(uverbs.QPConfig{Sends: 5})
	depth := near.Capacity().Sends
	for range depth {
		b.ok(near.Send(1, uverbs.Unsignaled)) // far has no receive
	}
	err := near.Send(1, 0)
	b.exceeds(err, uverbs.ErrQueueFull, depth)
	if !b.onRXE("frees a slot when its send ends, signalled or not") {
		b.refused(err, uverbs.ErrQueueFull, "none signalled, so it cannot drain")
	}
	equal(b, "the allocations of a refusal", testing.AllocsPerRun(100, func() { _ = near.Send(1, 0) }), 0)
}
