package twohosts

import (
	"context"
	"errors"

	"github.com/doorbell-rdma/doorbell/tools/internal/perf/wire"
	"github.com/doorbell-rdma/doorbell/tools/internal/traffic"
	"github.com/doorbell-rdma/doorbell/uverbs"
)

func (e *end) measureLatency(ctx context.Context) error {
	stock := e.channel.Stock()
	for _, size := range e.sizes {
		if !stock || e.op == uverbs.OpSend {
			if _, err := e.swapKeyAfterRun(ctx); err != nil {
				return err
			}
		}
		var r row
		var err error
		if e.sends() {
			r, err = e.rally(ctx, size)
		}
		if err == nil && !stock {
			var theirs row
			if theirs, err = wire.Swap(ctx, e.channel, r); !e.sends() {
				r = theirs
			}
		}
		if err != nil {
			return err
		}
		if r.Latency != nil {
			e.add(r)
		}
	}
	return nil
}

// rally measures one size. In a test of writes the server goes first.
func (e *end) rally(ctx context.Context, size int) (row, error) {
	l, trips, plan := e.lanes[0], traffic.NewLatencies(), e.plan()
	e.load(size, e.count(size))
	l.out.Load.Signal = 1
	rally := traffic.Rally{Out: l.out, In: l.in, Answers: e.client() == (e.op == uverbs.OpWrite), Landing: l.open.Bytes(0, size), Trip: trips.Add}
	if e.verify {
		e.verifyRally(&rally, size)
	}
	plan.Patience = e.timeout
	result, err := e.Rally(ctx, plan, rally)
	if errors.Is(err, traffic.ErrStalled) && !e.reliable() {
		err = errors.Join(err, errors.New(e.connectionName()+" does not send a lost packet again"))
	}
	if err == nil && trips.Count() == 0 {
		err = errors.New("no round trip ended between the margins; raise -D")
	}
	transfers := 2
	if e.fetches() {
		transfers = 1
	}
	r := row{Bytes: size, Iterations: result.Completed, Seconds: result.Elapsed().Seconds(), Latency: new(trips.Summary(transfers))}
	if e.timed() {
		r.Iterations = trips.Count()
	}
	if r.Latency.Mean > 0 {
		r.Mpps = 1 / (r.Latency.Mean * float64(transfers))
	}
	return r, err
}
