package cm

import (
	"context"
	"errors"
	"fmt"
	"net"
	"syscall"
	"time"

	"github.com/doorbell-rdma/doorbell/uverbs/host"
)

const (
	// closePatience is how long Close waits for a peer that acknowledges nothing.
	closePatience = 200 * time.Millisecond

	// wakeDelay is how long blocked calls stay blocked after a Close that had to
	// wait. net/http closes its connections one by one under a mutex, for which a
	// woken reader makes at once. In a synctest bubble that would stop the clock
	// on which the next Close depends.
	wakeDelay = time.Millisecond
)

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
	s.transmit()
	s.writable.Broadcast()
}

// Close ends the stream, and then wakes any Read or Write. It waits while the
// peer's adapter keeps acknowledging what was written, so the process may exit
// next. It does not wait for the peer to read.
//
// After 200 ms with no acknowledgement, Close returns an error if bytes are
// outstanding. Their delivery goes on in the background until it has made no
// progress for [StreamConfig.ResumeTimeout]; [Flush] waits for that.
func (s *Stream) Close() error {
	s.mu.Lock()
	if s.closed {
		s.mu.Unlock()
		<-s.returned // not sync.Once: waiting for a mutex would stop a synctest bubble's clock
		return nil
	}
	defer close(s.returned)
	failedBefore := s.failure != nil
	s.beginClose()
	waits := s.worthWaiting()
	if waits {
		s.awaitDelivery()
	}
	err := s.undeliveredError(failedBefore)
	if waits && s.blocked > 0 {
		time.AfterFunc(wakeDelay, s.locked(s.wake))
	} else {
		s.wake()
	}
	freeing := s.failure != nil && s.woken
	s.mu.Unlock()
	if freeing {
		<-s.freed
	}
	return s.fail("close", err)
}

func (s *Stream) beginClose() {
	s.closed = true
	s.readBy.set(time.Time{})
	s.writeBy.set(time.Time{})
	if s.in.peerClosed {
		s.end(net.ErrClosed)
	}
	if s.failure == nil {
		s.expectProgress()
		s.finish()
		s.resumption.interrupt() // so that the next attempt falls within Close's patience
	}
}

// worthWaiting keeps a server that closes many streams from waiting for each in turn.
func (s *Stream) worthWaiting() bool {
	interruptsIdleCall := s.blocked > 0 && s.out.undelivered() == 0
	return s.failure == nil && !interruptsIdleCall && !s.registry.foundSilent(s.path.Remote.Addr())
}

// awaitDelivery waits until the stream has ended, as it does when the peer has everything, or has stalled.
func (s *Stream) awaitDelivery() {
	patience := deadline{waiters: &s.writable}
	defer patience.set(time.Time{})
	for left := position(-1); s.failure == nil; s.writable.Wait() {
		if left != s.out.undelivered() {
			left = s.out.undelivered()
			patience.set(time.Now().Add(closePatience))
		} else if patience.passed {
			s.registry.noteSilent(s.path.Remote.Addr())
			return
		}
	}
}

// undeliveredError says whether bytes may be lost.
func (s *Stream) undeliveredError(failedBefore bool) error {
	left := s.out.undelivered()
	switch {
	case left == 0 || s.in.peerClosed: // a peer that closed first wants no more
		return nil
	case s.failure == nil:
		return fmt.Errorf("the last %d bytes were not acknowledged: %w; their delivery goes on in the background", left, syscall.ETIMEDOUT)
	case !failedBefore && errors.Is(s.failure, errReset) && s.out.everSent == s.out.written:
		return nil // a peer that reads to the end and closes at once may cut off its own acknowledgement
	}
	return fmt.Errorf("the last %d bytes were not acknowledged: %w", left, s.failure)
}

// wake lets Read and Write return net.ErrClosed.
func (s *Stream) wake() {
	s.woken = true
	s.readable.Broadcast()
	s.writable.Broadcast()
}

// abandon ends the stream with no word to the peer, which sees a reset.
func (s *Stream) abandon(cause error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.end(cause)
	if s.closed {
		s.wake()
	}
}

// locked returns f as a function for a timer.
func (s *Stream) locked(f func()) func() {
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		f()
	}
}

// Flush waits for the streams of a host that have been closed and still deliver
// in the background. If ctx ends first, it resets them. It returns an error if
// any of them has lost bytes.
func Flush(ctx context.Context, h host.Host) (err error) {
	var closed []*Stream
	for _, s := range streamsOf(h) {
		s.mu.Lock()
		if s.closed {
			closed = append(closed, s)
		}
		s.mu.Unlock()
	}
	for _, s := range closed {
		select {
		case <-s.freed:
		case <-ctx.Done():
			s.abandon(ctx.Err())
			<-s.freed
		}
		s.mu.Lock()
		err = errors.Join(err, s.fail("flush", s.undeliveredError(true)))
		s.mu.Unlock()
	}
	return err
}
