package efacard

import (
	"maps"
	"math"

	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/sim/internal/incident"
	"github.com/doorbell-rdma/doorbell/sim/internal/transport"
	"github.com/doorbell-rdma/doorbell/sim/internal/wire"
	"github.com/doorbell-rdma/doorbell/uverbs/abi/efaio"
)

const (
	// datagramHeader is the room at the start of a UD receive. An EFA writes nothing there.
	datagramHeader = 40
	// manyPartials is more unfinished messages than a window can hold.
	manyPartials = 2 * mostWindow

	unseen efaio.Status = math.MaxUint8
)

// sender is the receiving side of what all queue pairs have with one other card.
type sender struct {
	// answers has what was said to each packet from oldest on. One that comes
	// again gets the same answer, and is not carried out twice.
	oldest   uint64
	answers  fifo[efaio.Status]
	partials map[uint32]*partial // by the number of the request
}

// partial is a send of which some packets have come. On hardware a send is one
// frame, longer than the fabric's; either way a program sees it whole or not at all.
type partial struct {
	arrived uint8  // a bit for each packet
	end     uint64 // the number after its last packet's, or zero on UD
	bytes   [MaxMessage]byte
}

func (c *Card) senderOf(p *wire.Packet) *sender {
	if c.senders[p.SGID] == nil {
		c.senders[p.SGID] = &sender{partials: map[uint32]*partial{}}
	}
	return c.senders[p.SGID]
}

// answerTo returns the place of a packet's answer, or nil if its sender is done with it.
func (s *sender) answerTo(h header) *efaio.Status {
	if h.oldest > s.oldest {
		s.answers.drop(int(min(h.oldest-s.oldest, uint64(len(s.answers.waiting())))))
		s.oldest = h.oldest
	}
	if h.number < s.oldest {
		return nil
	}
	for uint64(len(s.answers.waiting())) <= h.number-s.oldest {
		s.answers.push(unseen)
	}
	return &s.answers.waiting()[h.number-s.oldest]
}

// respond serves an SRD packet, and answers it.
func (c *Card) respond(p *wire.Packet) {
	from, h := c.senderOf(p), headerOf(p)
	status := from.answerTo(h)
	if status == nil {
		return
	}
	answer := c.newPacket(p.SGID, wire.SRD|wire.Acknowledge)
	answer.DestQP, answer.SrcQP, answer.Requester, answer.MSN = p.SrcQP, p.DestQP, p.Requester, p.MSN
	if p.Opcode.Operation() == wire.ReadRequest { // which does no harm twice
		*status = c.serveRead(p, answer)
	} else if *status == unseen {
		*status = c.serve(from, p)
	}
	header{number: h.number, status: *status}.put(answer)
	if len(answer.Payload) == 0 {
		c.port.Send(c.sent(answer))
		return
	}
	c.responses.push(answer)
	c.port.Ready(0)
}

// destination returns the queue pair that takes a packet, or the status that refuses it.
func (c *Card) destination(p *wire.Packet) (*QP, efaio.Status) {
	q := c.qp(p.DestQP)
	switch {
	case q == nil:
		c.drop(p, fabric.NoSuchQP)
	case wire.Opcode(q.Service) != p.Opcode.Transport():
		c.drop(p, fabric.WrongTransport)
	case q.state != transport.RTR && q.state != transport.RTS && q.state != transport.SQE:
		c.drop(p, fabric.WrongQPState)
	case p.QKey != q.attrs.QKey:
		c.drop(p, fabric.BadQKey)
	default:
		q.serving = transport.Served{Requester: p.Requester, Opcode: p.Opcode}
		if p.Opcode.Has(wire.Send) || q.PD.ahs[p.SGID] != nil {
			return q, efaio.StatusOK
		}
		q.report(incident.Incident{Cause: incident.UnknownPeer, Responder: true})
		return nil, efaio.StatusUnknownPeer
	}
	return nil, efaio.StatusBadDestQPN
}

// remote is the whole range of a read or write, so that each packet of one that is refused is refused.
func remote(p *wire.Packet) []efaio.Buffer {
	return []efaio.Buffer{{Addr: p.VA, Len: p.DMALength, Key: p.RKey}}
}

func (c *Card) serveRead(p, answer *wire.Packet) efaio.Status {
	q, status := c.destination(p)
	if q == nil {
		return status
	}
	offset := headerOf(p).offset
	if !q.transfer(remote(p), offset, answer.Resize(int(min(uint64(p.DMALength)-offset, packetPayload))), transport.RemoteRead, responder) {
		answer.Resize(0)
		return efaio.StatusBadAddress
	}
	answer.Opcode = wire.SRD | wire.ReadResponseOnly
	c.Counters.readResponseBytes += uint64(len(answer.Payload))
	return efaio.StatusOK
}

// serve carries out a packet of a send or write.
func (c *Card) serve(from *sender, p *wire.Packet) efaio.Status {
	q, status := c.destination(p)
	switch {
	case q == nil:
		return status
	case p.Opcode.Has(wire.Write):
		return q.serveWrite(p)
	case p.DMALength <= packetPayload:
		return q.deliver(p, p.Payload)
	}
	message := c.partialOf(from, p)
	offset := headerOf(p).offset
	copy(message.bytes[offset:], p.Payload)
	if message.arrived |= 1 << (offset / packetPayload); message.arrived != 1<<packetsFor(uint64(p.DMALength))-1 {
		return efaio.StatusOK
	}
	delete(from.partials, p.MSN)
	defer c.sparePartials.put(message)
	return q.deliver(p, message.bytes[:p.DMALength])
}

func (c *Card) partialOf(from *sender, p *wire.Packet) *partial {
	if message := from.partials[p.MSN]; message != nil {
		return message
	}
	if len(from.partials) >= manyPartials {
		maps.DeleteFunc(from.partials, func(_ uint32, old *partial) bool { return old.end <= from.oldest })
	}
	message, h := c.sparePartials.get(), headerOf(p)
	message.arrived, message.end = 0, 0
	if p.Opcode.Transport() == wire.SRD {
		message.end = h.number + uint64(packetsFor(uint64(p.DMALength)-h.offset))
	}
	from.partials[p.MSN] = message
	return message
}

// deliver puts a send into the oldest receive. p is any of its packets.
func (q *QP) deliver(p *wire.Packet, message []byte) efaio.Status {
	buffers := q.nextReceive()
	if buffers == nil {
		q.card.drop(p, fabric.NoReceive)
		return efaio.StatusRNR
	}
	var start uint64
	if q.Service == transport.UD {
		start = datagramHeader
	}
	length := start + uint64(len(message))
	if room := totalLength(buffers); length > room {
		q.report(incident.Incident{Cause: incident.ReceiveTooShort, Responder: true, Got: length, Want: room})
		q.completeReceive(efaio.CQE{Status: efaio.StatusBadLength})
		return efaio.StatusRemoteBadLength
	}
	if !q.transfer(buffers, start, message, transport.LocalWrite, responder) {
		q.completeReceive(efaio.CQE{Status: efaio.StatusInvalidLKey})
		return efaio.StatusBadStatus
	}
	q.card.Counters.recv.count(uint64(len(message)), true)
	q.completeReceive(q.arrival(p, efaio.OpSend, uint32(length)))
	return efaio.StatusOK
}

func (q *QP) serveWrite(p *wire.Packet) efaio.Status {
	notifies := p.Opcode.Has(wire.ImmDt)
	switch {
	case notifies && p.Solicited != q.Unsolicited:
		q.report(incident.Incident{Cause: incident.UnsolicitedMismatch, Responder: true})
		return efaio.StatusFeatureMismatch
	case !q.transfer(remote(p), headerOf(p).offset, p.Payload, transport.RemoteWrite, responder):
		return efaio.StatusBadAddress
	case notifies && !q.Unsolicited && q.nextReceive() == nil:
		q.card.drop(p, fabric.NoReceive)
		return efaio.StatusRNR
	}
	q.card.Counters.writeRecvBytes += uint64(len(p.Payload))
	if notifies {
		entry := q.arrival(p, efaio.OpWrite, p.DMALength)
		entry.Unsolicited = q.Unsolicited
		q.completeReceive(entry)
	}
	return efaio.StatusOK
}

func (q *QP) arrival(p *wire.Packet, op efaio.Op, length uint32) efaio.CQE {
	entry := efaio.CQE{Op: op, Len: length, AH: efaio.UnknownAH, Source: p.SGID, SourceQPN: uint16(p.SrcQP)}
	if ah := q.PD.ahs[p.SGID]; ah != nil {
		entry.AH = uint16(ah.Number)
	}
	if p.Opcode.Has(wire.ImmDt) {
		entry.HasImm, entry.Imm = true, p.Immediate
	}
	return entry
}
