package sim_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/sim/simtest"
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs"
)

// waysToWait each get nothing from a CQ.
var waysToWait = map[string]func(*testing.T, *uverbs.CQ){
	"until a deadline": func(t *testing.T, cq *uverbs.CQ) { (&peer{t: t, cq: cq}).waitsInVain(time.Millisecond) },
	"for ever": func(_ *testing.T, cq *uverbs.CQ) {
		go cq.Wait(context.Background(), make([]uverbs.Completion, 1)) //nolint:errcheck // it ends when the CQ is closed
		time.Sleep(time.Millisecond)
	},
	"by polling": func(t *testing.T, cq *uverbs.CQ) {
		for range 100 {
			if got(cq.Poll(make([]uverbs.Completion, 1))) > 0 {
				t.Fatal("a completion came")
			}
		}
	},
}

func TestWaitThatGetsNothingIsExplained(t *testing.T) {
	for _, tc := range []struct {
		name  string
		cause sim.Cause
		words string
		// mistake returns the CQ that the program waits on.
		mistake func(t *testing.T, a, b *simtest.Peer) *uverbs.CQ
	}{
		{"an unsignalled request", sim.CauseUnsignaled, "RDMA write of 8 bytes on RC QP 0x000100 succeeded", func(t *testing.T, a, b *simtest.Peer) *uverbs.CQ {
			check(t, a.QP.Write(1, uverbs.Unsignaled, b.MR.Remote(), a.MR.Slice(0, 8)))
			return a.CQ
		}},
		{"a CQ that no QP uses", sim.CauseWrongCQ, "since CQ 0x000400, made at", func(t *testing.T, a, b *simtest.Peer) *uverbs.CQ {
			check(t, a.QP.Write(1, 0, b.MR.Remote(), a.MR.Slice(0, 8)))
			return got(a.Device.CreateCQ(uverbs.CQConfig{}))
		}},
		{"the send CQ, for a receive", sim.CauseWrongCQ, "holds 1 and has the completions of RC QP 0x000101", func(t *testing.T, a, b *simtest.Peer) *uverbs.CQ {
			near := got(a.PD.CreateQP(uverbs.QPConfig{SendCQ: a.CQ, RecvCQ: got(a.Device.CreateCQ(uverbs.CQConfig{}))}))
			far := got(b.PD.CreateQP(uverbs.QPConfig{SendCQ: b.CQ}))
			simtest.Connect(t, near, far, uverbs.ConnectConfig{})
			check(t, errors.Join(near.Recv(1), far.Send(2, 0)))
			return a.CQ
		}},
	} {
		for way, wait := range waysToWait {
			t.Run(tc.name+"/"+way, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					f := simtest.New(t)
					a, b := simtest.Pair(t, f)
					wait(t, tc.mistake(t, a, b))
					for range 2 { // a test's log is written after its devices are closed
						found := blames(t, f, tc.cause, "host0: ", "got nothing", tc.words)
						if found.Outcome != sim.Stuck || !strings.Contains(found.CreatedAt, "diagnosis_wait_test.go") || len(f.Diagnose().Findings) != 1 {
							t.Errorf("the finding's fields are %#v, among:\n%v", found, f.Diagnose())
						}
						check(t, a.Device.Close())
					}
				})
			})
		}
	}
}

func TestWaitAtTheTargetOfAWrite(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := simtest.New(t)
		a, b := connectedPeers(t, f, uverbs.RC, uverbs.ConnectConfig{}, 8)
		check(t, a.qp.Write(1, 0, b.mr.Remote(), a.mr.Slice(0, 8)))
		b.waitsInVain(time.Millisecond)
		blames(t, f, sim.CauseWrongCQ, "host1: a wait on CQ", "only on its sender's CQ")
	})
}

func TestHealthyWaitsAreNoFinding(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := simtest.New(t)
		a, b := connectedPeers(t, f, uverbs.RC, uverbs.ConnectConfig{}, 8)
		// A wait times out, and a later request makes that good.
		check(t, a.qp.Write(1, uverbs.Unsignaled, b.mr.Remote(), a.mr.Slice(0, 8)))
		a.waitsInVain(time.Millisecond)
		check(t, a.qp.Write(2, 0, b.mr.Remote(), a.mr.Slice(0, 8)))
		a.next(uverbs.Success)
		nothingIsWrong(t, f)

		// A client waits for the answer to an unsignalled request.
		check(t, errors.Join(a.qp.Recv(3), b.qp.Recv(4), a.qp.Send(5, uverbs.Unsignaled)))
		waysToWait["for ever"](t, a.cq)
		check(t, a.dev.Close())
		nothingIsWrong(t, f)
	})
}

// Another goroutine might have been about to poll, so it is no misuse.
func TestShortSleepOnCompletionsIsStillAFinding(t *testing.T) {
	misusesOf(t, sim.AllChecks, func(s suspect) {
		channel, _, send := s.onChannel(1)
		send(2)
		s.sleepsOut(channel, time.Millisecond)
		if found := blames(s.T, s.fabric, sim.CauseAsleep, "holds 2"); found.Outcome != sim.Stuck {
			s.Errorf("the waiter is %q", found.Outcome)
		}
	})
}

func TestFindingNamesTheAdapterOfAHostWithSeveral(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := simtest.NewWith(t, sim.Config{Topology: got(topo.Generate("rail:2x4"))})
		from, to := got(f.FindHost("gpu0 mlx5_2")), got(f.FindHost("gpu1 mlx5_2"))
		a, b := simtest.NewPeer(t, from, simtest.PeerConfig{}), simtest.NewPeer(t, to, simtest.PeerConfig{})
		simtest.Connect(t, a.QP, b.QP, uverbs.ConnectConfig{})
		simtest.Inject(t, f, sim.RemoveDevice(to))
		time.Sleep(sweepTime)
		check(t, a.QP.Write(1, 0, b.MR.Remote(), a.MR.Slice(0, 8)))
		simtest.Wait(t, a.CQ)
		if found := blames(t, f, sim.CauseNoRoute, "gpu0 mlx5_2: ", "adapter of gpu1 mlx5_2 failed"); found.Host != "gpu0" || found.Device != "mlx5_2" {
			t.Errorf("the finding's fields are %#v", found)
		}
	})
}
