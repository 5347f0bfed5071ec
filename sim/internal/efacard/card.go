// Package efacard plays an Elastic Fabric Adapter. It knows no kernel.
//
// Commands are methods, such as [Card.CreateQP]. A doorbell (register.go) makes
// the card read descriptors (send.go, receive.go). A request then waits at its
// peer for room in the window (peer.go), leaves as packets (port.go), is served by
// the other card (respond.go), and ends in a completion (cq.go).
//
// AWS does not publish SRD's wire format or timers. Those here are made up, and
// exist to give a program what it can see on hardware: each message arrives at
// most once, in any order, or its request fails with one of the real statuses.
//
// Everything runs under the clock's lock.
package efacard

import (
	"errors"
	"math/bits"
	"math/rand/v2"

	"github.com/doorbell-rdma/doorbell/sim/internal/clock"
	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/sim/internal/incident"
	"github.com/doorbell-rdma/doorbell/sim/internal/inspect"
	"github.com/doorbell-rdma/doorbell/sim/internal/misuse"
	"github.com/doorbell-rdma/doorbell/sim/internal/wire"
	"github.com/doorbell-rdma/doorbell/uverbs/abi/efaio"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// The limits of device 0xefa1, as UCX's contrib/ibmock/config.c records them.
const (
	MaxPDs         = 256
	MaxAHs         = 1024
	MaxSends       = 4096
	MaxRecvDescs   = 32768
	MaxRecvBuffers = 3
	MaxMessage     = 8928
	MaxRDMA        = 1 << 30

	maxQPs  = 256
	maxCQs  = 512
	maxCQEs = 32768
	maxKeys = 262144
)

// No source gives these. None is trivial, so that a driver has to heed each.
const (
	SubCQs   = 2
	MaxBatch = 16 // WQEs that one doorbell may announce
	MinSends = 32
)

const firstGeneration = 0xefa0

// What a command fails with.
var (
	ErrExhausted = errors.New("the card has no more of that resource")
	ErrInvalid   = errors.New("the card refuses a parameter")
)

// Limits lowers the card's own limits.
type Limits struct{ QPs, CQs, CQEs, Keys int }

// Card is one adapter.
type Card struct {
	Node     *fabric.Node
	Limits   Limits
	Counters Counters
	// Watch, unless nil, sees each descriptor and CQE.
	Watch func(efaio.Event)

	clock *clock.Clock
	rand  *rand.Rand
	order uint64 // of its events, among those of one instant
	port  *fabric.Port

	events    inspect.Events
	monitor   misuse.Monitor
	cqes      uint64
	completed clock.Signal

	pds  table[PD]
	keys table[Key]
	ahs  table[AH]
	cqs  table[CQ]
	qps  table[QP]

	peers   map[ib.GID]*peer
	senders map[ib.GID]*sender
	// These two count for all peers, so that one which was forgotten never sees a number again.
	requests uint32
	packets  uint64

	due           list[flight]
	responses     fifo[*wire.Packet]
	responseFirst bool

	spareRequests pool[request]
	spareFlights  pool[flight]
	spareLanes    pool[lane]
	sparePartials pool[partial]
}

// New puts a card behind a node that has one Ethernet port. The rank decides
// where its keys and queue numbers start, and with the seed how it reorders.
func New(node *fabric.Node, rank int, seed uint64, limits Limits) *Card {
	limits = Limits{
		QPs: min(limits.QPs, maxQPs), CQs: min(limits.CQs, maxCQs), Keys: min(limits.Keys, maxKeys),
		CQEs: min(1<<(bits.Len(uint(limits.CQEs))-1), maxCQEs),
	}
	c := &Card{
		Node: node, Limits: limits,
		clock: node.Fabric.Clock, rand: rand.New(rand.NewPCG(seed, ^uint64(rank))), order: uint64(rank+1) << 32, port: node.Port(1),
		// An EFA reserves no number, so the first card's start at zero.
		pds: newTable[PD](0, 16, rank, MaxPDs), keys: newTable[Key](0x1000, 24, rank, limits.Keys), ahs: newTable[AH](0, 16, rank, MaxAHs),
		cqs: newTable[CQ](0x400, 16, rank, limits.CQs), qps: newTable[QP](0, 16, rank, limits.QPs),
		peers: map[ib.GID]*peer{}, senders: map[ib.GID]*sender{},
	}
	c.monitor = misuse.Monitor{Checker: new(misuse.Checker), Clock: c.clock, Report: c.report}
	c.plugIn()
	node.Health.Watch(func(condition fabric.Condition) {
		if condition == fabric.Halted {
			for q := range c.qps.all {
				q.reset()
			}
		}
	})
	return c
}

// Writes reports whether the card has RDMA write, which the first generation lacks.
func (c *Card) Writes() bool { return c.Node.DeviceID != firstGeneration }

// Completions returns how many CQEs the card has written, and the signal that each raises.
func (c *Card) Completions() (uint64, *clock.Signal) { return c.cqes, &c.completed }

func (c *Card) working() bool { return c.Node.Health.Condition == fabric.Working }

func (c *Card) report(i incident.Incident) {
	if c.events.OnIncident != nil {
		c.events.OnIncident(i)
	}
}

func (c *Card) show(kind efaio.EventKind, queue, index uint32, bytes []byte) {
	if c.Watch != nil {
		c.Watch(efaio.Event{Kind: kind, Queue: queue, Index: index, Bytes: append([]byte(nil), bytes...)})
	}
}
