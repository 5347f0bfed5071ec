package uverbs

import (
	"context"
	"sync"
	"sync/atomic"
)

// interrupter ends a wait on a file for a reason that the file knows nothing of:
// a CQ has been closed, or has failed. The waiter sleeps on a child of its
// context, which is kept from call to call so that waiting allocates nothing.
type interrupter struct {
	mu     sync.Mutex
	parent <-chan struct{}
	child  context.Context
	cancel context.CancelFunc
}

// childOf returns the context to sleep on. The caller looks for the reasons after it, and before it sleeps.
func (in *interrupter) childOf(ctx context.Context) context.Context {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.child == nil || in.parent != ctx.Done() || in.child.Err() != nil {
		if in.cancel != nil {
			in.cancel()
		}
		in.parent = ctx.Done()
		in.child, in.cancel = context.WithCancel(ctx)
	}
	return in.child
}

func (in *interrupter) interrupt() {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.cancel != nil {
		in.cancel()
	}
}

// turn lets one waiter at a time use an interrupter. Two would each cancel the
// other's child context, and spin.
// It is a mutex whose wait a context can end. A channel alone would do, but is slower.
type turn struct {
	state atomic.Int32
	freed signal
}

const (
	turnFree int32 = iota
	turnHeld
	turnWanted // held, and whoever gives it back must raise freed
)

func newTurn() turn { return turn{freed: newSignal()} }

// take waits for the turn until ctx ends or instead, which may be nil, is raised. It reports whether it got the turn.
func (t *turn) take(ctx context.Context, instead signal) (bool, error) {
	if t.state.CompareAndSwap(turnFree, turnHeld) { // a free turn wins over a context that has ended
		return true, nil
	}
	for t.state.Swap(turnWanted) != turnFree {
		select {
		case <-t.freed:
		case <-instead:
			return false, nil
		case <-ctx.Done():
			return false, ctx.Err()
		}
	}
	return true, nil
}

func (t *turn) give() {
	if t.state.Swap(turnFree) == turnWanted {
		t.freed.raise()
	}
}
