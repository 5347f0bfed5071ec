package sidenet

import (
	"bytes"
	"context"
	"io"
	"net"
	"net/netip"
	"os"
	"syscall"
	"time"

	"github.com/doorbell-rdma/doorbell/sim/internal/clock"
)

// bufferSize is how much may be written and not yet read.
const bufferSize = 256 << 10

// stream is one direction of a connection.
type stream struct {
	data                   bytes.Buffer
	writerDone, readerGone bool
	changed                clock.Signal
}

// end is a connection's side of one stream.
type end struct {
	*stream
	deadline time.Time
	alarm    *time.Timer
}

type conn struct {
	clock         *clock.Clock
	local, remote netip.AddrPort
	in, out       end
	closed        bool

	peer    *conn
	broken  syscall.Errno // by the crash of either host
	untrack func()
}

func newConns(c *clock.Clock, a, b netip.AddrPort) (*conn, *conn) {
	forth, back := end{stream: new(stream)}, end{stream: new(stream)}
	return &conn{clock: c, local: a, remote: b, in: back, out: forth}, &conn{clock: c, local: b, remote: a, in: forth, out: back}
}

func (e *end) expired() bool { return !e.deadline.IsZero() && !time.Now().Before(e.deadline) }

// wait returns nil once ready reports true, unless the call must fail.
func (c *conn) wait(op string, e *end, ready func() bool) error {
	err := c.clock.Wait(context.Background(), &e.changed, func() bool { return c.closed || c.broken != 0 || e.expired() || ready() })
	switch {
	case err != nil || c.closed:
		return Failure(op, c.remote, net.ErrClosed)
	case c.broken != 0:
		return Failure(op, c.remote, c.broken)
	case e.expired():
		return Failure(op, c.remote, os.ErrDeadlineExceeded)
	}
	return nil
}

func (c *conn) Read(p []byte) (int, error) {
	c.clock.Lock()
	defer c.clock.Unlock()
	in := &c.in
	if err := c.wait("read", in, func() bool { return len(p) == 0 || in.data.Len() > 0 || in.writerDone }); err != nil {
		return 0, err
	}
	if in.data.Len() == 0 && len(p) > 0 {
		return 0, io.EOF
	}
	c.clock.Raise(&in.changed)
	return in.data.Read(p)
}

func (c *conn) Write(p []byte) (written int, err error) {
	c.clock.Lock()
	defer c.clock.Unlock()
	for out := &c.out; ; {
		if err := c.wait("write", out, func() bool { return out.data.Len() < bufferSize || out.readerGone || out.writerDone }); err != nil {
			return written, err
		}
		if out.readerGone || out.writerDone {
			return written, Failure("write", c.remote, syscall.EPIPE)
		}
		n, _ := out.data.Write(p[written:min(len(p), written+bufferSize-out.data.Len())])
		c.clock.Raise(&out.changed)
		written += n
		if written == len(p) {
			return written, nil
		}
	}
}

// CloseWrite ends the stream that the peer reads, as on a [net.TCPConn].
func (c *conn) CloseWrite() error {
	c.clock.Lock()
	defer c.clock.Unlock()
	if c.broken != 0 {
		return Failure("close", c.remote, c.broken)
	}
	c.out.writerDone = true
	c.clock.Raise(&c.out.changed)
	return nil
}

func (c *conn) Close() error {
	c.clock.Lock()
	defer c.clock.Unlock()
	if c.closed {
		return Failure("close", c.remote, net.ErrClosed)
	}
	c.shut()
	return nil
}

func (c *conn) shut() {
	c.closed = true
	if c.broken != syscall.ENETDOWN { // a host that has crashed tells nobody
		c.in.readerGone, c.out.writerDone = true, true
		c.untrack()
	}
	c.moveDeadline(&c.in, time.Time{})
	c.moveDeadline(&c.out, time.Time{})
}

// moveDeadline also has every waiter look again.
func (c *conn) moveDeadline(e *end, t time.Time) {
	if e.alarm != nil {
		e.alarm.Stop()
	}
	e.deadline = t
	if !t.IsZero() {
		e.alarm = time.AfterFunc(time.Until(t), func() {
			c.clock.Lock()
			defer c.clock.Unlock()
			c.clock.Raise(&e.changed)
		})
	}
	c.clock.Raise(&e.changed)
}

func (c *conn) setDeadline(t time.Time, ends ...*end) error {
	c.clock.Lock()
	defer c.clock.Unlock()
	if c.closed {
		return Failure("set", c.local, net.ErrClosed)
	}
	for _, e := range ends {
		c.moveDeadline(e, t)
	}
	return nil
}

func (c *conn) SetDeadline(t time.Time) error      { return c.setDeadline(t, &c.in, &c.out) }
func (c *conn) SetReadDeadline(t time.Time) error  { return c.setDeadline(t, &c.in) }
func (c *conn) SetWriteDeadline(t time.Time) error { return c.setDeadline(t, &c.out) }

func (c *conn) LocalAddr() net.Addr  { return net.TCPAddrFromAddrPort(c.local) }
func (c *conn) RemoteAddr() net.Addr { return net.TCPAddrFromAddrPort(c.remote) }
