package hca

import (
	"github.com/doorbell-rdma/doorbell/sim/internal/transport"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// This file is what a diagnosis may know of an adapter, and no program can.

// Origin is the stack of the call that made an object, if that is known.
type Origin = []uintptr

// Work names a work request.
type Work struct {
	Receive   bool
	Operation transport.Operation
	Extra     transport.Extra
	Length    uint64
}

func workOf(r *transport.Request) Work {
	return Work{Operation: r.Operation, Extra: r.Extra, Length: r.Length}
}

func (q *QP) reportFailure(w Work, status transport.Status) {
	if a := q.adapter; a.OnFailure != nil && status != transport.Flushed {
		a.OnFailure(q, w, status)
	}
}

// Oldest returns the first send request that is not complete, and its path.
func (q *QP) Oldest() (w Work, path transport.Path, exists bool) {
	switch r := q.Progress().Oldest; {
	case r == nil:
		return w, path, false
	case q.Service == transport.UD:
		return workOf(r), r.Path, true
	default:
		return workOf(r), q.Attributes().Path, true
	}
}

// AllQPs yields the queue pairs, lowest number first.
func (a *Adapter) AllQPs(yield func(*QP) bool) { a.qps.all(yield) }

// AllCQs yields the completion queues, lowest number first.
func (a *Adapter) AllCQs(yield func(*CQ) bool) { a.cqs.all(yield) }

func (t *table[T]) all(yield func(*T) bool) {
	for _, v := range t.slots {
		if v != nil && !yield(v) {
			return
		}
	}
}

// CQ returns the completion queue with that number, or nil.
func (a *Adapter) CQ(number uint32) *CQ { return a.cqs.get(number) }

// Key returns the region or window at a key's index, whatever its tag, or nil.
func (a *Adapter) Key(value uint32) *Key { return a.keys.get(value >> 8) }

// Origin returns where the queue pair was made.
func (q *QP) Origin() Origin { return q.config.Origin }

// SRQ returns the queue pair's shared receive queue, or nil.
func (q *QP) SRQ() *SRQ { return q.config.SRQ }

// QP returns the queue pair with that number on the port's adapter, or nil.
func (p *Port) QP(number ib.QPN) *QP { return p.adapter.QP(number) }
