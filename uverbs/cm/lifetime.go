package cm

import (
	"context"
	"time"
)

// lifetime follows an id's events until one ends it.
type lifetime struct {
	alive   context.Context // its cause is why it ended
	end     context.CancelCauseFunc
	watched chan struct{} // closed once the watcher has done
}

// watch starts the watcher, which ends the lifetime with what wait returns and then calls after.
func (l *lifetime) watch(wait func() error, after func()) {
	l.alive, l.end = context.WithCancelCause(context.Background())
	l.watched = make(chan struct{})
	go func() {
		defer close(l.watched)
		l.end(wait())
		after()
	}()
}

// sleep reports whether the time has passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
