package hca

import "testing"

func TestNumbersOfManyAdaptersStayApart(t *testing.T) {
	owner := map[uint32]int{}
	for rank := range 8000 {
		keys := newTable[int](0x1000, rank, 8)
		for range 8 {
			number, _ := keys.add(&rank)
			if other, taken := owner[number]; taken || keys.get(number) != &rank {
				t.Fatalf("adapter %d has key index %#x, and so has adapter %d", rank, number, other)
			}
			owner[number] = rank
		}
	}
}

func TestNumbersWrapPastTheReservedOnes(t *testing.T) {
	qps := table[int]{start: numbers - 2, limit: 4}
	for _, want := range []uint32{0xfffffd, 0xfffffe, 0x10, 0x11} {
		v := new(int)
		if got, err := qps.add(v); got != want || err != nil || qps.get(got) != v {
			t.Errorf("got number %#x and %v, want %#x", got, err, want)
		}
	}
	for _, number := range []uint32{0, 1, 0xf, 0x12, 0xfffffc, 0xffffff, 0x1000010} {
		if qps.get(number) != nil || qps.wasUsed(number) {
			t.Errorf("%#x names an object", number)
		}
	}
}
