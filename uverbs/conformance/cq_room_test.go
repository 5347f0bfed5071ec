package conformance_test

import (
	"errors"

	"github.com/doorbell-rdma/doorbell/uverbs"
)

var cqRoomCases = []testCase{
	{"CQ/the default depth holds every request of its QPs", cqHoldsItsQPs},
	{"CQ/grows under a waiter", cqGrowsUnderWaiter},
	{"CQ/closed and reset QPs leave nothing in it", cqOutlivesItsQPs},
	{"CQ/Drain leaves the completions of other QPs", cqDrainOfOne},
}

// flushed leaves completions with IDs from first in the CQ of a new QP of the near side.
func (b *bench) flushed(first, n int) *uverbs.QP {
	b.Helper()
	qp := b.near.createQP(uverbs.QPConfig{Sends: 1, Recvs: n})
	for id := range n {
		b.ok(qp.Recv(uint64(first + id)))
	}
	b.ok(qp.Flush())
	return qp
}

// expectEachOnce takes n completions, whose IDs must be 0 to n-1 in any order.
func (b *bench) expectEachOnce(cq *uverbs.CQ, n int) {
	b.Helper()
	seen := make([]bool, n)
	for _, c := range b.take(cq, n) {
		if c.ID >= uint64(n) || seen[c.ID] {
			b.Fatalf("the completion %d was not expected", c.ID)
		}
		seen[c.ID] = true
	}
}

func cqHoldsItsQPs(b *bench) {
	const qps, each = 12, 100
	for i := range qps {
		b.flushed(i*each, each)
	}
	b.expectEachOnce(b.near.cq, qps*each)
}

func cqHoldsItsSRQ(b *bench) {
	const recvs = 600
	srq := try(b.far.pd.CreateSRQ(uverbs.SRQConfig{Recvs: recvs})).on(b)
	near, _ := b.join(b.near.createQP(uverbs.QPConfig{}), b.far.createQP(uverbs.QPConfig{SRQ: srq, Sends: 1}), uverbs.ConnectConfig{})
	depth := b.far.cq.Depth()
	for range 8 {
		b.far.createQP(uverbs.QPConfig{SRQ: srq, Sends: 1})
	}
	if grown := b.far.cq.Depth(); grown > 2*depth+1 {
		b.Errorf("the CQ grew from %d to %d, as if each QP had an SRQ of its own", depth, grown)
	}
	for id := range uint64(recvs) {
		b.ok(errors.Join(srq.Recv(id), near.Send(0, 0)))
		b.near.expect(sent(0))
	}
	b.expectEachOnce(b.far.cq, recvs)
}

// rxe frees a request's slot when it completes, and not when it is polled.
func cqNeverPolled(b *bench) {
	near, _ := b.rc()
	posted := 0
	for refusals := 0; refusals < 3; {
		if err := near.Write(uint64(posted), 0, uverbs.Remote{}); err == nil {
			posted, refusals = posted+1, 0
		} else {
			b.refused(err, uverbs.ErrQueueFull)
			refusals++
			<-b.briefly().Done()
		}
	}
	b.expectEachOnce(b.near.cq, posted)
}

func cqGrowsUnderWaiter(b *bench) {
	const qps, each = 16, 70
	cq, counted := b.near.cq, make(chan error, 1)
	go func() {
		var few [8]uverbs.Completion
		var err error
		for total := 0; total < qps*each && err == nil; {
			var n int
			n, err = cq.Wait(b.ctx, few[:])
			total += n
		}
		counted <- err
	}()
	for i := range qps {
		b.flushed(i*each, each)
	}
	b.ok(<-counted)
	b.near.expectNothing()
}

func cqOutlivesItsQPs(b *bench) {
	b.near.cq = b.near.createCQ(uverbs.CQConfig{Depth: 9})
	depth := b.near.cq.Depth()
	b.flushed(0, 1)
	for i := range 20 {
		qp := b.flushed(100, 8)
		if i%2 == 0 {
			b.ok(qp.Close())
		} else {
			b.ok(qp.Reset())
		}
	}
	b.near.expect(failed(0, uverbs.Flushed))
	b.near.expectNothing()
	equal(b, "the depth", b.near.cq.Depth(), depth)
}

func cqDrainOfOne(b *bench) {
	b.flushed(0, 20)
	b.ok(b.flushed(100, 5).Drain(b.ctx, nil))
	b.flushed(20, 20)
	own, count := b.flushed(100, 5), 0
	b.ok(own.Drain(b.ctx, func(c uverbs.Completion) {
		equal(b, "the QP of a drained completion", c.QPN, own.Number())
		count++
	}))
	equal(b, "the number drained", count, 5)
	b.expectEachOnce(b.near.cq, 40)
	b.near.expectNothing()
}
