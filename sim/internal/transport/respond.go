package transport

import (
	"slices"

	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/sim/internal/incident"
	"github.com/doorbell-rdma/doorbell/sim/internal/wire"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// response is what is left to send for a read or an atomic. A read's memory is
// fetched packet by packet, so a later write can overtake it unless fenced.
type response struct {
	psn, end ib.PSN
	messages uint32
	source   Segment // of a read
	srq      uint32  // whose PD the source is in, with XRC
	original uint64  // of an atomic
	atomic   bool
	started  bool
	repeated bool
}

type acknowledgement struct {
	pending  bool
	syndrome uint8
	psn      ib.PSN
}

// atomicHistory keeps the latest results, so that a repeated atomic is
// answered without running again.
type atomicHistory struct {
	count   int
	results [MaxReads]struct {
		psn      ib.PSN
		original uint64
	}
}

func (h *atomicHistory) add(psn ib.PSN, original uint64) {
	r := &h.results[h.count%MaxReads]
	r.psn, r.original = psn, original
	h.count++
}

func (h *atomicHistory) find(psn ib.PSN) (original uint64, found bool) {
	if h == nil {
		return 0, false
	}
	for i := h.count - 1; i >= max(0, h.count-MaxReads); i-- {
		if r := h.results[i%MaxReads]; r.psn == psn {
			return r.original, true
		}
	}
	return 0, false
}

func (q *QP) responseTo(p *wire.Packet) response {
	r := response{psn: p.PSN, end: p.PSN.Add(1), messages: q.messages, srq: p.SRQ, atomic: p.Opcode.Has(wire.AtomicETH)}
	if !r.atomic {
		r.source = Segment{Address: p.VA, Length: p.DMALength, Key: p.RKey}
		r.end = p.PSN.Add(q.packetsFor(uint64(p.DMALength)))
	}
	return r
}

// executeRead admits a read, or runs an atomic, and queues the response.
func (q *QP) executeRead(p *wire.Packet) verdict {
	r, need, counter := q.responseTo(p), RemoteRead, ReadsReceived
	if r.atomic {
		need, counter = RemoteAtomic, AtomicsReceived
	}
	busy := uint8(0)
	for i := range q.responses {
		if !q.responses[i].repeated {
			busy++
		}
	}
	switch {
	case q.attrs.Access&need == 0:
		return q.invalid(incident.OperationDisabled, p, uint64(q.attrs.Access), uint64(need))
	case busy >= q.attrs.PeerReads:
		return q.invalid(incident.TooManyReads, p, uint64(busy)+1, uint64(q.attrs.PeerReads))
	case r.source.Length > MaxMessage:
		return q.invalid(incident.MessageTooLong, p, uint64(r.source.Length), MaxMessage)
	case r.atomic && p.VA%atomicSize != 0:
		return q.invalid(incident.MisalignedAtomic, p, 0, 0)
	case r.atomic:
		if !q.runAtomic(p, &r) {
			return denied
		}
	case r.source.Length > 0:
		if _, ok := q.translate(r.source, RemoteRead, true); !ok {
			return denied
		}
	}
	q.card.Count(counter)
	q.messages++
	r.messages, q.expected = q.messages, r.end
	q.responses = append(q.responses, r)
	q.ack.pending = false // the response says as much
	return accepted
}

// runAtomic is atomic among the fabric's adapters, which share a lock. As on
// ConnectX, the word is in the host's byte order.
func (q *QP) runAtomic(p *wire.Packet, r *response) bool {
	target := Segment{Address: p.VA, Length: atomicSize, Key: p.RKey}
	span, ok := q.translate(target, RemoteAtomic, true)
	if !ok {
		return false
	}
	original, err := span.Memory.Load64(span.Offset)
	switch {
	case err != nil:
	case p.Opcode.Operation() == wire.FetchAdd:
		err = span.Memory.Store64(span.Offset, original+p.SwapAdd)
	case original == p.Compare:
		err = span.Memory.Store64(span.Offset, p.SwapAdd)
	}
	if err != nil {
		q.reportAccess(incident.MemoryGone, target, RemoteAtomic, true)
		return false
	}
	if q.atomics == nil {
		q.atomics = new(atomicHistory)
	}
	q.atomics.add(p.PSN, original)
	r.original = original
	return true
}

// receiveDuplicate answers a request again. Only a read runs again.
func (q *QP) receiveDuplicate(p *wire.Packet) {
	if p.Opcode.Has(wire.Send | wire.Write) {
		if p.AckReq && !q.ack.pending {
			q.acknowledge(plainACK, q.expected.Add(-1))
		}
		return
	}
	r := q.responseTo(p)
	r.repeated = true
	valid := p.Opcode.Operation() == wire.ReadRequest && q.attrs.Access&RemoteRead != 0 &&
		r.source.Length <= MaxMessage && r.end.Sub(q.expected) <= 0
	if r.atomic {
		r.original, valid = q.atomics.find(p.PSN)
	}
	// The queue is in PSN order, and holds one response to a request.
	i := 0
	for i < len(q.responses) && q.responses[i].end.Sub(r.end) < 0 {
		i++
	}
	switch {
	case valid && i < len(q.responses) && q.responses[i].end == r.end:
		if r.psn.Sub(q.responses[i].psn) < 0 {
			q.responses[i] = r
		}
	case valid && len(q.responses) < 2*MaxReads:
		q.responses = slices.Insert(q.responses, i, r)
	default:
		q.card.Drop(p, fabric.OutOfSequence)
	}
}

// acknowledge replaces any acknowledgement that has not left yet.
func (q *QP) acknowledge(syndrome uint8, psn ib.PSN) { q.ack = acknowledgement{true, syndrome, psn} }

func (q *QP) hasResponse() bool { return q.ack.pending || len(q.responses) > 0 }

func (q *QP) newResponse(op wire.Opcode, psn ib.PSN, syndrome uint8, messages uint32) *wire.Packet {
	p := q.newPacket(&q.attrs.Path, op, psn)
	p.Syndrome, p.MSN, p.Requester = syndrome, messages&uint32(ib.MaxPSN), q.serving.Requester
	return p
}

func (q *QP) takeAck() *wire.Packet {
	q.ack.pending = false
	return q.newResponse(wire.Acknowledge, q.ack.psn, q.ack.syndrome, q.messages)
}

// sendLastAck sends what the queue pair owes before it stops. An adapter
// acknowledges before it completes, so a program may close on a completion.
func (q *QP) sendLastAck() {
	if q.ack.pending {
		q.card.SendNow(q.takeAck())
	}
}

func (q *QP) nextResponse() *wire.Packet {
	if len(q.responses) == 0 {
		return q.takeAck()
	}
	r := &q.responses[0]
	last := r.psn.Add(1) == r.end
	p := q.newResponse(r.opcode(last), r.psn, plainACK, r.messages)
	p.Original = r.original
	length := min(r.source.Length, uint32(q.attrs.MTU.Bytes()))
	if length > 0 && (!q.selectSRQ(r.srq, r.psn) || !q.access(r.source, RemoteRead, p.Resize(int(length)), true)) {
		q.fabric.Packets.Put(p)
		psn := r.psn
		q.responses = nil
		q.refuse(denied, psn)
		return q.takeAck()
	}
	r.psn, r.started = r.psn.Add(1), true
	r.source.Address += uint64(length)
	r.source.Length -= length
	if last {
		q.responses = slices.Delete(q.responses, 0, 1)
	}
	return p
}

func (r *response) opcode(last bool) wire.Opcode {
	switch {
	case r.atomic:
		return wire.AtomicAcknowledge
	case !r.started && last:
		return wire.ReadResponseOnly
	case !r.started:
		return wire.ReadResponseFirst
	case last:
		return wire.ReadResponseLast
	}
	return wire.ReadResponseMiddle
}
