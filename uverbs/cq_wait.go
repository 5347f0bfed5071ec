package uverbs

import (
	"context"
	"fmt"
	"sync/atomic"
	"syscall"
)

// waiter is a CQ's state for sleeping until an event.
type waiter struct {
	armed atomic.Bool // an event for the next completion of any kind is to come
	fired signal
	interrupter
}

// Wait moves completions to out and returns how many. If there are none, it
// sleeps until there are, ctx ends, or the CQ is closed or fails. It holds no
// thread and loses no wake-up.
func (cq *CQ) Wait(ctx context.Context, out []Completion) (int, error) {
	if len(out) == 0 {
		return 0, cq.fail("wait", fmt.Errorf("%w: no room for a completion", syscall.EINVAL))
	}
	for {
		n, err := cq.poll(out)
		switch {
		case n > 0 || err != nil:
		case ctx.Err() != nil:
			err = ctx.Err()
		case !cq.armed.Load():
			err = cq.arm(false) // and look again, for what landed in between
		default:
			err = cq.sleep(ctx)
		}
		if n > 0 || err != nil {
			return n, cq.fail("wait", err)
		}
	}
}

// sleep returns nil when there is reason to look again.
func (cq *CQ) sleep(ctx context.Context) error {
	child := cq.childOf(ctx)
	if cq.closed.Load() || cq.failure.Load() != nil {
		return nil
	}
	if err := cq.channel.await(child, cq.fired); err != nil && child.Err() == nil {
		return err
	}
	return nil
}

// Arm asks for one event on the CQ's [Channel] at the next completion or, with
// solicitedOnly, at the next solicited or failed one. Wait arms by itself.
func (cq *CQ) Arm(solicitedOnly bool) error { return cq.fail("arm", cq.arm(solicitedOnly)) }

func (cq *CQ) arm(solicitedOnly bool) error {
	if err := cq.dev.hold(&cq.object); err != nil {
		return err
	}
	defer cq.dev.unhold(&cq.object)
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
