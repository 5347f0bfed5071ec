package memory

import (
	"errors"
	"math"
	"testing"
)

func TestOnlyLentMemoryIsReachable(t *testing.T) {
	whole := []byte("0123456789")
	space := Lent{nil, whole[2:8]}
	base := AddressOf(whole)
	for _, tc := range []struct {
		name    string
		address Address
		length  int
		want    string
	}{
		{"all", base + 2, 6, "234567"},
		{"inside", base + 3, 2, "34"},
		{"before", base + 1, 2, ""},
		{"into the spare capacity", base + 7, 2, ""},
		{"null", 0, 1, ""},
		{"top of memory", math.MaxUint64, 2, ""},
	} {
		got := make([]byte, tc.length)
		err := space.Read(tc.address, got)
		if tc.want == "" && !errors.Is(err, ErrFault) || tc.want != "" && (err != nil || string(got) != tc.want) {
			t.Errorf("%s: read %q, %v; want %q", tc.name, got, err, tc.want)
		}
	}
}

func TestWordsAtEveryAlignment(t *testing.T) {
	region := make(Bytes, 16)
	for offset := range uint64(9) {
		err := errors.Join(region.Store64(offset, math.MaxUint64), region.Store32(offset+4, 0))
		low, _ := region.Load32(offset)
		both, _ := region.Load64(offset)
		if err != nil || low != math.MaxUint32 || both == 0 || both == math.MaxUint64 {
			t.Errorf("offset %d: words %#x and %#x, %v", offset, low, both, err)
		}
	}
	if err := region.Store64(9, 1); !errors.Is(err, ErrFault) {
		t.Errorf("store past the end: %v", err)
	}
}

func TestPages(t *testing.T) {
	for _, tc := range []struct{ address, length, want uint64 }{
		{4096, 0, 0}, {4096, 4096, 1}, {4095, 2, 2}, {1, 8192, 3}, {math.MaxUint64 - 9, 20, 0}, {math.MaxUint64 - 9, 5, 0},
	} {
		if got := Pages(Address(tc.address), tc.length, PageSize); got != tc.want {
			t.Errorf("Pages(%#x, %d) = %d, want %d", tc.address, tc.length, got, tc.want)
		}
	}
}
