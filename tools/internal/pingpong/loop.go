package pingpong

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/doorbell-rdma/doorbell/uverbs"
)

// tally counts an end's messages.
type tally struct{ posted, sent, received int }

// runLoop is the timed part. The client sends once on each lane; after that each
// end sends on a lane when its last send there has completed and an answer has come.
func (e *end) runLoop(ctx context.Context) error {
	var dog watchdog
	ctx, stop := dog.watch(ctx, e.timeout)
	defer stop()

	var s tally
	start := time.Now()
	if e.isClient() {
		for _, l := range e.lanes {
			if err := e.send(l, &s); err != nil {
				return err
			}
		}
	}
	completions := make([]uverbs.Completion, 2*e.qps)
	for s.received < e.iterations || s.sent < e.iterations {
		n, err := e.next(ctx, completions)
		if err != nil {
			if errors.Is(context.Cause(ctx), errSilent) {
				return e.silence(s)
			}
			return err
		}
		dog.feed()
		for i := range n {
			if err := e.completed(&completions[i], &s); err != nil {
				return err
			}
		}
	}
	e.result.finish(e.size, e.iterations, time.Since(start))
	return nil
}

// next returns at least one completion.
func (e *end) next(ctx context.Context, out []uverbs.Completion) (n int, err error) {
	for n == 0 && err == nil {
		switch err = ctx.Err(); {
		case err != nil:
		case e.events:
			n, err = e.cq.Wait(ctx, out)
		default:
			n, err = e.cq.Poll(out)
		}
	}
	return n, err
}

func (e *end) completed(c *uverbs.Completion, s *tally) error {
	l, id := e.byQPN[c.QPN], c.ID&(recvID|sendID)
	switch {
	case l == nil:
		return fmt.Errorf("a completion names QP %#06x, which is not ours", uint32(c.QPN))
	case c.Status != uverbs.Success:
		fmt.Fprintf(e.env.Stderr, "Failed status %v (%d) for wr_id %d\n", c.Status, uint8(c.Status), id)
		fmt.Fprint(e.env.Stderr, l.qp.FlightRecord(e.flightRecord))
		if c.Status == uverbs.RetryExceeded {
			return fmt.Errorf("%w\nretry exceeded, with %d of %d messages received and %d sent", l.qp.Explain(*c), s.received, e.iterations, s.sent)
		}
		return l.qp.Explain(*c)
	case id == sendID:
		s.sent++
	default:
		s.received++
		if e.timestamps {
			e.result.stamp(c.Timestamp)
		}
		if err := e.buffer.received(c); err != nil {
			return fmt.Errorf("message %d: %w", s.received, err)
		}
	}
	l.pending &^= id
	if l.pending != 0 {
		return nil
	}
	return e.send(l, s)
}

func (e *end) send(l *lane, s *tally) error {
	if s.posted == e.iterations {
		return nil
	}
	s.posted++
	l.pending = recvID | sendID
	return l.qp.Post(&l.send)
}

func (e *end) silence(s tally) error {
	cause := "it has stopped, or was given a lower -n"
	if e.transport == uverbs.UC || e.transport == uverbs.UD {
		cause = fmt.Sprintf("a message was lost, which %v does not repair; or the peer has stopped, or was given another -n, -s or -m", e.transport)
	}
	return fmt.Errorf("the peer was silent for %v, with %d of %d messages received and %d sent\n%s",
		e.timeout, s.received, e.iterations, s.sent, cause)
}
