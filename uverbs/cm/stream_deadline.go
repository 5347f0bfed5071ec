package cm

import (
	"net"
	"sync"
	"time"
)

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

// deadline wakes the waiters of a condition, whose lock guards it.
type deadline struct {
	waiters *sync.Cond
	at      time.Time
	timer   *time.Timer
	passed  bool
}

func (d *deadline) set(t time.Time) {
	d.at, d.passed = t, false
	if d.timer != nil {
		d.timer.Stop()
	}
	d.check()
}

// check goes by the clock, since a timer may fire for a deadline that has been replaced.
func (d *deadline) check() {
	if d.at.IsZero() {
		return
	}
	switch left := time.Until(d.at); {
	case left <= 0:
		d.passed = true
		d.waiters.Broadcast()
	case d.timer != nil:
		d.timer.Reset(left)
	default:
		d.timer = time.AfterFunc(left, func() {
			d.waiters.L.Lock()
			defer d.waiters.L.Unlock()
			d.check()
		})
	}
}
