package uverbs

import (
	"cmp"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
	"github.com/doorbell-rdma/doorbell/uverbs/internal/command"
	"github.com/doorbell-rdma/doorbell/uverbs/internal/provider"
	"github.com/doorbell-rdma/doorbell/uverbs/work"
)

// CQConfig describes a completion queue.
type CQConfig struct {
	// Depth is how many completions it must hold. One more than it holds is an
	// overrun, which ruins the CQ and its QPs. If Depth is zero, the CQ grows to
	// hold every request of the QPs and SRQs that use it. On EFA, where a CQ cannot
	// grow, it is then as deep as it can be, and refuses a QP that it has no room for.
	Depth int
	// Channel also takes the CQ's events, for a waiter that serves many CQs.
	Channel *Channel
	// Vector picks the interrupt, from 0 to DeviceAttrs.Vectors-1.
	Vector int
	// Timestamps asks for Completion.Timestamp. A device without them refuses.
	Timestamps bool
}

const defaultCQDepth = 256

// CQ is a completion queue. One goroutine at a time may poll, arm or resize it.
// Several may wait on it, if none polls.
type CQ struct {
	direct directCQ // shut unless Poll needs nothing but the ring
	idle   func()
	waiter

	object
	queue   provider.CQ
	channel *Channel
	depth   atomic.Int64
	closed  atomic.Bool
	failure atomic.Pointer[error]

	mu       sync.Mutex // guards what follows, and the provider's queue
	unlocked bool       // the owner may be reading the ring through direct
	exposed  bool       // the user has the ring, and may read it at any time
	watched  bool       // some QP must hear of its failed completions
	members  map[ib.QPN]*QP
	backlog  backlog
	scratch  [16]work.Completion // passed to the provider, so that the caller's slice does not escape
	room

	// Its place in its channel's list, which the channel's lock guards.
	listed bool
	next   *CQ
}

// CreateCQ creates a completion queue.
func (d *Device) CreateCQ(config CQConfig) (*CQ, error) {
	const op = "create a CQ"
	grows := config.Depth == 0
	config.Depth = cmp.Or(config.Depth, d.offer.FixedCQDepth, defaultCQDepth)
	err := cmp.Or(within("completions", config.Depth, d.attrs.MaxCQE), within("as the vector", config.Vector, max(d.attrs.Vectors-1, 0)))
	request := command.CQ{Depth: uint32(config.Depth), Vector: uint32(config.Vector)}
	if config.Timestamps {
		request.Flags = abi.CQFlagsTimestampCompletion
		if d.attrs.ClockKHz == 0 {
			err = fmt.Errorf("%w: the device has no completion timestamps", errors.ErrUnsupported)
		}
	}
	if err != nil {
		return nil, d.fail(op, err)
	}
	cq := &CQ{channel: config.Channel, idle: d.hooks.Idle, waiter: waiter{fired: newSignal(), turn: newTurn()}, members: map[ib.QPN]*QP{}}
	cq.room = room{grows: grows, least: config.Depth, asked: config.Depth}
	if grows && d.offer.FixedCQDepth != 0 {
		cq.least = 0 // its depth is what it has, and not what anyone needs
	}
	if cq.channel == nil {
		if cq.channel, err = d.ownChannel(); err != nil {
			return nil, err
		}
	}
	return created(cq, d.create(op, &cq.object, kindCQ, cq, func() (err error) {
		request.Tag, request.Channel = cq.tag, cq.channel.file
		if cq.queue, err = d.provider.CreateCQ(request); err != nil {
			return err
		}
		cq.depth.Store(int64(cq.queue.Depth()))
		cq.number = cq.queue.Number()
		return nil
	}, &cq.channel.object))
}

// Depth returns how many completions the queue holds, which may be more than was asked for.
func (cq *CQ) Depth() int { return int(cq.depth.Load()) }

// Close closes the queue and the QPs that use it.
func (cq *CQ) Close() error { return cq.close() }

// abort ends the queue for good, and tells its waiter and its QPs.
func (cq *CQ) abort(err error) {
	cq.mu.Lock()
	defer cq.mu.Unlock()
	if !cq.failure.CompareAndSwap(nil, &err) {
		return
	}
	cq.direct.shut()
	cq.interrupt()
	cq.channel.rouse(cq)
	for _, qp := range cq.members {
		qp.watch.failed(false, func() error { return cq.fail("poll", err) })
	}
}

func (cq *CQ) shut() {
	cq.mu.Lock()
	defer cq.mu.Unlock()
	cq.closed.Store(true)
	cq.direct.shut()
	cq.interrupt()
}

func (cq *CQ) destroy() error { return cq.dev.conn.DestroyCQ(cq.queue.Handle()) }
func (cq *CQ) release() error { return cq.queue.Release() }
