package transport

import (
	"encoding/binary"

	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/sim/internal/incident"
	"github.com/doorbell-rdma/doorbell/sim/internal/wire"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// responder is the receiving half of a queue pair.
type responder struct {
	expected    ib.PSN
	messages    uint32 // the MSN
	established bool
	serving     Served

	// The message in progress: wire.Send, wire.Write or none.
	message wire.Trait
	placed  uint32
	target  Segment  // of a write
	receive *Receive // taken from the card, and not complete
	srq     uint32   // with XRC

	// RC and XRC only.
	responses []response
	ack       acknowledgement // follows the responses
	nakSent   bool            // for the expected PSN, so later ones get no answer
	atomics   *atomicHistory
}

// verdict is what becomes of a request packet.
type verdict uint8

const (
	accepted verdict = iota
	notReady
	invalid
	denied
	tooLong     // for the receive
	unplaceable // in the receive's memory
)

func (q *QP) receiveReliable(p *wire.Packet) {
	switch distance := p.PSN.Sub(q.expected); {
	case distance < 0:
		q.card.Count(DuplicateRequests)
		q.receiveDuplicate(p)
		return
	case distance > 0:
		q.card.Drop(p, fabric.OutOfSequence)
		if !q.nakSent {
			q.card.Count(OutOfSequence)
			q.acknowledge(nakSequence, q.expected)
			q.nakSent = true
		}
		return
	}

	switch v := q.execute(p); v {
	case accepted:
		q.nakSent = false
		if p.AckReq && p.Opcode.Has(wire.Send|wire.Write) {
			q.acknowledge(plainACK, p.PSN)
		}
	case notReady:
		q.acknowledge(rnrNAK|uint8(q.attrs.RNRTimer), p.PSN)
		q.nakSent = true
	default:
		q.refuse(v, p.PSN)
	}
}

// receiveUnreliable loses the whole of a message that lacks a packet, and keeps
// its receive for the next.
func (q *QP) receiveUnreliable(p *wire.Packet) {
	if p.PSN != q.expected {
		q.card.Count(OutOfSequence)
		q.message = 0
	}
	q.expected = p.PSN
	if p.Opcode.Has(wire.First) {
		q.message = 0
	} else if q.message == 0 {
		q.card.Drop(p, fabric.OutOfSequence)
		q.expected = p.PSN.Add(1)
		return
	}
	switch v := q.execute(p); v {
	case accepted:
	case tooLong, unplaceable:
		q.refuse(v, p.PSN)
	default:
		q.message, q.expected = 0, p.PSN.Add(1)
	}
}

// refuse ends the connection over a request that cannot be served. The failure
// shows in the receive that was in use, or else as an event.
func (q *QP) refuse(v verdict, psn ib.PSN) {
	syndrome, status, event := uint8(nakInvalidRequest), RemoteInvalidRequest, InvalidRequest
	switch v {
	case denied:
		q.card.Count(ResponderAccessErrors)
		syndrome, status, event = nakAccess, LocalAccess, AccessError
	case tooLong:
		q.card.Count(ResponderLengthErrors)
		status = LocalLength
	case unplaceable:
		syndrome, status = nakOperation, LocalProtection
	}
	if q.receive != nil {
		q.failReceive(status)
	} else {
		q.card.Notify(event)
	}
	if q.Service.Reliable() {
		q.acknowledge(syndrome, psn)
	}
	q.enterError()
}

func (q *QP) invalid(cause incident.Cause, p *wire.Packet, got, want uint64) verdict {
	q.report(incident.Incident{Cause: cause, Responder: true, PSN: p.PSN, Address: p.VA, Got: got, Want: want})
	return invalid
}

// execute carries out the packet that comes next in the sequence.
func (q *QP) execute(p *wire.Packet) verdict {
	op, length, mtu := p.Opcode, len(p.Payload), q.attrs.MTU.Bytes()
	first, last := op.Has(wire.First), op.Has(wire.Last)
	switch {
	case first && q.message != 0, !first && (!op.Has(q.message) || p.SRQ != q.srq):
		return q.invalid(incident.BadOpcodeSequence, p, uint64(op), 0)
	case length > mtu, !last && length != mtu:
		return q.invalid(incident.OtherPathMTU, p, uint64(length), uint64(mtu))
	case !q.selectSRQ(p.SRQ, p.PSN):
		return invalid
	case first:
		q.placed, q.srq = 0, p.SRQ
	}

	var v verdict
	var kind wire.Trait
	switch {
	case op.Has(wire.Send):
		v, kind = q.executeSend(p), wire.Send
	case op.Has(wire.Write):
		v, kind = q.executeWrite(p), wire.Write
	case q.Service.Reliable():
		return q.executeRead(p)
	default:
		return q.invalid(incident.BadOpcodeSequence, p, uint64(op), 0)
	}
	if v != accepted {
		return v
	}
	q.expected = q.expected.Add(1)
	q.message = kind
	if last {
		q.message = 0
		q.messages++
	}
	return accepted
}

// selectSRQ has the card work for the SRQ that an XRC request names.
func (q *QP) selectSRQ(number uint32, psn ib.PSN) bool {
	if q.Service != XRC || q.card.SelectSRQ(number) {
		return true
	}
	q.report(incident.Incident{Cause: incident.ForeignSRQ, Responder: true, PSN: psn, Queue: number})
	return false
}

func (q *QP) takeReceive() bool {
	if q.receive == nil {
		r := q.pool.receive()
		if !q.card.NextReceive(r) {
			q.pool.putReceive(r)
			return false
		}
		q.receive = r
	}
	return true
}

// needReceive is takeReceive for a packet, which is lost without one.
func (q *QP) needReceive(p *wire.Packet) bool {
	if q.takeReceive() {
		return true
	}
	q.card.Count(OutOfBuffer)
	q.card.Drop(p, fabric.NoReceive)
	return false
}

func (q *QP) deliver(last *wire.Packet, inline bool) {
	q.card.Deliver(q.receive, last, q.placed, inline)
	q.pool.putReceive(q.receive)
	q.receive = nil
}

func (q *QP) failReceive(status Status) {
	q.card.Count(ResponderErrors)
	if status == Flushed {
		q.card.Count(ResponderFlushes)
	}
	q.card.FailReceive(q.receive, status)
	q.pool.putReceive(q.receive)
	q.receive = nil
}

// executeSend places a payload after the bytes placed so far.
func (q *QP) executeSend(p *wire.Packet) verdict {
	if !q.needReceive(p) {
		return notReady
	}
	total, last := uint64(q.placed)+uint64(len(p.Payload)), p.Opcode.Has(wire.Last)
	if total > min(q.receive.Length, MaxMessage) {
		q.report(incident.Incident{Cause: incident.ReceiveTooShort, Responder: true, PSN: p.PSN, Got: total, Want: q.receive.Length})
		return tooLong
	}
	inline := last && q.placed == 0 && total > 0 && total <= uint64(q.InlineLimit) && q.writable(q.receive.Segments, uint32(total))
	if !inline && !q.transfer(q.receive.Segments, uint64(q.placed), LocalWrite, p.Payload, true) {
		return unplaceable
	}
	if p.Opcode.Has(wire.IETH) {
		if cause := q.card.InvalidateForPeer(p.InvalidateKey); cause != 0 {
			q.reportAccess(cause, Segment{Key: p.InvalidateKey}, 0, true)
			return invalid
		}
	}
	q.placed = uint32(total)
	if last {
		q.deliver(p, inline)
	}
	return accepted
}

func (q *QP) executeWrite(p *wire.Packet) verdict {
	first, last, notifies := p.Opcode.Has(wire.First), p.Opcode.Has(wire.Last), p.Opcode.Has(wire.ImmDt)
	if first {
		if q.attrs.Access&RemoteWrite == 0 {
			return q.invalid(incident.OperationDisabled, p, uint64(q.attrs.Access), uint64(RemoteWrite))
		}
		q.target = Segment{Address: p.VA, Length: p.DMALength, Key: p.RKey}
	}
	total := uint64(q.placed) + uint64(len(p.Payload))
	if total > uint64(q.target.Length) || last && total != uint64(q.target.Length) {
		return q.invalid(incident.BadPayloadLength, p, total, uint64(q.target.Length))
	}
	if notifies && !q.needReceive(p) {
		return notReady
	}
	// The first packet answers for the whole range. An empty one needs no key.
	if rest := q.target; total > 0 {
		rest.Address, rest.Length = rest.Address+uint64(q.placed), rest.Length-q.placed
		span, ok := q.translate(rest, RemoteWrite, true)
		if !ok {
			return denied
		}
		if place(span, p.Payload, last && (rest.Address+uint64(rest.Length))%atomicSize == 0) != nil {
			q.reportAccess(incident.MemoryGone, rest, RemoteWrite, true)
			return denied
		}
	}
	q.placed = uint32(total)
	if first {
		q.card.Count(WritesReceived)
	}
	if notifies {
		q.deliver(p, false)
	}
	return accepted
}

// place writes a payload. Programs spin on the end of a write, so an aligned
// last word is stored after the rest, in order.
func place(span Span, data []byte, endsAligned bool) error {
	body := len(data) - atomicSize
	if !endsAligned || body < 0 {
		return span.Memory.Write(span.Offset, data)
	}
	if err := span.Memory.Write(span.Offset, data[:body]); err != nil {
		return err
	}
	return span.Memory.Store64(span.Offset+uint64(body), binary.NativeEndian.Uint64(data[body:]))
}
