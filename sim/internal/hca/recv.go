package hca

import (
	"github.com/doorbell-rdma/doorbell/sim/internal/incident"
	"github.com/doorbell-rdma/doorbell/sim/internal/memory"
	"github.com/doorbell-rdma/doorbell/sim/internal/misuse"
	"github.com/doorbell-rdma/doorbell/sim/internal/transport"
)

const (
	// endOfList is the key of the segment that ends a short receive list, MLX5_INVALID_LKEY.
	endOfList = 0x100
	// srqNext is where an SRQ's WQE names the one after it, in mlx5_wqe_srq_next_seg.
	srqNext = 2
)

// RecvRing is the memory of a receive queue. A queue pair's send ring follows
// it in the same Memory.
type RecvRing struct {
	Memory  memory.Region
	Entries uint32 // a power of two
	Stride  uint32
}

// counter follows the count of WQEs in one word of a doorbell record.
type counter struct{ posted, fetched uint16 }

// refresh reads the record. One that is gone announces nothing new.
func (c *counter) refresh(record memory.Region, word uint64) {
	if value, err := record.Load32(word); err == nil {
		c.posted = uint16(memory.BigEndian(value))
	}
}

// take counts off one receive, if there is one. Receives have no doorbell, so
// the record is read whenever those known of have run out.
func (c *counter) take(record memory.Region) bool {
	if c.posted == c.fetched {
		c.refresh(record, recvWord)
		if c.posted == c.fetched {
			return false
		}
	}
	c.fetched++
	return true
}

// readReceive reads the WQE in a slot, and returns its bytes. One that cannot
// be read has no room for data.
func (a *Adapter) readReceive(r *transport.Receive, ring *RecvRing, slot uint16, skip int) []byte {
	wqe := a.wqe[:min(ring.Stride, MaxSendWQESize)]
	if ring.Memory.Read(uint64(uint32(slot)&(ring.Entries-1))*uint64(ring.Stride), wqe) != nil {
		a.Report(incident.Incident{Cause: incident.MemoryGone, Field: "receive ring"})
		clear(wqe)
		return wqe
	}
	for offset := skip; offset+SegmentSize <= len(wqe); offset += SegmentSize {
		s := parseBuffer(wqe[offset:])
		if s.Key == endOfList {
			break
		}
		r.Segments, r.Length = append(r.Segments, s), r.Length+uint64(s.Length)
	}
	return wqe
}

// NextReceive implements [transport.Card].
func (q *QP) NextReceive(r *transport.Receive) bool {
	if srq := q.config.SRQ; srq != nil {
		return srq.next(r, q)
	}
	if q.selected != nil {
		q.filling = q.selected
		return q.filling.next(r, q)
	}
	r.Index = q.recv.fetched
	if q.config.Recv.Entries == 0 || !q.recv.take(q.config.Record) {
		return false
	}
	skip := q.signatureSize()
	wqe := q.adapter.readReceive(r, &q.config.Recv, r.Index, skip)
	q.adapter.emit(RingEvent{Kind: RecvWQERead, Queue: uint32(q.Number), Index: uint32(r.Index), Bytes: wqe[min(skip, len(wqe)):]})
	q.auditTaken(r, &q.audit.receives, r.Index, q.config.PD)
	return true
}

func (q *QP) signatureSize() int {
	if q.config.Signature {
		return SegmentSize
	}
	return 0
}

// SRQConfig describes a shared receive queue.
type SRQConfig struct {
	PD     PD
	Ring   RecvRing
	Record memory.Region
	Events EventQueue
	// Cyclic takes the WQEs in the order of the ring, whatever they say of the next.
	Cyclic bool

	// An XRC SRQ has a domain, and completes on its own CQ under its own user index.
	XRCD      XRCD
	CQ        *CQ
	UserIndex uint32
}

// SRQ is a shared receive queue: a list, linked through its WQEs.
type SRQ struct {
	SRQConfig
	Number uint32
	// Limit, unless zero, is the number of posted receives below which
	// EventSRQLimit is posted, once.
	Limit uint32

	adapter *Adapter
	counter
	head uint16

	audit postedReceives
	users members[*QP] // those that may take a receive
}

// CreateSRQ makes a shared receive queue.
func (a *Adapter) CreateSRQ(config SRQConfig) (srq *SRQ, err error) {
	a.makeWQEBuffer()
	srq = &SRQ{SRQConfig: config, adapter: a}
	srq.Number, err = a.srqs.add(srq)
	srq.audit.Queue = misuse.Queue{Use: misuse.SharedReceive, Number: srq.Number}
	return srq, err
}

// Destroy frees the queue.
func (s *SRQ) Destroy() {
	s.adapter.Monitor.ReleaseAll(&s.audit.Queue, false)
	s.adapter.srqs.remove(s.Number)
	s.CQ = nil // a target may still be filling one of its receives
}

// after returns the slot that follows one, which holds wqe.
func (s *SRQ) after(slot uint16, wqe []byte) uint16 {
	if s.Cyclic {
		return slot + 1
	}
	return be.Uint16(wqe[srqNext:])
}

func (s *SRQ) next(r *transport.Receive, q *QP) bool {
	if !s.take(s.Record) {
		return false
	}
	r.Index = s.head & uint16(s.Ring.Entries-1)
	wqe := s.adapter.readReceive(r, &s.Ring, r.Index, SegmentSize)
	s.adapter.emit(RingEvent{Kind: SRQWQERead, Queue: s.Number, Index: uint32(r.Index), Bytes: wqe})
	s.head = s.after(r.Index, wqe)
	q.auditTaken(r, &s.audit, s.fetched-1, s.PD)
	if s.Limit > 0 {
		s.refresh(s.Record, recvWord)
		if uint32(s.posted-s.fetched) < s.Limit {
			s.Limit = 0
			s.Events.Post(EventSRQLimit, s.Number)
		}
	}
	return true
}
