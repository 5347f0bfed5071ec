package efacard

import (
	"math/bits"

	"github.com/doorbell-rdma/doorbell/sim/internal/clock"
	"github.com/doorbell-rdma/doorbell/sim/internal/incident"
	"github.com/doorbell-rdma/doorbell/sim/internal/misuse"
	"github.com/doorbell-rdma/doorbell/sim/internal/transport"
	"github.com/doorbell-rdma/doorbell/sim/internal/wire"
	"github.com/doorbell-rdma/doorbell/uverbs/abi/efaio"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// retryForever is the count of RNR retries that never runs out.
const retryForever = 7

// QPConfig describes a queue pair.
type QPConfig struct {
	Service        transport.Service // SRD or UD
	PD             *PD
	SendCQ, RecvCQ *CQ
	// SendBytes and RecvBytes are the sizes of the rings.
	SendBytes, RecvBytes uint32
	// Unsolicited has a write with an immediate use up no receive. Both ends must agree.
	Unsolicited bool
	Origin      misuse.Origin
}

// WorkQueue is one half of a queue pair.
type WorkQueue struct {
	Ring     Ring
	Doorbell Register
	SubCQ    uint16
	fetched  uint16
}

// QP is a queue pair.
type QP struct {
	QPConfig
	Number     ib.QPN
	Send, Recv WorkQueue

	card    *Card
	state   transport.State
	attrs   transport.Attributes
	flush   clock.Event
	serving transport.Served

	requests list[request]
	// libefa keeps its phase over a reset, so after one the first WQE tells it.
	phaseKnown, phaseFlipped bool

	receives    fifo[receive]
	descriptors uint32 // of those receives
	posted      uint16 // counts receives
	audit       misuse.Queue
}

// CreateQP makes a queue pair, in the Reset state.
func (c *Card) CreateQP(config QPConfig) (*QP, error) {
	sends, descs := config.SendBytes/efaio.SendWQESize, config.RecvBytes/efaio.RecvDescSize
	if bits.OnesCount32(config.SendBytes) != 1 || sends < MinSends || sends > MaxSends ||
		config.RecvBytes != 0 && (bits.OnesCount32(config.RecvBytes) != 1 || descs < 1 || descs > MaxRecvDescs) {
		return nil, ErrInvalid
	}
	q := &QP{QPConfig: config, card: c, attrs: freshAttributes, phaseKnown: true}
	number, err := c.qps.add(q)
	if err != nil {
		return nil, err
	}
	q.Number, q.audit = ib.QPN(number), misuse.Queue{Use: misuse.Receive, Number: uint32(wire.DataQP(ib.QPN(number)))}
	q.Send = WorkQueue{Ring: Ring{Entries: sends, EntrySize: efaio.SendWQESize}, Doorbell: c.newRegister(number, q.sendRung), SubCQ: uint16(number % SubCQs)}
	q.Recv = WorkQueue{Ring: Ring{Entries: descs, EntrySize: efaio.RecvDescSize}, Doorbell: c.newRegister(number+1, q.recvRung), SubCQ: uint16((number + 1) % SubCQs)}
	q.flush = clock.Event{Fire: q.flushWork, Order: c.order}
	return q, nil
}

var freshAttributes = transport.Attributes{Port: 1, RNRRetries: retryForever}

// qp returns the queue pair that a packet or an incident names, or nil.
func (c *Card) qp(name ib.QPN) *QP {
	if name <= 1 {
		return nil
	}
	return c.qps.get(uint32(wire.Number(name)))
}

// Destroy cancels the queue pair's requests, without completions.
func (q *QP) Destroy() {
	q.Modify(transport.Reset, q.attrs)
	q.Send.Doorbell.act, q.Recv.Doorbell.act = nil, nil
	q.card.qps.remove(uint32(q.Number))
}

// State returns the queue pair's state.
func (q *QP) State() transport.State { return q.state }

// Attributes returns what Modify last set.
func (q *QP) Attributes() transport.Attributes { return q.attrs }

// Modify changes the state and the attributes.
func (q *QP) Modify(to transport.State, attrs transport.Attributes) {
	if stop := q.card.events.OnStop; stop != nil && (to == transport.Reset || to == transport.Error) {
		stop(q, to)
	}
	if to == transport.Reset {
		q.reset()
		clear(q.Send.Ring.bytes) // or an old WQE would pass for one that awaits its doorbell
		return
	}
	q.state, q.attrs = to, attrs
	q.flushWork()
}

func (q *QP) reset() {
	q.state, q.attrs = transport.Reset, freshAttributes
	q.flushWork()
	q.phaseKnown = false
	q.Send.fetched, q.Recv.fetched = 0, 0
	q.SendCQ.forget(q.Send.SubCQ, q.Number)
	q.RecvCQ.forget(q.Recv.SubCQ, q.Number)
}

// fail enters the Error state. The flush waits, since the caller may be in the middle of some list.
func (q *QP) fail() {
	q.state = transport.Error
	q.card.clock.After(&q.flush, 0)
}

// flushWork ends all work, in the Reset and Error states.
func (q *QP) flushWork() {
	q.card.clock.Cancel(&q.flush)
	if q.state != transport.Reset && q.state != transport.Error {
		return
	}
	var stalled []*peer
	for r := range q.requests.all {
		stalled = append(stalled, r.peer)
		r.finish(efaio.StatusFlushed)
	}
	for _, p := range stalled {
		p.pump()
	}
	for q.AwaitsMessage() {
		q.completeReceive(efaio.CQE{Status: efaio.StatusFlushed})
	}
}

func (q *QP) report(i incident.Incident) {
	i.QPN = wire.DataQP(q.Number)
	q.card.report(i)
}

// announced returns how many entries a doorbell adds to a queue. If the ring has
// no room for them the card cannot tell which are new, and the queue pair fails.
func (q *QP) announced(queue *WorkQueue, value, held uint32) uint16 {
	count := uint16(value) - queue.fetched
	switch {
	case count == 0 || q.state == transport.Reset || queue.Ring.bytes == nil:
		return 0
	case uint32(count)+held > queue.Ring.Entries:
		q.report(incident.Incident{Cause: incident.BadDoorbell, Field: "count of entries in the ring", Got: uint64(count) + uint64(held)})
		q.fail()
		return 0
	}
	return count
}
