package measure

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/doorbell-rdma/doorbell/tools/internal/cli"
	"github.com/doorbell-rdma/doorbell/umad/inspect"
	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

const (
	messageSize = 64 << 10
	depth       = 16 // messages in flight on each SL
	probeSize   = 8
	maxProbes   = 1 << 16 // for each SL

	qpsPerFlow = 2 // the second is for probes

	realDuration = 2 * time.Second
	// simulatedBytes make a share exact to a tenth of a point.
	simulatedBytes = 64 << 20
)

// stream is the state of one SL.
type stream struct {
	messages   float64   // moved inside the window
	lastAt     time.Time // when the last one completed
	probedAt   time.Time
	roundTrips []time.Duration
	failure    string
}

// load keeps every SL's queue full. A request's ID is the index of its QP.
type load struct {
	*end
	target  uverbs.Remote
	streams []stream

	start, stop time.Time // the window in which messages count
}

func (o *options) run(ctx context.Context, env *cli.Env, e *end, server *offer) (*report, error) {
	r := &report{Modelled: env.Simulated(), MTU: cmp.Or(o.mtu, min(e.port.ActiveMTU, server.Endpoints[0].MTU)).Bytes()}
	r.LinkGbps = inspect.Rate{Width: e.port.Width, Speed: e.port.Speed}.DataGbps()
	var route path
	if e.port.LinkLayer != ib.Ethernet {
		var err error
		if route, err = trace(ctx, env, e.device.Name(), e.port.Port, server.Endpoints[0].LID); err != nil && ctx.Err() == nil {
			env.Warnf("no VLs and no prediction, since the tables on the path cannot be read: %v", err)
		}
	}
	if len(route) > 0 {
		r.Bottleneck, r.LinkGbps = route.bottleneck().name, route.bottleneck().gbps
	}
	duration := cmp.Or(o.duration, realDuration)
	if o.duration == 0 && env.Simulated() {
		duration = time.Duration(simulatedBytes * 8 / r.LinkGbps)
	}

	// A flow that is dropped on the way stalls only once its whole queue is out.
	settling := time.Duration(float64(2*len(o.levels)*depth*messageSize*8) / max(r.LinkGbps, 1))
	l := load{end: e, target: server.Memory, streams: make([]stream, len(o.levels))}
	progress := env.Progress("measuring", 2)
	defer progress.Done()
	if err := l.phases(ctx, max(duration/8, settling), duration, progress); err != nil {
		return nil, err
	}
	r.Seconds = duration.Seconds()
	for i, sl := range o.levels {
		f := flow{SL: sl, Error: l.streams[i].failure, Gbps: l.streams[i].messages * messageSize * 8 / float64(duration)}
		if trips := l.streams[i].roundTrips; len(trips) > 0 {
			slices.Sort(trips)
			f.Latency = &latency{Median: microseconds(trips[len(trips)/2]), P99: microseconds(trips[len(trips)*99/100]), Samples: len(trips)}
		}
		r.Flows = append(r.Flows, f)
	}
	r.finish(route)
	return r, nil
}

func microseconds(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }

// phases warms up, counts messages, and then times probes. They come last
// because each takes a turn from the arbiter, which would bend the shares.
func (l *load) phases(ctx context.Context, warmUp, duration time.Duration, progress *cli.Progress) error {
	for i := range depth * len(l.streams) {
		l.streams[i%len(l.streams)].lastAt = time.Now()
		if err := l.post(i % len(l.streams) * qpsPerFlow); err != nil {
			return err
		}
	}
	l.start = time.Now().Add(warmUp)
	l.stop = l.start.Add(duration)
	if err := l.keepUp(ctx, l.stop); err != nil {
		return err
	}
	progress.Set(1)
	for i := range l.streams {
		if err := l.post(i*qpsPerFlow + 1); err != nil {
			return err
		}
	}
	return l.keepUp(ctx, time.Now().Add(duration/2))
}

func (l *load) post(qp int) error {
	size := messageSize
	if qp%qpsPerFlow != 0 {
		size, l.streams[qp/qpsPerFlow].probedAt = probeSize, time.Now()
	}
	return l.qps[qp].Write(uint64(qp), 0, l.target, l.memory.Slice(0, size))
}

// keepUp replaces each request that completes, until end.
func (l *load) keepUp(ctx context.Context, end time.Time) error {
	var completions [depth]uverbs.Completion
	for now := time.Now(); now.Before(end); {
		n, err := l.cq.Poll(completions[:])
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return err
		}
		now = time.Now()
		for _, c := range completions[:n] {
			if !l.record(c, now) {
				continue
			}
			if err := l.post(int(c.ID)); err != nil {
				return err
			}
		}
	}
	return nil
}

// record takes a completion, and reports whether another request should follow it.
func (l *load) record(c uverbs.Completion, now time.Time) bool {
	qp := int(c.ID)
	s := &l.streams[qp/qpsPerFlow]
	switch probe := qp%qpsPerFlow != 0; {
	case c.Status != uverbs.Success:
		s.failure = cmp.Or(s.failure, l.qps[qp].Explain(c).Error())
		return false
	case probe:
		s.roundTrips = append(s.roundTrips, now.Sub(s.probedAt))
		return len(s.roundTrips) < maxProbes
	}
	s.messages += l.inWindow(s.lastAt, now)
	s.lastAt = now
	return true
}

// inWindow returns how much of the time from one completion to the next lies in
// the window. Flows complete in step, so counting whole messages could give
// each one too many, and their sum more than the link carries.
func (l *load) inWindow(from, to time.Time) float64 {
	if !from.Before(l.start) && !to.After(l.stop) {
		return 1
	}
	inside := min(to.Sub(l.start), l.stop.Sub(from), l.stop.Sub(l.start))
	return float64(max(inside, 0)) / float64(max(to.Sub(from), 1))
}
