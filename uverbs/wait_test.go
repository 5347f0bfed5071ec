package uverbs_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/uverbs"
)

// The CQs of a device share one event file, so waiters must pass each other's events on.
func TestManyWaitersShareOneChannel(t *testing.T) {
	a, b := pairOn(t, sim.Config{})
	var group sync.WaitGroup
	for i := range 8 {
		var qps [2]*uverbs.QP
		var cqs [2]*uverbs.CQ
		for side, e := range []*end{a, b} {
			cqs[side] = try(e.dev.CreateCQ(uverbs.CQConfig{}))(t)
			qps[side] = try(e.qp.PD().CreateQP(uverbs.QPConfig{SendCQ: cqs[side]}))(t)
		}
		for side, qp := range qps {
			check(t, errors.Join(qp.Connect(qps[1-side].Endpoint(), uverbs.ConnectConfig{}), qp.Recv(0)))
		}
		for side, qp := range qps {
			group.Go(func() { volley(t, qp, cqs[side], side == 0, 50*(i+1)) })
		}
	}
	group.Wait()
}

func volley(t *testing.T, qp *uverbs.QP, cq *uverbs.CQ, serves bool, rounds int) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	done := make([]uverbs.Completion, 1)
	var err error
	for i := 0; i < rounds && err == nil; i++ {
		if serves {
			err = qp.Send(0, 0)
		}
		for done[0].Op = 0; err == nil && done[0].Op != uverbs.OpRecv; {
			_, err = cq.Wait(ctx, done)
		}
		if err = errors.Join(err, qp.Recv(0)); !serves {
			err = errors.Join(err, qp.Send(0, 0))
		}
	}
	if err != nil {
		t.Error(err)
	}
}

func TestAWaiterThatLeavesHandsTheFileOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := pairOn(t, sim.Config{})
		check(t, errors.Join(a.qp.Connect(b.qp.Endpoint(), uverbs.ConnectConfig{}), b.qp.Connect(a.qp.Endpoint(), uverbs.ConnectConfig{})))
		timed, closed := try(b.dev.CreateCQ(uverbs.CQConfig{}))(t), try(b.dev.CreateCQ(uverbs.CQConfig{}))(t)
		short, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()

		var group sync.WaitGroup
		for _, w := range []struct {
			cq   *uverbs.CQ
			ctx  context.Context
			want error
		}{{timed, short, context.DeadlineExceeded}, {closed, t.Context(), uverbs.ErrClosed}, {b.cq, t.Context(), nil}} {
			group.Go(func() { wantError(t, failure(w.cq.Wait(w.ctx, make([]uverbs.Completion, 1))), w.want) })
			synctest.Wait()
		}
		time.Sleep(2 * time.Second)
		check(t, closed.Close())
		synctest.Wait()
		check(t, errors.Join(b.qp.Recv(1), a.qp.Send(2, 0)))
		group.Wait()
	})
}

func TestCloseTakesDependentsFirst(t *testing.T) {
	a, _ := pairOn(t, sim.Config{})
	check(t, errors.Join(a.cq.Close(), a.cq.Close()))
	wantError(t, a.qp.Recv(1), uverbs.ErrClosed, "QP")
	wantError(t, failure(a.qp.PD().CreateQP(uverbs.QPConfig{SendCQ: a.cq})), uverbs.ErrClosed, "the CQ is closed")
	if left := try(a.dev.Host().Resources("mlx5_0"))(t); left["qp"] != 0 || left["cq"] != 0 || left["mr"] != 1 {
		t.Errorf("the kernel still has %v, want only the PD and its MR", left)
	}
}
