package twohosts

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"slices"
	"time"

	"github.com/doorbell-rdma/doorbell/tools/internal/cli"
	"github.com/doorbell-rdma/doorbell/tools/internal/perf/wire"
	"github.com/doorbell-rdma/doorbell/tools/internal/traffic"
	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/cm"
)

// end is one side of a test.
type end struct {
	options // its own copy, in which the device's limits have been applied
	env     *cli.Env
	server  string // empty on the server

	channel  *wire.Channel
	local    netip.Addr // of the side channel
	path     cm.Path    // of the side channel, with -R and -z
	listener *cm.Listener
	closers  []io.Closer

	*traffic.End
	transport uverbs.QPType
	system    wire.System
	sizes     []int
	lanes     []*lane
	ours      []wire.Key
	theirs    []wire.Key
	rounds    int64 // that --verify has made

	report   report
	watch    counterWatch
	writeErr error
}

func (e *end) client() bool { return e.server != "" }

// sends reports whether this end posts requests.
func (e *end) sends() bool { return e.client() || e.both || e.latency && !e.fetches() }

// isTarget reports whether the peer does.
func (e *end) isTarget() bool { return !e.client() || e.both || e.latency && !e.fetches() }

func (e *end) reliable() bool { return e.transport != uverbs.UC && e.transport != uverbs.UD }

// underSimRun reports whether the adapter is simulated although this process runs only one end.
func (e *end) underSimRun() bool {
	return !e.env.Simulated() && cli.SimulatorPlays(e.env.Host, e.Device.Name())
}

// runEnd runs a test at one end, which is the client of server if that is not empty.
func (o *options) runEnd(ctx context.Context, env *cli.Env, server string) (err error) {
	e := &end{options: *o, env: env, server: server}
	defer func() { e.close(err) }()
	if err := e.checkPort(); err != nil {
		return err
	}
	if err := e.meet(ctx); err != nil {
		return err
	}
	if err := e.open(); err != nil {
		return err
	}
	if !env.Simulated() {
		defer e.moveToDevice()()
	}
	if err := e.agree(ctx); err != nil {
		return e.explain(ctx, err)
	}
	if err := e.connect(ctx); err != nil {
		return e.explain(ctx, err)
	}
	e.printSetup()
	if err := e.measure(ctx); err != nil {
		return e.explain(ctx, err)
	}
	return e.finish()
}

func (e *end) agree(ctx context.Context) (err error) {
	if err := e.compareTerms(ctx); err != nil {
		return err
	}
	const cacheLine = 64
	ours := wire.System{Page: e.env.Host.PageSize(), CacheLine: cacheLine, MTU: e.ourMTU()}
	if e.system, err = e.channel.Agree(ctx, ours); err != nil {
		return err
	}
	if e.rdmaCM {
		e.system.MTU = e.path.MTU
		if e.mtu != 0 && e.mtu != e.path.MTU.Bytes() {
			e.warnf("with -R the route decides the MTU, so it is %d; for -m %d, use -z in place of -R", e.path.MTU.Bytes(), e.mtu)
		}
		if e.reads > 0 {
			e.warnf("with -R the connection manager decides how many reads are on the wire; for -o %d, use -z in place of -R", e.reads)
		}
	}
	return e.chooseSizes()
}

// measure runs the test itself, and parts from the peer.
func (e *end) measure(ctx context.Context) error {
	running, stop := e.whilePeerLives(ctx)
	defer stop()
	e.watch = e.watchCounters()
	test := e.measureBandwidth
	if e.latency {
		test = e.measureLatency
	}
	err := test(running)
	switch {
	case e.endless && (ctx.Err() != nil || !e.client() && (err == nil || errors.Is(e.blamePeer(err), cli.ErrPeerLeft))):
		return e.judge(context.WithoutCancel(ctx)) // that is how such a run ends
	case err != nil:
		return err
	}
	if err := e.judge(ctx); err != nil {
		return err
	}
	if e.leavesUnannounced() {
		e.awaitHangUp(ctx)
		return nil
	}
	_, err = e.swapKeyAfterRun(ctx)
	return err
}

// leavesUnannounced reports whether the peer hangs up as soon as its half of the test is done.
func (e *end) leavesUnannounced() bool {
	return e.channel.Stock() && e.latency && e.op == uverbs.OpWrite
}

// awaitHangUp keeps the QP, which the peer may yet need for an acknowledgement.
func (e *end) awaitHangUp(ctx context.Context) {
	select {
	case <-ctx.Done():
	case <-e.channel.Alive().Done():
	case <-time.After(e.timeout):
	}
}

// whilePeerLives returns a context that also ends when the peer has gone.
func (e *end) whilePeerLives(parent context.Context) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(parent)
	var grace time.Duration
	if e.channel.Stock() { // its last words, or its last write, may not have been read
		grace = time.Second
	}
	stop := context.AfterFunc(e.channel.Alive(), func() {
		select {
		case <-time.After(grace):
			cancel(context.Cause(e.channel.Alive()))
		case <-ctx.Done():
		}
	})
	return ctx, func() {
		stop()
		cancel(nil)
	}
}

// barrier returns once the peer has reached its own.
func (e *end) barrier(ctx context.Context) error {
	_, err := e.channel.SwapKey(ctx, e.ours[0], false)
	return err
}

// afterRun bounds the wait for a perftest that may still be at work. It sends no sign of life,
// and if it was given another test or a higher count, it never comes. A server that only waits cannot tell.
func (e *end) afterRun(ctx context.Context) (context.Context, context.CancelFunc) {
	if !e.channel.Stock() || !e.sends() {
		return ctx, func() {}
	}
	limit := 3*e.timeout + time.Duration(e.report.seconds()*float64(time.Second))
	return context.WithTimeoutCause(ctx, limit, fmt.Errorf("the peer %w for %v after the test", wire.ErrSilent, limit.Round(time.Second)))
}

func (e *end) swapKeyAfterRun(ctx context.Context) (wire.Key, error) {
	ctx, cancel := e.afterRun(ctx)
	defer cancel()
	return e.channel.SwapKey(ctx, e.ours[0], true)
}

// blamePeer returns the peer's failure in the place of one that only follows from it.
func (e *end) blamePeer(err error) error {
	if errors.Is(err, uverbs.RetryExceeded) || errors.Is(err, uverbs.Flushed) || errors.Is(err, traffic.ErrStalled) {
		return cmp.Or(context.Cause(e.channel.Alive()), err)
	}
	return err
}

// explain adds the flags that may lie behind a failure, since perftest's cannot be compared with ours.
func (e *end) explain(ctx context.Context, err error) error {
	switch err = e.blamePeer(err); {
	case ctx.Err() != nil:
		return ctx.Err()
	case !e.channel.Stock():
		return err
	case errors.Is(err, uverbs.RemoteAccessError), errors.Is(err, uverbs.RemoteInvalidRequest), errors.Is(err, uverbs.LocalLengthError):
		return fmt.Errorf("%w\ngive both ends the same test, -s and -a", err)
	case errors.Is(err, cli.ErrPeerLeft), errors.Is(err, wire.ErrSilent), errors.Is(err, traffic.ErrStalled):
		return fmt.Errorf("%w\nsee perftest's own error, and give both ends the same test, -s, -a, -n, -D, -b, -c, -q and -x", err)
	}
	return err
}

// close tells the peer of a failure before its QPs can notice one.
func (e *end) close(failure error) {
	if e.channel != nil {
		if errors.Is(failure, context.Canceled) {
			failure = errors.New("it was interrupted")
		}
		e.channel.Close(failure)
	}
	for _, c := range slices.Backward(e.closers) {
		_ = c.Close() // the result stands, and the process is about to end
	}
}
