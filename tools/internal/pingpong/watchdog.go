package pingpong

import (
	"context"
	"errors"
	"sync/atomic"
	"time"
)

var errSilent = errors.New("nothing completed")

// watchdog ends a context when the data path stops feeding it. Feeding is one
// store, and reads no clock.
type watchdog struct{ fed atomic.Bool }

func (w *watchdog) feed() { w.fed.Store(true) }

// watch returns a context whose cause is errSilent after timeout without food.
func (w *watchdog) watch(ctx context.Context, timeout time.Duration) (_ context.Context, stop func()) {
	const looks = 8
	ctx, cancel := context.WithCancelCause(ctx)
	go func() {
		tick := time.NewTicker(timeout/looks + 1)
		defer tick.Stop()
		for hungry := 0; hungry < looks; hungry++ {
			select {
			case <-ctx.Done():
				return
			case <-tick.C:
				if w.fed.Swap(false) {
					hungry = -1
				}
			}
		}
		cancel(errSilent)
	}()
	return ctx, func() { cancel(nil) }
}
