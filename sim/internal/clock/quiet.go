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
	if q.near.count >= busy {
		return q.next() + busyLatency
	}
	return q.near.noticedBefore(q.rest.noticedBefore(0, never))
}

// mostQuiet bounds the search for an event that is noticed.
const mostQuiet = 8

// noticedBefore returns when the first of the wheel's events is noticed, or limit.
func (w *wheel) noticedBefore(limit time.Duration) time.Duration {
	for at, seen := w.first, 0; seen < w.count && at < limit; at = w.firstFrom(at + 1) {
		s := w.slots[slotOf(at)]
		for _, e := range s.events[s.head:] {
			if e == nil {
				continue
			}
			quiet, is := e.Owner.(Quiet)
			if seen++; !is || seen > mostQuiet {
				return at
			}
			limit = min(limit, at+quiet.QuietFor())
		}
	}
	return limit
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
