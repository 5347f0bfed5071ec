package clock

import "time"

// heap is a binary heap. It is written out because container/heap's calls
// through an interface would double the cost of an event.
type heap []entry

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

func (h *heap) next() time.Duration {
	if len(*h) == 0 {
		return never
	}
	return (*h)[0].key
}

func (h *heap) push(e *Event, key time.Duration) {
	*h = append(*h, entry{})
	h.rise(len(*h)-1, entry{key, e})
}

func (h *heap) remove(i int) *Event {
	all := *h
	e, end := all[i].event, len(all)-1
	e.place = nowhere
	last := all[end]
	all[end] = entry{}
	*h = all[:end]
	if i == end {
		return e
	}
	for child := 2*i + 1; child < end; child = 2*i + 1 {
		if child+1 < end && all[child+1].before(all[child]) {
			child++
		}
		if !all[child].before(last) {
			break
		}
		h.place(i, all[child])
		i = child
	}
	h.rise(i, last)
	return e
}

// rise puts x in the hole at i, or above it.
func (h *heap) rise(i int, x entry) {
	for parent := (i - 1) / 2; i > 0 && x.before((*h)[parent]); parent = (i - 1) / 2 {
		h.place(i, (*h)[parent])
		i = parent
	}
	h.place(i, x)
}

func (h *heap) place(i int, x entry) { (*h)[i], x.event.index = x, int32(i) }
