package traffic

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/doorbell-rdma/doorbell/uverbs"
)

// Rally is one message at a time, to and fro. Out's load says what is sent, and how often.
//
// What uses up a receive is answered by its like. A plain write is answered by a write, and each end watches
// the last byte, which counts the messages from 1. A read or an atomic is its own answer.
type Rally struct {
	Out, In *Flow  // the same flow, except with XRC
	Answers bool   // the peer goes first
	Landing []byte // where the peer's writes land

	// These may be nil. Before precedes the n-th post, and After follows the n-th arrival.
	Before func(n int64)
	After  func(n int64) error
	// Trip is given the time from each post to the next, but for the first, which
	// includes the peer's start. It and the clock run while the message is on its way.
	Trip func(time.Duration)
}

// rally is one call of [End.Rally].
type rally struct {
	Rally
	waiter
	stop   time.Time
	posted time.Time // when the last message was

	virtual bool          // the clock stands still while this end spins
	waits   int           // for a write
	soonest time.Duration // the shortest of them
}

// Rally plays a rally. Its result counts round trips.
func (e *End) Rally(ctx context.Context, plan Plan, config Rally) (Result, error) {
	start := time.Now()
	r := rally{Rally: config, waiter: e.newWaiter(ctx, start, plan), posted: start, soonest: math.MaxInt64}
	defer r.release()
	var result Result
	result, r.stop = plan.from(start)
	r.Out.prepare()
	r.In.receiver.expect(&Load{})
	err := r.play(&result)
	r.In.receiver.goal = r.In.receiver.completed
	switch {
	case errors.Is(err, errDue):
		return result, nil
	case errors.Is(err, ErrStalled):
		err = fmt.Errorf("%w, after %d round trips", err, result.Completed)
	}
	return result, err
}

func (r *rally) play(result *Result) error {
	load, timed := &r.Out.Load, !r.stop.IsZero()
	for n := range load.Count {
		if r.Answers {
			if err := r.await(n); err != nil {
				return err
			}
		}
		if err := r.post(n); err != nil {
			return err
		}
		last := r.posted
		r.posted = time.Now()
		if !timed && n <= 1 {
			result.Start = r.posted
		}
		if !timed {
			result.End = r.posted
		}
		if n > 1 && !r.posted.Before(result.Start) && !r.posted.After(result.End) {
			result.Messages++
			if r.Trip != nil {
				r.Trip(r.posted.Sub(last))
			}
		}
		if timed && !r.posted.Before(r.stop) {
			return errDue
		}
		// A peer that always answers in time leaves no idle moment in which to look.
		if r.ctx.Err() != nil {
			return context.Cause(r.ctx)
		}
		if err := r.until(&r.Out.sender.completed, n+1); err != nil {
			return err
		}
		if !r.Answers {
			if err := r.await(n); err != nil {
				return err
			}
		}
		result.Completed++
	}
	return nil
}

func (r *rally) post(n int64) error {
	load, s := &r.Out.Load, &r.Out.sender
	if r.Before != nil {
		r.Before(n)
	}
	if load.Op == uverbs.OpWrite {
		s.bytes[load.Size-1] = byte(n + 1)
	}
	s.goal = n + 1
	return r.Out.refill()
}

// await returns once the peer's n-th message is here.
func (r *rally) await(n int64) (err error) {
	switch load := &r.Out.Load; load.Op {
	case uverbs.OpSend, uverbs.OpSendImm, uverbs.OpWriteImm:
		err = r.until(&r.In.receiver.completed, n+1)
	case uverbs.OpWrite:
		err = r.watch(&r.Landing[load.Size-1], byte(n+1))
	}
	if err != nil || r.After == nil {
		return err
	}
	return r.After(n)
}

// until takes completions until a count has reached its goal.
func (r *rally) until(count *int64, goal int64) error {
	for *count < goal {
		n, err := r.next(r.stop)
		for i := 0; i < n && err == nil; i++ {
			c := &r.end.polled[i]
			switch f := r.end.flows[c.ID>>idFlowShift]; {
			case f == nil:
			case c.Status != uverbs.Success:
				err = f.explain(*c)
			case c.ID&idReceive != 0:
				err = f.receive(c)
			default:
				f.sender.completed++
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// watch waits for a byte that the peer writes, of which no completion tells.
func (r *rally) watch(at *byte, want byte) error {
	const spinsPerLook = 1 << 12
	var looked time.Time
	for spins := 1; peek(at) != want; spins++ {
		if !r.virtual && !r.drowsy && spins%spinsPerLook != 0 {
			continue
		}
		now := time.Now()
		if r.virtual, looked = r.virtual || now.Equal(looked), now; r.virtual || r.drowsy {
			r.nod(now.Sub(r.posted))
		}
		if err := r.look(r.stop); err != nil && peek(at) != want {
			return err
		}
	}
	r.fed, r.drowsy = true, false
	if r.waits++; r.virtual && r.waits > 1 { // the first follows no post at the end that answers
		r.soonest = min(r.soonest, time.Since(r.posted))
	}
	return nil
}

// nod lets time pass, in steps that are small beside the wait so far.
// Once a few answers in virtual time have shown how soon one can come, the first step leads almost there.
func (r *rally) nod(waited time.Duration) {
	const steps, trusted = 512, 4
	step := waited/steps + 1
	if r.waits >= trusted && r.soonest != math.MaxInt64 {
		step = max(step, r.soonest-r.soonest/128-waited)
	}
	time.Sleep(step)
}

// Observe goes before a look at bytes that the peer has written, where no completion has told of
// them. It polls for nothing, which orders the look after the simulator's writes for the race detector.
func (e *End) Observe() { _, _ = e.CQ.Poll(nil) } // a failed CQ shows in the next real poll

// peek reads memory that an adapter writes. The call keeps the compiler from reading it only once.
//
//go:noinline
//go:norace
func peek(at *byte) byte { return *at }
