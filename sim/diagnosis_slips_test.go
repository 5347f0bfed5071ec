package sim_test

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/sim/simtest"
	"github.com/doorbell-rdma/doorbell/uverbs"
)

func TestForgottenDoorbell(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := simtest.New(t)
		a, b := connectedPeers(t, f, uverbs.RC, uverbs.ConnectConfig{}, 8)
		for range 3 * a.qp.Capacity().Sends { // what earlier laps left in the ring is no request
			nothingIsWrong(t, f)
			check(t, a.qp.Write(1, uverbs.More, b.mr.Remote(), a.mr.Slice(0, 8)))
			a.waitsInVain(time.Millisecond)
			if found := blames(t, f, sim.CauseNoDoorbell, "RDMA write", "Ring"); found.Outcome != sim.Stuck || found.QPN != a.qp.Number() {
				t.Fatalf("the finding's fields are %#v", found)
			}
			check(t, a.qp.Ring())
			a.next(uverbs.Success)
		}
		check(t, a.qp.Send(1, uverbs.More, a.mr.Slice(0, 8)))
		check(t, a.qp.Close())
		blames(t, f, sim.CauseNoDoorbell, "send", "when its QP was stopped")
	})
}

func TestOnlyWQEsFromAfterAResetAwaitADoorbell(t *testing.T) {
	f := simtest.New(t)
	a, b := connectedPeers(t, f, uverbs.RC, uverbs.ConnectConfig{}, 8)
	check(t, a.qp.Write(1, 0, b.mr.Remote(), a.mr.Slice(0, 8)))
	a.next(uverbs.Success)
	check(t, a.qp.Reset())
	check(t, a.qp.Connect(b.qp.Endpoint(), uverbs.ConnectConfig{}))
	nothingIsWrong(t, f)
	check(t, a.qp.Write(2, uverbs.More, b.mr.Remote(), a.mr.Slice(0, 8)))
	blames(t, f, sim.CauseNoDoorbell)
}

// It is for the race detector.
func TestDiagnoseWhileAProgramPosts(t *testing.T) {
	f := simtest.New(t)
	a, b := connectedPeers(t, f, uverbs.RC, uverbs.ConnectConfig{}, 8)
	posted := make(chan error)
	go func() { posted <- a.qp.Write(1, uverbs.More, b.mr.Remote(), a.mr.Slice(0, 8)) }()
	f.Diagnose()
	check(t, <-posted)
	blames(t, f, sim.CauseNoDoorbell)
}

func TestAddressThatMissesItsRegionByFar(t *testing.T) {
	for words, target := range map[string]func(a, b *peer) uverbs.Remote{
		"of a region on host0, and not on host1": func(a, _ *peer) uverbs.Remote { return a.mr.Remote() },
		"that address is of a region on host0": func(a, b *peer) uverbs.Remote {
			return uverbs.Remote{Addr: a.mr.Remote().Addr, Key: b.mr.Remote().Key}
		},
		"and not from 0": func(_, b *peer) uverbs.Remote {
			remote := b.mr.Remote()
			remote.Addr = 8
			return remote
		},
	} {
		f := simtest.New(t)
		a, b := newPeer(t, f.Host(0), uverbs.QPConfig{}, 100), newPeer(t, f.Host(1), uverbs.QPConfig{}, 100)
		connect(t, a.qp, b.qp, uverbs.ConnectConfig{})
		check(t, a.qp.Write(1, 0, target(a, b), a.mr.Slice(0, 8)))
		a.next(uverbs.RemoteAccessError)
		cause := sim.CauseOutOfRange
		if strings.Contains(words, "not on host1") {
			cause = sim.CauseUnknownKey
		}
		blames(t, f, cause, words)
	}
}

func TestErrorsAndTheFabricGiveQueuesOneName(t *testing.T) {
	f := simtest.New(t)
	p := newPeer(t, f.Host(0), uverbs.QPConfig{}, 8)
	srq := got(p.pd.CreateSRQ(uverbs.SRQConfig{}))
	open := map[string]bool{}
	for _, leak := range f.Leaks() {
		open[leak.Object] = true
	}
	if !open["completion channel"] {
		t.Errorf("no completion channel is among %v", open)
	}
	for _, err := range []error{p.cq.Resize(-1), srq.SetLimit(-1)} {
		if name, _, _ := strings.Cut(strings.TrimPrefix(err.Error(), "mlx5_0 "), ":"); !open[name] {
			t.Errorf("%q names none of %v", err, open)
		}
	}
}

func TestSRQOfAnotherXRCDomainIsBlamedAndNoKey(t *testing.T) {
	onBench(t, "pair", func(t *testing.T, f bench) {
		a, b := newPeer(t, f.Host(0), uverbs.QPConfig{Type: uverbs.XRCSend}, 8), newPeer(t, f.Host(1), uverbs.QPConfig{}, 8)
		connect(t, a.qp, got(got(b.dev.OpenXRCDomain(nil)).CreateTarget(uverbs.QPConfig{})), uverbs.ConnectConfig{})
		foreign := got(b.pd.CreateSRQ(uverbs.SRQConfig{Recvs: 4, Domain: got(b.dev.OpenXRCDomain(nil)), CQ: b.cq}))
		check(t, a.qp.Post(&uverbs.Work{Op: uverbs.OpSend, SRQ: foreign.Number()}))
		a.next(uverbs.RemoteInvalidRequest)
		blames(t, f.Fabric, sim.CauseInvalidRequest, "of host1, the request names an SRQ")
	})
}
