package clock

import "time"

// few events are as quick in a heap, so a small fabric never makes a wheel.
const few = 8

// queue is the pending events. Most of a large fabric's are a packet's time away, and go on the wheel.
type queue struct {
	near wheel
	rest heap
}

func (q *queue) empty() bool { return q.near.count+len(q.rest) == 0 }

// next returns the time of the first event.
func (q *queue) next() time.Duration {
	if q.near.count == 0 {
		return q.rest.next()
	}
	return min(q.near.first, q.rest.next())
}

func (q *queue) push(e *Event, now time.Duration) {
	if q.near.count+len(q.rest) >= few && e.at-now < horizon && e.Order == 0 && !e.protocol {
		e.place = inWheel
		q.near.push(e)
	} else {
		e.place = inEvents
		q.rest.push(e, e.at)
	}
}

func (q *queue) pop() *Event {
	if q.near.count > 0 {
		if e := q.near.peek(); len(q.rest) == 0 || (entry{q.near.first, e}).before(q.rest[0]) {
			q.near.remove(e)
			return e
		}
	}
	return q.rest.remove(0)
}
