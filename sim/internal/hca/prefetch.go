package hca

import (
	"github.com/doorbell-rdma/doorbell/sim/internal/prefetch"
	"github.com/doorbell-rdma/doorbell/sim/internal/wire"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// PrefetchPull implements [fabric.PrefetchingAdapter].
func (p *Port) PrefetchPull(sl ib.SL, step int) bool {
	q := p.turns[sl]
	switch {
	case q == nil:
		return false
	case step == 0:
		q.prefetch()
		p.adapter.prefetchTables()
		return true
	}
	return q.prefetchRequest(step)
}

// paced is a queue pair as the owner of its gap.
type paced QP

// Prefetch implements [clock.Prefetcher] for the end of a gap. An idle port pulls a packet at
// that instant, too soon to prefetch for itself.
func (owner *paced) Prefetch(step int) bool {
	q := (*QP)(owner)
	switch {
	case step == 0:
		q.prefetch()
		return true
	case step == 1:
		if p := q.port; p != nil {
			prefetch.Fields(&p.Port, &p.turns[0])
		}
		q.adapter.prefetchTables()
	case q.port.Ethernet == nil:
	case step == 2:
		q.port.Ethernet.Prefetch()
	default:
		q.port.Ethernet.PrefetchLaunch(step - 3)
	}
	return q.prefetchRequest(step)
}

// prefetchRequest begins at step 1.
func (q *QP) prefetchRequest(step int) bool {
	if step == 1 && q.pace.flow != nil {
		prefetch.Value(q.pace.flow)
		prefetch.Value(q.pace.gap)
	}
	r := q.Sending()
	switch {
	case r == nil:
		return false
	case step == 1:
		prefetch.Value(r)
		return true
	case step == 2:
		prefetch.Start(r.Loan.Next())
	}
	return len(r.Segments) > 0 && q.adapter.prefetchKey(r.Segments[0].Key, step-2)
}

// PrefetchReceive implements [fabric.PrefetchingAdapter]. Every packet of a write has the key, if not on the wire.
func (p *Port) PrefetchReceive(packet *wire.Packet, step int) bool {
	a := p.adapter
	switch step {
	case 0:
		a.prefetchTables()
		return true
	case 1:
		a.qps.prefetch(uint32(packet.DestQP))
	case 2:
		a.QP(packet.DestQP).prefetch()
	}
	return a.prefetchKey(packet.RKey, step-1)
}

func (q *QP) prefetch() {
	if q != nil {
		prefetch.Fields(&q.QP, &q.config.XRCD)
	}
}

func (a *Adapter) prefetchTables() {
	if a != nil {
		prefetch.Value(&a.Monitor.Checker)
		prefetch.Fields(&a.keys, &a.Node)
	}
}

func (a *Adapter) prefetchKey(value uint32, step int) bool {
	if step == 0 {
		a.keys.prefetch(value >> 8)
		return true
	}
	switch k := a.keys.get(value >> 8); {
	case k == nil:
	case step == 1:
		prefetch.Value(k)
		return true
	default:
		prefetch.Boxed(&k.Memory)
	}
	return false
}

func (t *table[T]) prefetch(number uint32) {
	if slot := t.slot(number); slot < uint32(len(t.slots)) {
		prefetch.Value(&t.slots[slot])
	}
}
