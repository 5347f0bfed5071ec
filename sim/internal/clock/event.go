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

	at       time.Duration
	sequence uint64
	queue    *queue
	index    int32
	protocol bool
}

// Pending reports whether e is scheduled and has not fired.
func (e *Event) Pending() bool { return e.queue != nil }

// After schedules e for when the modelled hardware has worked for d. If e is
// pending, it moves.
func (c *Clock) After(e *Event, d time.Duration) {
	if c.prepare(e, d, false) {
		c.events.push(e, e.at)
	}
}

// Timeout is After for a protocol timer, one that gives up on a peer or a
// program. In real time it also waits until d has passed on Go's clock.
func (c *Clock) Timeout(e *Event, d time.Duration) {
	switch {
	case !c.prepare(e, d, true):
	case c.virtual || c.settling:
		c.events.push(e, e.at)
	default:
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
	if e.queue != nil {
		e.queue.remove(int(e.index))
	}
}

func (c *Clock) prepare(e *Event, d time.Duration, protocol bool) bool {
	c.Cancel(e)
	c.sequence++
	e.at, e.sequence, e.protocol = c.now+max(d, 0), c.sequence, protocol
	return !c.closed
}

// queue is a binary heap. It is written out because container/heap's calls
// through an interface would double the cost of an event.
type queue []entry

type entry struct {
	key   time.Duration
	event *Event
}

func (a entry) before(b entry) bool {
	switch {
	case a.key != b.key:
		return a.key < b.key
	case a.event.Order != b.event.Order:
		return a.event.Order < b.event.Order
	}
	return a.event.sequence < b.event.sequence
}

func (q *queue) next() time.Duration {
	if len(*q) == 0 {
		return never
	}
	return (*q)[0].key
}

func (q *queue) push(e *Event, key time.Duration) {
	e.queue = q
	*q = append(*q, entry{})
	q.rise(len(*q)-1, entry{key, e})
}

func (q *queue) remove(i int) *Event {
	heap := *q
	e, end := heap[i].event, len(heap)-1
	e.queue = nil
	last := heap[end]
	heap[end] = entry{}
	*q = heap[:end]
	if i == end {
		return e
	}
	for child := 2*i + 1; child < end; child = 2*i + 1 {
		if child+1 < end && heap[child+1].before(heap[child]) {
			child++
		}
		if !heap[child].before(last) {
			break
		}
		q.place(i, heap[child])
		i = child
	}
	q.rise(i, last)
	return e
}

// rise puts x in the hole at i, or above it.
func (q *queue) rise(i int, x entry) {
	for parent := (i - 1) / 2; i > 0 && x.before((*q)[parent]); parent = (i - 1) / 2 {
		q.place(i, (*q)[parent])
		i = parent
	}
	q.place(i, x)
}

func (q *queue) place(i int, x entry) { (*q)[i], x.event.index = x, int32(i) }
