package hca

import "math/bits"

const (
	numberBits = 24
	// Numbers wrap round between the special ones: the lowest are of QP 0, QP 1
	// and the key that ends a list, and the highest means "any" or "multicast".
	lowestNumber = 0x10
	numbers      = 1<<numberBits - 1 - lowestNumber
	// quarantine is how many freed numbers wait before the oldest is used again.
	quarantine = 1024
)

// table numbers the objects of one kind. A freed number waits behind others
// before it is used again, so that late packets and stale keys miss.
type table[T any] struct {
	start uint32 // the number of slot 0, less lowestNumber
	limit int
	slots []*T
	free  []uint32 // slots, oldest first
}

// newTable starts each adapter's numbers at a different place, so that a
// program fails if it takes its own key or QP number for its peer's. Reversing
// the rank's bits keeps those places as far apart as they can be: each of 16
// adapters has a million numbers to itself, and each of 8,000 has 2,048.
func newTable[T any](first uint32, rank, limit int) table[T] {
	offset := bits.Reverse32(uint32(rank)) >> (32 - numberBits)
	return table[T]{start: (first + offset - lowestNumber) % numbers, limit: limit}
}

func (t *table[T]) number(slot uint32) uint32 { return lowestNumber + (t.start+slot)%numbers }

// slot undoes number. For what is no number of the table, it is past the last slot.
func (t *table[T]) slot(number uint32) uint32 {
	switch n := number - lowestNumber; {
	case n >= numbers:
		return numbers
	case n < t.start:
		return n + numbers - t.start
	default:
		return n - t.start
	}
}

func (t *table[T]) add(v *T) (uint32, error) {
	if len(t.slots)-len(t.free) >= t.limit {
		return 0, LimitExceeded
	}
	if len(t.free) < quarantine {
		t.slots = append(t.slots, v)
		return t.number(uint32(len(t.slots) - 1)), nil
	}
	slot := t.free[0]
	t.free = t.free[1:]
	t.slots[slot] = v
	return t.number(slot), nil
}

func (t *table[T]) remove(number uint32) {
	slot := t.slot(number)
	t.slots[slot] = nil
	t.free = append(t.free, slot)
}

func (t *table[T]) get(number uint32) *T {
	if slot := t.slot(number); slot < uint32(len(t.slots)) {
		return t.slots[slot]
	}
	return nil
}

// wasUsed reports whether a number has ever been given out.
func (t *table[T]) wasUsed(number uint32) bool { return t.slot(number) < uint32(len(t.slots)) }
