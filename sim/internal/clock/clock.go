// Package clock is the simulator's time: one event queue, one lock, one seed
// and one Go timer. The fabric runs while the program waits.
//
// In real time, events run at CPU speed whenever a goroutine polls or waits,
// and from the Go timer if none has for a millisecond. A protocol timer also
// waits for Go's clock, so a slow goroutine causes no timeout.
//
// In a testing/synctest bubble time is virtual: the fabric's clock is Go's
// clock, and each event runs when both reach it.
//
// Every method but New, Lock, Virtual and those of bubble.go needs the lock. Events run with it held.
package clock

import (
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"time"
)

const (
	// patience is how long events lie in real time before the Go timer runs them.
	patience = time.Millisecond
	// batch is how many events run before other goroutines get the lock.
	batch = 4096

	never = time.Duration(math.MaxInt64)
)

// Clock orders everything that happens in one fabric.
type Clock struct {
	mu      sync.Mutex
	virtual bool
	bubble  string // as stack dumps name it
	start   time.Time
	rand    *rand.Rand
	jitter  time.Duration

	now      time.Duration
	lead     time.Duration // how far Settle has run ahead of a virtual Go clock
	sequence uint64
	events   queue // by the fabric's time
	timers   heap  // by Go's time: protocol timers that it has not reached
	settling bool
	closed   bool

	alarm     *time.Timer
	pace      *time.Timer // stands in for alarm while pacing
	pacing    bool
	alarmAt   time.Duration
	ringsSoon bool // within patience, which spares Unlock a look at Go's clock
	driven    bool // a goroutine has run events since the alarm last rang

	waiters  []*waiter // all that have been made
	spare    []*waiter
	punctual int           // parked goroutines whose signal allows no latency
	latency  time.Duration // of the pacing goroutine's signal
	drivers  []*waiter     // parked goroutines that would run events
	relay    relay
}

// New returns a clock at time zero, which is virtual if the caller is in a bubble.
func New(seed uint64) *Clock {
	return &Clock{
		virtual: InBubble(),
		bubble:  callersBubble(),
		start:   time.Now(),
		rand:    rand.New(rand.NewPCG(seed, 0)),
		alarmAt: never,
	}
}

// InBubble reports whether the caller is in a testing/synctest bubble.
func InBubble() bool {
	now := time.Now()
	return now == now.Round(0) //nolint:staticcheck // Equal ignores the monotonic reading, which only a bubble lacks
}

// Virtual reports whether the clock runs in virtual time.
func (c *Clock) Virtual() bool { return c.virtual }

// Now returns the fabric's time since it was made.
func (c *Clock) Now() time.Duration { return c.now }

// Elapsed is Now, or Go's clock if that is ahead: in real time the fabric's own
// stands still while nothing happens.
func (c *Clock) Elapsed() time.Duration {
	if c.virtual {
		return c.now
	}
	return max(c.now, c.goNow())
}

// Rand returns the source of all of the fabric's randomness.
func (c *Clock) Rand() *rand.Rand { return c.rand }

// Closed reports whether Close has been called.
func (c *Clock) Closed() bool { return c.closed }

// Lock enters the fabric. In virtual time it first runs the events that are due.
func (c *Clock) Lock() {
	c.mu.Lock()
	if c.virtual {
		c.catchUp()
	}
}

func (c *Clock) catchUp() {
	due := c.goNow()
	for c.events.next() <= due {
		c.step()
	}
	c.now = due
}

// Unlock leaves the fabric, and sees to it that pending events will run.
func (c *Clock) Unlock() {
	switch {
	case c.virtual && c.punctual == 0:
		c.ringBy(max(c.events.nextNoticed(), c.now+c.latency))
	case c.virtual:
		c.ringBy(c.events.nextNoticed())
	case c.events.empty():
		c.ringBy(c.timers.next())
	default:
		if len(c.drivers) > 0 {
			c.drivers[0].nudge()
		}
		c.ringSoon()
	}
	c.mu.Unlock()
}

func (c *Clock) ringSoon() {
	if !c.ringsSoon {
		c.ringBy(c.goNow() + patience)
		c.ringsSoon = true
	}
}

// Settle runs events at CPU speed, protocol timers included, until done
// reports true or none is left. It takes none of a virtual Go clock's time.
func (c *Clock) Settle(done func() bool) {
	began := c.now
	c.settling = true
	for !c.events.empty() && !done() {
		c.step()
	}
	c.settling = false
	if c.virtual {
		c.lead += c.now - began
		return
	}
	for _, left := range slices.Clone(c.events.rest) {
		if e := left.event; e.protocol {
			c.Timeout(e, e.at-c.now)
		}
	}
}

// Close drops every event and wakes every waiter.
func (c *Clock) Close() {
	c.closed = true
	for !c.events.empty() {
		c.events.pop()
	}
	for len(c.timers) > 0 {
		c.timers.remove(len(c.timers) - 1)
	}
	if c.alarm != nil {
		c.alarm.Stop()
	}
	for _, w := range c.waiters {
		w.rouse()
	}
}

func (c *Clock) goNow() time.Duration {
	if c.virtual { // Since is slow without a monotonic reading
		return time.Duration(time.Now().UnixNano()-c.start.UnixNano()) + c.lead
	}
	return time.Since(c.start)
}

// ringBy makes the Go timer ring no later than at.
func (c *Clock) ringBy(at time.Duration) {
	if at >= c.alarmAt {
		return
	}
	c.alarmAt = at
	switch wait := at - c.goNow(); {
	case c.pacing:
		c.pace.Reset(wait)
	case c.alarm == nil:
		c.alarm = time.AfterFunc(wait, c.ring)
	default:
		c.alarm.Reset(wait)
	}
}

// setPacing hands the alarm to a parked goroutine, or takes it back. In virtual
// time it rings for every event, and a new goroutine for each would spend a
// third of the time growing its stack.
func (c *Clock) setPacing(pacing bool) {
	if c.pace == nil {
		c.pace = time.NewTimer(never)
	}
	switch {
	case c.alarmAt == never:
	case c.pacing:
		c.pace.Stop()
	default:
		c.alarm.Stop()
	}
	c.pacing, c.alarmAt = pacing, never
}

func (c *Clock) ring() {
	c.Lock()
	defer c.Unlock()
	c.alarmAt, c.ringsSoon = never, false
	if c.virtual {
		return
	}
	c.admitTimers()
	c.endHandOver()
	if c.driven {
		c.driven = false
		return
	}
	var nobody Signal
	c.run(&nobody)
	if !c.events.empty() {
		c.ringBy(c.goNow())
	}
}

// admitTimers queues the protocol timers that Go's clock has reached.
func (c *Clock) admitTimers() {
	if len(c.timers) == 0 {
		return
	}
	for due := c.goNow(); c.timers.next() <= due; {
		e := c.timers.remove(0)
		e.at, e.protocol = max(e.at, c.now), false
		e.place = inEvents
		c.events.rest.push(e, e.at)
	}
}

// run runs one batch of events, or fewer if s is raised.
func (c *Clock) run(s *Signal) {
	raised := s.raised
	for n := 0; n < batch && !c.events.empty() && s.raised == raised; n++ {
		c.step()
	}
}

func (c *Clock) step() {
	e := c.events.pop()
	c.now = e.at
	e.Fire()
}
