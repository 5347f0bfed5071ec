package traffic

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// errDue says that the time which a wait was given has come.
var errDue = errors.New("due")

// drowsyAfter is how long an end spins with nothing to show for it.
const drowsyAfter = 10 * time.Millisecond

// stragglers is how long messages may still come once the peer is done.
const stragglers = 100 * time.Millisecond

// waiter takes an end's completions. It reads the clock only when there are none.
type waiter struct {
	end  *End
	ctx  context.Context
	plan Plan

	fed    bool      // something has completed since fedAt
	fedAt  time.Time // when that was last seen
	empty  uint      // polls that found nothing
	drowsy bool      // they have for so long that waking from a sleep costs nothing beside it

	nap    context.Context // ends a sleep when it is time to look
	cancel context.CancelFunc
}

func (e *End) newWaiter(ctx context.Context, now time.Time, plan Plan) waiter {
	return waiter{end: e, ctx: ctx, plan: plan, fedAt: now}
}

func (w *waiter) release() {
	if w.cancel != nil {
		w.cancel()
	}
	w.nap, w.cancel = nil, nil
}

// next moves completions to End.polled. With none it may return nil, errDue if
// the time until has come, ErrStalled, or why there will be no more. until may be zero.
func (w *waiter) next(until time.Time) (int, error) {
	if w.end.Wait != nil || w.drowsy {
		return w.sleep(until)
	}
	n, err := w.end.CQ.Poll(w.end.polled[:])
	if n > 0 || err != nil {
		w.fed = true
		return n, err
	}
	const pollsPerLook = 16
	if w.empty++; w.empty%pollsPerLook != 0 {
		return 0, nil
	}
	return 0, w.look(until)
}

func (w *waiter) sleep(until time.Time) (int, error) {
	if w.nap == nil {
		const looksPerPatience = 8
		w.nap = w.ctx
		wake := until
		period := w.plan.Patience / looksPerPatience
		if w.plan.PeerDone != nil {
			period = stragglers
		}
		if soon := time.Now().Add(period); period > 0 && (until.IsZero() || soon.Before(until)) {
			wake = soon
		}
		if !wake.IsZero() {
			w.nap, w.cancel = context.WithDeadline(w.ctx, wake)
		}
	}
	wait := w.end.Wait
	if wait == nil {
		wait = w.end.CQ.Wait
	}
	n, err := wait(w.nap, w.end.polled[:])
	if n > 0 || w.nap.Err() == nil {
		w.fed, w.drowsy = true, false
		return n, err
	}
	w.release()
	return 0, w.look(until)
}

func (w *waiter) look(until time.Time) error {
	if w.ctx.Err() != nil {
		return context.Cause(w.ctx)
	}
	now := time.Now()
	if w.fed {
		w.fed, w.fedAt = false, now
	}
	w.drowsy = now.Sub(w.fedAt) >= drowsyAfter
	if w.plan.PeerDone != nil && w.plan.PeerDone() {
		w.plan.PeerDone, w.plan.Patience, w.fedAt = nil, stragglers, now
	}
	switch {
	case !until.IsZero() && !now.Before(until):
		return errDue
	case w.plan.Patience > 0 && now.Sub(w.fedAt) >= w.plan.Patience:
		return fmt.Errorf("%w for %v", ErrStalled, w.plan.Patience)
	}
	return nil
}
