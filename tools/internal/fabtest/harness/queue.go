package harness

import (
	"context"
	"runtime"

	"github.com/doorbell-rdma/doorbell/uverbs"
)

// Queue is a CQ, and the means to wait on it.
type Queue struct {
	CQ      *uverbs.CQ
	Channel *uverbs.Channel // with FD and Waitset

	t    *T
	done [16]uverbs.Completion
}

// A request's ID says whose it is: an inbox's or a sender's number, then a slot or a sequence number.
const (
	idRecv  = 1 << 63
	idOwner = 48
	idCount = 1<<idOwner - 1
)

// newQueue creates a CQ for the test's method of waiting.
func (t *T) newQueue(depth int) *Queue {
	q := &Queue{t: t}
	switch {
	case t.Method == FD:
		q.Channel = Must(t.Dev.CreateChannel())(t)
	case t.Method == Waitset && t.waitset == nil:
		t.waitset = Must(t.Dev.CreateChannel())(t)
		fallthrough
	case t.Method == Waitset:
		q.Channel = t.waitset
	}
	q.CQ = Must(t.Dev.CreateCQ(uverbs.CQConfig{Depth: depth, Channel: q.Channel}))(t)
	return q
}

// advance waits for at least one completion, and passes each to its owner.
func (q *Queue) advance() { q.dispatch(Must(q.wait(q.t.Context, q.done[:]))(q.t)) }

// wait is [uverbs.CQ.Wait] by the test's method.
func (q *Queue) wait(ctx context.Context, out []uverbs.Completion) (n int, err error) {
	t := q.t
	if t.Method == Sread {
		n, err = q.CQ.Wait(ctx, out)
	}
	for armed := false; n == 0 && err == nil; armed = q.Channel != nil && !armed {
		if n, err = q.CQ.Poll(out); n > 0 || err != nil {
			break
		}
		switch err = ctx.Err(); {
		case err != nil:
		case t.Method == Yield:
			runtime.Gosched()
		case q.Channel == nil:
		case !armed:
			err = q.CQ.Arm(false)
		default:
			// In a wait set this may be another CQ's event. That one is polled when it is next needed.
			_, err = q.Channel.Wait(ctx)
		}
	}
	t.noteProgress(n)
	return n, err
}

func (t *T) noteProgress(completions int) {
	if completions > 0 && !t.progress.Load() {
		t.progress.Store(true)
	}
}

// Poll passes on the completions that are there, and reports whether there were any.
func (q *Queue) Poll() bool {
	n, err := q.CQ.Poll(q.done[:])
	q.t.Check(err)
	q.t.noteProgress(n)
	q.dispatch(n)
	return n > 0
}

// Drain passes on completions until there are none.
func (q *Queue) Drain() {
	for more := true; more; {
		more = q.Poll()
	}
}

func (q *Queue) dispatch(n int) {
	t := q.t
	for i := range q.done[:n] {
		c := &q.done[i]
		if c.Status != uverbs.Success {
			t.explain(*c)
		}
		if owner := c.ID &^ idRecv >> idOwner; c.ID&idRecv != 0 {
			t.inboxes[owner].arrive(c)
		} else {
			t.senders[owner].completed = c.ID & idCount
		}
	}
}

// explain fails the test. A flushed receive is only a symptom, so a failed send is looked for first.
func (t *T) explain(c uverbs.Completion) {
	for _, e := range t.senders {
		if e.QP == nil || e.QP.Number() != c.QPN {
			continue
		}
		if c.ID&idRecv != 0 && c.Status == uverbs.Flushed && e.Sends != e.Inbox.Queue {
			e.Sends.Drain()
		}
		c.ID &= idCount
		t.Check(e.QP.Explain(c))
	}
	t.Check(c.Err())
}
