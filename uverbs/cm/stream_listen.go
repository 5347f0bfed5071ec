package cm

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/netip"
	"sync"

	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
)

// StreamListener is a [net.Listener] whose connections are [Stream]s. As with
// TCP, up to [Config.Backlog] dials succeed before Accept is called, or 128 if that is zero.
type StreamListener struct {
	listener *Listener
	config   StreamConfig
	places   chan struct{} // holds a token for each stream not yet accepted
	results  chan accepted
	alive    context.Context
	end      context.CancelCauseFunc
	workers  sync.WaitGroup
	calls    sync.RWMutex // each Accept holds it for reading
}

type accepted struct {
	stream *Stream
	err    error
}

// ListenStream listens on host:port, as [Listen] does.
func ListenStream(ctx context.Context, h host.Host, address string, config StreamConfig) (*StreamListener, error) {
	const defaultPlaces = 128 // fewer than the requests that may wait, since a stream locks memory
	places := cmp.Or(config.Backlog, defaultPlaces)
	config, err := config.settled()
	if err != nil {
		return nil, fail("listen", netip.AddrPort{}, err)
	}
	listener, err := Listen(ctx, h, address, config.Config)
	if err != nil {
		return nil, err
	}
	l := &StreamListener{listener: listener, config: config, places: make(chan struct{}, places), results: make(chan accepted)}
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
	defer r.Close()
	s, err := l.open(r)
	switch {
	case errors.Is(err, ErrProtocol):
		return nil, r.Reject(encode(greet(purposeUnknown)))
	case peersFault(err):
		return nil, nil
	}
	return s, err
}

func (l *StreamListener) open(r *Request) (*Stream, error) {
	theirs, err := decodeHello(r.PrivateData)
	if err != nil {
		return nil, err
	}
	key, err := newPrivateKey(r.id.host)
	if err != nil {
		return nil, fail("accept", r.Remote, err)
	}
	s, err := newStream(r.id.host, l.config, false)
	if err != nil {
		return nil, fail("accept", r.Remote, err)
	}
	// The stream is registered before the reply leaves, since the dialler's
	// next word may be a request to resume. That interrupts this attempt.
	attempt, _, _ := s.beginAttempt()
	defer context.AfterFunc(l.alive, s.locked(s.resumption.interrupt))()
	var first *link
	if err = s.meet(r.Path, key, theirs); err == nil {
		first, err = acceptLink(attempt, r, s.hello(key))
	}
	if err != nil && !s.hasRequest() {
		s.free()
		return nil, err
	}
	s.start(first)
	return s, nil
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
			s.abandon(net.ErrClosed)
			<-s.freed
		}
	}
}

// temporaryError is a lack of resources for one stream, which net/http's Serve outlasts.
type temporaryError struct{ error }

func (temporaryError) Temporary() bool { return true }
func (e temporaryError) Unwrap() error { return e.error }

// Accept returns the next connection, which is a *[Stream]. If one could not be
// made, as when memory cannot be locked, the error is temporary.
func (l *StreamListener) Accept() (net.Conn, error) {
	l.calls.RLock()
	defer l.calls.RUnlock()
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
// The others go on, and can still be resumed.
func (l *StreamListener) Close() error {
	l.end(net.ErrClosed)
	l.calls.Lock() // so that a server's accept loop has ended before the server closes its streams
	err := l.listener.Close()
	l.calls.Unlock()
	l.workers.Wait()
	return err
}
