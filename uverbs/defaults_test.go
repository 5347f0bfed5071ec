package uverbs_test

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/sim/simtest"
	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
)

func TestRequestsStayInsideTheirRemote(t *testing.T) {
	a, b := simtest.Pair(t, simtest.New(t))
	whole, eight := b.MR.Remote(), a.MR.Slice(0, 8)
	part := whole
	part.Len = 100 // the adapter would allow more
	var pasted uverbs.Remote
	check(t, pasted.UnmarshalText(try(part.At(100).MarshalText())(t)))

	for _, r := range []uverbs.Remote{part.At(93), part.At(100), part.At(101), part.At(-1), part.At(200).At(8), part.At(50).At(43), pasted} {
		for _, err := range []error{
			a.QP.Write(1, 0, r, eight), a.QP.Read(1, 0, r, eight), a.QP.Write(1, 0, r, a.MR.Slice(0, 4), a.MR.Slice(4, 8)),
			a.QP.Post(&uverbs.Work{Op: uverbs.OpWriteImm, Remote: r, Inline: [][]byte{make([]byte, 8)}}),
			a.QP.Post(&uverbs.Work{Op: uverbs.OpFetchAdd, Remote: r, Buffers: []uverbs.Buffer{eight}}),
		} {
			wantError(t, err, uverbs.ErrInvalidWork, "8 bytes", "end of its Remote")
		}
	}
	byHand := uverbs.Remote{Addr: whole.Addr, Key: whole.Key}
	for _, r := range []uverbs.Remote{part.At(92), byHand, byHand.At(1000)} {
		check(t, a.QP.Write(1, 0, r, eight))
		check(t, simtest.Wait(t, a.CQ).Err())
	}
	check(t, a.QP.Write(1, 0, part.At(100)))
	check(t, simtest.Wait(t, a.CQ).Err())
}

func TestAtomicsAreRefusedOnADeviceWithNone(t *testing.T) {
	a, b := simtest.Pair(t, simtest.NewWith(t, sim.Config{Kind: sim.HostKind{NoAtomics: true}}))
	for _, op := range []uverbs.Op{uverbs.OpFetchAdd, uverbs.OpCompareSwap} {
		err := a.QP.Post(&uverbs.Work{Op: op, Remote: b.MR.Remote(), Buffers: []uverbs.Buffer{a.MR.Slice(0, 8)}})
		wantError(t, err, uverbs.ErrInvalidWork, "no atomics")
		wantError(t, err, errors.ErrUnsupported)
	}
}

// hostLikeLinux has no Idle hook, so Poll reads the ring with no lock, as it does on an adapter.
type hostLikeLinux struct{ host.Host }

type fileLikeLinux struct{ host.File }

func (h hostLikeLinux) Open(path string) (host.File, error) {
	f, err := h.Host.Open(path)
	return fileLikeLinux{f}, err
}

func (f fileLikeLinux) Hooks() host.Hooks {
	hooks := f.File.Hooks()
	hooks.Idle = nil
	return hooks
}

func TestAwaitSendsNeedsNoPollFromAnOwnerThatTakesNoLock(t *testing.T) {
	for _, flags := range []uverbs.Flags{0, uverbs.Unsignaled} {
		for _, want := range []error{nil, uverbs.RemoteAccessError} {
			f := simtest.New(t)
			a, b := simtest.NewPeer(t, hostLikeLinux{f.Host(0)}, simtest.PeerConfig{}), simtest.NewPeer(t, f.Host(1), simtest.PeerConfig{})
			simtest.Connect(t, a.QP, b.QP, uverbs.ConnectConfig{})
			try(a.CQ.Poll(make([]uverbs.Completion, 1)))(t)
			a.QP.OnFailure(func(error) {})
			last := b.MR.Remote()
			if want != nil {
				last.Key++
			}
			check(t, a.QP.Write(1, 0, b.MR.Remote(), a.MR.Slice(0, 8)))
			check(t, a.QP.Write(2, flags, last, a.MR.Slice(0, 8)))
			ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
			err := a.QP.AwaitSends(ctx)
			cancel()
			if first := simtest.Wait(t, a.CQ); !errors.Is(err, want) || first.ID != 1 {
				t.Errorf("with flags %v, AwaitSends = %v and the CQ gave %v; want %v", flags, err, first, want)
			}
		}
	}
}

func flushedQP(t *testing.T, p *simtest.Peer, recvs int) *uverbs.QP {
	qp := try(p.PD.CreateQP(uverbs.QPConfig{SendCQ: p.CQ, Sends: 1, Recvs: recvs}))(t)
	for id := range uint64(recvs) {
		check(t, qp.Recv(id))
	}
	check(t, qp.Flush())
	return qp
}

func TestCQGrowsUnderAPollerThatTakesNoLock(t *testing.T) {
	const qps, each = 40, 128
	p := simtest.NewPeer(t, hostLikeLinux{simtest.New(t).Host(0)}, simtest.PeerConfig{})
	var group sync.WaitGroup
	defer group.Wait()
	group.Go(func() {
		var out [16]uverbs.Completion
		next := map[uint32]uint64{}
		for total := 0; total < qps*each && !t.Failed(); runtime.Gosched() {
			n, err := p.CQ.Poll(out[:])
			if err != nil {
				t.Error(err)
			}
			for _, c := range out[:n] {
				if c.ID != next[uint32(c.QPN)] {
					t.Errorf("QP %v gave the completion %d out of order", c.QPN, c.ID)
				}
				next[uint32(c.QPN)]++
			}
			total += n
		}
	})
	for range qps {
		flushedQP(t, p, each)
	}
	if depth := p.CQ.Depth(); depth < qps*each {
		t.Errorf("the CQ holds %d completions, and its QPs %d", depth, qps*each)
	}
}

func TestClosedQPsDoNotFillACQWhoseOwnerTakesNoLock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := simtest.NewPeer(t, hostLikeLinux{simtest.New(t).Host(0)}, simtest.PeerConfig{CQ: uverbs.CQConfig{Depth: 10}})
		out := make([]uverbs.Completion, 16)
		try(p.CQ.Poll(out))(t)
		for i := range 30 {
			if i%15 == 0 {
				flushedQP(t, p, 1)
			}
			qp := flushedQP(t, p, 8)
			time.Sleep(time.Millisecond)
			check(t, qp.Close())
		}
		if n := try(p.CQ.Poll(out))(t); n != 2 {
			t.Errorf("got %v, want the completions of the two open QPs", out[:n])
		}
	})
}

func TestCQGrowsInFewStepsAndReusesItsRoom(t *testing.T) {
	p := simtest.NewPeer(t, simtest.New(t).Host(0), simtest.PeerConfig{})
	create := func() *uverbs.QP {
		return try(p.PD.CreateQP(uverbs.QPConfig{SendCQ: p.CQ, Sends: 4, Recvs: 4, Manual: true}))(t)
	}
	for range 200 {
		check(t, create().Close())
	}
	if depth := p.CQ.Depth(); depth != 511 {
		t.Errorf("closed QPs have grown the CQ to %d", depth)
	}
	depths := map[int]bool{}
	for range 2000 {
		create()
		depths[p.CQ.Depth()] = true
	}
	if len(depths) != 6 || !depths[16383] {
		t.Errorf("the CQ had the depths %v, want 511 doubled five times", depths)
	}
}

func TestEventsThatMatterOutlastAFlood(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const flood, cqTag = 30000, 3 // the PD and the channel come first
		h := eventfulHost{events: make(chan abi.AsyncEventDesc, 64)}
		e := newEnd(h)
		defer e.dev.Close()
		h.events <- abi.AsyncEventDesc{EventType: uint32(uverbs.EventPortError), Element: 1}
		h.events <- abi.AsyncEventDesc{EventType: uint32(uverbs.EventCQError), Element: cqTag}
		h.events <- abi.AsyncEventDesc{EventType: uint32(uverbs.EventDeviceFatal)}
		for range flood {
			h.events <- abi.AsyncEventDesc{EventType: uint32(uverbs.EventGIDChange), Element: 1}
		}
		synctest.Wait()
		for _, want := range []uverbs.Event{{Type: uverbs.EventPortError, Port: 1}, {Type: uverbs.EventCQError, CQ: e.cq}, {Type: uverbs.EventDeviceFatal}} {
			if got := try(e.dev.NextEvent(t.Context()))(t); got != want {
				t.Errorf("got %v, want %v", got, want)
			}
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		kept := 0
		for failure(e.dev.NextEvent(ctx)) == nil {
			kept++
		}
		if kept < 4096 || kept > flood/3 {
			t.Errorf("%d repeats of one event were kept", kept)
		}
	})
}

// countedContext counts the looks that a waiter takes at it, and ends a waiter that spins.
type countedContext struct {
	context.Context
	looks *atomic.Int32
}

func (c countedContext) Err() error {
	if c.looks.Add(1) > 100 {
		return errors.New("the waiter spins")
	}
	return c.Context.Err()
}

func TestTwoWaitersSleepAndShare(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := simtest.Pair(t, simtest.New(t))
		channel := try(a.Device.CreateChannel())(t)
		var group sync.WaitGroup
		var ids atomic.Uint64
		for range 2 {
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			group.Go(func() {
				var c [1]uverbs.Completion
				wantError(t, failure(b.CQ.Wait(countedContext{ctx, new(atomic.Int32)}, c[:])), nil)
				ids.Add(c[0].ID)
			})
			group.Go(func() {
				wantError(t, failure(channel.Wait(countedContext{ctx, new(atomic.Int32)})), context.DeadlineExceeded)
			})
		}
		time.Sleep(time.Second)
		check(t, errors.Join(b.QP.Recv(1), b.QP.Recv(2), a.QP.Send(0, uverbs.Unsignaled), a.QP.Send(0, uverbs.Unsignaled)))
		group.Wait()
		if ids.Load() != 3 {
			t.Errorf("the waiters' IDs add up to %d, want 1+2", ids.Load())
		}
	})
}

func TestQueryTellsOfAFailureThatNobodyPolls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := simtest.Pair(t, simtest.New(t))
		failed := make(chan error, 1)
		a.QP.OnFailure(func(err error) { failed <- err })
		check(t, errors.Join(b.QP.Recv(1), a.QP.Send(1, uverbs.Unsignaled)))
		simtest.Wait(t, b.CQ)
		time.Sleep(time.Second)
		check(t, b.QP.Close())
		check(t, a.QP.AwaitSends(t.Context())) // only its own probe is lost
		wantError(t, <-failed, uverbs.RetryExceeded)

		c, d := simtest.Pair(t, simtest.New(t))
		c.QP.OnFailure(func(err error) { failed <- err })
		check(t, errors.Join(d.QP.Close(), c.QP.Send(1, 0)))
		time.Sleep(time.Minute)
		try(c.QP.Query())(t)
		wantError(t, <-failed, uverbs.RetryExceeded)
		wantError(t, simtest.Wait(t, c.CQ).Err(), uverbs.RetryExceeded)
	})
}

func TestAwaitSendsAndOnFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := simtest.Pair(t, simtest.New(t))
		failed := make(chan error, 2)
		a.QP.OnFailure(func(err error) { failed <- err })
		check(t, errors.Join(b.QP.Recv(1), b.QP.Recv(2), a.QP.Send(1, 0), a.QP.Send(2, uverbs.Unsignaled|uverbs.More)))
		check(t, a.QP.AwaitSends(t.Context()))
		out := make([]uverbs.Completion, 4)
		if sent, received := try(a.CQ.Poll(out))(t), try(b.CQ.Poll(out[1:]))(t); sent != 1 || received != 2 || out[0].ID != 1 {
			t.Errorf("%d sends and %d receives completed, want 1 and 2: %v", sent, received, out)
		}

		check(t, errors.Join(a.QP.Recv(5), a.QP.Write(3, uverbs.Unsignaled, uverbs.Remote{Addr: 1, Key: 1}, a.MR.Slice(0, 8))))
		wantError(t, a.QP.AwaitSends(t.Context()), uverbs.RemoteAccessError)
		wantError(t, <-failed, uverbs.RemoteAccessError)

		ended := errors.New("ended")
		time.AfterFunc(time.Second, func() { a.CQ.EndWith(a.QP, ended) })
		total := 0
		for {
			n, err := a.CQ.Wait(t.Context(), out)
			total += n
			if err != nil {
				wantError(t, err, ended)
				break
			}
		}
		if total != 2 || len(failed) > 0 {
			t.Errorf("got %d completions and %d more failures, want 2 and 0", total, len(failed))
		}
	})
}
