package uverbs

import (
	"cmp"
	"errors"
	"fmt"
	"sync/atomic"
	"syscall"
	"unsafe"

	"github.com/doorbell-rdma/doorbell/mlx"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/internal/command"
	"github.com/doorbell-rdma/doorbell/uverbs/internal/mlx5"
	"github.com/doorbell-rdma/doorbell/uverbs/internal/provider"
	"github.com/doorbell-rdma/doorbell/uverbs/internal/rxe"
)

// CQConfig describes a completion queue.
type CQConfig struct {
	// Depth is how many completions it must hold; 256 if zero. One more than it
	// holds is an overrun, which ruins the CQ and its QPs.
	Depth int
	// Channel also takes the CQ's events, for a waiter that serves many CQs.
	Channel *Channel
	// Vector picks the interrupt, from 0 to DeviceAttrs.Vectors-1.
	Vector int
	// Timestamps asks for Completion.Timestamp. A device without them refuses.
	Timestamps bool
}

const defaultCQDepth = 256

// CQ is a completion queue. One goroutine at a time may poll, wait, arm or resize it.
type CQ struct {
	direct atomic.Pointer[mlx.CQ] // nil unless Poll needs nothing but the ring
	idle   func()
	waiter

	object
	queue   provider.CQ
	channel *Channel
	depth   atomic.Int64
	closed  atomic.Bool
	failure atomic.Pointer[error]

	// Its place in its channel's list, which the channel's lock guards.
	listed bool
	next   *CQ
}

// CreateCQ creates a completion queue.
func (d *Device) CreateCQ(config CQConfig) (*CQ, error) {
	const op = "create a CQ"
	config.Depth = cmp.Or(config.Depth, defaultCQDepth)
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
	cq := &CQ{channel: config.Channel, idle: d.hooks.Idle, waiter: waiter{fired: newSignal()}}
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
		if ring := cq.MLX(); ring != nil {
			cq.number = ring.Config().Number
		}
		if cq.idle == nil {
			cq.direct.Store(cq.MLX())
		}
		return nil
	}, &cq.channel.object))
}

// Depth returns how many completions the queue holds, which may be more than was asked for.
func (cq *CQ) Depth() int { return int(cq.depth.Load()) }

// MLX returns the ring, for direct use by the CQ's owner. It is nil unless the device is mlx5.
func (cq *CQ) MLX() *mlx.CQ {
	if queue, ok := cq.queue.(*mlx5.CQ); ok {
		return queue.Ring
	}
	return nil
}

// Poll moves completions to out and returns how many. It does not wait. A CQ
// that has failed gives what it still holds, and then its error.
func (cq *CQ) Poll(out []Completion) (n int, err error) {
	err = inlined(func() (err error) {
		if ring := cq.direct.Load(); ring != nil {
			n = ring.Poll(asMLX(out))
		} else {
			n, err = cq.pollIdly(out)
		}
		return err
	})
	return n, err
}

func (cq *CQ) pollIdly(out []Completion) (int, error) {
	n, err := cq.poll(out)
	if n == 0 && err == nil && cq.idle != nil {
		cq.idle()
		n, err = cq.poll(out)
	}
	return n, cq.fail("poll", err)
}

func (cq *CQ) poll(out []Completion) (n int, err error) {
	if cq.closed.Load() {
		return 0, closedError{kindCQ}
	}
	failure := cq.failure.Load()
	switch queue := cq.queue.(type) {
	case *mlx5.CQ:
		n = queue.Ring.Poll(asMLX(out))
	case *rxe.CQ:
		if n = queue.Poll(asMLX(out)); cq.closed.Load() {
			return 0, closedError{kindCQ} // the ring may have turned to zeros midway
		}
	}
	if n == 0 && failure != nil {
		return 0, *failure
	}
	return n, nil
}

// asMLX views completions as the type that the providers fill. A test holds the two layouts equal.
func asMLX(c []Completion) []mlx.Completion { return *(*[]mlx.Completion)(unsafe.Pointer(&c)) }

// Resize changes the depth. Completions that the queue holds stay in it, and must fit.
func (cq *CQ) Resize(depth int) error {
	return cq.do(fmt.Sprintf("resize to %d", depth), func() error {
		if err := within("completions", depth, cq.dev.attrs.MaxCQE); err != nil {
			return err
		}
		if depth == 0 {
			return fmt.Errorf("%w: a CQ holds at least one completion", syscall.EINVAL)
		}
		err := cq.queue.Resize(depth)
		if cause := cq.dev.creationCause(err, kindDevice); cause != nil {
			return fmt.Errorf("%w (%w)", err, cause)
		}
		cq.depth.Store(int64(cq.queue.Depth()))
		return err
	})
}

// Close closes the queue and the QPs that use it.
func (cq *CQ) Close() error { return cq.close() }

// abort ends the queue for good, and wakes its waiter.
func (cq *CQ) abort(err error) {
	if cq.failure.CompareAndSwap(nil, &err) {
		cq.direct.Store(nil)
		cq.interrupt()
		cq.channel.list(cq)
		cq.channel.waiter.interrupt()
	}
}

func (cq *CQ) shut() {
	cq.closed.Store(true)
	cq.direct.Store(nil)
	cq.interrupt()
}

func (cq *CQ) destroy() error { return cq.dev.conn.DestroyCQ(cq.queue.Handle()) }
func (cq *CQ) release() error { return cq.queue.Release() }
