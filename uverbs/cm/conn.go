package cm

import (
	"cmp"
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
)

// Conn is a connected RC queue pair. The connection ends when either end
// disconnects or its QP fails. The QP is then flushed, and the peer is told.
type Conn struct {
	Path
	// PrivateData is what the peer sent with its request or reply, padded with zeros.
	PrivateData []byte

	id  *id
	qp  *uverbs.QP
	own *queues // nil if the QP is the caller's
	lifetime

	hungUp   atomic.Bool
	ending   sync.Once
	watchers sync.WaitGroup
	closing  sync.Once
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
	c.qp.OnFailure(c.failed)
	if c.own != nil {
		c.watchers.Go(c.watchCQ)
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
		c.watch(c.awaitEnd, c.ended)
	}
	return nil
}

func (c *Conn) awaitEnd() error {
	if _, err := c.id.await(context.Background(), StepConnect, abi.CMEventDisconnected); err != nil {
		return err
	}
	return ErrDisconnected
}

// failed ends the connection for the failure of its QP, unless hangUp has caused that.
func (c *Conn) failed(err error) {
	if !c.hungUp.Load() {
		c.end(err)
		c.ended()
	}
}

// watchCQ finds a failure whose completion nobody polls. A failed request raises
// no event of the device's, so it looks at the QP after any completion. To arm for
// solicited ones would be cheaper, but rxe does not count failed ones as such.
func (c *Conn) watchCQ() {
	const rest = time.Second // a query is a firmware command, and a server may have thousands of connections
	watch := host.Watch(c.alive)
	for err := c.own.cq.Arm(false); err == nil; sleep(c.alive, rest) {
		if _, err = c.own.channel.Wait(watch); err != nil || c.Err() != nil {
			return
		}
		if err = c.own.cq.Arm(false); err == nil {
			_, _ = c.qp.Query() // which reports the error state to OnFailure
		}
	}
}

// ended passes on the end of the connection to the QP, the peer and whoever waits on the CQ.
func (c *Conn) ended() {
	c.hangUp()
	if err := c.Err(); c.own != nil && !errors.Is(err, net.ErrClosed) { // Close closes the CQ
		c.own.cq.EndWith(c.qp, err)
	}
}

// hangUp stops the QP and tells the peer, or answers it. Both steps fail only where there is nothing left to do.
func (c *Conn) hangUp() {
	c.ending.Do(func() {
		c.hungUp.Store(true)
		_ = c.qp.Flush()
		_ = tell(c.id, abi.CMCmdDisconnect, &abi.CMDisconnect{ID: c.id.number})
	})
}

// QP returns the queue pair.
func (c *Conn) QP() *uverbs.QP { return c.qp }

// CQ returns the queue of all the QP's completions, or nil if the QP is the caller's.
// Once the connection has ended, a wait on it gives the last completions and then [Conn.Err].
// Close closes it.
func (c *Conn) CQ() *uverbs.CQ {
	if c.own == nil {
		return nil
	}
	return c.own.cq
}

// Done is closed when the connection has ended. An idle connection ends once its
// own port has been down for five seconds, but only a send finds a peer that has vanished.
func (c *Conn) Done() <-chan struct{} { return c.alive.Done() }

// Err returns nil until Done is closed, and then the cause: [ErrDisconnected],
// the error of the request or the event with which this end's QP failed,
// ENETDOWN, [uverbs.ErrDeviceFailed], or [net.ErrClosed].
func (c *Conn) Err() error { return context.Cause(c.alive) }

// disconnectPatience lets the kernel repeat a lost request once. It goes on repeating until Close.
const disconnectPatience = 7 * time.Second

// Disconnect waits until every send that was posted has been acknowledged, and
// then ends the connection. If a send fails or ctx ends first, it ends the
// connection and returns that error. No other goroutine may post sends meanwhile.
//
// It then waits up to seven seconds for the peer to confirm. The QP and its
// completions stay until Close.
func (c *Conn) Disconnect(ctx context.Context) error {
	if err := c.qp.AwaitSends(ctx); err != nil {
		c.failed(err)
		return fail("disconnect", c.Remote, err)
	}
	c.hangUp()
	select {
	case <-c.Done():
	case <-time.After(disconnectPatience):
		c.end(ErrDisconnected)
		c.ended()
	case <-ctx.Done():
		return fail("disconnect", c.Remote, ctx.Err())
	}
	if err := c.Err(); !errors.Is(err, ErrDisconnected) {
		return fail("disconnect", c.Remote, err)
	}
	return nil
}

// Close ends the connection at once, telling the peer without waiting for its
// answer, and drops sends that are on their way. It closes the QP, CQ and PD if the connection made them.
func (c *Conn) Close() (err error) {
	c.closing.Do(func() {
		c.end(net.ErrClosed)
		c.hangUp()
		err = c.id.close()
		<-c.watched
		c.watchers.Wait()
		err = errors.Join(err, c.own.close())
	})
	return fail("close", c.Remote, err)
}
