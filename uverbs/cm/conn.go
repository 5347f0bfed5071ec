package cm

import (
	"cmp"
	"context"
	"errors"
	"net"
	"sync"

	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
)

// Conn is a connected RC queue pair. When the connection ends, for whatever
// cause, the QP is flushed, so a wait for its completions ends too.
type Conn struct {
	Path
	// PrivateData is what the peer sent with its request or reply, padded with zeros.
	PrivateData []byte

	id  *id
	qp  *uverbs.QP
	own *queues // nil if the QP is the caller's
	lifetime

	ending  sync.Once
	closing sync.Once
}

// lifetime follows an id's events until one ends it.
type lifetime struct {
	alive   context.Context // its cause is why it ended
	end     context.CancelCauseFunc
	watched chan struct{} // closed once the watcher has done
}

// watch starts the watcher, which ends the lifetime with what wait returns and then calls after.
func (l *lifetime) watch(wait func() error, after func()) {
	l.alive, l.end = context.WithCancelCause(context.Background())
	l.watched = make(chan struct{})
	go func() {
		defer close(l.watched)
		l.end(wait())
		after()
	}()
}

const defaultDepth = 128

// prepare checks a call's arguments, and makes the QP if there is none.
func (c *Conn) prepare(config *Config, data []byte, limit int) (err error) {
	if err := cmp.Or(config.needs(uverbs.RC), fits(data, limit)); err != nil {
		return err
	}
	if c.qp != nil {
		return c.suits(c.qp, uverbs.RC)
	}
	return c.makeQueues(uverbs.QPConfig{Sends: defaultDepth, Recvs: defaultDepth})
}

func (c *Conn) makeQueues(config uverbs.QPConfig) (err error) {
	if c.own, err = newQueues(c.id.host, c.Device, config); err == nil {
		c.qp = c.own.qp
	}
	return err
}

// opened finishes a Connect or Accept, whose outcome is err.
func (c *Conn) opened(op string, err error) (*Conn, error) {
	if err := c.established(op, err); err != nil {
		return nil, err
	}
	return c, nil
}

// established starts to follow the connection's events, or frees its queues if err says that there is none.
func (c *Conn) established(op string, err error) error {
	if err != nil {
		_ = c.own.close() // the first error says more
		return fail(op, c.Remote, err)
	}
	if c.alive == nil {
		c.watch(c.awaitEnd, c.hangUp)
	}
	return nil
}

func (c *Conn) awaitEnd() error {
	if _, err := c.id.await(context.Background(), StepConnect, abi.CMEventDisconnected); err != nil {
		return err
	}
	return ErrDisconnected
}

// hangUp stops the QP and tells the peer, or answers it. Both steps fail only where there is nothing left to do.
func (c *Conn) hangUp() {
	c.ending.Do(func() {
		_ = c.qp.Flush()
		_ = tell(c.id, abi.CMCmdDisconnect, &abi.CMDisconnect{ID: c.id.number})
	})
}

// QP returns the queue pair.
func (c *Conn) QP() *uverbs.QP { return c.qp }

// CQ returns the queue of all the QP's completions, or nil if the QP is the caller's.
func (c *Conn) CQ() *uverbs.CQ {
	if c.own == nil {
		return nil
	}
	return c.own.cq
}

// Done is closed when the connection has ended. A peer that vanishes without a
// word does not end it: only a send finds that out.
func (c *Conn) Done() <-chan struct{} { return c.alive.Done() }

// Err returns nil until Done is closed, and then [ErrDisconnected],
// [uverbs.ErrDeviceFailed] if the device was removed, or [net.ErrClosed].
func (c *Conn) Err() error { return context.Cause(c.alive) }

// Disconnect ends the connection and waits until the peer has heard, or the
// kernel has given up on telling it. The QP and its completions stay until Close.
func (c *Conn) Disconnect(ctx context.Context) error {
	c.hangUp()
	select {
	case <-c.Done():
		if err := c.Err(); !errors.Is(err, ErrDisconnected) {
			return fail("disconnect", c.Remote, err)
		}
		return nil
	case <-ctx.Done():
		return fail("disconnect", c.Remote, ctx.Err())
	}
}

// Close ends the connection at once, telling the peer without waiting for its
// answer. It closes the QP, CQ and PD if the connection made them.
func (c *Conn) Close() (err error) {
	c.closing.Do(func() {
		c.end(net.ErrClosed)
		c.hangUp()
		err = c.id.close()
		<-c.watched
		err = errors.Join(err, c.own.close())
	})
	return fail("close", c.Remote, err)
}
