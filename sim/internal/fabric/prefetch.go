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
		in.PrefetchReceiving()
		prefetchRouting(t.packet)
		t.prefetchCredits()
		return true
	case in.relays:
		return t.prefetchRelay(step - 1)
	}
	return in.PrefetchReceive(t.packet, step-1)
}

func prefetchRouting(p *wire.Packet) {
	if p != nil {
		prefetch.Fields(&p.Payload, &p.SrcQP)
	}
}

func (t *transit) prefetchCredits() {
	if from := t.from; from != nil {
		prefetch.Fields(&from.Address, &from.spent[0])
	}
}

// PrefetchReceiving fetches the port's state and the counters of every packet.
func (p *Port) PrefetchReceiving() {
	if p != nil {
		prefetch.Fields(&p.Address, &p.Counters.RcvPackets)
	}
}

func (p *Port) prefetchSending() {
	if p != nil {
		p.PrefetchReceiving()
		prefetch.Fields(&p.Peer, &p.lanes[0])
	}
}

func (t *transit) prefetchRelay(step int) bool {
	node, address, lid := t.to.Node, t.to.Address, int(t.packet.DLID)
	switch {
	case node == nil || address == nil:
		return false
	case step == 0:
		prefetch.Fields(&node.Fabric, &node.forwarding.LinearTop)
		prefetch.Value(&address.LID)
		return true
	case lid >= len(node.forwarding.Linear):
		return false
	case step == 1:
		prefetch.Value(&node.forwarding.Linear[lid])
		return true
	}
	switch out := node.Port(node.forwarding.Linear[lid]); {
	case out == nil:
	case step == 2:
		out.prefetchSending()
		return true
	case out.queued == 0:
		return t.prefetchUpstream(step - 3)
	default:
		if l := &out.lanes[bits.TrailingZeros16(out.queued)]; l.tail != nil {
			prefetch.Value(&l.tail.next)
		}
	}
	return false
}

// prefetchUpstream is for a packet that is about to leave a switch. Its credits have a stalled
// port send at that instant, too soon to prefetch for itself.
func (t *transit) prefetchUpstream(step int) bool {
	if t.credits == 0 || !t.from.stalled {
		return false
	}
	if step == 1 {
		prefetch.Closure(t.from.sender.Fire)
	}
	return (*sender)(t.from).Prefetch(step)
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
	switch step {
	case 1:
		prefetch.Value(head)
	case 2:
		prefetchRouting(head.packet)
		head.prefetchCredits()
	default:
		return step < mostSteps && head.prefetchUpstream(step-3)
	}
	return true
}

// mostSteps ends the way upstream, which a credit loop would not.
const mostSteps = 24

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
	switch address, node := p.Address, p.Node; {
	case address == nil || node == nil:
	case step == 0:
		prefetch.Fields(&address.Adapter, &address.NeedsGRH)
		prefetch.Fields(&node.Fabric, &node.Switch)
	default:
		prefetch.Boxed(&p.Adapter)
		prefetch.Start(p.PKeys)
	}
	return true
}
