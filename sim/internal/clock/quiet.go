package clock

import "time"

// Quiet is the Owner of an event that no goroutine need be there for. A step of
// a virtual Go clock costs as much as ten events, so such an event runs with a later one,
// or when somebody takes the lock. Its own time stays exact.
type Quiet interface {
	// QuietFor returns how long after the event the first of its effects can reach a program.
	QuietFor() time.Duration
}

// busyLatency is how late a program may wake on a busy fabric, where every nanosecond has its events.
const busyLatency = 50 * time.Nanosecond

// nextNoticed returns when the next events have to run for a program's sake.
func (q *queue) nextNoticed() time.Duration {
	switch {
	case q.near.count >= busy:
		return q.next() + busyLatency
	case q.near.count > 0:
		return q.next()
	}
	return q.rest.noticedBefore(0, never)
}

// noticedBefore returns the first time at which entry i or one below it is noticed, or limit.
func (h heap) noticedBefore(i int, limit time.Duration) time.Duration {
	if i >= len(h) || h[i].key >= limit {
		return limit
	}
	quiet, is := h[i].event.Owner.(Quiet)
	if !is {
		return h[i].key
	}
	limit = min(limit, h[i].key+quiet.QuietFor())
	return h.noticedBefore(2*i+2, h.noticedBefore(2*i+1, limit))
}
