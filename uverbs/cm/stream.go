package cm

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/doorbell-rdma/doorbell/uverbs/host"
)

// Stream is a [net.Conn] over RC queue pairs.
//
// Each end has a ring that the other fills by RDMA WRITE, as far as there is
// room, so a slow reader holds the writer back and causes no RNR. If the fabric
// fails, the stream connects again and goes on where it was. Neither Read nor
// Write allocates, except to enlarge a buffer.
type Stream struct {
	// A stream is carried by one link at a time, which is a QP and its rings.
	// One goroutine, in run, takes the link's completions and replaces it when
	// it is lost. That goroutine, the timers and the calls of the program all
	// work under mu, and none of them waits for the fabric while it holds mu.

	host     host.Host
	config   StreamConfig
	path     Path
	dialler  bool
	secret   secret
	resumeAt netip.AddrPort // where the peer takes requests about this stream
	registry *registry

	alive      context.Context // ends with failure
	stop       context.CancelFunc
	unregister func()
	writer     chan struct{} // holds a token during a Write, so that two do not interleave
	returned   chan struct{} // closed when the first Close has returned
	freed      chan struct{} // closed when the stream holds nothing of the kernel's

	mu                 sync.Mutex
	readable, writable sync.Cond
	blocked            int   // calls of Read and Write that wait
	link               *link // nil during an outage
	in                 inbound
	out                outbound
	resumption         resumption
	readBy, writeBy    deadline
	prober             *time.Timer
	trimmer            trimmer
	failure            error // what ended the stream
	closed             bool  // Close has been called
	woken              bool  // and Read and Write may say so
}

var errReset = fmt.Errorf("%w (%w)", syscall.ECONNRESET, ErrDisconnected)

// newStream returns a stream that has yet to meet its peer. The caller starts or frees it.
func newStream(h host.Host, config StreamConfig, dialler bool) (*Stream, error) {
	registry, err := shareRegistry(h)
	if err != nil {
		return nil, fmt.Errorf("listen for resumed streams: %w", err)
	}
	s := &Stream{
		host: h, config: config, dialler: dialler, registry: registry, unregister: func() {},
		writer: make(chan struct{}, 1), returned: make(chan struct{}), freed: make(chan struct{}),
	}
	s.alive, s.stop = context.WithCancel(context.Background())
	s.readable.L, s.writable.L = &s.mu, &s.mu
	s.readBy.waiters, s.writeBy.waiters = &s.readable, &s.writable
	return s, nil
}

// Read reads what has arrived, and waits if nothing has. It returns io.EOF after
// the peer's Close or CloseWrite, and an error if the stream ended in any other way.
func (s *Stream) Read(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for {
		switch {
		case s.woken:
			return 0, s.fail("read", net.ErrClosed)
		case s.closed: // wait until woken
		case len(p) == 0:
			return 0, nil
		case s.readBy.passed:
			return 0, s.fail("read", os.ErrDeadlineExceeded)
		case s.in.read < s.in.received:
			n := s.in.take(p)
			s.transmit()
			return n, nil
		case s.in.finished:
			return 0, io.EOF
		case s.failure != nil && s.link == nil: // a link may have more in its CQ
			return 0, s.fail("read", s.failure)
		}
		s.block(&s.readable)
	}
}

// Write sends p, waiting for the peer to make room for it.
func (s *Stream) Write(p []byte) (n int, err error) {
	s.writer <- struct{}{} // whatever ends this Write's wait ends the holder's too
	defer func() { <-s.writer }()
	for {
		sent, err := s.writeSome(p[n:])
		n += sent
		if err != nil || n == len(p) {
			return n, s.fail("write", err)
		}
	}
}

// writeSome takes one message's worth, so that a long Write lets readers in.
func (s *Stream) writeSome(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for {
		switch room := s.out.room(s.config.Buffer); {
		case s.woken:
			return 0, net.ErrClosed
		case s.closed: // wait until woken
		case s.writeBy.passed:
			return 0, os.ErrDeadlineExceeded
		case s.out.finishing:
			return 0, syscall.EPIPE
		case s.failure != nil:
			return 0, s.failure
		case s.in.peerClosed:
			return 0, errReset
		case len(p) == 0:
			return 0, nil
		case room > 0:
			s.growSendRing(len(p))
			n := min(len(p), room, messageSize(s.config.Buffer))
			s.out.put(p[:n])
			s.transmit()
			return n, nil
		}
		s.block(&s.writable)
	}
}

func (s *Stream) block(until *sync.Cond) {
	s.blocked++
	until.Wait()
	s.blocked--
}

// end ends the stream, for the first cause that it is given. The goroutine in run then frees it.
func (s *Stream) end(cause error) {
	if s.failure != nil {
		return
	}
	s.failure = cause
	s.stop()
	if s.link != nil {
		s.link.end(cause)
	}
	s.readable.Broadcast()
	s.writable.Broadcast()
}

// LocalAddr returns this end's [Addr].
func (s *Stream) LocalAddr() net.Addr { return Addr{s.path.Local} }

// RemoteAddr returns the peer's [Addr].
func (s *Stream) RemoteAddr() net.Addr { return Addr{s.path.Remote} }

// Path returns the device, service level and MTU with which the stream was opened.
func (s *Stream) Path() Path { return s.path }

func (s *Stream) fail(op string, err error) error {
	if err == nil {
		return nil
	}
	return &net.OpError{Op: op, Net: network, Source: s.LocalAddr(), Addr: s.RemoteAddr(), Err: err}
}
