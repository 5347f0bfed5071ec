package harness

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"syscall"
	"time"

	"github.com/doorbell-rdma/doorbell/uverbs"
)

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
	peerErr := <-peer
	if errors.Is(peerErr, errPeerGone) && (errors.Is(err, uverbs.RetryExceeded) || errors.Is(err, uverbs.Flushed)) {
		err = peerErr // a QP notices first, since the control connection tries to resume
	}
	return cmp.Or(err, peerErr, t.cleanUp())
}

// supervise serves the control connection during one test, and stops the test
// if the peer fails or neither end makes progress. It returns the peer's verdict.
func (s *Session) supervise(ctx context.Context, t *T, finished <-chan struct{}) (peerErr error) {
	// The end with the shorter timeout must hear of the other's progress in time.
	const ticksPerTimeout = 20
	period := max(min(s.options.Timeout, s.peerTimeout)/ticksPerTimeout, time.Millisecond)
	if !t.Client {
		period++ // or in virtual time it would tick just as the client's beat arrives, and race with it
	}
	tick := time.NewTicker(period)
	defer tick.Stop()
	in, progressed, expired := s.in, time.Now(), false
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
			switch {
			case t.progress.Swap(false):
				progressed, expired = time.Now(), false
				_ = s.send(message{Beat: true})
			case time.Since(progressed) < s.options.Timeout:
			case !expired: // a peer that is alive has one more tick to give its verdict
				expired = true
				t.cancel(timeoutError(s.options.Timeout))
			case in != nil:
				giveUp(timeoutError(s.options.Timeout))
			}
		case m, ok := <-in:
			progressed, expired = time.Now(), false
			switch {
			case !ok:
				giveUp(s.readErr)
			case m.Verdict != nil:
				in, peerErr = nil, m.Verdict.err()
				if peerErr != nil {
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
