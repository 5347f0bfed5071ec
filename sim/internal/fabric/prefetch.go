package fabric

import (
	"math/bits"

	"github.com/doorbell-rdma/doorbell/sim/internal/prefetch"
	"github.com/doorbell-rdma/doorbell/sim/internal/wire"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// This file follows the pointers that a hop will follow, one step at a time; see
// [clock.Prefetcher]. A mistake here costs only speed.

// PrefetchingAdapter is an [Adapter] that takes part. Step 0 has the start of its own struct.
type PrefetchingAdapter interface {
	PrefetchPull(sl ib.SL, step int) (more bool)
	PrefetchReceive(p *wire.Packet, step int) (more bool)
}

// Prefetch implements [clock.Prefetcher] for the packet's arrival.
func (t *transit) Prefetch(step int) bool {
	in := t.to
	switch {
	case step == 0:
		prefetch.Fields(&in.Counters.RcvBytes, &in.tapped)
		prefetchRouting(t.packet)
		t.prefetchCredits()
		return true
	case in.relays:
		return in.prefetchRelay(t.packet, step-1)
	}
	return in.PrefetchReceive(t.packet, step-1)
}

func prefetchRouting(p *wire.Packet) { prefetch.Fields(&p.Payload, &p.SrcQP) }

func (t *transit) prefetchCredits() {
	if t.credits != 0 {
		prefetch.Value(&t.from.epoch)
		prefetch.Fields(&t.from.stalled, &t.from.lanes[0])
	}
}

func (p *Port) prefetchSending() { prefetch.Fields(&p.Counters.XmitBytes, &p.lanes[0]) }

func (p *Port) prefetchRelay(packet *wire.Packet, step int) bool {
	table := p.Node.Switch.Linear
	switch {
	case int(packet.DLID) >= len(table):
	case step == 0:
		prefetch.Value(&table[packet.DLID])
		return true
	default:
		if out := p.Node.Port(table[packet.DLID]); out != nil {
			out.prefetchSending()
		}
	}
	return false
}

// sender is a port as the owner of its event.
type sender Port

// Prefetch implements [clock.Prefetcher] for the port's next transmit.
func (s *sender) Prefetch(step int) bool {
	p := (*Port)(s)
	switch {
	case step == 0:
		p.prefetchSending()
		return true
	case p.queued == 0:
		return p.ready != 0 && p.PrefetchPull(ib.SL(bits.TrailingZeros16(p.ready)), step-1)
	}
	head := p.lanes[bits.TrailingZeros16(p.queued)].head
	if step == 1 {
		prefetch.Value(head)
		return true
	}
	prefetchRouting(head.packet)
	head.prefetchCredits()
	return false
}

// adapterSteps is how many steps it takes to reach an end port's adapter.
const adapterSteps = 2

// PrefetchPull is the steps towards Adapter.Pull, from an end port whose first fields are at hand.
func (p *Port) PrefetchPull(sl ib.SL, step int) (more bool) {
	if step < adapterSteps {
		return p.prefetchAdapter(step)
	}
	a, takesPart := p.Adapter.(PrefetchingAdapter)
	return takesPart && a.PrefetchPull(sl, step-adapterSteps)
}

// PrefetchReceive is the same for Adapter.Receive.
func (p *Port) PrefetchReceive(packet *wire.Packet, step int) (more bool) {
	if step == 0 {
		prefetch.Value(packet)
	}
	if step < adapterSteps {
		return p.prefetchAdapter(step)
	}
	a, takesPart := p.Adapter.(PrefetchingAdapter)
	return takesPart && a.PrefetchReceive(packet, step-adapterSteps)
}

func (p *Port) prefetchAdapter(step int) bool {
	if step == 0 {
		prefetch.Fields(&p.Adapter, &p.NeedsGRH)
		prefetch.Fields(&p.Node.Fabric, &p.Node.Switch)
	} else {
		prefetch.Boxed(&p.Adapter)
		prefetch.Start(p.PKeys)
	}
	return true
}
