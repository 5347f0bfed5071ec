package misuse

import (
	"cmp"
	"maps"
	"slices"

	"github.com/doorbell-rdma/doorbell/sim/internal/incident"
	"github.com/doorbell-rdma/doorbell/sim/internal/transport"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// Use is what the requests of a queue are.
type Use string

// The uses.
const (
	Send          Use = "send"
	Receive       Use = "receive"
	SharedReceive Use = "shared receive"
)

// Queue is the memory that a work queue's unfinished requests name, oldest
// request first. An index is the card's count of requests, and wraps.
type Queue struct {
	Use    Use
	Number uint32 // of the QP or SRQ

	holds []hold
	first int // those before it are released
}

// hold is a key that stays in use until the request at index is finished.
type hold struct {
	key   *Key
	index uint16

	// For a buffer that the adapter is to read.
	segment transport.Segment
	loan    loan
}

// Key is the part of a memory region that the checks keep.
type Key struct {
	holders map[*Queue]int
	watched watchedRegion
}

// Holders returns the queues whose unfinished requests name the key, sends first.
func (k *Key) Holders() []*Queue {
	return slices.SortedFunc(maps.Keys(k.holders), func(a, b *Queue) int {
		return cmp.Or(cmp.Compare(b.Use, a.Use), cmp.Compare(a.Number, b.Number))
	})
}

func (q *Queue) add(h hold) {
	if h.key.holders == nil {
		h.key.holders = map[*Queue]int{}
	}
	h.key.holders[q]++
	q.holds = append(q.holds, h)
}

// Hold notes that the request at index names a key.
func (q *Queue) Hold(index uint16, k *Key) {
	if last := len(q.holds) - 1; last >= q.first && q.holds[last].key == k && q.holds[last].loan.number == 0 {
		q.holds[last].index = index // a ring full of receives takes one entry
		return
	}
	q.add(hold{key: k, index: index})
}

// Lend is Hold for a buffer that must not change until its request is finished.
func (m *Monitor) Lend(q *Queue, index uint16, k *Key, s transport.Segment, at transport.Span) {
	q.add(hold{key: k, index: index, segment: s, loan: m.lend(extent{at.Memory, at.Offset, uint64(s.Length)})})
}

// Release finishes the requests up to index, and reports each buffer that changed.
func (m *Monitor) Release(q *Queue, index uint16) {
	for q.first < len(q.holds) && int16(q.holds[q.first].index-index) <= 0 {
		m.releaseFirst(q, true)
	}
}

// ReleaseAll finishes every request, and with check reports each buffer that changed.
func (m *Monitor) ReleaseAll(q *Queue, check bool) {
	for q.first < len(q.holds) {
		m.releaseFirst(q, check)
	}
}

func (m *Monitor) releaseFirst(q *Queue, check bool) {
	h := q.holds[q.first]
	q.first++
	if q.first > len(q.holds)/2 {
		q.holds, q.first = slices.Delete(q.holds, 0, q.first), 0
	}
	h.key.holders[q]--
	if h.key.holders[q] == 0 {
		delete(h.key.holders, q)
	}
	if h.loan.number != 0 && m.giveBack(h.loan) && check {
		s := h.segment
		m.Report(incident.Incident{Cause: incident.BufferChanged, QPN: ib.QPN(q.Number), Key: s.Key, Address: s.Address, Length: uint64(s.Length)})
	}
}
