package harness

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"syscall"
	"time"
)

// Test is a function that runs on both ends.
type Test struct {
	Name, Summary string
	// Types and Operations are those that the test can use, the default first.
	Types      []EndpointType
	Operations []Operation
	Benchmark  bool
	// Run is nil for a test that has no meaning in verbs; Summary then says why.
	Run func(*T)
}

// NotRunError says why a test does not apply. It is no failure.
type NotRunError string

func (e NotRunError) Error() string { return string(e) }

func timeoutError(d time.Duration) error {
	return fmt.Errorf("%v timeout expired: %w", d, syscall.ETIMEDOUT)
}

// verdict is how a test ended at one end.
type verdict struct {
	NotRun  bool   `json:"notrun,omitempty"`
	Failure string `json:"failure,omitempty"`
}

func verdictOf(err error) *verdict {
	if err == nil {
		return &verdict{}
	}
	_, notRun := errors.AsType[NotRunError](err)
	return &verdict{NotRun: notRun, Failure: fmt.Sprintf("%.1000s", err)}
}

func (v *verdict) err() error {
	switch {
	case v.NotRun:
		return NotRunError(v.Failure)
	case v.Failure != "":
		return fmt.Errorf("the peer failed: %s: %w", v.Failure, syscall.ECONNABORTED)
	}
	return nil
}

// Run runs a test, and returns nil if it passed at both ends. What the test
// prints goes to out, and each measurement to report.
func (s *Session) Run(ctx context.Context, test Test, out io.Writer, report func(Result)) error {
	if s.broken != nil {
		return s.broken
	}
	t := &T{Options: s.options, Client: s.options.Server != "", Host: s.host, Out: out, session: s, report: report, values: make(chan []byte, 8)}
	t.Context, t.cancel = context.WithCancelCause(ctx)
	defer t.cancel(nil)

	finished, peer := make(chan struct{}), make(chan error)
	go func() { peer <- s.supervise(ctx, t, finished) }()
	err := t.run(test)
	_ = s.send(message{Verdict: verdictOf(err)}) // if the peer has gone, supervise hears of it
	close(finished)
	// Nothing is closed until the peer has finished too: it may still need an acknowledgement sent again.
	return cmp.Or(err, <-peer, t.cleanUp())
}

// supervise serves the control connection during one test, and stops the test
// if the peer fails or neither end makes progress. It returns the peer's verdict.
func (s *Session) supervise(ctx context.Context, t *T, finished <-chan struct{}) (peerErr error) {
	const ticksPerTimeout = 4
	tick := time.NewTicker(max(s.options.Timeout/ticksPerTimeout, 1))
	defer tick.Stop()
	in, quiet := s.in, 0
	giveUp := func(err error) {
		s.broken, peerErr, in = err, err, nil
		t.cancel(err)
	}
	for interrupted := ctx.Done(); in != nil || finished != nil; {
		select {
		case <-finished:
			finished = nil
		case <-interrupted:
			interrupted = nil
			giveUp(context.Cause(ctx))
		case <-tick.C:
			if quiet++; t.progress.Swap(false) {
				quiet = 0
				_ = s.send(message{Beat: true})
			}
			if quiet == ticksPerTimeout {
				t.cancel(timeoutError(s.options.Timeout))
			} else if quiet > ticksPerTimeout && in != nil {
				giveUp(timeoutError(s.options.Timeout))
			}
		case m, ok := <-in:
			switch quiet = 0; {
			case !ok:
				giveUp(s.readErr)
			case m.Verdict != nil:
				if in, peerErr = nil, m.Verdict.err(); peerErr != nil {
					t.cancel(peerErr)
				}
			case m.Value != nil && len(t.values) == cap(t.values):
				giveUp(fmt.Errorf("the peer is out of step: %w", syscall.EPROTO))
			case m.Value != nil:
				t.values <- m.Value
			}
		}
	}
	return peerErr
}
