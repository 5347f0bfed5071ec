package cm

import (
	"cmp"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

// Stream is a [net.Conn] over an RC queue pair.
//
// Each end has a ring that the other fills by RDMA WRITE, as far as it has
// credit, so a slow reader holds the writer back and causes no RNR. Write copies
// into registered memory, and returns once the adapter has all of it. Neither
// Read nor Write allocates.
type Stream struct {
	conn      *Conn
	keepAlive time.Duration
	linger    time.Duration
	pumped    chan struct{} // closed when the pump has returned
	writer    chan struct{} // holds a token during a Write, so that two do not interleave
	closing   atomic.Bool
	freed     chan struct{} // closed when Close has done

	mu                 sync.Mutex
	readable, writable sync.Cond
	in                 inbound
	out                outbound
	readBy, writeBy    deadline
	prober             *time.Timer
	heard              bool  // from the peer, since the prober last looked
	failure            error // what ended the connection
	closed             bool
}

// Read reads what has arrived, and waits if nothing has. It returns io.EOF after
// the peer's Close or CloseWrite, and an error if the stream ended in any other way.
func (s *Stream) Read(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for {
		switch {
		case s.closed:
			return 0, s.fail("read", net.ErrClosed)
		case len(p) == 0:
			return 0, nil
		case s.readBy.passed:
			return 0, s.fail("read", os.ErrDeadlineExceeded)
		case s.in.unread > 0:
			n := s.in.take(p)
			s.sendControl()
			return n, nil
		case s.in.finished:
			return 0, io.EOF
		case s.in.ended:
			return 0, s.fail("read", s.failure)
		}
		s.readable.Wait()
	}
}

// Write sends p, waiting for the peer to make room for it.
func (s *Stream) Write(p []byte) (n int, err error) {
	s.writer <- struct{}{} // whatever ends this Write's wait ends the holder's too
	defer func() { <-s.writer }()
	for {
		sent, err := s.writeSome(p[n:])
		if n += sent; err != nil || n == len(p) {
			return n, s.fail("write", err)
		}
	}
}

// writeSome sends one message, so that a long Write lets readers in.
func (s *Stream) writeSome(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for {
		switch {
		case s.closed:
			return 0, net.ErrClosed
		case s.writeBy.passed:
			return 0, os.ErrDeadlineExceeded
		case s.out.finishing:
			return 0, syscall.EPIPE
		case s.failure != nil:
			return 0, s.failure
		case len(p) == 0:
			return 0, nil
		}
		if n := min(len(p), s.out.room()); n > 0 {
			if s.sendData(p[:n]); s.failure == nil {
				return n, nil
			}
			continue
		}
		s.writable.Wait()
	}
}

// CloseWrite ends this direction: the peer reads what was written, and then io.EOF.
func (s *Stream) CloseWrite() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return s.fail("close", net.ErrClosed)
	}
	s.finish()
	if s.failure != nil && !s.in.finished {
		return s.fail("close", s.failure)
	}
	return nil
}

func (s *Stream) finish() {
	s.out.finishing = true
	s.sendControl()
	s.writable.Broadcast()
}

// Close ends the stream, and wakes any Read or Write. It waits until the peer's
// adapter has acknowledged what was written, though not until the peer has read
// it. If nothing is acknowledged for 14 times [Config.Timeout], which is under a
// second by default, it gives up. It returns an error if bytes may have been lost.
func (s *Stream) Close() error {
	if s.closing.Swap(true) {
		<-s.freed // not sync.Once: waiting for a mutex would stop a synctest bubble's clock
		return nil
	}
	defer close(s.freed)
	err := cmp.Or(s.fail("close", s.drain()), s.conn.Close())
	<-s.pumped
	return err
}

func (s *Stream) drain() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	s.finish()
	s.readable.Broadcast()
	for posted := -1; s.out.posted > 0 && s.failure == nil; s.writable.Wait() {
		if posted != s.out.posted {
			posted = s.out.posted
			s.writeBy.set(time.Now().Add(s.linger))
		} else if s.writeBy.passed {
			s.abort(syscall.ETIMEDOUT)
			break
		}
	}
	s.readBy.set(time.Time{})
	s.writeBy.set(time.Time{})
	if s.prober != nil {
		s.prober.Stop()
	}
	if s.out.staged > 0 && s.failure != errReset { //nolint:errorlint // a peer that closed first wants no more
		return fmt.Errorf("the last %d bytes were not acknowledged: %w", s.out.staged, s.failure)
	}
	return nil
}

// LocalAddr returns this end's [Addr].
func (s *Stream) LocalAddr() net.Addr { return Addr{s.conn.Local} }

// RemoteAddr returns the peer's [Addr].
func (s *Stream) RemoteAddr() net.Addr { return Addr{s.conn.Remote} }

// Path returns the device, service level and MTU that the stream uses.
func (s *Stream) Path() Path { return s.conn.Path }

// SetDeadline sets the deadline of both Read and Write.
func (s *Stream) SetDeadline(t time.Time) error { return s.setDeadlines(t, &s.readBy, &s.writeBy) }

// SetReadDeadline sets the time at which Read, now or later, fails with os.ErrDeadlineExceeded.
func (s *Stream) SetReadDeadline(t time.Time) error { return s.setDeadlines(t, &s.readBy) }

// SetWriteDeadline sets the time at which Write, now or later, fails with os.ErrDeadlineExceeded.
func (s *Stream) SetWriteDeadline(t time.Time) error { return s.setDeadlines(t, &s.writeBy) }

func (s *Stream) setDeadlines(t time.Time, deadlines ...*deadline) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return s.fail("set", net.ErrClosed)
	}
	for _, d := range deadlines {
		d.set(t)
	}
	return nil
}

func (s *Stream) fail(op string, err error) error {
	if err == nil {
		return nil
	}
	return &net.OpError{Op: op, Net: network, Source: s.LocalAddr(), Addr: s.RemoteAddr(), Err: err}
}
