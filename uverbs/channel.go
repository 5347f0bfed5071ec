package uverbs

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
	"github.com/doorbell-rdma/doorbell/uverbs/internal/command"
)

// Channel delivers the completion events of many CQs to one waiter. A program
// that waits on each CQ by itself needs none: see [CQ.Wait].
//
// Waiters take turns at reading the kernel's file, and pass on each other's
// events, so a channel needs no goroutine.
type Channel struct {
	object
	file    host.File
	private bool              // the device's own, on which only CQs wait
	reading turn              // held by the waiter that reads the file
	waiting turn              // held by the one caller of Wait that sleeps
	watched atomic.Bool       // that caller's context is from host.Watch
	event   abi.CompEventDesc // the reader's

	mu          sync.Mutex
	first, last *CQ // those that have fired, in order
	waiter      interrupter
	ready       signal
}

// CreateChannel creates a completion channel, to name in [CQConfig].
func (d *Device) CreateChannel() (*Channel, error) { return d.createChannel(false) }

func (d *Device) createChannel(private bool) (*Channel, error) {
	ch := &Channel{private: private, reading: newTurn(), waiting: newTurn(), ready: newSignal()}
	return created(ch, d.create("create a channel", &ch.object, kindChannel, ch, func() (err error) {
		ch.file, err = d.conn.OpenChannel()
		return err
	}, &d.object))
}

// ownChannel returns the channel of the CQs that name none.
func (d *Device) ownChannel() (*Channel, error) {
	d.mu.Lock()
	ch := d.channel
	d.mu.Unlock()
	if ch != nil {
		return ch, nil
	}
	ch, err := d.createChannel(true)
	if err == nil {
		d.mu.Lock()
		d.channel = ch // if two were made at once, both work, and close with the device
		d.mu.Unlock()
	}
	return ch, err
}

// Wait returns the next CQ whose [CQ.Arm] has fired, or that has failed. Arm it
// again and then poll it until it is empty: completions that are already there
// raise no new event.
func (ch *Channel) Wait(ctx context.Context) (*CQ, error) {
	if _, err := ch.waiting.take(ctx, nil); err != nil {
		return nil, ch.fail("wait", err)
	}
	defer ch.waiting.give()
	ch.watched.Store(host.IsWatch(ctx))
	defer ch.watched.Store(false)
	for {
		child := ch.waiter.childOf(ctx)
		if cq := ch.pop(); cq != nil {
			return cq, nil
		}
		if err := ch.await(child, ch.ready); ctx.Err() != nil {
			return nil, ch.fail("wait", ctx.Err())
		} else if err != nil && child.Err() == nil {
			return nil, ch.fail("wait", err)
		}
	}
}

func (ch *Channel) pop() *CQ {
	ch.mu.Lock()
	defer ch.mu.Unlock()
	for ch.first != nil {
		cq := ch.first
		ch.first, cq.next, cq.listed = cq.next, nil, false
		if !cq.closed.Load() {
			return cq
		}
	}
	return nil
}

// rouse makes Wait return a CQ that has had no event.
func (ch *Channel) rouse(cq *CQ) {
	ch.list(cq)
	ch.waiter.interrupt()
}

// list queues a CQ for Wait, once.
func (ch *Channel) list(cq *CQ) {
	if ch.private {
		return
	}
	ch.mu.Lock()
	defer ch.mu.Unlock()
	if cq.listed {
		return
	}
	if ch.first == nil {
		ch.first = cq
	} else {
		ch.last.next = cq
	}
	ch.last, cq.listed = cq, true
	ch.ready.raise()
}

// await returns once wanted has been raised, reading events while nobody else does.
func (ch *Channel) await(ctx context.Context, wanted signal) error {
	for {
		if wanted.take() {
			return nil
		}
		if reads, err := ch.reading.take(ctx, wanted); !reads {
			return err
		}
		var err error
		for err == nil && len(wanted) == 0 {
			err = ch.readEvent(ctx)
		}
		ch.reading.give()
		switch {
		case errors.Is(err, ErrClosed):
			return closedError{kindChannel}
		case errors.Is(err, syscall.EIO):
			return ErrDeviceFailed
		case err != nil:
			return err
		}
	}
}

func (ch *Channel) readEvent(ctx context.Context) error {
	if err := ch.file.Wait(ctx); err != nil {
		return err
	}
	if _, err := ch.file.Read(abi.Bytes(&ch.event)); err != nil {
		if errors.Is(err, syscall.EAGAIN) { // its CQ was closed meanwhile
			return nil
		}
		return err
	}
	if cq, ok := ch.dev.find(command.Tag(ch.event.CQHandle)).(*CQ); ok {
		cq.notified()
	}
	return nil
}

// Close closes the channel and its CQs.
func (ch *Channel) Close() error { return ch.close() }

func (ch *Channel) shut()          {}
func (ch *Channel) destroy() error { return nil }

func (ch *Channel) release() error {
	err := ch.file.Close()
	ch.waiter.interrupt() // frees the child context
	return err
}
