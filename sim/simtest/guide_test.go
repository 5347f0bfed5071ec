package simtest_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/sim/simtest"
	"github.com/doorbell-rdma/doorbell/uverbs"
)

// The code of docs/testing.md.

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

type end struct {
	cq *uverbs.CQ
	qp *uverbs.QP
	mr *uverbs.MR
}

func connect(t testing.TB, fabric *sim.Fabric) (a, b end) {
	for i, e := range []*end{&a, &b} {
		dev := must(uverbs.Open(fabric.Host(i), ""))
		t.Cleanup(func() { dev.Close() })
		pd := must(dev.AllocPD())
		e.mr = must(pd.Register(make([]byte, 64), uverbs.RemoteWrite))
		e.cq = must(dev.CreateCQ(uverbs.CQConfig{}))
		e.qp = must(pd.CreateQP(uverbs.QPConfig{SendCQ: e.cq}))
	}
	check(t, a.qp.Connect(b.qp.Endpoint(), uverbs.ConnectConfig{}))
	check(t, b.qp.Connect(a.qp.Endpoint(), uverbs.ConnectConfig{}))
	return a, b
}

// wait returns the error of the next completion.
func (e end) wait(patience time.Duration) error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	var done [1]uverbs.Completion
	if _, err := e.cq.Wait(ctx, done[:]); err != nil {
		return err
	}
	return done[0].Err()
}

func TestWrite(t *testing.T) {
	a, b := connect(t, simtest.New(t))
	copy(a.mr.Bytes(), "hello")
	check(t, a.qp.Write(1, 0, b.mr.Remote(), a.mr.Slice(0, 5)))
	check(t, a.wait(time.Minute))
	if got := string(b.mr.Bytes()[:5]); got != "hello" {
		t.Errorf("the peer has %q", got)
	}
}

func TestCutCable(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fabric := simtest.New(t)
		a, b := connect(t, fabric)
		port := fabric.Host(0).Node().Port(1)
		simtest.Inject(t, fabric, sim.Cut(port))

		check(t, a.qp.Write(1, 0, b.mr.Remote(), a.mr.Slice(0, 5)))
		if err := a.wait(time.Minute); !errors.Is(err, uverbs.RetryExceeded) {
			t.Errorf("the write ended with %v", err)
		}
		if found, ok := fabric.Diagnose().Find(sim.CauseLinkDown); !ok || found.Port != port {
			t.Error("it failed for another reason")
		}
	})
}

func TestWritesSurviveLoss(t *testing.T) {
	simtest.Seeds(t, 50, sim.Config{}, func(t *testing.T, fabric *sim.Fabric) {
		a, b := connect(t, fabric)
		simtest.Inject(t, fabric, sim.Drop(sim.Packets{}).Rate(0.05))
		for range 20 {
			check(t, a.qp.Write(1, 0, b.mr.Remote(), a.mr.Slice(0, 64)))
			check(t, a.wait(time.Minute))
		}
	})
}

// The tests that the guide shows failing. Each runs in a process of its own.

func failNoReceive(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, _ := connect(t, simtest.New(t))
		check(t, a.qp.Send(1, 0, a.mr.Slice(0, 5))) // the peer posts no receive
		check(t, a.wait(time.Millisecond))
	})
}

func failEarlyReuse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := connect(t, simtest.New(t))
		check(t, a.qp.Write(1, 0, b.mr.Remote(), a.mr.Slice(0, 5)))
		copy(a.mr.Bytes(), "later") // the buffer is still the adapter's
		check(t, a.wait(time.Minute))
	})
}

func failFewRetries(t *testing.T) {
	simtest.Seeds(t, 50, sim.Config{}, func(t *testing.T, fabric *sim.Fabric) {
		a, b := connect(t, fabric)
		simtest.Inject(t, fabric, sim.Drop(sim.Packets{}).Rate(0.5))
		check(t, a.qp.Write(1, 0, b.mr.Remote(), a.mr.Slice(0, 64)))
		check(t, a.wait(time.Minute))
	})
}

func TestCheckTurnedOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fabric := simtest.New(t)
		fabric.SetChecks(sim.AllChecks &^ sim.CheckBuffers)
		a, b := connect(t, fabric)
		check(t, a.qp.Write(1, 0, b.mr.Remote(), a.mr.Slice(0, 5)))
		copy(a.mr.Bytes(), "later")
		check(t, a.wait(time.Minute))
	})
}
