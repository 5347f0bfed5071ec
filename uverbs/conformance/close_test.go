package conformance_test

import (
	"cmp"
	"errors"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/doorbell-rdma/doorbell/uverbs"
)

// Every case also ends with a check that Close left nothing behind.
var closeCases = []testCase{
	{"close/takes children along, and may be repeated", closeChildren},
	{"close/wakes waiters, with events unread and sends stuck", closeWakes},
	{"close/a QP leaves its CQ to the others", closeSharedCQ},
}

var racingCases = []testCase{
	{"close/races with a QP's work", closeRacing(func(_ *side, qp *uverbs.QP) io.Closer { return qp })},
	{"close/races with a CQ's work", closeRacing(func(s *side, _ *uverbs.QP) io.Closer { return s.cq })},
	{"close/races with a PD's work", closeRacing(func(s *side, _ *uverbs.QP) io.Closer { return s.pd })},
	{"close/races with a device's work", closeRacing(func(s *side, _ *uverbs.QP) io.Closer { return s.dev })},
}

func closeChildren(b *bench) {
	_, qp, window := b.window(uverbs.RemoteRead)
	s := b.far
	srq := try(s.pd.CreateSRQ(uverbs.SRQConfig{})).on(b)
	b.ok(s.pd.Close())
	_, registering := s.pd.Register(s.memory, 0)
	_, querying := qp.Query()
	for _, err := range []error{registering, querying, qp.Send(1, 0), qp.Recv(1), qp.Ring(), srq.Recv(1), srq.SetLimit(1)} {
		b.refused(err, uverbs.ErrClosed)
	}

	b.ok(s.dev.Close())
	_, polling := s.cq.Poll(make([]uverbs.Completion, 1))
	_, allocating := s.dev.AllocPD()
	for _, err := range []error{polling, allocating, s.cq.Arm(false), s.cq.Resize(9)} {
		b.refused(err, uverbs.ErrClosed)
	}
	for _, closed := range []io.Closer{qp, window, srq, s.mr, s.cq, s.pd, s.dev} {
		b.ok(closed.Close())
	}
}

func closeWakes(b *bench) {
	s := b.near
	idle := s.cq
	unread, waitedOn := try(s.dev.CreateChannel()).on(b), try(s.dev.CreateChannel()).on(b)
	s.cq = s.createCQ(uverbs.CQConfig{Channel: unread})
	near, _ := b.rc()
	b.ok(s.cq.Arm(false))
	b.ok(near.Write(1, 0, uverbs.Remote{}))
	b.ok(near.Send(2, 0)) // far has no receive

	var waiters sync.WaitGroup
	var ended [3]error
	waiters.Go(func() { _, ended[0] = idle.Wait(b.ctx, make([]uverbs.Completion, 1)) })
	waiters.Go(func() { _, ended[1] = waitedOn.Wait(b.ctx) })
	waiters.Go(func() {
		for ended[2] == nil {
			_, ended[2] = s.dev.NextEvent(b.ctx)
		}
	})
	time.Sleep(moment)
	b.ok(s.dev.Close())
	waiters.Wait()
	for _, err := range ended {
		b.refused(err, uverbs.ErrClosed)
	}
}

func closeSharedCQ(b *bench) {
	nearClosed, farClosed := b.rc()
	near, far := b.rc()
	b.fill(nearClosed, farClosed, 100, 2)
	want := b.fill(near, far, 0, 2)
	b.fill(nearClosed, farClosed, 100, 1)
	b.ok(farClosed.Close())
	nearNew, farNew := b.rc() // which may get the same number
	want = append(want, b.fill(nearNew, farNew, 10, 1)...)
	for len(want) > 0 {
		if c := b.take(b.far.cq, 1)[0]; c.ID < 100 { // the closed QP's may or may not come
			equal(b, "the completion", outcomeOf(c), want[0])
			want = want[1:]
		}
	}
}

// closeRacing closes an object twice at once, while goroutines post sends, post
// receives, poll, wait and query. Each must get on until it is told of the Close.
func closeRacing(choose func(*side, *uverbs.QP) io.Closer) func(*bench) {
	return func(b *bench) {
		for round := range 3 {
			s := b.open(place{host: b.near.dev.Host(), device: b.near.dev.Name(), port: b.near.port.Port}, 1)
			receives := s.createCQ(uverbs.CQConfig{})
			// The QP is its own peer, so that both of its queues move.
			qp := s.createQP(uverbs.QPConfig{RecvCQ: receives, Sends: 8, Recvs: 8})
			send := func() error { return qp.Send(1, 0, s.slice(0, 100)) }
			if qp.Service().Datagram {
				to := b.destination(qp, qp)
				send = func() error { return qp.SendTo(1, 0, to, s.slice(0, 100)) }
			} else {
				b.ok(qp.Connect(qp.Endpoint(), uverbs.ConnectConfig{}))
			}

			var racers sync.WaitGroup
			moving := make(chan struct{})
			started := sync.OnceFunc(func() { close(moving) })
			race := func(call func() error) {
				racers.Go(func() {
					defer started()
					b.untilClosed(call)
				})
			}
			var polled, awaited [4]uverbs.Completion
			total := 0
			sends, recvs := unpolled{qp: qp}, unpolled{qp: qp}
			race(func() error { return sends.post(send) })
			race(func() error { return recvs.post(func() error { return qp.Recv(2, s.slice(100, 100)) }) })
			race(func() error { _, err := qp.Query(); return err })
			race(func() error { n, err := s.cq.Poll(polled[:]); sends.count.Add(-int64(n)); return err })
			race(func() error {
				n, err := receives.Wait(b.ctx, awaited[:])
				recvs.count.Add(-int64(n))
				total += n
				if total > 3*round {
					started()
				}
				return err
			})

			<-moving
			var closers sync.WaitGroup
			var closed [2]error
			for i := range closed {
				closers.Go(func() { closed[i] = choose(s, qp).Close() })
			}
			closers.Wait()
			b.ok(errors.Join(closed[0], closed[1], s.dev.Close()))
			racers.Wait()
		}
	}
}

// unpolled keeps a poster from overrunning its CQ while the poller has no processor.
// A full queue does that on mlx5, but rxe frees a slot as soon as its request ends.
type unpolled struct {
	qp    *uverbs.QP
	count atomic.Int64
}

func (u *unpolled) post(call func() error) error {
	const most = 64 // more than a queue holds, and less than a CQ does
	if u.count.Load() >= most {
		_, err := u.qp.Query() // which hears of the Close
		return cmp.Or(err, uverbs.ErrQueueFull)
	}
	err := call()
	if err == nil {
		u.count.Add(1)
	}
	return err
}

func (b *bench) untilClosed(call func() error) {
	for calls := 1; ; calls++ {
		switch err := call(); {
		case errors.Is(err, uverbs.ErrClosed):
			return
		case err != nil && !errors.Is(err, uverbs.ErrQueueFull), b.ctx.Err() != nil:
			b.Errorf("a call that raced with Close: %v", errors.Join(err, b.ctx.Err()))
			return
		case err != nil || calls%16 == 0:
			time.Sleep(time.Microsecond) // so that virtual time passes
		}
	}
}
