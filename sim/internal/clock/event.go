package clock

import "time"

// Event is something that will happen. Its owner embeds it, sets Fire once and
// schedules it again and again, so scheduling allocates nothing. It must not be
// copied while it is pending.
type Event struct {
	// Fire is called when the time comes.
	Fire func()
	// Order ranks events of one instant, lowest first. Equal ones run in the
	// order in which they were scheduled. Set it only while none is pending.
	Order uint64
	// Owner, unless nil, is told a little before Fire on a busy fabric. It may also be [Quiet].
	Owner Prefetcher

	at       time.Duration
	sequence uint64
	index    int32 // in its heap or slot
	place    place
	protocol bool
}

// Prefetcher brings what an event will touch into the processor's caches.
type Prefetcher interface {
	// Prefetch is called with steps 0, 1 and so on while it reports that there is more.
	// Each step reads only what those before it have fetched; the first has the 128
	// bytes that begin with the Event. It changes nothing, and may never be called.
	Prefetch(step int) (more bool)
}

// place is where an event waits.
type place uint8

const (
	nowhere place = iota
	inWheel
	inEvents
	inTimers
)

// Pending reports whether e is scheduled and has not fired.
func (e *Event) Pending() bool { return e.place != nowhere }

// After schedules e for when the modelled hardware has worked for d. If e is
// pending, it moves.
func (c *Clock) After(e *Event, d time.Duration) {
	if c.prepare(e, d, false) {
		c.events.push(e, c.now)
	}
}

// Timeout is After for a protocol timer, one that gives up on a peer or a
// program. In real time it also waits until d has passed on Go's clock.
func (c *Clock) Timeout(e *Event, d time.Duration) {
	switch {
	case !c.prepare(e, d, true):
	case c.virtual || c.settling:
		c.events.push(e, c.now)
	default:
		e.place = inTimers
		c.timers.push(e, c.goNow()+d)
	}
}

// Pause is After for a wait that a test asked for. One that is long enough to
// be noticed also takes its real time.
func (c *Clock) Pause(e *Event, d time.Duration) {
	if d < patience {
		c.After(e, d)
	} else {
		c.Timeout(e, d)
	}
}

// Cancel unschedules e, if it is pending.
func (c *Clock) Cancel(e *Event) {
	if e.place != nowhere {
		c.remove(e)
	}
}

func (c *Clock) remove(e *Event) {
	switch e.place {
	case inWheel:
		c.events.near.remove(e)
	case inEvents:
		c.events.rest.remove(int(e.index))
	default:
		c.timers.remove(int(e.index))
	}
}

func (c *Clock) prepare(e *Event, d time.Duration, protocol bool) bool {
	c.Cancel(e)
	c.sequence++
	e.at, e.sequence, e.protocol = c.now+max(d, 0), c.sequence, protocol
	return !c.closed
}
