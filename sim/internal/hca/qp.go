package hca

import (
	"time"

	"github.com/doorbell-rdma/doorbell/sim/internal/clock"
	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/sim/internal/incident"
	"github.com/doorbell-rdma/doorbell/sim/internal/inspect"
	"github.com/doorbell-rdma/doorbell/sim/internal/memory"
	"github.com/doorbell-rdma/doorbell/sim/internal/misuse"
	"github.com/doorbell-rdma/doorbell/sim/internal/transport"
	"github.com/doorbell-rdma/doorbell/sim/internal/wire"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// The words of a queue pair's doorbell record.
const recvWord, sendWord = 0, 4

// doorbellLatency stands for the trips over PCIe between a doorbell and the
// first packet.
const doorbellLatency = 400 * time.Nanosecond

// QPConfig describes a queue pair.
type QPConfig struct {
	Service        transport.Service
	PD             PD
	SendCQ, RecvCQ *CQ
	SRQ            *SRQ // or nil
	// XRCD, unless zero, makes this the target of an XRC connection. That has no PD, CQ, ring, record or UAR.
	XRCD XRCD

	Recv       RecvRing
	SendBlocks uint32 // a power of two, or zero
	Record     memory.Region
	UAR        uint32
	UserIndex  uint32

	// Signature says that each receive WQE starts with a segment for one.
	Signature bool
	// ScatterReceives and ScatterResponses put short data into the CQE.
	ScatterReceives, ScatterResponses bool
	// BlockLoopback keeps the queue pair's own multicasts from it.
	BlockLoopback bool
	// Role, unless zero, makes this one of the queue pairs that only a kernel has.
	Role Role
	// Privileged marks a kernel's queue pair, whose UMR WQEs may name pages by their bus addresses.
	Privileged bool

	Events EventQueue
	Origin misuse.Origin
}

// QP is a queue pair: the rings round a [transport.QP], whose [transport.Card] it is.
type QP struct {
	transport.QP
	adapter *Adapter
	port    *Port
	turn    turn
	pace    pace
	// The SRQs of an XRC target: that of the latest request, and that of the receive in use.
	selected, filling *SRQ
	config            QPConfig
	uar               *UAR

	send struct {
		counter
		offset   uint64 // of the ring
		rung     uint16 // the count at the last doorbell
		doorbell clock.Event
	}
	recv  counter
	audit audit

	// The request that was finished last, if it succeeded without a completion.
	unsignaled      inspect.Work
	endedUnsignaled bool

	responseInlineLimit int
	lostCQE             bool // to a CQ that has overrun
}

// CreateQP makes a queue pair in the Reset state.
func (a *Adapter) CreateQP(config QPConfig) (*QP, error) {
	a.makeWQEBuffer()
	q := &QP{config: config, adapter: a, port: a.Ports[0]}
	number, err := a.qps.add(q)
	if err != nil {
		return nil, err
	}
	protocol := transport.Config{Number: ib.QPN(number), Service: config.Service, Order: a.order | uint64(number), TimeoutFloor: a.Profile.TimeoutFloor}
	if config.ScatterReceives {
		protocol.InlineLimit = config.RecvCQ.inlineLimit()
	}
	if config.ScatterResponses {
		q.responseInlineLimit = config.SendCQ.inlineLimit()
	}
	q.Init(protocol, q.card(), a.Node.Fabric, &a.pool)
	q.startAudit()
	q.send.offset = uint64(config.Recv.Entries) * uint64(config.Recv.Stride)
	q.send.doorbell = clock.Event{Fire: q.look, Order: protocol.Order, Owner: (*doorbell)(q)}

	if stride := config.Recv.Stride; config.Recv.Entries > 0 && (stride < SegmentSize || stride > MaxRecvWQESize) {
		a.Report(incident.Incident{Cause: incident.RecvStrideInvalid, QPN: q.Number, Got: uint64(stride)})
	}
	if !q.isTarget() {
		q.uar = a.findUAR(config.UAR)
	}
	if q.uar != nil {
		q.uar.qps.add(q)
	}
	return q, nil
}

// Destroy frees the queue pair. What it has not completed is forgotten.
func (q *QP) Destroy() {
	q.enter(transport.Reset, transport.Attributes{})
	if q.uar != nil {
		q.uar.qps.remove(q)
		q.uar.goneQPs[q.Number] = true
	}
	q.adapter.foreignQPs.remove(q)
	q.adapter.qps.remove(uint32(q.Number))
}

// Port returns the port that the queue pair uses.
func (q *QP) Port() *Port { return q.port }

// Modify is the commands from RST2INIT_QP to 2RST_QP. Each names the state that
// it starts from, except that any state leads to Reset and Error.
func (q *QP) Modify(from, to transport.State, attrs transport.Attributes) error {
	if to != transport.Reset && to != transport.Error {
		if from != q.State() {
			return BadQPState
		}
		port := q.adapter.Node.Port(attrs.Port)
		if port == nil || int(attrs.PKeyIndex) >= len(port.PKeys) {
			return BadParameter
		}
	}
	q.enter(to, attrs)
	return nil
}

func (q *QP) enter(to transport.State, attrs transport.Attributes) {
	a := q.adapter
	if a.OnStop != nil && (to == transport.Reset || to == transport.Error) {
		a.OnStop(q, to)
	}
	switch to {
	case transport.Init:
		q.port = a.Ports[attrs.Port-1]
		if srq := q.config.SRQ; srq != nil && q.State() == transport.Reset {
			srq.users.add(q)
		}
	case transport.Error:
		q.send.posted = q.send.rung
	}
	q.QP.Modify(to, attrs)
	if to != transport.Reset {
		return
	}
	// The rings start again. Their records are the program's to clear.
	q.unschedule()
	a.clock.Cancel(&q.send.doorbell)
	q.pace.stop(a.clock)
	q.send.counter, q.send.rung, q.recv, q.endedUnsignaled = counter{}, 0, counter{}, false
	q.resetAudit()
	a.flushing.remove(q)
	a.anyFlushing.Store(len(a.flushing.list) > 0)
}

// ring reads the send record, and starts on the new WQEs a little later.
func (q *QP) ring() {
	announced := counter{posted: q.send.rung}
	announced.refresh(q.config.Record, sendWord)
	if q.config.SendBlocks == 0 || q.State() == transport.Reset || announced.posted == q.send.rung {
		return
	}
	q.auditSends(q.send.rung, announced.posted)
	q.send.rung = announced.posted
	q.lookSoon()
}

func (q *QP) lookSoon() {
	if !q.send.doorbell.Pending() {
		q.adapter.clock.After(&q.send.doorbell, doorbellLatency)
	}
}

// doorbell is a queue pair as the owner of its event.
type doorbell QP

// Prefetch implements [clock.Prefetcher].
func (*doorbell) Prefetch(int) bool { return false }

// QuietFor implements [clock.Quiet]. A reliable request completes when its peer has answered.
// For a bind or a bad request, a program wakes that much late.
func (q *doorbell) QuietFor() time.Duration {
	if q.State() != transport.RTS || !q.Service.Reliable() {
		return 0
	}
	return q.port.LeastLatency()
}

func (q *QP) look() {
	q.send.posted = q.send.rung
	q.Wake()
	if q.State() == transport.Error && q.config.Recv.Entries > 0 {
		q.FlushReceives()
	}
}

// Failed implements [transport.Card].
func (q *QP) Failed() {
	switch a := q.adapter; {
	case q.config.SRQ != nil:
		q.config.SRQ.users.remove(q)
		q.Notify(transport.LastWQEReached)
	case q.config.Recv.Entries > 0:
		// The flag is set first, so that a receive posted meanwhile is seen
		// either here or by its poster.
		a.flushing.add(q)
		a.anyFlushing.Store(true)
		q.FlushReceives()
		if a.OnFlushing != nil {
			a.OnFlushing()
		}
	}
}

// Flushing reports whether a receive that is posted now may have to be
// flushed. It needs no lock.
func (a *Adapter) Flushing() bool { return a.anyFlushing.Load() }

// RecvPosted flushes a queue pair's new receives a little later, if it is in
// the Error state. It spares a front end that sees each post PollFlushing.
func (a *Adapter) RecvPosted(number ib.QPN) {
	if q := a.QP(number); q != nil && q.State() == transport.Error {
		q.lookSoon()
	}
}

// PollFlushing flushes the receives that were posted to queue pairs in the
// Error state. No doorbell announces them.
func (a *Adapter) PollFlushing() {
	for _, q := range a.flushing.list {
		q.FlushReceives()
	}
}

// SendNow implements [transport.Card].
func (q *QP) SendNow(p *wire.Packet) { q.port.Send(p) }

// Drop implements [transport.Card].
func (q *QP) Drop(p *wire.Packet, reason fabric.Reason) { q.port.Drop(p, reason) }

// ActiveMTU implements [transport.Card].
func (q *QP) ActiveMTU() ib.MTU { return q.port.MTU }

// Notify implements [transport.Card].
func (q *QP) Notify(e transport.Event) { q.config.Events.Post(qpEvents[e], uint32(q.Number)) }

// Report implements [transport.Card].
func (q *QP) Report(i incident.Incident) { q.adapter.Report(i) }

// Count implements [transport.Card].
func (q *QP) Count(c transport.Counter) { q.port.Transport[c]++ }
