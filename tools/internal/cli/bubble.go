package cli

import (
	"context"
	"flag"
	"testing"
	"testing/synctest"
	"time"
)

// lastBubble runs f in a synctest bubble, in a process that is no test.
//
// Only a *testing.T opens a bubble, and only testing.Main makes one. Main would
// print PASS and exit, so its test never returns. A process can do this once.
func lastBubble(f func()) {
	_ = flag.CommandLine.Parse(nil) // or Main would parse our arguments as its own
	done, never := make(chan struct{}), make(chan struct{})
	test := func(t *testing.T) {
		synctest.Test(t, func(*testing.T) {
			f()
			close(done)
			<-never
		})
	}
	matchAll := func(_, _ string) (bool, error) { return true, nil }
	go testing.Main(matchAll, []testing.InternalTest{{Name: "doorbell", F: test}}, nil, nil)
	<-done
}

// interruptPeriod is how often, in virtual time, a bubble looks for Ctrl-C.
const interruptPeriod = time.Millisecond

// inVirtualTime calls run in a bubble, with a context that follows outer.
// Cancelling a bubble's context from outside it is fatal, so a goroutine inside
// watches for outer to end.
func inVirtualTime(outer context.Context, bubble func(func()), run func(context.Context) error) (err error) {
	bubble(func() {
		ctx, cancel := context.WithCancel(context.Background())
		defer cancel()
		go func() {
			defer cancel()
			tick := time.NewTicker(interruptPeriod)
			defer tick.Stop()
			for outer.Err() == nil {
				select {
				case <-tick.C:
				case <-ctx.Done():
					return
				}
			}
		}()
		err = run(ctx)
	})
	return err
}
