package hca

import (
	"cmp"

	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/sim/internal/inspect"
	"github.com/doorbell-rdma/doorbell/sim/internal/memory"
	"github.com/doorbell-rdma/doorbell/sim/internal/misuse"
	"github.com/doorbell-rdma/doorbell/sim/internal/transport"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// Inspect returns the adapter as the diagnosis sees it.
func (a *Adapter) Inspect() inspect.Card { return inspected{a} }

type inspected struct{ a *Adapter }

func (c inspected) Node() *fabric.Node       { return c.a.Node }
func (c inspected) Events() *inspect.Events  { return &c.a.Events }
func (c inspected) Monitor() *misuse.Monitor { return &c.a.Monitor }

func (c inspected) QP(number ib.QPN) inspect.QP {
	if q := c.a.QP(number); q != nil {
		return q
	}
	return nil
}

func (c inspected) CQ(number uint32) *misuse.CQ {
	if cq := c.a.cqs.get(number); cq != nil {
		return cq.audit
	}
	return nil
}

func (c inspected) Key(value uint32) (inspect.Key, bool) {
	if k := c.a.Key(value); k != nil {
		return k.info(), true
	}
	return inspect.Key{}, false
}

func (c inspected) QPs(yield func(inspect.QP) bool) {
	c.a.qps.all(func(q *QP) bool { return yield(q) })
}

func (c inspected) CQs(yield func(*misuse.CQ) bool) {
	c.a.cqs.all(func(cq *CQ) bool { return yield(cq.audit) })
}

func (c inspected) Keys(yield func(inspect.Key) bool) {
	c.a.keys.all(func(k *Key) bool { return yield(k.info()) })
}

func (t *table[T]) all(yield func(*T) bool) {
	for _, v := range t.slots {
		if v != nil && !yield(v) {
			return
		}
	}
}

// Key returns the region or window at a key's index, whatever its tag, or nil.
func (a *Adapter) Key(value uint32) *Key { return a.keys.get(value >> 8) }

func (k *Key) info() inspect.Key {
	return inspect.Key{Value: k.Value(), Start: k.Start, Length: k.Length, Access: k.Access, Origin: k.Origin}
}

func (a *Adapter) working() bool { return a.Node.Health.Condition == fabric.Working }

// Consumption implements [misuse.Ring].
func (cq *CQ) Consumption() (held, taken uint32) {
	held = cq.Outstanding()
	return held, cq.consumed
}

func (q *QP) reportFailure(w inspect.Work, status transport.Status) {
	if a := q.adapter; a.OnFailure != nil && status != transport.Flushed {
		a.OnFailure(q, w, status)
	}
}

// Info implements [inspect.QP].
func (q *QP) Info() inspect.QPInfo {
	c := &q.config
	info := inspect.QPInfo{Number: q.Number, Service: q.Service, Port: q.port.Port, Origin: c.Origin}
	if !q.isTarget() {
		info.SendCQ, info.RecvCQ = c.SendCQ.audit, c.RecvCQ.audit
	}
	if srq := cmp.Or(c.SRQ, q.selected); srq != nil {
		info.SRQ = srq.Number
	}
	if q.endedUnsignaled {
		info.Unsignaled = &q.unsignaled
	}
	return info
}

// AwaitsMessage implements [inspect.QP].
func (q *QP) AwaitsMessage() bool {
	if q.Service == transport.XRC {
		return q.Receiving() != nil || q.adapter.awaitsXRCMessage()
	}
	waiting, record := q.recv, q.config.Record
	if srq := q.config.SRQ; srq != nil {
		waiting, record = srq.counter, srq.Record
	}
	return q.Receiving() != nil || waiting.take(record)
}

// Unannounced implements [inspect.QP]. It does not look into another process,
// whose driver leaves old WQEs in the ring after a reset.
func (q *QP) Unannounced() (w inspect.Work, exists bool) {
	ring, local := q.config.Recv.Memory.(memory.Bytes)
	slot := q.send.offset + uint64(uint32(q.send.rung)&(q.config.SendBlocks-1))*BlockSize
	if !local || q.config.SendBlocks == 0 || slot+BlockSize > uint64(len(ring)) || q.State() != transport.RTS {
		return w, false
	}
	ctrl := peek(ring[slot:])
	op := &opcodes[ctrl[ctrlOpcode]]
	return inspect.Work{Operation: op.operation, Extra: op.extra},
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
