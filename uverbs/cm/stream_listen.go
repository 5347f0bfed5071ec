package cm

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"sync"

	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
)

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
