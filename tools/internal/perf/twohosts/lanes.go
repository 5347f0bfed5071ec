package twohosts

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/doorbell-rdma/doorbell/tools/internal/perf/wire"
	"github.com/doorbell-rdma/doorbell/tools/internal/traffic"
	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// lane is one of the -q streams, with its memory.
type lane struct {
	out, in *traffic.Flow // one flow, except where XRC needs two
	// own is what this end's requests name. open is what the peer's reach, or its sends fill.
	own, open traffic.Slots
	span      int // the size of each
}

func (l *lane) remote() uverbs.Remote { return l.open.MR.Remote().At(l.open.Offset) }

func roundUp(n, unit int) int { return (n + unit - 1) / unit * unit }

// stepped spreads small messages over a page, as perftest does, so that they do not contend for one cache line.
func (e *end) stepped(s traffic.Slots, size int) traffic.Slots {
	if size <= e.system.Page/2 && !e.latency {
		s.Stride = roundUp(size, e.system.CacheLine)
		s.Count = e.system.Page / s.Stride
	}
	return s
}

func (e *end) makeLanes() error {
	span := roundUp(max(e.largest()+traffic.Header(e.transport), e.verifiedSpan()), e.system.Page)
	// Only small messages gain from memory of their own.
	const shareAbove = 256 << 10
	regions := e.qps
	if span > shareAbove && !e.verify {
		regions = 1
	}
	memory, err := e.budget.Alloc(2*int64(regions)*int64(span)+int64(e.system.Page), "lower -s or -q")
	if err != nil {
		return err
	}
	mr, err := e.PD.Register(memory[-abi.Address(memory)%uint64(e.system.Page):][:2*regions*span], e.access())
	if err != nil {
		return err
	}
	for i := range e.qps {
		l := &lane{span: span, own: traffic.Slots{MR: mr, Offset: i % regions * span}, open: traffic.Slots{MR: mr, Offset: (regions + i%regions) * span}}
		if err := e.makeFlows(l); err != nil {
			return err
		}
		e.lanes = append(e.lanes, l)
	}
	e.layOutPattern()
	return nil
}

func (e *end) access() uverbs.Access {
	access := uverbs.LocalWrite
	switch {
	case e.op == uverbs.OpWrite:
		access |= uverbs.RemoteWrite
	case e.op == uverbs.OpRead:
		access |= uverbs.RemoteRead
	case e.op.IsAtomic():
		access |= uverbs.RemoteAtomic
	}
	if e.relaxed() {
		access |= uverbs.RelaxedOrdering
	}
	return access
}

// relaxed reports whether writes may land in any order. A latency test watches the last byte, and --verify reads them all.
func (e *end) relaxed() bool { return !e.strictOrder && !e.latency && !e.verify }

func (e *end) makeFlows(l *lane) (err error) {
	config := uverbs.QPConfig{Type: e.transport, Sends: e.depth, Recvs: 1, Inline: e.inline, PKey: e.report.PKey}
	listens := e.op == uverbs.OpSend && e.isTarget()
	if listens {
		config.Recvs = e.receives
	}
	xrc, twoWay := e.transport == uverbs.XRCSend, e.both || e.latency
	if !xrc || twoWay || e.client() {
		l.out, err = e.NewFlow(config)
	}
	if config.Type = uverbs.XRCRecv; err == nil && xrc && (twoWay || !e.client()) {
		l.in, err = e.NewFlow(config)
	}
	if err != nil {
		return err
	}
	l.out, l.in = cmp.Or(l.out, l.in), cmp.Or(l.in, l.out)
	switch {
	case !listens:
		return nil
	case e.verify:
		return l.in.Listen(e.verifiedReceives(l), e.largest(), min(e.receives, e.verifiedReceives(l).Count))
	}
	return l.in.Listen(e.stepped(l.open, traffic.Header(e.transport)+e.largest()), e.largest(), e.receives)
}

// flows lists the flows in perftest's order, which has XRC's targets last.
func (e *end) flows() (all []*traffic.Flow) {
	for _, l := range e.lanes {
		all = append(all, l.out)
	}
	for _, l := range e.lanes {
		if l.in != l.out {
			all = append(all, l.in)
		}
	}
	return all
}

// hasGID reports whether packets carry a GID.
func (e *end) hasGID() bool {
	return e.flags.Changed("gid-index") || e.Port.NeedsGRH || e.Port.LinkLayer != ib.InfiniBand
}

// connect makes the QPs and joins them to the peer's, with the swaps that perftest makes for this test.
func (e *end) connect(ctx context.Context) error {
	if err := e.chooseDepths(); err != nil {
		return err
	}
	if err := e.makeLanes(); err != nil {
		return err
	}
	for i, f := range e.flows() {
		key := wire.Key{Offer: f.Offer(e.lanes[i%e.qps].remote())}
		if e.hasGID() {
			key.GIDIndex = new(f.QP.Source().Index)
		}
		e.ours = append(e.ours, key)
	}
	var steps []func(context.Context) error
	if e.rdmaCM {
		steps = append(steps, e.connectOverCM)
	}
	switch {
	case e.op == uverbs.OpSend:
		steps = append(steps, e.swapKeys, e.aim, e.confirmFirstKey, e.confirmKeys)
	case e.latency:
		steps = append(steps, e.barrier, e.swapKeys, e.aim, e.confirmKeys, e.barrier)
	default:
		steps = append(steps, e.swapKeys, e.aim, e.confirmKeys, e.barrier)
	}
	for _, step := range steps {
		if err := step(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (e *end) swapKeys(ctx context.Context) error {
	for _, ours := range e.ours {
		key, err := e.channel.SwapKey(ctx, ours, false)
		if err != nil {
			return fmt.Errorf("couldn't exchange addresses: %w", err)
		}
		if len(e.theirs) > 0 && key.Endpoint.QPN == e.theirs[0].Endpoint.QPN {
			return fmt.Errorf("the ends disagree on -q: the peer has %d QPs, and this end %d", len(e.theirs), len(e.ours))
		}
		e.theirs = append(e.theirs, key)
	}
	return nil
}

func (e *end) confirmFirstKey(ctx context.Context) error { return e.confirm(ctx, e.ours[:1]) }
func (e *end) confirmKeys(ctx context.Context) error     { return e.confirm(ctx, e.ours) }

// confirm swaps keys once more. A peer that gives new ones has more QPs.
func (e *end) confirm(ctx context.Context, keys []wire.Key) error {
	for _, ours := range keys {
		key, err := e.channel.SwapKey(ctx, ours, false)
		if err != nil {
			return fmt.Errorf("couldn't exchange addresses: %w", err)
		}
		if !slices.ContainsFunc(e.theirs, func(k wire.Key) bool { return k.Endpoint.QPN == key.Endpoint.QPN }) {
			return fmt.Errorf("the ends disagree on -q: the peer has more QPs than the %d of this end", len(e.ours))
		}
	}
	return nil
}

// peerOf returns the key of the i-th flow's peer. Each of XRC's two halves joins the peer's other one.
func (e *end) peerOf(i int) wire.Key { return e.theirs[(i+e.qps)%len(e.theirs)] }

// aim connects each flow.
func (e *end) aim(context.Context) error {
	config := uverbs.ConnectConfig{SL: ib.SL(e.sl), MTU: e.system.MTU, TrafficClass: e.env.Traffic.ClassByte(), Timeout: e.ackTimeout()}
	for i, f := range e.flows() {
		key := e.peerOf(i)
		peer := &key.Endpoint
		if e.rdmaCM {
			f.Peer = key.Offer
			continue
		}
		if e.Port.LinkLayer == ib.InfiniBand && key.GIDIndex != nil {
			peer.NeedsGRH = true
		}
		if e.transport == uverbs.UD || e.transport == uverbs.SRD {
			peer.Reads = 0 // perftest gives a number regardless
		} else if e.reads > 0 {
			peer.Reads = min(peer.Reads, uint8(e.reads))
		}
		if peer.GID.IsZero() && (e.Port.NeedsGRH || e.Port.LinkLayer != ib.InfiniBand) {
			return errors.New("this port needs the peer's GID, and the peer gave none; give it -x, and see that both ports are of one kind")
		}
		if err := f.Connect(key.Offer, config); err != nil {
			return err
		}
	}
	return nil
}
