package twohosts

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/doorbell-rdma/doorbell/tools/internal/perf/wire"
	"github.com/doorbell-rdma/doorbell/tools/internal/traffic"
	"github.com/doorbell-rdma/doorbell/uverbs"
)

func (e *end) measureBandwidth(ctx context.Context) error {
	stock, twoSided := e.channel.Stock(), e.op == uverbs.OpSend
	var last row
	for _, size := range e.sizes {
		if err := e.prime(ctx, size); err != nil {
			return err
		}
		if !stock || twoSided || e.both && !e.endless {
			if err := e.barrier(ctx); err != nil {
				return err
			}
		}
		if e.endless {
			return e.runEndlessly(ctx, size)
		}
		var err error
		if last, err = e.stream(ctx, size); err == nil {
			err = e.shareRow(ctx, last)
		}
		if err != nil {
			return err
		}
	}
	if !stock || twoSided || e.both {
		return nil
	}
	// perftest's server hears only of the last size.
	if _, err := e.swapKeyAfterRun(ctx); err != nil {
		return err
	}
	theirs, err := e.swapReport(ctx, last)
	if err == nil && !e.client() {
		e.add(theirs)
	}
	return err
}

// shareRow prints a size's row, with what the peer has to add.
func (e *end) shareRow(ctx context.Context, ours row) (err error) {
	stock, twoSided := e.channel.Stock(), e.op == uverbs.OpSend
	var theirs row
	switch {
	case !stock:
		theirs, err = wire.Swap(ctx, e.channel, ours)
	case e.both && twoSided && e.timed(): // perftest then counts its receives
		theirs = *ours.received
	case e.both:
		if e.all && !twoSided {
			_, err = e.swapKeyAfterRun(ctx)
		}
		if err == nil {
			theirs, err = e.swapReport(ctx, ours)
		}
	}
	if err != nil {
		return err
	}
	ours.Lost += theirs.Lost
	switch {
	case e.both:
		ours.Gbits, ours.PeakGbits, ours.Mpps = ours.Gbits+theirs.Gbits, ours.PeakGbits+theirs.PeakGbits, ours.Mpps+theirs.Mpps
		e.add(ours)
	case e.client() || twoSided:
		e.add(ours)
	case !stock:
		e.add(theirs)
	}
	if stock && twoSided && e.all {
		_, err = e.swapKeyAfterRun(ctx)
	}
	return err
}

// swapReport swaps rows with perftest. Its unit is unknown, so the rate is taken from the count of messages.
func (e *end) swapReport(ctx context.Context, r row) (row, error) {
	ctx, cancel := e.afterRun(ctx)
	defer cancel()
	got, err := e.channel.SwapReport(ctx, wire.Report{
		Size: uint64(r.Bytes), Iterations: uint64(r.Iterations), Peak: e.inUnit(r.PeakGbits), Average: e.inUnit(r.Gbits), Mpps: r.Mpps,
	})
	if err != nil || !e.isTarget() {
		return row{}, err
	}
	if got.Size != uint64(r.Bytes) {
		return row{}, fmt.Errorf("the ends disagree on -s or -a: %d bytes here, and %d at the peer", r.Bytes, got.Size)
	}
	theirs := row{Bytes: r.Bytes, Iterations: int64(got.Iterations), Mpps: got.Mpps, Gbits: got.Mpps * float64(r.Bytes) * 8 / 1e3}
	if got.Average > 0 && got.Mpps > 0 {
		theirs.PeakGbits, theirs.Seconds = theirs.Gbits*got.Peak/got.Average, float64(got.Iterations)/got.Mpps/1e6
	}
	return theirs, nil
}

// load gives each flow its part in moving count messages of a size.
func (e *end) load(size int, count int64) {
	for _, l := range e.lanes {
		l.in.Load, l.out.Load = traffic.Load{Size: size}, traffic.Load{Size: size}
		if e.sends() {
			l.out.Load = traffic.Load{
				Op: e.op, Size: size, Count: count, From: e.stepped(l.own, size),
				Depth: e.depth, Signal: e.signalEvery(size), Batch: e.batch, Inline: size <= e.inline,
			}
		}
		if e.op == uverbs.OpSend && e.isTarget() {
			l.in.Load.Expect = count
		}
	}
}

// drive runs the loads, and returns the sums of all flows.
func (e *end) drive(ctx context.Context, plan traffic.Plan) (sent, received traffic.Result, err error) {
	plan.Patience = e.timeout
	flows := e.flows()
	err = e.Run(ctx, plan, flows...)
	for _, f := range flows {
		sent, received = sent.With(f.Sent), received.With(f.Received)
		if err == nil || errors.Is(err, uverbs.Flushed) {
			err = cmp.Or(f.Err, err)
		}
	}
	return sent, received, err
}

// prime is --perform_warm_up.
func (e *end) prime(ctx context.Context, size int) error {
	if !e.warmUp || e.op == uverbs.OpSend || !e.sends() || e.verify {
		return nil
	}
	e.load(size, int64(e.depth))
	_, _, err := e.drive(ctx, traffic.Plan{})
	return err
}

// plan is when a run ends.
func (e *end) plan() traffic.Plan {
	if !e.timed() {
		return traffic.Plan{}
	}
	return traffic.Plan{WarmUp: e.margin, Window: e.duration - 2*e.margin, CoolDown: e.margin, Abandon: true}
}

// stream measures one size.
func (e *end) stream(ctx context.Context, size int) (row, error) {
	switch {
	case e.verify:
		return e.streamVerified(ctx, size)
	case !e.sends() && e.op == uverbs.OpSend:
		return e.receive(ctx, size)
	case !e.sends():
		return row{Bytes: size}, nil
	}
	e.load(size, e.count(size))
	peak := e.watchPeak()
	sent, received, err := e.drive(ctx, e.plan())
	r := e.rowOf(size, sent)
	r.received = new(e.rowOf(size, received))
	if !e.noPeak {
		r.PeakGbits = max(r.Gbits, peak.rate()*float64(size)*8/1e9)
	}
	if due := e.count(size) * int64(e.qps); errors.Is(err, traffic.ErrStalled) && !e.reliable() && e.both && sent.Completed == due {
		r.Lost, err = due-received.Completed, e.forgive()
	}
	return r, err
}

// forgive lets flows go on that have only waited in vain for messages.
func (e *end) forgive() error {
	for _, f := range e.flows() {
		if f.Err != nil && !errors.Is(f.Err, traffic.ErrStalled) {
			return f.Err
		}
		f.Err = nil
	}
	return nil
}

// receive is the server's part in a one-way test of sends.
func (e *end) receive(ctx context.Context, size int) (row, error) {
	count, plan := e.count(size), e.plan()
	plan.PeerDone = e.channel.Spoke
	e.load(size, count)
	_, received, err := e.drive(ctx, plan)
	if errors.Is(err, traffic.ErrStalled) && e.channel.Spoke() {
		err = e.forgive()
	}
	r := e.rowOf(size, received)
	if got := e.lanes[0].in.LastSize(); err == nil && e.lanes[0].in.Received.Completed > 0 && got != size {
		return r, fmt.Errorf("the ends disagree on -s or -a: %d bytes here, and %d at the peer", size, got)
	}
	if err != nil || e.timed() {
		return r, err
	}
	due, came := count*int64(e.qps), received.Completed
	if e.channel.Stock() {
		extra, err := e.drain(ctx, size)
		if came += extra; err != nil {
			return r, err
		}
	}
	if came > due || came < due && e.reliable() {
		return r, fmt.Errorf("the ends disagree on -n: this end expected %d messages, and %d came", due, came)
	}
	r.Lost = due - came
	return r, nil
}

// drain takes messages until the peer has finished. One with a higher -n would otherwise wait for ever for a receive.
func (e *end) drain(ctx context.Context, size int) (extra int64, _ error) {
	const glance = 5 * time.Millisecond
	for !e.channel.Spoke() {
		e.load(size, traffic.Endless)
		_, received, err := e.drive(ctx, traffic.Plan{Window: glance})
		if extra += received.Completed; err != nil {
			return extra, err
		}
	}
	return extra, nil
}

// runEndlessly prints a row for each -D, until something ends the run.
func (e *end) runEndlessly(ctx context.Context, size int) error {
	for e.verify {
		r, err := e.streamVerified(ctx, size)
		if err != nil {
			return err
		} else if e.sends() {
			e.add(r)
		}
	}
	if !e.sends() && e.op != uverbs.OpSend {
		<-ctx.Done()
		return context.Cause(ctx)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	e.load(size, traffic.Endless)
	flows, span := e.flows(), traffic.Result{Start: time.Now()}
	for _, f := range flows[:e.qps] {
		var counted int64
		f.Load.Watch = func(m traffic.Mark) {
			span.Messages, span.End, counted = span.Messages+float64(m.Completed-counted), m.At, m.Completed
			if span.Elapsed() < e.duration {
				return
			}
			e.add(e.rowOf(size, span))
			span = traffic.Result{Start: m.At}
			if i := slices.IndexFunc(flows, func(f *traffic.Flow) bool { return f.Err != nil }); i >= 0 {
				cancel(flows[i].Err)
			} else if e.writeErr != nil {
				cancel(e.writeErr)
			}
		}
	}
	_, _, err := e.drive(ctx, traffic.Plan{})
	return err
}
