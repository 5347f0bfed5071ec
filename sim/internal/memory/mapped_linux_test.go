package memory

import (
	"errors"
	"syscall"
	"testing"
)

func TestEveryAccessToAProtectedPageFaults(t *testing.T) {
	page, err := syscall.Mmap(-1, 0, PageSize, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_PRIVATE|syscall.MAP_ANON)
	if err != nil {
		t.Fatal(err)
	}
	defer syscall.Munmap(page) //nolint:errcheck // nothing depends on it
	pin := func(writable bool) (Region, error) { return Lent{page}.Pin(AddressOf(page), PageSize, writable) }
	region, err := pin(true)
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		protection    int
		reads, writes error
	}{{syscall.PROT_READ | syscall.PROT_WRITE, nil, nil}, {syscall.PROT_READ, nil, ErrFault}, {syscall.PROT_NONE, ErrFault, ErrFault}} {
		if err := syscall.Mprotect(page, c.protection); err != nil {
			t.Fatal(err)
		}
		_, pinToWrite := pin(true)
		for i, err := range []error{pinToWrite, region.Write(1, []byte{1}), region.Store32(4, 32), region.Store64(8, 64), region.Store64(17, 1)} {
			if !errors.Is(err, c.writes) {
				t.Errorf("protection %d, write %d: got %v, want %v", c.protection, i, err, c.writes)
			}
		}
		_, pinToRead := pin(false)
		small, load32 := region.Load32(4)
		large, load64 := region.Load64(8)
		for i, err := range []error{pinToRead, region.Read(1, []byte{0}), load32, load64} {
			if !errors.Is(err, c.reads) {
				t.Errorf("protection %d, read %d: got %v, want %v", c.protection, i, err, c.reads)
			}
		}
		if c.reads == nil && (small != 32 || large != 64) {
			t.Errorf("the words are %d and %d", small, large)
		}
	}
}
