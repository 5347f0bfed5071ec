package uverbs

import (
	"context"
	"sync"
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
type turn chan struct{}

func newTurn() turn { return make(turn, 1) }

func (t turn) try() bool {
	select {
	case t <- struct{}{}:
		return true
	default:
		return false
	}
}

func (t turn) take(ctx context.Context) error {
	if t.try() { // a free turn wins over a context that has ended
		return nil
	}
	select {
	case t <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (t turn) give() { <-t }
