package efacard

import (
	"cmp"
	"time"

	"github.com/doorbell-rdma/doorbell/sim/internal/clock"
	"github.com/doorbell-rdma/doorbell/sim/internal/incident"
	"github.com/doorbell-rdma/doorbell/sim/internal/misuse"
	"github.com/doorbell-rdma/doorbell/sim/internal/transport"
	"github.com/doorbell-rdma/doorbell/uverbs/abi/efaio"
)

// A request that found no receive waits this long, and twice as long each further time.
const shortestRNRWait, rnrDoublings = 100 * time.Microsecond, 7

// request is a WQE that has no completion yet.
type request struct {
	progress
	audit misuse.Queue
	again clock.Event // after an RNR
}

// progress is the part of a request that starts afresh when it is reused.
type progress struct {
	efaio.SendWQE
	qp     *QP
	peer   *peer // nil if the WQE is refused
	number uint32
	length uint64

	ofQP, ofAH, ofLane link[request]

	nextPacket, flying int
	status             efaio.Status // the first failure
	rnrs, timeouts     int
}

func (r *request) packets() int { return packetsFor(r.length) }

// sendRung reads every WQE at once: completions come in any order, so the
// driver may write over a slot whose request is still going on.
func (q *QP) sendRung(value uint32) {
	count := q.announced(&q.Send, value, uint32(q.requests.length))
	if count > MaxBatch && !q.Send.Doorbell.sampled {
		q.report(incident.Incident{Cause: incident.BadDoorbell, Field: "count of WQEs in one batch", Got: uint64(count)})
	}
	for range count {
		r := q.fetchRequest()
		if q.state != transport.RTS {
			r.finish(efaio.StatusFlushed)
		} else if status := q.check(r); status != efaio.StatusOK {
			r.failLocally(status)
		} else {
			r.peer.enqueue(r)
		}
		q.Send.fetched++
	}
}

func (q *QP) fetchRequest() *request {
	c, slot := q.card, q.Send.Ring.entry(uint32(q.Send.fetched))
	c.show(efaio.EventSendWQE, uint32(q.Number), uint32(q.Send.fetched), slot)
	r := c.spareRequests.get()
	if r.again.Fire == nil {
		r.again = clock.Event{Fire: func() { r.peer.enqueue(r) }, Order: c.order}
	}
	c.requests++
	r.progress = progress{SendWQE: efaio.ParseSendWQE((*[efaio.SendWQESize]byte)(slot)), qp: q, number: c.requests}
	r.length = totalLength(r.Buffers()) + uint64(len(r.Inline()))
	r.audit.Use, r.audit.Number = misuse.Send, q.audit.Number
	q.requests.push(&r.ofQP, r)
	delete(q.SendCQ.subs[q.Send.SubCQ].unreturned, requestID{uint16(q.Number), r.ID, false})
	return r
}

func (q *QP) check(r *request) efaio.Status {
	if status := q.checkForm(r); status != efaio.StatusOK {
		return status
	}
	if status := q.checkBuffers(r); status != efaio.StatusOK {
		return status
	}
	return q.address(r)
}

// flipped reports whether a phase is the opposite of the next WQE's.
func (q *QP) flipped(phase bool) bool {
	return phase != (uint32(q.Send.fetched)&q.Send.Ring.Entries != 0)
}

func (q *QP) checkForm(r *request) efaio.Status {
	malformed := func(status efaio.Status, field string, got, want uint64) efaio.Status {
		q.report(incident.Incident{Cause: incident.MalformedWQE, Field: field, Got: got, Want: want})
		return status
	}
	flipped := q.flipped(r.Phase)
	if !q.phaseKnown {
		q.phaseKnown, q.phaseFlipped = true, flipped
	}
	limit := uint64(MaxRDMA)
	if r.Op == efaio.OpSend {
		limit = MaxMessage
	}
	switch {
	case flipped != q.phaseFlipped:
		return malformed(efaio.StatusInternalError, "phase bit", uint64(r.Control&efaio.SendPhase), 0)
	case r.Op > efaio.OpWrite, r.Op != efaio.OpSend && q.Service == transport.UD, r.Op == efaio.OpWrite && !q.card.Writes():
		return malformed(efaio.StatusUnsupportedOp, "opcode", uint64(r.Op), 0)
	case r.Check() != nil:
		return malformed(efaio.StatusInternalError, "control word or count of buffers", uint64(r.Control)<<16|uint64(r.Count), 0)
	case r.Op != efaio.OpSend && uint64(r.Remote.Len) != r.length:
		return malformed(efaio.StatusBadLength, "remote length", uint64(r.Remote.Len), r.length)
	case r.length > limit:
		q.report(incident.Incident{Cause: incident.MessageTooLong, Got: r.length, Want: limit})
		return efaio.StatusBadLength
	}
	return efaio.StatusOK
}

func (r *request) localRight() transport.Access {
	if r.Op == efaio.OpRead {
		return transport.LocalWrite
	}
	return 0
}

// checkBuffers also tells the misuse checks of them.
func (q *QP) checkBuffers(r *request) efaio.Status {
	m := &q.card.monitor
	for _, b := range r.Buffers() {
		switch k, cause := q.reach(b, r.localRight()); {
		case b.Len == 0:
		case cause != 0:
			q.refuseAccess(cause, b, r.localRight(), requester)
			return efaio.StatusInvalidLKey
		case r.Op != efaio.OpRead && m.On(misuse.Buffers):
			m.Lend(&r.audit, 0, &k.audit, transport.Segment{Address: b.Addr, Length: b.Len, Key: b.Key}, transport.Span{Memory: k.memory, Offset: b.Addr - k.Start})
		case m.On(misuse.MRs):
			r.audit.Hold(0, &k.audit)
		}
	}
	return efaio.StatusOK
}

func (q *QP) address(r *request) efaio.Status {
	ah := q.card.ahs.get(uint32(r.AH))
	if ah == nil || ah.pd != q.PD {
		q.report(incident.Incident{Cause: incident.UnknownAH, Got: uint64(r.AH)})
		return efaio.StatusInvalidAH
	}
	r.peer = ah.peer
	ah.requests.push(&r.ofAH, r)
	return efaio.StatusOK
}

// failLocally has later requests flushed, as on any datagram queue pair. What a
// peer refuses fails alone.
func (r *request) failLocally(status efaio.Status) {
	if r.qp.state == transport.RTS {
		r.qp.state = transport.SQE
	}
	r.finish(status)
}

// landed takes the answer to one packet. A request that fails waits for its
// other packets, so that none of them takes effect after its completion.
func (r *request) landed(status efaio.Status) {
	if r.status = cmp.Or(r.status, status); r.status != efaio.StatusOK {
		r.ofLane.leave()
	}
	switch retries := int(r.qp.attrs.RNRRetries); {
	case r.flying > 0 || r.ofLane.list != nil:
	case r.status == efaio.StatusRNR && (r.rnrs < retries || retries == retryForever):
		r.status, r.nextPacket = efaio.StatusOK, 0
		if r.Op == efaio.OpWrite { // its other bytes are in place
			r.nextPacket = r.packets() - 1
		}
		r.qp.card.clock.Timeout(&r.again, shortestRNRWait<<min(r.rnrs, rnrDoublings))
		r.rnrs++
	case r.status == efaio.StatusOK && r.nextPacket < r.packets():
		r.peer.launch(r) // the packet with a write's immediate
	default:
		r.finish(r.status)
	}
}

// finish ends the request wherever it has got to. The caller pumps its peer.
func (r *request) finish(status efaio.Status) {
	q, c := r.qp, r.qp.card
	if r.flying > 0 {
		r.peer.abandon(r)
	}
	if status != efaio.StatusOK && status != efaio.StatusFlushed {
		q.reportFailure(r.work(), status)
	}
	r.ofQP.leave()
	r.ofAH.leave()
	r.ofLane.leave()
	c.clock.Cancel(&r.again)
	c.monitor.ReleaseAll(&r.audit, c.working())
	c.spareRequests.put(r)
	if q.state == transport.Reset {
		return
	}
	counters := &c.Counters.send
	switch r.Op {
	case efaio.OpRead:
		counters = &c.Counters.read
	case efaio.OpWrite:
		counters = &c.Counters.write
	}
	counters.count(r.length, status == efaio.StatusOK)
	q.SendCQ.write(q.Send.SubCQ, efaio.CQE{ID: r.ID, Status: status, Op: r.Op, QPN: uint16(q.Number)})
}
