package clock

import (
	"context"
	"io/fs"
	"slices"
	"time"
)

// The sleep of an empty poll in virtual time doubles between these.
const (
	shortestNap = 500 * time.Nanosecond
	longestNap  = time.Millisecond
)

// Signal is something that goroutines wait for, such as a host's next
// completion or a file becoming readable. The zero value is ready for use.
type Signal struct {
	// Background says that waiting for this is not the program waiting, as with
	// a file of asynchronous events. Such a waiter runs no events.
	Background bool
	// Latency is how late a waiter may wake in virtual time. While no other kind of
	// waiter is parked, the events of that long a time run at one ring of Go's timer.
	Latency time.Duration

	raised  uint64
	nap     time.Duration
	waiters []*waiter
}

type waiter struct {
	wake   chan struct{}
	asleep bool // and nothing has been sent to wake
	roused bool
	alarm  Event
	late   Event // wakes it after the jitter
}

func (w *waiter) rouse() {
	w.nudge()
	w.roused = true
}

// nudge spares the channel if the waiter has the lock, and so is running this event itself.
func (w *waiter) nudge() {
	if w.asleep {
		w.asleep = false
		w.wake <- struct{}{}
	}
}

// Raise wakes whoever is in Wait or Idle on s.
func (c *Clock) Raise(s *Signal) {
	s.raised++
	s.nap = 0
	c.wake(s)
	c.noteRaise()
}

func (c *Clock) wake(s *Signal) {
	for _, w := range s.waiters {
		switch {
		case c.jitter == 0 || !c.virtual:
			w.rouse()
		case !w.late.Pending():
			c.After(&w.late, c.Jitter())
		}
	}
}

// Idle lets the fabric run after a poll that found nothing, at most until s is
// raised. It may give up the lock meanwhile: in virtual time it sleeps.
func (c *Clock) Idle(s *Signal) {
	switch {
	case c.closed:
	case c.virtual:
		s.nap = min(max(2*s.nap, shortestNap), longestNap)
		c.park(nil, s, s.nap)
	case !c.drive(s):
		c.giveWay()
	}
}

// Wait lets the fabric run until ready reports true. It asks at first, and
// whenever s has been raised. It gives up the lock while it sleeps. The error
// is ctx's, or [fs.ErrClosed] once the clock is closed.
func (c *Clock) Wait(ctx context.Context, s *Signal, ready func() bool) error {
	for !ready() {
		if c.closed {
			return fs.ErrClosed
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		raised := s.raised
		drives := !c.virtual && !s.Background
		if drives {
			c.drive(s)
		}
		switch {
		case s.raised != raised:
		case !drives || c.events.empty():
			c.park(ctx.Done(), s, never)
		default: // a whole batch has run
			c.Unlock()
			c.Lock()
		}
	}
	return nil
}

// drive runs events until s is raised, and reports whether there were any.
func (c *Clock) drive(s *Signal) bool {
	if c.events.empty() {
		c.admitTimers()
	}
	if c.events.empty() {
		return false
	}
	c.driven = true
	c.run(s)
	return true
}

// park sleeps until s is raised, done is closed, limit has passed, or there
// are events for this goroutine to run.
func (c *Clock) park(done <-chan struct{}, s *Signal, limit time.Duration) {
	w := c.newWaiter()
	s.waiters = append(s.waiters, w)
	if limit != never {
		c.After(&w.alarm, limit)
	}
	punctual := !s.Background && s.Latency == 0
	if punctual {
		c.punctual++
	}
	switch {
	case s.Background || c.pacing:
		c.sleep(w, done, nil)
	case c.virtual:
		c.setPacing(true)
		c.latency = s.Latency
		for rang := true; rang && !w.roused; {
			rang = c.sleep(w, done, c.pace.C)
		}
		c.setPacing(false)
		c.latency = 0
	default:
		c.drivers = append(c.drivers, w)
		c.sleep(w, done, nil)
		c.drivers = without(c.drivers, w)
	}
	if punctual {
		c.punctual--
	}
	c.Cancel(&w.alarm)
	c.Cancel(&w.late)
	s.waiters, w.roused = without(s.waiters, w), false
	c.spare = append(c.spare, w)
}

func without(all []*waiter, w *waiter) []*waiter {
	if last := len(all) - 1; all[last] == w {
		return all[:last]
	}
	i := slices.Index(all, w)
	return slices.Delete(all, i, i+1)
}

// sleep gives up the lock until w is nudged or a channel is ready, and reports
// whether that was the alarm.
func (c *Clock) sleep(w *waiter, done <-chan struct{}, alarm <-chan time.Time) (rang bool) {
	w.asleep = true
	c.Unlock()
	woken := false
	if done == nil && alarm == nil {
		_, woken = <-w.wake // at half the cost of a select
	} else {
		select {
		case _, woken = <-w.wake:
		case <-done:
		case <-alarm:
			rang = true
		}
	}
	c.mu.Lock()
	if !w.asleep && !woken { // the nudge came meanwhile
		<-w.wake
	}
	if w.asleep = false; rang {
		c.alarmAt = never
	}
	if c.virtual {
		c.catchUp()
	}
	return rang
}

func (c *Clock) newWaiter() *waiter {
	if last := len(c.spare) - 1; last >= 0 {
		w := c.spare[last]
		c.spare = c.spare[:last]
		return w
	}
	w := &waiter{wake: make(chan struct{}, 1)}
	w.alarm.Fire = w.rouse
	w.late.Fire = w.alarm.Fire
	c.waiters = append(c.waiters, w)
	return w
}
