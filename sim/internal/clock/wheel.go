package clock

import (
	"math/bits"
	"time"

	"github.com/doorbell-rdma/doorbell/sim/internal/prefetch"
)

const (
	// horizon is how many nanoseconds ahead the wheel reaches.
	horizon = 2048
	// busy is how many pending events show that the fabric has outgrown the processor's caches.
	busy = 256
	// lookAhead is how many events are prefetched together. By the time that the last
	// has asked for its memory, that of the first has come.
	lookAhead = 64
	// eventAndOwner is what [Prefetcher] is promised.
	eventAndOwner = 128
)

// wheel has a slot for each nanosecond up to the horizon, so nothing is ever compared.
type wheel struct {
	count int
	first time.Duration // of the earliest event, if there is any

	slots *[horizon]*slot
	used  [horizon / 64]uint64 // a bit for each slot
	spare []*slot

	// The last look ahead ended before this index of this instant's slot.
	endAt    time.Duration
	endIndex int
	ahead    []*Event
}

// slot is the events of one instant, in the order in which they were scheduled.
type slot struct {
	events     []*Event // nil where one has left
	head, left int
}

func slotOf(at time.Duration) uint { return uint(at) % horizon }

func (w *wheel) push(e *Event) {
	if w.slots == nil {
		w.slots = new([horizon]*slot)
	}
	i := slotOf(e.at)
	s := w.slots[i]
	if s == nil {
		s = w.newSlot()
		w.slots[i] = s
		w.used[i/64] |= 1 << (i % 64)
	}
	if w.count == 0 || e.at < w.first {
		w.first = e.at
	}
	e.index = int32(len(s.events))
	s.events = append(s.events, e)
	s.left++
	w.count++
}

func (w *wheel) newSlot() *slot {
	last := len(w.spare) - 1
	if last < 0 {
		return &slot{events: make([]*Event, 0, few)}
	}
	s := w.spare[last]
	w.spare = w.spare[:last]
	return s
}

func (w *wheel) remove(e *Event) {
	i := slotOf(e.at)
	s := w.slots[i]
	s.events[e.index], e.place = nil, nowhere
	w.count--
	if s.left--; s.left > 0 {
		return
	}
	s.events, s.head = s.events[:0], 0
	w.slots[i], w.spare = nil, append(w.spare, s)
	w.used[i/64] &^= 1 << (i % 64)
	if w.count > 0 {
		w.first = w.firstFrom(w.first)
	}
}

// firstFrom returns the first time that has a slot. It goes round the wheel if it must.
func (w *wheel) firstFrom(at time.Duration) time.Duration {
	for {
		i := slotOf(at)
		if later := w.used[i/64] >> (i % 64); later != 0 {
			return at + time.Duration(bits.TrailingZeros64(later))
		}
		at += time.Duration(64 - i%64)
	}
}

// peek returns the earliest event.
func (w *wheel) peek() *Event {
	s := w.slots[slotOf(w.first)]
	for s.events[s.head] == nil {
		s.head++
	}
	if w.count >= busy && (w.first > w.endAt || w.first == w.endAt && s.head >= w.endIndex) {
		w.prefetch()
	}
	return s.events[s.head]
}

// prefetch has the next events fetch their memory in step, so that they miss the caches together.
func (w *wheel) prefetch() {
	ahead := w.ahead[:0]
	for at := w.first; len(ahead) < lookAhead; at = w.firstFrom(at + 1) {
		s := w.slots[slotOf(at)]
		for i := s.head; i < len(s.events) && len(ahead) < lookAhead; i++ {
			if e := s.events[i]; e != nil {
				prefetch.Bytes(e, eventAndOwner)
				ahead, w.endAt, w.endIndex = append(ahead, e), at, i+1
			}
		}
	}
	w.ahead = ahead
	for step := 0; len(ahead) > 0; step++ {
		more := ahead[:0]
		for _, e := range ahead {
			if step == 0 {
				prefetch.Closure(e.Fire)
			}
			if e.Owner != nil && e.Owner.Prefetch(step) {
				more = append(more, e)
			}
		}
		ahead = more
	}
}
