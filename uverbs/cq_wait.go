package uverbs

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/doorbell-rdma/doorbell/uverbs/internal/provider"
)

// waiter is a CQ's state for sleeping until an event.
type waiter struct {
	armed atomic.Bool // an event for the next completion of any kind is to come
	fired signal
	turn  turn // held by the one waiter that sleeps on the channel
	end   atomic.Pointer[ending]
	interrupter
}

// ending is the argument of EndWith.
type ending struct {
	qp  *QP
	err error
}

// Wait moves completions to out and returns how many. If there are none, it
// sleeps until there are, ctx ends, or the CQ is closed or fails. It holds no
// thread and loses no wake-up.
func (cq *CQ) Wait(ctx context.Context, out []Completion) (int, error) {
	if len(out) == 0 {
		return 0, cq.fail("wait", fmt.Errorf("%w: no room for a completion", syscall.EINVAL))
	}
	if n, err := cq.poll(out, false); n > 0 || err != nil {
		return n, cq.fail("wait", err)
	}
	if _, err := cq.turn.take(ctx, nil); err != nil {
		return 0, cq.fail("wait", err)
	}
	defer cq.turn.give()
	for pause := time.Microsecond; ; {
		end := cq.end.Load()
		ended := end != nil && !end.qp.flushing() // before the poll, which then sees all that was flushed
		n, err := cq.poll(out, false)
		switch {
		case n > 0 || err != nil:
		case ended:
			err = end.err
		case ctx.Err() != nil:
			err = ctx.Err()
		case !cq.armed.Load():
			err = cq.arm(false) // and look again, for what landed in between
			if errors.Is(err, provider.ErrNoEvents) {
				time.Sleep(pause)
				pause, err = min(2*pause, time.Millisecond), nil
			}
		default:
			err = cq.sleep(ctx, end)
		}
		if n > 0 || err != nil {
			return n, cq.fail("wait", err)
		}
	}
}

// EndWith makes Wait fail with err, where it would otherwise sleep, once qp has
// no more requests to flush. It is for the CQ of a connection that has ended.
func (cq *CQ) EndWith(qp *QP, err error) {
	cq.end.CompareAndSwap(nil, &ending{qp, err})
	cq.interrupt()
}

func (qp *QP) flushing() bool {
	pending := qp.queue.Pending()
	return qp.state.Load() != stateClosed && (pending.Recvs || pending.Sends)
}

// flushLimit is how long an ended CQ waits for a flush. rxe never flushes a
// receive that was posted after its QP failed.
const flushLimit = 100 * time.Millisecond

// sleep returns nil when there is reason to look again.
func (cq *CQ) sleep(ctx context.Context, end *ending) error {
	if end != nil {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, flushLimit, end.err)
		defer cancel()
	}
	child := cq.childOf(ctx)
	if cq.closed.Load() || cq.failure.Load() != nil || cq.end.Load() != end {
		return nil
	}
	if cq.channel.watched.Load() {
		cq.channel.rouse(cq) // so that this goroutine reads its own event, and the host sees who waits
	}
	switch err := cq.channel.await(child, cq.fired); {
	case err != nil && child.Err() == nil:
		return err
	case err != nil && end != nil && errors.Is(context.Cause(ctx), end.err):
		return end.err
	}
	return nil
}

// Arm asks for one event on the CQ's [Channel] at the next completion or, with
// solicitedOnly, at the next solicited or failed one. Wait arms by itself,
// and another goroutine may call Arm meanwhile.
func (cq *CQ) Arm(solicitedOnly bool) error { return cq.fail("arm", cq.arm(solicitedOnly)) }

func (cq *CQ) arm(solicitedOnly bool) error {
	if err := cq.dev.hold(&cq.object); err != nil {
		return err
	}
	defer cq.dev.unhold(&cq.object)
	cq.mu.Lock()
	defer cq.mu.Unlock()
	if solicitedOnly && cq.armed.Load() {
		return nil // an event for any completion is to come, and a waiter may count on it
	}
	cq.armed.Store(!solicitedOnly)
	err := cq.queue.Arm(solicitedOnly)
	if err != nil {
		cq.armed.Store(false)
	}
	return err
}

// notified takes an event from whichever waiter read it. The provider counts it
// before armed falls, so that the next Arm carries the new count.
func (cq *CQ) notified() {
	cq.queue.Notified()
	cq.armed.Store(false)
	cq.fired.raise()
	cq.channel.list(cq)
}
