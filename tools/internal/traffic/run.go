package traffic

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/doorbell-rdma/doorbell/uverbs"
)

// ErrStalled fails the flows that are left when nothing has completed for [Plan.Patience].
var ErrStalled = errors.New("nothing completed")

// Plan says when a run ends. With the zero value, it ends when every load is done.
type Plan struct {
	// Window, unless zero, makes the run timed. Messages count only in the window,
	// which opens after WarmUp. The loads go on for CoolDown after it.
	WarmUp, Window, CoolDown time.Duration
	// Abandon ends a timed run without waiting for the requests in flight.
	// The flows are then good only for closing.
	Abandon bool
	// Patience is how long to wait when nothing completes; for ever if zero.
	Patience time.Duration
	// PeerDone, unless nil, reports that the peer has sent all that it will. Patience is then short.
	PeerDone func() bool
}

// from returns the window and the end of a timed run, or zeros.
func (p Plan) from(start time.Time) (window Result, stop time.Time) {
	if p.Window <= 0 {
		return window, stop
	}
	window.Start = start.Add(p.WarmUp)
	window.End = window.Start.Add(p.Window)
	return window, window.End.Add(p.CoolDown)
}

// run is one call of [End.Run].
type run struct {
	waiter
	flows []*Flow
	busy  int       // flows that are running and have work left
	stop  time.Time // when the loads of a timed run end; zero once they have
	ended error     // the cause of the context, as of the last mark
}

// Run drives the loads of some of the end's flows until each is done or has failed. A
// failure is in the flow's Err, and does not stop the others. Run itself fails only
// if ctx ends or the CQ fails, and the results then hold what was done so far.
func (e *End) Run(ctx context.Context, plan Plan, flows ...*Flow) error {
	start := time.Now()
	e.running = append(e.running[:0], flows...) // so that the caller's list stays off the heap
	r := run{waiter: e.newWaiter(ctx, start, plan), flows: e.running}
	defer r.release()
	var window Result
	window, r.stop = plan.from(start)
	for _, f := range flows {
		f.Sent, f.Received = window, window
		f.prepare()
		f.receiver.expect(&f.Load)
		if plan.Window <= 0 && f.Load.Watch == nil { // only the first and the last reading matter
			const rarely = 256
			f.sender.every, f.receiver.every = max(f.sender.every, rarely), max(f.receiver.every, rarely)
		}
		f.Received.Completed = f.receiver.completed
		f.running = f.Err == nil
		r.recount(f)
	}
	for _, f := range flows {
		if f.running && f.sender.goal > 0 {
			f.sender.mark(&f.Sent, Mark{At: time.Now()}, plan.Window > 0)
			r.check(f, f.refill())
		}
	}
	err := r.loop()
	for _, f := range flows {
		r.settle(f)
	}
	return err
}

// loop is the hot path.
func (r *run) loop() error {
	e := r.end
	for r.busy > 0 {
		n, err := r.next(r.stop)
		if n == 0 {
			if err := r.idle(err); err != nil {
				return err
			}
			continue
		}
		for i := 0; i < n; i++ {
			c := &e.polled[i]
			f := e.flows[c.ID>>idFlowShift]
			switch {
			case f == nil || f.Err != nil:
			case c.Status != uverbs.Success:
				r.check(f, f.explain(*c))
			case c.ID&idReceive != 0:
				if err := f.receive(c); err != nil {
					r.check(f, err)
				} else if f.receiver.completed >= f.receiver.due {
					r.mark(f, &f.receiver.meter, &f.Received)
				}
			case f.running:
				// Completions of one flow that follow each other make room for one burst of posts.
				f.sender.completed += int64(c.ID & idCount)
				for ; i+1 < n && c.ID == e.polled[i+1].ID && e.polled[i+1].Status == uverbs.Success; i++ {
					f.sender.completed += int64(c.ID & idCount)
				}
				if err := f.refill(); err != nil {
					r.check(f, err)
				} else if f.sender.completed >= f.sender.due {
					r.mark(f, &f.sender.meter, &f.Sent)
				}
			}
		}
		if r.ended != nil {
			return r.ended
		}
	}
	return nil
}

// idle deals with what a wait found in the place of completions.
func (r *run) idle(err error) error {
	switch {
	case err == nil:
	case errors.Is(err, errDue):
		r.wrapUp()
	case errors.Is(err, ErrStalled):
		for _, f := range r.flows {
			if f.busy {
				r.check(f, fmt.Errorf("%w, with %d messages sent and %d received", err, f.sender.completed, f.receiver.completed))
			}
		}
	default:
		return err
	}
	return nil
}

// mark reads the clock. The queue has been filled first, so the adapter does not wait for that.
func (r *run) mark(f *Flow, m *meter, result *Result) {
	if !f.running || m.last.Completed >= m.goal {
		m.due = Endless
		return
	}
	now := Mark{At: time.Now(), Posted: f.sender.posted, Completed: m.completed}
	m.mark(result, now, r.plan.Window > 0)
	if f.Load.Watch != nil && (result == &f.Sent || f.Load.Count == 0) {
		f.Load.Watch(now)
	}
	r.recount(f)
	if !r.stop.IsZero() && !now.At.Before(r.stop) {
		r.wrapUp()
	}
	if r.ctx.Err() != nil {
		r.ended = context.Cause(r.ctx)
	}
}

// wrapUp ends the loads of a timed run.
func (r *run) wrapUp() {
	r.stop = time.Time{}
	for _, f := range r.flows {
		if r.plan.Abandon {
			r.settle(f)
		} else if f.running {
			f.sender.stop()
			r.catchUp(&f.receiver.meter, &f.Received)
			f.receiver.goal = f.receiver.completed
			r.recount(f)
		}
	}
}

// catchUp counts the messages that have completed since the clock was last read.
func (r *run) catchUp(m *meter, result *Result) {
	if m.completed > m.last.Completed && m.last.Completed < m.goal {
		m.mark(result, Mark{At: time.Now(), Completed: m.completed}, r.plan.Window > 0)
	}
}

// check takes a flow out of the run if err is not nil.
func (r *run) check(f *Flow, err error) {
	if err == nil {
		return
	}
	r.settle(f)
	f.Err = err
}

func (r *run) settle(f *Flow) {
	if f.running {
		r.catchUp(&f.sender.meter, &f.Sent)
		r.catchUp(&f.receiver.meter, &f.Received)
	}
	f.running = false
	r.recount(f)
}

// recount keeps the number of busy flows right.
func (r *run) recount(f *Flow) {
	was := f.busy
	f.busy = f.running && (f.sender.completed < f.sender.goal || f.receiver.completed < f.receiver.goal)
	switch {
	case f.busy && !was:
		r.busy++
	case was && !f.busy:
		r.busy--
	}
}
