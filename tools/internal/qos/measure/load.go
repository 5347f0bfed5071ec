package measure

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/doorbell-rdma/doorbell/tools/internal/cli"
	"github.com/doorbell-rdma/doorbell/tools/internal/traffic"
	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

const (
	messageSize = 64 << 10
	depth       = 16 // messages in flight in each class
	probeSize   = 8
	maxProbes   = 1 << 16 // for each class

	realDuration = 2 * time.Second
	// simulatedBytes make a share exact to a tenth of a point.
	simulatedBytes = 64 << 20
)

func (o *options) run(ctx context.Context, env *cli.Env, e *end, classes []class, server uverbs.Endpoint) (*report, error) {
	port := &e.streams.Port
	r := &report{Modelled: env.Modelled(), MTU: cmp.Or(o.mtu, min(port.ActiveMTU, server.MTU)).Bytes()}
	r.LinkGbps = e.streams.LinkGbps()
	var route path
	if port.LinkLayer == ib.InfiniBand {
		var err error
		if route, err = trace(ctx, env, e.streams.Device.Name(), port.Port, server.LID); err != nil && ctx.Err() == nil {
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
	settling := time.Duration(float64(2*len(classes)*depth*messageSize*8) / max(r.LinkGbps, 1))
	progress := env.Progress("measuring", 2)
	defer progress.Done()
	trips, err := e.load(ctx, traffic.Plan{WarmUp: max(duration/8, settling), Window: duration, CoolDown: duration / 2, Abandon: true}, progress)
	if err != nil {
		return nil, err
	}
	r.Seconds = duration.Seconds()
	for i, c := range classes {
		stream, probe := e.streams.flows[i], e.probes.flows[i]
		f := flow{SL: c.sl, Gbps: stream.Sent.Gbps(messageSize), Latency: summarize(trips[i])}
		if err := cmp.Or(stream.Err, probe.Err); err != nil {
			f.Error = err.Error()
		}
		r.Flows = append(r.Flows, f)
	}
	r.finish(route)
	if port.LinkLayer == ib.Ethernet {
		r.prioritize(classes, env.Fabric)
	}
	return r, nil
}

// load keeps each class's queue full, and returns the round trips of its probes. Those run
// only in the cool-down, because each takes a turn from the arbiter, which would bend the shares.
func (e *end) load(ctx context.Context, plan traffic.Plan, progress *cli.Progress) ([][]time.Duration, error) {
	trips := make([][]time.Duration, len(e.streams.flows))
	for i, stream := range e.streams.flows {
		probe, last := e.probes.flows[i], time.Time{}
		stream.Load = traffic.Load{Op: uverbs.OpWrite, Size: messageSize, Count: traffic.Endless, From: e.streams.slots}
		probe.Load = traffic.Load{
			Op: uverbs.OpWrite, Size: probeSize, Count: maxProbes, From: e.probes.slots, Depth: 1, Every: 1,
			Watch: func(m traffic.Mark) {
				trips[i], last = append(trips[i], m.At.Sub(cmp.Or(last, probe.Sent.Start))), m.At
			},
		}
	}
	streamed := make(chan error, 1)
	go func() { streamed <- e.streams.Run(ctx, plan, e.streams.flows...) }()
	select {
	case err := <-streamed: // all have failed, or the window was very short
		return trips, err
	case <-time.After(plan.WarmUp + plan.Window):
	}
	progress.Set(1)
	err := e.probes.Run(ctx, traffic.Plan{Window: max(plan.CoolDown, 1), Abandon: true}, e.probes.flows...)
	return trips, cmp.Or(<-streamed, err)
}

func summarize(trips []time.Duration) *latency {
	if len(trips) == 0 {
		return nil
	}
	slices.Sort(trips)
	return &latency{Median: microseconds(trips[len(trips)/2]), P99: microseconds(trips[len(trips)*99/100]), Samples: len(trips)}
}

func microseconds(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }
