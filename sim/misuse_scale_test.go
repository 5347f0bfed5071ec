package sim_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/sim/simtest"
	"github.com/doorbell-rdma/doorbell/uverbs"
)

// crowd gives two peers more connections, each with CQs of its own. Every one has
// a receive posted, and leaves a completion in a CQ that nobody polls.
func crowd(t testing.TB, a, b *simtest.Peer, connections int) {
	for range connections {
		var ends [2]*uverbs.QP
		for i, p := range []*simtest.Peer{a, b} {
			cq := got(p.Device.CreateCQ(uverbs.CQConfig{Depth: 4}))
			ends[i] = got(p.PD.CreateQP(uverbs.QPConfig{SendCQ: cq, Sends: 1, Recvs: 1}))
			check(t, ends[i].Recv(0, p.MR.Slice(64, 128)))
		}
		simtest.Connect(t, ends[0], ends[1], uverbs.ConnectConfig{})
		check(t, ends[0].Write(0, 0, b.MR.Remote().At(128), a.MR.Slice(0, 8)))
	}
	time.Sleep(10 * time.Millisecond)
}

// roundTrip sends a message each way, and sleeps for every completion.
func roundTrip(ctx context.Context, a, b *simtest.Peer) (err error) {
	for _, ends := range [][2]*simtest.Peer{{a, b}, {b, a}} {
		from, to := ends[0], ends[1]
		err = errors.Join(err, to.QP.Recv(0, to.MR.Slice(0, 8)), from.QP.Send(0, 0, from.MR.Slice(0, 8)))
		for _, cq := range []*uverbs.CQ{to.CQ, from.CQ} {
			var done [1]uverbs.Completion
			_, waitErr := cq.Wait(ctx, done[:])
			err = errors.Join(err, waitErr, done[0].Err())
		}
	}
	return err
}

func TestChecksCostTheSameAtAnyNumberOfConnections(t *testing.T) {
	cost := func(connections int) (looks uint64) {
		synctest.Test(t, func(t *testing.T) {
			f := simtest.New(t)
			a, b := simtest.Pair(t, f)
			crowd(t, a, b, connections)
			for range 2 { // the first time catches up with the crowd
				before := f.Looks()
				check(t, roundTrip(t.Context(), a, b))
				(&peer{t: t, cq: a.CQ}).waitsInVain(time.Minute)
				check(t, got(a.PD.Register(make([]byte, 8), 0)).Close())
				check(t, got(a.Device.CreateCQ(uverbs.CQConfig{})).Close())
				looks = f.Looks() - before
			}
		})
		return looks
	}
	if few, many := cost(2), cost(300); few == 0 || many != few {
		t.Errorf("the checks read memory %d times beside 2 connections, and %d times beside 300", few, many)
	}
}

func BenchmarkChecks(b *testing.B) {
	for _, connections := range []int{0, 10_000} {
		for _, checks := range []sim.Checks{0, sim.AllChecks} {
			b.Run(fmt.Sprintf("connections=%d/on=%v", connections, checks != 0), func(b *testing.B) {
				f := simtest.New(b)
				f.SetChecks(checks)
				near, far := simtest.Pair(b, f)
				crowd(b, near, far, connections)
				for b.Loop() {
					if err := roundTrip(b.Context(), near, far); err != nil {
						b.Fatal(err)
					}
				}
			})
		}
	}
}
