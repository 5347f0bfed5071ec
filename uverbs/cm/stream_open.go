package cm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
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

// StreamListener is a [net.Listener] whose connections are [Stream]s. As with
// TCP, up to [Config.Backlog] dials succeed before Accept is called.
type StreamListener struct {
	listener *Listener
	config   StreamConfig
	places   chan struct{} // holds a token for each stream not yet accepted
	results  chan accepted
	alive    context.Context
	end      context.CancelCauseFunc
	workers  sync.WaitGroup
}

type accepted struct {
	stream *Stream
	err    error
}

// ListenStream listens on host:port, as [Listen] does.
func ListenStream(ctx context.Context, h host.Host, address string, config StreamConfig) (*StreamListener, error) {
	config, err := config.settled()
	if err != nil {
		return nil, fail("listen", netip.AddrPort{}, err)
	}
	listener, err := Listen(ctx, h, address, config.Config)
	if err != nil {
		return nil, err
	}
	l := &StreamListener{listener: listener, config: config, places: make(chan struct{}, listener.config.Backlog), results: make(chan accepted)}
	l.alive, l.end = context.WithCancelCause(context.Background())
	l.workers.Go(l.serve)
	return l, nil
}

// serve gives each request a goroutine, so that a silent peer holds up no other.
func (l *StreamListener) serve() {
	for l.alive.Err() == nil {
		select {
		case l.places <- struct{}{}:
		case <-l.alive.Done():
			return
		}
		switch request, err := l.listener.Next(l.alive); {
		case err == nil:
			l.workers.Go(func() { l.offer(l.handshake(request)) })
		case errors.Is(err, uverbs.ErrDeviceFailed) || errors.Is(err, net.ErrClosed):
			l.end(errors.Unwrap(err))
		default:
			l.offer(nil, err)
		}
	}
}

// handshake returns neither a stream nor an error if the peer was at fault.
func (l *StreamListener) handshake(r *Request) (*Stream, error) {
	theirs, err := decodeHello(r.PrivateData)
	if err != nil {
		return nil, r.Reject(greeting())
	}
	s := newStream(&Conn{Path: r.Path, id: r.id}, &l.config)
	s.out.peer = theirs
	s, err = s.opened("accept", r.use(true, func() error {
		ours, err := s.prepare(&r.config, l.config.Buffer)
		if err != nil {
			return err
		}
		defer s.conn.confirmByTraffic(l.alive)()
		return s.conn.accept(l.alive, r, ours.encode())
	}))
	if peersFault(err) {
		return nil, nil
	}
	return s, err
}

// confirmByTraffic lets the peer's first message stand in for its confirmation.
// If that is lost, the kernel asks again only after four seconds.
func (c *Conn) confirmByTraffic(ctx context.Context) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var watcher sync.WaitGroup
	if c.own.cq.Arm(false) == nil {
		watcher.Go(func() {
			if _, err := c.own.channel.Wait(ctx); err == nil {
				_ = tell(c.id, abi.CMCmdNotify, &abi.CMNotify{ID: c.id.number, Event: abi.EventCommEst}) // refused if it has come
			}
		})
	}
	return func() {
		cancel()
		watcher.Wait()
	}
}

// offer hands a result to Accept, and then frees its place.
func (l *StreamListener) offer(s *Stream, err error) {
	defer func() { <-l.places }()
	if s == nil && err == nil {
		return
	}
	if err != nil {
		err = fail("accept", l.listener.address, temporaryError{errors.Unwrap(err)})
	}
	select {
	case l.results <- accepted{s, err}:
	case <-l.alive.Done():
		if s != nil {
			s.reset()
		}
	}
}

// reset closes a stream that nobody took. It sends no FIN, so the peer sees an error.
func (s *Stream) reset() {
	s.mu.Lock()
	s.abort(net.ErrClosed)
	s.mu.Unlock()
	_ = s.Close() // there is nobody to tell
}

// temporaryError is a lack of resources for one stream, which net/http's Serve outlasts.
type temporaryError struct{ error }

func (temporaryError) Temporary() bool { return true }
func (e temporaryError) Unwrap() error { return e.error }

// Accept returns the next connection, which is a *[Stream]. If one could not be
// made, as when memory cannot be locked, the error is temporary.
func (l *StreamListener) Accept() (net.Conn, error) {
	if l.alive.Err() == nil {
		select {
		case r := <-l.results:
			if r.err != nil {
				return nil, r.err
			}
			return r.stream, nil
		case <-l.alive.Done():
		}
	}
	return nil, fail("accept", l.listener.address, context.Cause(l.alive))
}

// Addr returns the listener's [Addr].
func (l *StreamListener) Addr() net.Addr { return l.listener.Addr() }

// Close stops listening, and resets the streams that Accept has not returned.
func (l *StreamListener) Close() error {
	l.end(net.ErrClosed)
	err := l.listener.Close()
	l.workers.Wait()
	return err
}
