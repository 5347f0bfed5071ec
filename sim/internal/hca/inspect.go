package hca

import (
	"github.com/doorbell-rdma/doorbell/sim/internal/memory"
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

// Unannounced returns a request that the program has put into the send ring
// and rung no doorbell for. It does not look into another process.
func (q *QP) Unannounced() (w Work, exists bool) {
	ring, local := q.config.Recv.Memory.(memory.Bytes)
	slot := q.send.offset + uint64(uint32(q.send.rung)&(q.config.SendBlocks-1))*BlockSize
	if !local || q.config.SendBlocks == 0 || slot+BlockSize > uint64(len(ring)) || q.State() != transport.RTS {
		return w, false
	}
	ctrl := peek(ring[slot:])
	op := &opcodes[ctrl[ctrlOpcode]]
	return Work{Operation: op.operation, Extra: op.extra},
		be.Uint16(ctrl[ctrlIndex:]) == q.send.rung && ib.QPN(be.Uint32(ctrl[ctrlQPN:])>>8) == q.Number
}

// peek reads the start of a slot that is still the program's, which may be
// writing it. That is no race of the program's, and a torn value does no harm.
//
//go:norace
func peek(slot []byte) (head [doorbellSize]byte) {
	for i := range head {
		head[i] = slot[i]
	}
	return head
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
