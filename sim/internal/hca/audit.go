package hca

import (
	"hash/maphash"
	"slices"

	"github.com/doorbell-rdma/doorbell/sim/internal/incident"
	"github.com/doorbell-rdma/doorbell/sim/internal/memory"
	"github.com/doorbell-rdma/doorbell/sim/internal/transport"
)

// Audit is the checks for misuse that hardware tolerates, most of the time. The
// adapters of a fabric share one, since their programs share memory.
type Audit struct {
	Buffers, Keys, CQDepth, Waiters bool

	seed maphash.Seed
	// writes is the latest places that adapters have written to. Such a change
	// to a send buffer is not the program's: the stock pingpongs receive into theirs.
	writes  [4096]extent
	written uint64 // counts writes
	sealed  uint64 // those before this one may not grow
}

// NewAudit returns an audit with every check off.
func NewAudit() *Audit { return &Audit{seed: maphash.MakeSeed()} }

type extent struct{ from, to memory.Address }

func extentOf(b []byte) extent {
	return extent{memory.AddressOf(b), memory.AddressOf(b) + memory.Address(len(b))}
}

// bytesAt is nil for the memory of another process, which is not checked.
func bytesAt(span transport.Span, length uint32) []byte {
	if b, local := memory.Local(span.Memory); local {
		return b[span.Offset:][:length]
	}
	return nil
}

// sum is zero for memory that the program has unmapped.
func (a *Audit) sum(b []byte) (sum uint64) {
	_ = memory.Guard(func() { sum = maphash.Bytes(a.seed, b) })
	return sum
}

func (a *Audit) wrote(b []byte) {
	e, last := extentOf(b), &a.writes[(a.written-1)%uint64(len(a.writes))]
	if a.written > a.sealed && last.from <= e.from && e.from <= last.to {
		last.to = max(last.to, e.to)
		return
	}
	a.writes[a.written%uint64(len(a.writes))] = e
	a.written++
}

// mayHaveWritten reports whether a write from the given one on touched b, or has been forgotten.
func (a *Audit) mayHaveWritten(b []byte, since uint64) bool {
	if a.written-since > uint64(len(a.writes)) {
		return true
	}
	for e := extentOf(b); since < a.written; since++ {
		if w := a.writes[since%uint64(len(a.writes))]; w.from < e.to && e.from < w.to {
			return true
		}
	}
	return false
}

// loan is one buffer of a send request, from its doorbell to its completion.
type loan struct {
	transport.Segment
	index uint16 // of the WQE
	bytes []byte // nil unless the adapter is to read them
	sum   uint64
	since uint64 // in Audit.written
}

// loans is a queue.
type loans struct {
	list []loan
	head int
}

// borrow notes the buffers of the WQEs that a doorbell announces.
func (q *QP) borrow(from, to uint16) {
	audit := q.adapter.Audit
	if !audit.Buffers && !audit.Keys || q.State() != transport.RTS || uint32(to-q.send.fetched) > q.config.SendBlocks {
		return
	}
	for index, left := from, int(to-from); left > 0; {
		wqe, blocks, err := q.readWQE(index, uint16(left))
		if err != nil || int(blocks) > left {
			return
		}
		op := &opcodes[wqe[ctrlOpcode]]
		for at := SegmentSize + q.headerSize(wqe[ctrlOpcode]); op.operation != transport.Local && at < len(wqe); at += SegmentSize {
			l := loan{Segment: parseSegment(wqe[at:]), index: index, since: audit.written}
			if l.Length&inlineBit != 0 {
				break
			}
			if span, cause := q.Translate(l.Segment, 0, false); cause == 0 && l.Length > 0 {
				if audit.Buffers && op.operation < transport.Read {
					l.bytes, audit.sealed = bytesAt(span, l.Length), audit.written
					l.sum = audit.sum(l.bytes)
				}
				q.loans.list = append(q.loans.list, l)
			}
		}
		index, left = index+blocks, left-int(blocks)
	}
}

// giveBack ends a request's loans, and checks that its buffers are as they were.
func (q *QP) giveBack(r *transport.Request, status transport.Status) {
	audit, ls := q.adapter.Audit, &q.loans
	for ; ls.head < len(ls.list) && int16(ls.list[ls.head].index-r.Index) <= 0; ls.head++ {
		l := &ls.list[ls.head]
		if l.bytes != nil && status == transport.Success && audit != nil && audit.Buffers &&
			audit.sum(l.bytes) != l.sum && !audit.mayHaveWritten(l.bytes, l.since) {
			q.Report(incident.Incident{Cause: incident.BufferChanged, QPN: q.Number, Key: l.Key, Address: l.Address, Length: uint64(l.Length)})
		}
	}
	if ls.head > len(ls.list)/2 {
		ls.list, ls.head = slices.Delete(ls.list, 0, ls.head), 0
	}
}

// scattered counts data that goes into a CQE as written: the driver will copy it.
func (q *QP) scattered(segments []transport.Segment, length int, responder bool) {
	for _, s := range segments {
		s.Length = min(s.Length, uint32(length))
		length -= int(s.Length)
		q.Translate(s, transport.LocalWrite, responder)
	}
}

// auditClose reports the posted requests that name a key which is about to go.
// A queue pair in the Error state touches no memory, so its requests do not count.
func (k *Key) auditClose() {
	var seen map[*SRQ]bool
	for q := range k.adapter.AllQPs {
		if q.State() == transport.Reset || q.State() == transport.Error {
			continue
		}
		named := func(s transport.Segment) bool { return s.Key == k.Value() && s.Length > 0 }
		srq, use := q.config.SRQ, ""
		switch r := q.Receiving(); {
		case slices.ContainsFunc(q.loans.list[q.loans.head:], func(l loan) bool { return named(l.Segment) }):
			use = "send"
		case r != nil && slices.ContainsFunc(r.Segments, named):
			use = "receive"
		case srq == nil && q.config.PD == k.PD && q.hasReceive(named):
			use = "receive"
		case srq != nil && srq.PD == k.PD && !seen[srq]:
			if seen == nil {
				seen = map[*SRQ]bool{}
			}
			if seen[srq] = true; srq.hasReceive(named) {
				use = "shared receive"
			}
		}
		if use != "" {
			q.Report(incident.Incident{Cause: incident.KeyInUse, QPN: q.Number, Key: k.Value(), Field: use})
		}
	}
}

// hasReceive reports whether a receive that waits in the ring has such a segment.
func (q *QP) hasReceive(like func(transport.Segment) bool) bool {
	var r transport.Receive
	waiting := q.recv
	waiting.refresh(q.config.Record, recvWord)
	for i := range min(uint32(waiting.posted-waiting.fetched), q.config.Recv.Entries) {
		r.Segments = r.Segments[:0]
		q.adapter.readReceive(&r, &q.config.Recv, waiting.fetched+uint16(i), q.signatureSize())
		if slices.ContainsFunc(r.Segments, like) {
			return true
		}
	}
	return false
}

func (s *SRQ) hasReceive(like func(transport.Segment) bool) bool {
	var r transport.Receive
	waiting, slot := s.counter, s.head
	waiting.refresh(s.Record, recvWord)
	for range min(uint32(waiting.posted-waiting.fetched), s.Ring.Entries) {
		r.Segments = r.Segments[:0]
		slot = be.Uint16(s.adapter.readReceive(&r, &s.Ring, slot, SegmentSize)[srqNext:])
		if slices.ContainsFunc(r.Segments, like) {
			return true
		}
	}
	return false
}

// auditDepth follows each CQE. Rings are rounded up, which hides a depth that is too small.
func (cq *CQ) auditDepth() {
	if cq.since(cq.consumed) > cq.Asked && !cq.IgnoreOverrun && cq.Outstanding() > cq.Asked {
		cq.adapter.Report(incident.Incident{Cause: incident.CQOverDepth, Queue: cq.Number, Got: uint64(cq.Outstanding()), Want: uint64(cq.Asked)})
	}
}
