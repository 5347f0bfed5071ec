package cm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
)

// StreamConfig tunes a stream. Its zero value works, and the two ends need not agree.
type StreamConfig struct {
	// Config takes no Type or PrivateData here. Its Timeout is 67 ms if zero, so
	// a peer is given up for dead after about half a second of silence.
	Config
	// Buffer is the size of each of the stream's two rings, which are locked in
	// memory: from 4 KiB to 64 MiB, rounded up to 4 KiB, and 256 KiB if zero.
	Buffer int
	// KeepAlive is how often an idle stream checks that its peer is there; 15 s
	// if zero, and never if negative.
	KeepAlive time.Duration
}

const (
	defaultBuffer        = 256 << 10
	defaultKeepAlive     = 15 * time.Second
	defaultStreamTimeout = 67 * time.Millisecond
	lingerTimeouts       = 14 // the eight tries of a request, with room to spare
)

func (c StreamConfig) settled() (StreamConfig, error) {
	c.Buffer, c.KeepAlive, c.Timeout = cmp.Or(c.Buffer, defaultBuffer), cmp.Or(c.KeepAlive, defaultKeepAlive), cmp.Or(c.Timeout, defaultStreamTimeout)
	switch {
	case c.Buffer < 0 || c.Buffer > maxRing:
		return c, invalid("Buffer is %d bytes, outside 0-%d", c.Buffer, maxRing)
	case c.Timeout < 0:
		return c, invalid("a stream needs a Timeout, to notice a dead peer")
	case len(c.PrivateData) > 0 || cmp.Or(c.Type, uverbs.RC) != uverbs.RC:
		return c, invalid("a stream is RC, and uses the private data itself")
	}
	c.Buffer, c.Timeout = (c.Buffer+minRing-1)/minRing*minRing, min(c.Timeout, time.Hour)
	return c, nil
}

// DialStream connects to a [StreamListener] at host:port, as [Dial] does to a [Listener].
func DialStream(ctx context.Context, h host.Host, address string, config StreamConfig) (*Stream, error) {
	config, err := config.settled()
	if err != nil {
		return nil, fail("dial", netip.AddrPort{}, err)
	}
	return overRoutes(ctx, h, address, config.Config, func(r *Route) (*Stream, error) {
		s := newStream(&Conn{Path: r.Path, id: r.id}, &config)
		return s.opened("dial", r.use(true, func() error { return s.dial(ctx, r, config.Buffer) }))
	})
}

func (s *Stream) dial(ctx context.Context, r *Route, buffer int) error {
	ours, err := s.prepare(&r.config, buffer)
	if err == nil {
		err = s.conn.connect(ctx, &r.config, ours.encode())
	}
	if refusal, ok := errors.AsType[*RefusedError](err); ok && len(refusal.PrivateData) > 0 && refusal.PrivateData[0] != 0 {
		if mismatch := checkGreeting(refusal.PrivateData); mismatch != nil {
			return fmt.Errorf("%w: %w", err, mismatch)
		}
	}
	if err == nil {
		s.out.peer, err = decodeHello(s.conn.PrivateData)
	}
	return err
}

func newStream(c *Conn, config *StreamConfig) *Stream {
	s := &Stream{
		conn: c, keepAlive: config.KeepAlive, linger: lingerTimeouts * config.Timeout,
		pumped: make(chan struct{}), freed: make(chan struct{}), writer: make(chan struct{}, 1),
	}
	s.readable.L, s.writable.L = &s.mu, &s.mu
	s.readBy.waiters, s.writeBy.waiters = &s.readable, &s.writable
	return s
}

// prepare makes the queues and the rings, and posts the receives.
func (s *Stream) prepare(config *Config, buffer int) (ours hello, err error) {
	c := s.conn
	if err := c.makeQueues(uverbs.QPConfig{Sends: streamSends, Recvs: streamReceives + controlReceives}); err != nil {
		return ours, err
	}
	if s.in.ring, err = c.own.pd.Register(make([]byte, buffer), uverbs.RemoteWrite); err != nil {
		return ours, err
	}
	if s.out.staging, err = c.own.pd.Register(make([]byte, buffer), 0); err != nil {
		return ours, err
	}
	err = withdrawn(c.id.move(c.qp, uverbs.QPInit, config, reads{}))
	for i := 0; i < streamReceives+controlReceives && err == nil; i++ {
		err = c.qp.Recv(receiveID)
	}
	return hello{ring: s.in.ring.Remote(), receives: streamReceives}, err
}

// opened finishes a dial or an accept, whose outcome is err.
func (s *Stream) opened(op string, err error) (*Stream, error) {
	if _, err := s.conn.opened(op, err); err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.out.bytes, s.out.receives = int(s.out.peer.ring.Len), s.out.peer.receives
	if s.keepAlive > 0 {
		s.prober = time.AfterFunc(s.keepAlive, s.probe)
	}
	go s.pump()
	return s, nil
}
