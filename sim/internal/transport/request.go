package transport

import (
	"time"

	"github.com/doorbell-rdma/doorbell/sim/internal/incident"
	"github.com/doorbell-rdma/doorbell/sim/internal/memory"
	"github.com/doorbell-rdma/doorbell/sim/internal/wire"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

const (
	// window is how many PSNs may be outstanding: half of all, so that the
	// responder can tell a duplicate from a packet that is early.
	window = 1<<23 - 1
	// ackInterval is how many packets of a long message ask for one ACK.
	ackInterval = 32

	// ownQKey in a datagram's Q_Key says to send the queue pair's own.
	ownQKey = 1 << 31
)

// requester is the sending half of a queue pair.
type requester struct {
	earlyWaits time.Duration // spent since the last progress, under a timeout floor

	// The requests that are not complete, oldest first. cursor is the one
	// being sent, or nil if all have been.
	head, cursor, tail *Request

	unacked  ib.PSN // the oldest PSN without an acknowledgement
	next     ib.PSN // the cursor's; it goes back for a retry
	awaited  ib.PSN // one past the last that asked for an acknowledgement
	sent     ib.PSN // one past the highest ever sent
	assigned ib.PSN // for the next request to begin

	reads               uint8 // reads and atomics begun and not complete
	retries, rnrRetries uint8 // left
	recovering          bool  // has gone back, and seen no progress since
	waitingForReceiver  bool  // after an RNR NAK

	// For a diagnosis; see Progress.
	acknowledged, attempts, rnrNAKs int64
}

func (r *requester) startAt(psn ib.PSN) {
	r.unacked, r.next, r.awaited, r.sent, r.assigned = psn, psn, psn, psn, psn
}

func (r *requester) pop() *Request {
	head := r.head
	head.Loan.End()
	r.head = head.next
	if r.cursor == head {
		r.cursor = head.next
	}
	if head.begun && head.Operation.awaitsData() {
		r.reads--
	}
	return head
}

// fetch appends the card's next request and puts the cursor on it.
func (q *QP) fetch() bool {
	if !q.card.HasRequest() {
		return false
	}
	r := q.pool.request()
	q.card.NextRequest(r)
	if q.head == nil {
		q.head = r
	} else {
		q.tail.next = r
	}
	q.cursor, q.tail = r, r
	return true
}

// hasRequest reports whether the cursor has a packet to send. On the way it
// carries out requests that send none.
func (q *QP) hasRequest() bool {
	for q.state == RTS && !q.waitingForReceiver && (q.cursor != nil || q.fetch()) {
		r := q.cursor
		switch {
		case !r.begun && !q.begin(r):
			return false
		case r.Status != Success:
			q.retire(q.unacked)
			return false
		case r.packets > 0:
			return true
		}
		q.cursor = r.next
		q.retire(q.unacked)
	}
	return false
}

// begin gives a request its PSNs, unless it has to wait for earlier ones.
func (q *QP) begin(r *Request) bool {
	limit, packets := uint64(MaxMessage), 1
	switch {
	case r.Status != Success || r.Operation == Local:
		packets = 0
	case q.Service == UD:
		limit = uint64(q.card.ActiveMTU().Bytes())
	default:
		packets = q.packetsFor(min(r.Length, limit))
	}
	isRead := r.Operation.awaitsData()
	if r.Fenced && q.reads > 0 || isRead && q.reads >= max(q.attrs.Reads, 1) || q.assigned.Sub(q.unacked)+packets > window {
		return false
	}

	switch {
	case r.Status != Success:
	case r.Operation == Local:
		r.Status = q.card.Execute(r)
	case r.Length > limit:
		q.report(incident.Incident{Cause: incident.MessageTooLong, Got: r.Length, Want: limit})
		r.Status = LocalLength
	case packets > 1 && !isRead && !q.canGather(r):
		r.Status = LocalProtection
	}
	r.begun, r.first, r.packets = true, q.assigned, packets
	q.assigned = r.end()
	if isRead {
		q.reads++
	}
	return true
}

// canGather checks a long message's keys, so that none of a bad one is sent.
func (q *QP) canGather(r *Request) bool {
	for _, s := range r.Segments {
		if _, ok := q.translate(s, 0, false); !ok {
			return false
		}
	}
	return true
}

func (q *QP) requestPath() *Path {
	if q.Service == UD {
		return &q.cursor.Path
	}
	return &q.attrs.Path
}

// nextRequest builds the cursor's packet and moves on. It returns nil if the
// request's memory cannot be read.
func (q *QP) nextRequest() *wire.Packet {
	r := q.cursor
	index := q.next.Sub(r.first)
	offset := uint64(index) * uint64(q.attrs.MTU.Bytes())
	last := index == r.packets-1 || r.Operation.awaitsData()

	p := q.newPacket(q.requestPath(), r.opcode(index == 0, last), q.next)
	p.SRQ = r.SRQ
	if r.Operation != Send {
		p.VA, p.RKey, p.DMALength = r.Remote.Address+offset, r.Remote.Key, uint32(r.Length-offset)
		p.SwapAdd, p.Compare = r.SwapAdd, r.Compare
	}
	if !r.Operation.awaitsData() && !q.fill(p, r, offset, last) {
		q.fabric.Packets.Put(p)
		r.Status = LocalProtection
		return nil
	}

	q.next = q.next.Add(1)
	if last {
		q.next, q.cursor = r.end(), r.next
	}
	if q.next.Sub(q.sent) > 0 {
		q.sent = q.next
	}
	switch {
	case !q.Service.Reliable():
		q.retire(q.next)
	case last || index%ackInterval == ackInterval-1:
		p.AckReq, q.awaited = true, q.next
		if !q.timer.Pending() {
			q.restartTimer()
		}
	}
	return p
}

// fill adds the payload of a send or write, and what goes with it.
func (q *QP) fill(p *wire.Packet, r *Request, offset uint64, last bool) bool {
	length := q.attrs.MTU.Bytes()
	if last {
		length = int(r.Length - offset)
		p.Solicited = r.Solicited && (r.Operation == Send || r.Extra == Immediate)
		switch r.Extra {
		case Immediate:
			p.Immediate = r.ExtraValue
		case Invalidate:
			p.InvalidateKey = r.ExtraValue
		}
	}
	if q.Service == UD {
		p.DestQP, p.QKey = r.DestQPN, r.QKey
		if r.QKey&ownQKey != 0 {
			p.QKey = q.attrs.QKey
		}
	}
	if q.lend(p, r, offset, length) {
		return true
	}
	payload := p.Resize(length)
	inline := min(offset, uint64(len(r.Data)))
	copied := copy(payload, r.Data[inline:])
	return q.transfer(r.Segments, offset-inline, 0, payload[copied:], false)
}

// lend spares a packet of a long message its copy, if its bytes lie together in Go's memory.
// An unreliable request is complete before its packets arrive, and would gain nothing.
func (q *QP) lend(p *wire.Packet, r *Request, offset uint64, length int) bool {
	if r.packets == 1 || !q.Service.Reliable() || len(r.Data) > 0 {
		return false
	}
	for _, s := range r.Segments {
		if offset >= uint64(s.Length) {
			offset -= uint64(s.Length)
			continue
		}
		span, _ := q.card.Translate(Segment{s.Address + offset, uint32(length), s.Key}, 0, false)
		bytes, isGos := span.Memory.(memory.Bytes)
		end := span.Offset + uint64(length)
		if !isGos || offset+uint64(length) > uint64(s.Length) || end > uint64(len(bytes)) {
			break
		}
		r.Loan.Lend(p, bytes[span.Offset:end])
		return true
	}
	return false
}

func (r *Request) opcode(first, last bool) wire.Opcode {
	switch r.Operation {
	case Read:
		return wire.ReadRequest
	case CompareSwap:
		return wire.CompareSwap
	case FetchAdd:
		return wire.FetchAdd
	}
	var op wire.Opcode
	switch {
	case first && last && r.Extra == Invalidate:
		return wire.SendOnlyInvalidate
	case last && r.Extra == Invalidate:
		return wire.SendLastInvalidate
	case first && last:
		op = wire.SendOnly
	case first:
		op = wire.SendFirst
	case last:
		op = wire.SendLast
	default:
		op = wire.SendMiddle
	}
	// Writes are numbered as sends are, and an immediate's opcode follows the plain one.
	if r.Operation == Write {
		op += wire.WriteFirst
	}
	if last && r.Extra == Immediate {
		op++
	}
	return op
}

// retire takes every PSN before upTo as done, and completes what that covers.
// It reports false if it cannot get there: a read's or atomic's response is
// still missing, or a request has failed.
func (q *QP) retire(upTo ib.PSN) bool {
	for r := q.head; r != nil && r.begun; r = q.head {
		switch {
		case r.Status != Success:
			q.failHead(r.Status)
			return false
		case r.Operation.awaitsData() && q.unacked != r.end():
			return upTo == q.unacked
		case upTo.Sub(r.end()) < 0:
			q.unacked = upTo
			return true
		}
		q.unacked = r.end()
		q.complete(Success)
	}
	return true
}

func (q *QP) complete(status Status) {
	r := q.pop()
	if status != Success {
		q.card.Count(RequesterErrors)
		if counter, ok := requesterCounters[status]; ok {
			q.card.Count(counter)
		}
	}
	q.card.Complete(r, status)
	q.pool.putRequest(r)
}

// failHead ends the oldest request with an error, and flushes the rest.
func (q *QP) failHead(status Status) {
	q.complete(status)
	if q.Service.Reliable() {
		q.Modify(Error, q.attrs)
		return
	}
	q.state = SQE
	q.flushRequests()
	q.startAt(q.next)
}

func (q *QP) flushRequests() {
	for q.head != nil || q.fetch() {
		q.complete(Flushed)
	}
}
