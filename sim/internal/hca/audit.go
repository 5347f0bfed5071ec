package hca

import (
	"github.com/doorbell-rdma/doorbell/sim/internal/incident"
	"github.com/doorbell-rdma/doorbell/sim/internal/memory"
	"github.com/doorbell-rdma/doorbell/sim/internal/misuse"
	"github.com/doorbell-rdma/doorbell/sim/internal/transport"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// This file reads the rings ahead of the adapter, to tell package misuse which
// memory the posted requests name. It reads each WQE once.

// audit is a queue pair's requests, as the checks know them.
type audit struct {
	sends    misuse.Queue
	receives postedReceives
	filling  misuse.Queue // the receive that the adapter has taken from its ring
}

// postedReceives is the receives that wait in a ring.
type postedReceives struct {
	misuse.Queue
	read uint16 // how many of them the checks have read
	next uint16 // in an SRQ, the slot after those
}

func (q *QP) startAudit() {
	number := uint32(q.Number)
	q.audit.sends = misuse.Queue{Use: misuse.Send, Number: number}
	q.audit.receives.Queue = misuse.Queue{Use: misuse.Receive, Number: number}
	q.audit.filling = q.audit.receives.Queue
	if _, local := memory.Local(q.config.Record); !local {
		q.adapter.foreignQPs.add(q)
	}
}

// resetAudit forgets every request. A program may reuse the buffers of a dead adapter.
func (q *QP) resetAudit() {
	m := &q.adapter.Monitor
	m.ReleaseAll(&q.audit.sends, q.adapter.working())
	m.ReleaseAll(&q.audit.receives.Queue, false)
	m.ReleaseAll(&q.audit.filling, false)
	q.audit.receives.read = 0
	if srq := q.config.SRQ; srq != nil {
		srq.users.remove(q)
	}
}

// auditSends notes the buffers of the WQEs that a doorbell announces.
func (q *QP) auditSends(from, to uint16) {
	m := &q.adapter.Monitor
	if !m.On(misuse.Buffers|misuse.MRs|misuse.Rings) || q.State() != transport.RTS {
		return
	}
	if posted := uint32(to - q.send.fetched); posted > q.config.SendBlocks {
		q.Report(incident.Incident{Cause: incident.BadDoorbell, QPN: q.Number, Field: "count of blocks in the ring", Got: uint64(posted)})
		return
	}
	for index := from; index != to; {
		m.Looks++
		wqe, blocks, err := q.readWQE(index, to-index)
		if err != nil || blocks > to-index {
			return // NextRequest reports it
		}
		q.auditSend(index, wqe)
		index += blocks
	}
}

func (q *QP) auditSend(index uint16, wqe []byte) {
	m, operation := &q.adapter.Monitor, opcodes[wqe[ctrlOpcode]].operation
	if operation == transport.Local {
		return
	}
	for at := SegmentSize + q.headerSize(wqe); at < len(wqe); at += SegmentSize {
		if _, size := inlineSegment(wqe[at:]); size > 0 {
			at += size - SegmentSize
			continue
		}
		s := parseSegment(wqe[at:])
		switch span, cause := q.Translate(s, 0, false); {
		case cause != 0 || s.Length == 0: // the request will fail
		case operation < transport.Read && m.On(misuse.Buffers):
			m.Lend(&q.audit.sends, index, &q.adapter.Key(s.Key).audit, s, span)
		default:
			q.audit.sends.Hold(index, &q.adapter.Key(s.Key).audit)
		}
	}
}

// hold notes the keys that a receive names.
func (a *Adapter) hold(queue *misuse.Queue, index uint16, pd PD, segments []transport.Segment) {
	for _, s := range segments {
		if k := a.Key(s.Key); k != nil && k.Value() == s.Key && k.PD == pd {
			queue.Hold(index, &k.audit)
		}
	}
}

// auditTaken follows a receive from its ring to the queue pair that fills it.
func (q *QP) auditTaken(r *transport.Receive, from *postedReceives, count uint16, pd PD) {
	a := q.adapter
	if from.read > 0 {
		from.read--
		a.Monitor.Release(&from.Queue, count)
	}
	if a.Monitor.On(misuse.MRs) {
		a.hold(&q.audit.filling, 0, pd, r.Segments)
	}
}

// unread returns the counts of the posted receives that the checks have not read.
func (a *Adapter) unread(p *postedReceives, c counter, record memory.Region, entries uint32) (from, to uint16) {
	a.Monitor.Looks++
	c.refresh(record, recvWord)
	waiting := max(p.read, uint16(min(uint32(c.posted-c.fetched), entries)))
	a.Monitor.Looks += uint64(waiting - p.read)
	from, p.read = c.fetched+p.read, waiting
	return from, c.fetched + waiting
}

func (q *QP) auditReceives() {
	if q == nil || q.config.Recv.Entries == 0 || q.State() == transport.Reset {
		return
	}
	a, posted := q.adapter, &q.audit.receives
	var r transport.Receive
	for count, end := a.unread(posted, q.recv, q.config.Record, q.config.Recv.Entries); count != end; count++ {
		r.Segments = r.Segments[:0]
		a.readReceive(&r, &q.config.Recv, count, q.signatureSize())
		a.hold(&posted.Queue, count, q.config.PD, r.Segments)
	}
}

func (s *SRQ) auditReceives() {
	a, posted := s.adapter, &s.audit
	if posted.read == 0 {
		posted.next = s.head
	}
	var r transport.Receive
	for count, end := a.unread(posted, s.counter, s.Record, s.Ring.Entries); count != end; count++ {
		r.Segments = r.Segments[:0]
		posted.next = s.after(posted.next, a.readReceive(&r, &s.Ring, posted.next, SegmentSize))
		a.hold(&posted.Queue, count, s.PD, r.Segments)
	}
}

// auditNewReceives catches up with the receive rings, which have no doorbell.
// The driver in this process says which it has posted to, and another's does not.
func (a *Adapter) auditNewReceives() {
	posted, complete := a.Monitor.TakePosted()
	for number := range posted {
		a.QP(number).auditReceives()
	}
	others := a.foreignQPs.list
	if !complete {
		others = a.qps.slots
	}
	for _, q := range others {
		q.auditReceives()
	}
	for s := range a.srqs.all {
		s.auditReceives()
	}
}

// auditClose reports the posted requests that name a key which is about to go.
func (k *Key) auditClose() {
	a := k.adapter
	a.auditNewReceives()
	for _, holder := range k.audit.Holders() {
		var q *QP
		if holder.Use != misuse.SharedReceive {
			q = a.QP(ib.QPN(holder.Number))
		} else {
			q = a.srqs.get(holder.Number).anyUser()
		}
		if q != nil && q.State() != transport.Error { // in which it touches no memory
			a.Report(incident.Incident{Cause: incident.KeyInUse, QPN: q.Number, Key: k.Value(), Field: string(holder.Use)})
		}
	}
}

// auditScatter excuses the buffers that a driver will copy data to from a CQE.
func (q *QP) auditScatter(segments []transport.Segment, length int, responder bool) {
	if !q.adapter.Monitor.On(misuse.Buffers) {
		return
	}
	for _, s := range segments {
		s.Length = min(s.Length, uint32(length))
		length -= int(s.Length)
		if k, offset, cause := q.resolve(s, transport.LocalWrite, responder); cause == 0 {
			q.adapter.Monitor.Excuse(transport.Span{Memory: k.Memory, Offset: offset}, s.Length)
		}
	}
}
