package ethernet

import (
	"math/bits"

	"github.com/doorbell-rdma/doorbell/sim/internal/prefetch"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// This file follows the pointers that a hop will follow, one step at a time; see
// [clock.Prefetcher]. A mistake here costs only speed.

func (p *port) prefetchLane(priority uint8) {
	if p != nil {
		prefetch.Fields(&p.peer, &p.sender)
		prefetch.Value(&p.lanes[priority%Priorities])
	}
}

// Prefetch implements [clock.Prefetcher] for the frame's arrival.
func (f *frame) Prefetch(step int) bool {
	in := f.at
	if step == 0 {
		in.prefetchLane(f.priority)
		return true
	}
	b := in.bridge
	switch {
	case b == nil:
		return in.prefetchHost(step-1) || in.PrefetchReceive(f.packet, step-2)
	case step == 1:
		prefetch.Fields(&b.ports, &b.used)
		return f.edge != noEdge
	case b.segment == nil:
		return false
	}
	out := f.exit
	if f.edge != b.index {
		choice := b.segment.routes[f.edge].choice
		switch {
		case choice == nil:
			return false
		case step == 2:
			prefetch.Value(&choice[b.index])
			return true
		}
		out = pick(b.segment.choices[choice[b.index]], b.spread(f))
	}
	if step <= 3 {
		b.ports[out].prefetchLane(f.priority)
		return true
	}
	if l := &b.ports[out].lanes[f.priority%Priorities]; l.head != nil && l.tail != nil {
		prefetch.Value(&l.tail.next)
	}
	return false
}

// prefetchHost fetches what a host's port needs beside its adapter. It reports whether it is too early to go on to that.
func (p *port) prefetchHost(step int) (early bool) {
	switch step {
	case 0:
		p.PrefetchReceiving()
		p.station.Prefetch()
	case 1:
		if gids := p.station.gids; len(gids) > usualGID {
			prefetch.Fields(&gids[0], &gids[usualGID])
		}
	}
	return step == 0
}

// usualGID is the index of RoCE v2 over IPv4.
const usualGID = 3

// Prefetch fetches what each packet needs of the interface.
func (i *Interface) Prefetch() {
	if i != nil {
		prefetch.Fields(&i.MAC, &i.gids)
	}
}

// PrefetchLaunch is the steps after that, towards its port's next frame.
func (i *Interface) PrefetchLaunch(step int) {
	if step == 0 {
		i.port.prefetchLane(0)
	} else {
		i.port.prefetchHost(step - 1)
	}
}

// sender is a port as the owner of its event.
type sender port

// Prefetch implements [clock.Prefetcher] for the port's next transmit.
func (s *sender) Prefetch(step int) bool {
	p := (*port)(s)
	switch {
	case step == 0:
		p.prefetchLane(0)
		return true
	case p.waiting == 0:
		return p.ready != 0 && (p.prefetchHost(step-1) || p.PrefetchPull(ib.SL(bits.TrailingZeros8(p.ready)), step-2))
	}
	head := p.lanes[bits.TrailingZeros8(p.waiting)].head
	if step == 1 {
		prefetch.Value(head)
		return p.bridge != nil
	}
	if b := p.bridge; b != nil {
		prefetch.Fields(&b.ports, &b.used)
	}
	head.at.prefetchLane(head.priority)
	return false
}
