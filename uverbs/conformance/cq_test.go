package conformance_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/uverbs"
)

var cqCases = []testCase{
	{"CQ/polling alone finds a completion", cqPolled},
	{"CQ/resize keeps what is queued", cqResize},
	{"CQ/one channel serves many", cqChannel},
	{"CQ/arming twice gives one event, and none for what is queued", cqArm},
	{"CQ/Wait leaves no completion behind", cqWaitLosesNothing},
	{"CQ/Wait survives the end of a context", cqWaitCancelled},
	{"CQ/timestamps", cqTimestamps},
	{"CQ/overrun", cqOverrun},
	{"CQ/the default depth refuses posts rather than overrun", cqNeverPolled},
}

// fill makes far's CQ hold completions with IDs from first, and returns them.
func (b *bench) fill(near, far *uverbs.QP, first, n int) (want []outcome) {
	b.Helper()
	for id := range uint64(n) {
		id += uint64(first)
		b.ok(far.Recv(id))
		b.ok(near.Send(0, 0))
		b.near.expect(sent(0))
		want = append(want, received(id, 0))
	}
	// A receiver may acknowledge before it completes, but not after it answers the next request.
	b.ok(near.Write(0, 0, uverbs.Remote{}))
	b.near.expect(written(0))
	return want
}

func cqPolled(b *bench) {
	near, _ := b.rc()
	var c [4]uverbs.Completion
	equal(b, "what an idle CQ gives", try(b.near.cq.Poll(c[:])).on(b), 0)
	b.ok(near.Write(1, 0, b.far.mr.Remote(), b.near.slice(0, 8)))
	for try(b.near.cq.Poll(c[:])).on(b) == 0 {
		b.ok(b.ctx.Err())
	}
	equal(b, "the completion", outcomeOf(c[0]), written(1))
}

func cqResize(b *bench) {
	b.far.cq = b.far.createCQ(uverbs.CQConfig{Depth: 7})
	near, far := b.rc()
	b.far.expect(b.fill(near, far, 0, 5)...) // so that the next ones wrap
	queued := b.fill(near, far, 10, 6)

	if err := b.far.cq.Resize(2); err == nil {
		b.Fatalf("6 completions went into a CQ of %d", b.far.cq.Depth())
	}
	b.ok(b.far.cq.Resize(100))
	if depth := b.far.cq.Depth(); depth < 100 {
		b.Errorf("the depth is %d after a resize to 100", depth)
	}
	queued = append(queued, b.fill(near, far, 20, 12)...)
	b.far.expect(queued[:15]...)

	b.ok(b.far.cq.Resize(7))
	b.far.expect(append(queued[15:], b.fill(near, far, 40, 3)...)...)
	b.far.expect(b.fill(near, far, 50, 6)...)
}

func cqChannel(b *bench) {
	channel := try(b.far.dev.CreateChannel()).on(b)
	var cqs []*uverbs.CQ
	var senders []*uverbs.QP
	for i := range 4 {
		b.far.cq = b.far.createCQ(uverbs.CQConfig{Channel: channel, Vector: i % b.far.dev.Attrs().Vectors})
		near, far := b.rc()
		b.ok(far.Recv(uint64(i)))
		b.ok(far.Recv(uint64(i)))
		b.ok(b.far.cq.Arm(false))
		cqs, senders = append(cqs, b.far.cq), append(senders, near)
	}
	for _, i := range []int{2, 0, 3, 2} {
		b.ok(senders[i].Send(0, 0))
		equal(b, "the CQ that fired", try(channel.Wait(b.ctx)).on(b), cqs[i])
		b.expectOn(cqs[i], received(uint64(i), 0))
		b.ok(cqs[i].Arm(false))
	}
}

// This is the trap that Wait hides: one event, one bounded poll, and sleep.
func cqArm(b *bench) {
	b.misuses(sim.CheckWaiters)
	channel := try(b.far.dev.CreateChannel()).on(b)
	b.far.cq = b.far.createCQ(uverbs.CQConfig{Channel: channel})
	near, far := b.rc()
	b.ok(b.far.cq.Arm(false))
	b.ok(b.far.cq.Arm(false))
	queued := b.fill(near, far, 0, 1)
	try(channel.Wait(b.ctx)).on(b)

	b.ok(b.far.cq.Arm(false))
	_, err := channel.Wait(b.briefly())
	b.refused(err, context.DeadlineExceeded)
	b.far.expect(queued...)
}

func cqWaitLosesNothing(b *bench) {
	const qps, each = 16, 4
	var senders []*uverbs.QP
	for range qps {
		near, far := b.connect(uverbs.QPConfig{Sends: each, Recvs: each})
		for range each {
			b.ok(far.Recv(0))
		}
		senders = append(senders, near)
	}
	posted := make(chan error, 1)
	go func() {
		var err error
		for i := range qps * each {
			err = errors.Join(err, senders[i%qps].Send(0, uverbs.Unsignaled))
			time.Sleep(time.Duration(i%5) * 500 * time.Nanosecond) // some land between a poll and the next arm
		}
		posted <- err
	}()
	var few [4]uverbs.Completion
	total := 0
	for total < qps*each {
		total += try(b.far.cq.Wait(b.ctx, few[:])).on(b)
	}
	b.ok(<-posted)
	equal(b, "the number of completions", total, qps*each)
}

func cqWaitCancelled(b *bench) {
	near, far := b.rc()
	ctx, cancel := context.WithCancel(b.ctx)
	time.AfterFunc(time.Millisecond, cancel)
	_, err := b.far.cq.Wait(ctx, make([]uverbs.Completion, 1))
	b.refused(err, context.Canceled)
	b.transfer(near, far, 8)
}

func cqTimestamps(b *bench) {
	cq, err := b.near.dev.CreateCQ(uverbs.CQConfig{Timestamps: true})
	if b.onRXE("has no clock") {
		b.refused(err, errors.ErrUnsupported, "timestamps")
		return
	}
	b.near.cq = try(cq, err).on(b)
	near, _ := b.rc()
	stamp := func() uint64 {
		b.ok(near.Write(1, 0, uverbs.Remote{}))
		return b.near.expect(written(1)).Timestamp
	}
	start, first := time.Now(), stamp()
	time.Sleep(moment)
	second, outer := stamp(), time.Since(start)
	if between := b.near.dev.Attrs().Elapsed(first, second); between < moment*9/10 || between > outer*11/10 {
		b.Errorf("the stamps are %v apart, want between %v and %v", between, moment, outer)
	}
}

func cqOverrun(b *bench) {
	b.misuses(sim.CheckCQDepth)
	cq := b.near.createCQ(uverbs.CQConfig{Depth: 5})
	b.near.cq = cq
	first, _ := b.rc()
	second, _ := b.rc()
	for i := range cq.Depth() + 2 {
		b.ok([]*uverbs.QP{first, second}[i%2].Write(1, uverbs.More, uverbs.Remote{}))
	}
	b.ok(errors.Join(first.Ring(), second.Ring()))
	b.near.expectEvent(uverbs.Event{Type: uverbs.EventCQError, CQ: cq})

	var err error
	for err == nil {
		_, err = cq.Wait(b.ctx, make([]uverbs.Completion, 4))
	}
	b.refused(err, uverbs.ErrOverrun, "overrun", "CQ ", fmt.Sprint(cq.Depth()))
	if !b.onRXE("leaves the QPs of a full CQ running") {
		for _, qp := range []*uverbs.QP{first, second} {
			b.ok(qp.Write(2, 0, uverbs.Remote{})) // an adapter may fail a QP only when it next needs the CQ
			b.expectState(qp, uverbs.QPError)
		}
	}
}
