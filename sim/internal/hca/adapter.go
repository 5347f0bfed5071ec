// Package hca plays a ConnectX adapter.
//
// It knows no kernel. A driver reaches it by the four ways that hardware has:
//
//   - Commands are methods, such as [Adapter.CreateQP], that fail with a [Status].
//   - A doorbell is a store to a UAR page (uar.go). It makes the adapter read a
//     doorbell record, and then WQEs (wqe.go, umr.go), which package transport runs.
//   - DMA goes through the [memory.Region] that a command gave for a ring, a
//     record or a key. The results are written as CQEs (cqe.go, cq.go).
//   - Events go to a queue's [EventQueue], and those of ports to PortWatchers.
//
// The layouts come from Linux's and libmlx5's headers and share no code with
// package mlx, so that a mistake in one shows against the other.
//
// Everything runs under the clock's lock.
package hca

import (
	"sync/atomic"
	"time"

	"github.com/doorbell-rdma/doorbell/sim/internal/clock"
	"github.com/doorbell-rdma/doorbell/sim/internal/ethernet"
	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/sim/internal/incident"
	"github.com/doorbell-rdma/doorbell/sim/internal/inspect"
	"github.com/doorbell-rdma/doorbell/sim/internal/misuse"
	"github.com/doorbell-rdma/doorbell/sim/internal/transport"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// Sizes that every adapter has, as on a ConnectX-6.
const (
	SegmentSize    = 16 // the unit of a WQE
	BlockSize      = 64 // the unit of a send ring
	MaxSendWQESize = 1024
	MaxRecvWQESize = 512
	MaxQueueDepth  = 1 << 15
	RegisterSize   = 512 // of a BlueFlame register, both halves

	QPTableSize = 1 << 18
	MaxPDs      = 1 << 23
	MaxSRQs     = 1 << 23
	MaxUARs     = 1 << 13 // what a 32 MiB BAR holds

	MaxGroups      = 1 << 21
	MaxQPsPerGroup = 240

	// ClockKHz is the rate of the counter that stamps completions.
	ClockKHz = 156_250

	// NoUserIndex is the user index of a queue pair whose CQEs are of version 0.
	NoUserIndex = 0xffffff
)

// Profile is what differs between adapters.
type Profile struct {
	Kind
	// WriteCombining says that the machine can map BlueFlame registers.
	WriteCombining bool
	CQEVersion     uint8
	// MaxKeys limits memory regions and windows together.
	MaxKeys, MaxCQs, MaxCQEs, MaxQPs int
}

// Adapter is one card.
type Adapter struct {
	// What every packet needs comes first.
	keys table[Key]
	qps  table[QP]
	Node *fabric.Node

	Profile Profile
	Ports   []*Port // port 1 first
	PCI     fabric.PCILink

	// CQEs counts completions, and Completed is raised with each.
	CQEs      uint64
	Completed clock.Signal
	// Events and Monitor serve the diagnosis, and change nothing that a program can see.
	inspect.Events
	Monitor misuse.Monitor
	// Watch, unless nil, sees each WQE and CQE.
	Watch func(RingEvent)
	// PortWatchers take the interrupt for port events.
	PortWatchers []func(*fabric.Port, fabric.Change)

	// OnFlushing, unless nil, hears that PollFlushing has a queue pair to look at.
	OnFlushing func()

	clock *clock.Clock
	epoch time.Time // the time of day at the clock's zero
	timed bool
	order uint64
	pool  transport.Pool

	lastPD   PD
	lastXRCD XRCD
	lastTag  uint8
	cqs      table[CQ]
	srqs     table[SRQ]
	uars     table[UAR]
	groups   map[ib.GID][]*QP
	// listBytes is the size of all the keys' translation lists.
	listBytes int

	// flushing is the queue pairs in the Error state that have a receive ring.
	flushing    members[*QP]
	anyFlushing atomic.Bool
	overrun     clock.Event
	foreignQPs  members[*QP] // of other processes

	wqe *[MaxSendWQESize]byte
	cqe [2 * cqeSize]byte
}

// New puts an adapter behind a node's ports. Among events of one instant,
// those of a lower rank come first. The rank also decides where the adapter's
// keys and queue numbers start.
func New(node *fabric.Node, rank int, profile Profile) *Adapter {
	c := node.Fabric.Clock
	a := &Adapter{
		Profile: profile, Node: node,
		clock: c, epoch: time.Now().Add(-c.Now()), order: uint64(rank+1) << 32,
		// The first numbers belong to the firmware and the kernel.
		keys: newTable[Key](0x1000, rank, profile.MaxKeys),
		cqs:  newTable[CQ](0x400, rank, profile.MaxCQs),
		srqs: newTable[SRQ](0x40, rank, MaxSRQs),
		qps:  newTable[QP](0x100, rank, profile.MaxQPs),
		uars: newTable[UAR](0x10, 0, MaxUARs),
	}
	a.Monitor = misuse.Monitor{Checker: new(misuse.Checker), Clock: c, Report: a.Report}
	a.overrun = clock.Event{Fire: a.failOverrunQPs, Order: a.order}
	for p := range node.AllPorts {
		port := &Port{Port: p, Ethernet: ethernet.Of(p), adapter: a}
		p.Adapter = port
		a.Ports = append(a.Ports, port)
	}
	a.applyKind(rank)
	a.PCI = node.Slot()
	node.Health.Watch(a.halt)
	return a
}

// makeWQEBuffer waits for the first queue, since most adapters of a large fabric have none.
func (a *Adapter) makeWQEBuffer() {
	if a.wqe == nil {
		a.wqe = new([MaxSendWQESize]byte)
	}
}

// halt stops every queue pair when the firmware fails. It writes no more CQEs.
func (a *Adapter) halt(c fabric.Condition) {
	if c == fabric.Halted {
		for q := range a.qps.all {
			q.enter(transport.Reset, transport.Attributes{})
		}
	}
}

// Completions returns how many CQEs the adapter has written, and the signal that each raises.
func (a *Adapter) Completions() (uint64, *clock.Signal) { return a.CQEs, &a.Completed }

// PD is a protection domain's number.
type PD uint32

// AllocPD returns a new protection domain. The adapter keeps nothing for it.
func (a *Adapter) AllocPD() PD {
	a.lastPD++
	return a.lastPD
}

// Report is where every failure on this adapter is told.
func (a *Adapter) Report(i incident.Incident) {
	if a.OnIncident != nil {
		a.OnIncident(i)
	}
}

// Cycles returns the adapter's counter, and the time of day that it stands for.
func (a *Adapter) Cycles() (uint64, time.Time) { return a.cycles(), a.epoch.Add(a.now()) }

// now spares each CQE a look at Go's clock until some CQ has asked for timestamps.
func (a *Adapter) now() time.Duration {
	if a.timed {
		return a.clock.Elapsed()
	}
	return a.clock.Now()
}

func (a *Adapter) cycles() uint64 {
	const perMillisecond, common = ClockKHz, 31_250
	return uint64(a.now()) * (perMillisecond / common) / (uint64(time.Millisecond) / common)
}

// QP returns the queue pair with that number, or nil.
func (a *Adapter) QP(number ib.QPN) *QP { return a.qps.get(uint32(number)) }

// members is a set whose order does not depend on chance, as a map's would.
type members[T comparable] struct {
	list  []T
	index map[T]int
}

func (m *members[T]) add(v T) {
	if m.index == nil {
		m.index = map[T]int{}
	}
	m.index[v] = len(m.list)
	m.list = append(m.list, v)
}

func (m *members[T]) remove(v T) {
	i, present := m.index[v]
	if !present {
		return
	}
	var none T
	last := len(m.list) - 1
	m.list[i], m.index[m.list[last]] = m.list[last], i
	m.list[last] = none
	m.list = m.list[:last]
	delete(m.index, v)
}
