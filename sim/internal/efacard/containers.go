package efacard

import (
	"maps"
	"math/bits"
	"slices"
)

// table numbers the objects of one kind in turn, so that late packets and stale
// keys miss. Each card starts at another place, so that a program fails if it
// takes its own key or QP number for its peer's.
type table[T any] struct {
	start, given, numberMask uint32
	limit                    int
	// A number's low bits are its slot. libefa finds a QP by those alone.
	slotMask uint32
	slots    map[uint32]numbered[T]
}

type numbered[T any] struct {
	number uint32
	value  *T
}

func newTable[T any](first uint32, width, rank, limit int) table[T] {
	return table[T]{
		start: first + bits.Reverse32(uint32(rank))>>(32-width), numberMask: 1<<width - 1,
		limit: limit, slotMask: 1<<bits.Len(uint(limit-1)) - 1, slots: map[uint32]numbered[T]{},
	}
}

func (t *table[T]) add(v *T) (uint32, error) {
	for len(t.slots) < t.limit {
		number := (t.start + t.given) & t.numberMask
		t.given++
		// The highest AH stands for none.
		if _, taken := t.slots[number&t.slotMask]; !taken && number != t.numberMask {
			t.slots[number&t.slotMask] = numbered[T]{number, v}
			return number, nil
		}
	}
	return 0, ErrExhausted
}

func (t *table[T]) get(number uint32) *T {
	if slot := t.slots[number&t.slotMask]; slot.number == number {
		return slot.value
	}
	return nil
}

func (t *table[T]) remove(number uint32) { delete(t.slots, number&t.slotMask) }

func (t *table[T]) wasUsed(number uint32) bool {
	return number < t.numberMask && (number-t.start)&t.numberMask < t.given
}

func (t *table[T]) all(yield func(*T) bool) {
	for _, slot := range slices.Sorted(maps.Keys(t.slots)) {
		if !yield(t.slots[slot].value) {
			return
		}
	}
}

// list is a queue that an element can leave from any place, without allocating.
type list[T any] struct {
	first, last *link[T]
	length      int
}

// link is an element's place in a list.
type link[T any] struct {
	list           *list[T] // nil if it is in none
	previous, next *link[T]
	value          *T
}

func (l *list[T]) push(at *link[T], v *T) {
	*at = link[T]{list: l, previous: l.last, value: v}
	if l.last == nil {
		l.first = at
	} else {
		l.last.next = at
	}
	l.last = at
	l.length++
}

func (at *link[T]) leave() {
	l := at.list
	if l == nil {
		return
	}
	if at.previous == nil {
		l.first = at.next
	} else {
		at.previous.next = at.next
	}
	if at.next == nil {
		l.last = at.previous
	} else {
		at.next.previous = at.previous
	}
	l.length--
	*at = link[T]{}
}

func (l *list[T]) front() *T {
	if l.first == nil {
		return nil
	}
	return l.first.value
}

// all lets the element that it yields leave, and no other.
func (l *list[T]) all(yield func(*T) bool) {
	for at := l.first; at != nil; {
		v, next := at.value, at.next
		if !yield(v) {
			return
		}
		at = next
	}
}

// fifo is a queue of values.
type fifo[T any] struct {
	values []T
	taken  int
}

func (f *fifo[T]) push(v T)     { f.values = append(f.values, v) }
func (f *fifo[T]) waiting() []T { return f.values[f.taken:] }

func (f *fifo[T]) drop(n int) {
	if f.taken += n; f.taken > len(f.values)/2 {
		f.values, f.taken = slices.Delete(f.values, 0, f.taken), 0
	}
}

// pool recycles objects as they are, so that their events and slices last.
type pool[T any] []*T

func (p *pool[T]) get() *T {
	last := len(*p) - 1
	if last < 0 {
		return new(T)
	}
	v := (*p)[last]
	*p = (*p)[:last]
	return v
}

func (p *pool[T]) put(v *T) { *p = append(*p, v) }
