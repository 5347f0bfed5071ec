// Package misuse catches the bugs that hardware lets pass most of the time.
//
// It knows no card. A card tells its [Monitor] which memory each request names
// (queue.go, buffers.go) and what happens to each completion queue (cq.go,
// channel.go), and the monitor reports what it catches as incidents.
//
// No check walks over an adapter's queues, so a request costs the same at any
// number of connections. Unless a method says otherwise, it needs the clock's lock.
package misuse

import (
	"sync"
	"sync/atomic"

	"github.com/doorbell-rdma/doorbell/sim/internal/clock"
	"github.com/doorbell-rdma/doorbell/sim/internal/incident"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// Checks is a set of checks. Package sim documents each.
type Checks uint32

// The checks.
const (
	Buffers Checks = 1 << iota
	MRs
	CQDepth
	Waiters
	Rings
	Leaks
)

// Checker is what the adapters of a fabric share, as their programs share
// memory. The zero value has every check off.
type Checker struct {
	on      atomic.Uint32
	changes uint64 // counts the calls of Set
	buffers buffers

	// Looks counts how often a check has read a program's memory: a doorbell
	// record, a WQE or a piece of a buffer. It is the measure of their cost.
	Looks uint64
}

// Set turns those checks on, and the others off.
func (c *Checker) Set(checks Checks) {
	c.on.Store(uint32(checks))
	c.changes++
}

// Checks returns the checks that are on. It needs no lock.
func (c *Checker) Checks() Checks { return Checks(c.on.Load()) }

// On reports whether any of those checks is on. It needs no lock.
func (c *Checker) On(checks Checks) bool { return c.Checks()&checks != 0 }

// Monitor runs the checks for one adapter.
type Monitor struct {
	*Checker
	Clock  *clock.Clock
	Report func(incident.Incident)

	latestWait *CQ // the one that a waiter last went to sleep on
	emptyPolls int // since the last request or receive was completed

	// A receive has no doorbell, so its poster leaves a note here.
	postedMu    sync.Mutex
	posted      map[ib.QPN]struct{}
	seenChanges uint64
}

// ReceivePosted notes that a queue pair has a new receive. It needs no lock.
func (m *Monitor) ReceivePosted(qp ib.QPN) {
	if !m.On(MRs) {
		return
	}
	m.postedMu.Lock()
	defer m.postedMu.Unlock()
	if m.posted == nil {
		m.posted = map[ib.QPN]struct{}{}
	}
	m.posted[qp] = struct{}{}
}

// TakePosted returns the queue pairs that were given receives since the last
// call. The set is not complete if the check may have been off meanwhile.
func (m *Monitor) TakePosted() (qps map[ib.QPN]struct{}, complete bool) {
	m.postedMu.Lock()
	defer m.postedMu.Unlock()
	qps, complete = m.posted, m.seenChanges == m.changes
	m.posted, m.seenChanges = nil, m.changes
	return qps, complete
}
