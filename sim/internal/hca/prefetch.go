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
	return len(r.Segments) > 0 && p.adapter.prefetchKey(r.Segments[0].Key, step-2)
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
		if q := a.QP(packet.DestQP); q != nil {
			q.prefetch()
		}
	}
	return a.prefetchKey(packet.RKey, step-1)
}

func (q *QP) prefetch() { prefetch.Fields(&q.QP, &q.config.XRCD) }

func (a *Adapter) prefetchTables() {
	prefetch.Value(&a.Monitor.Checker)
	prefetch.Fields(&a.keys, &a.qps)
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
