package memory

import (
	"runtime"
	"runtime/debug"
	"sync/atomic"
	"unsafe"

	"github.com/doorbell-rdma/doorbell/uverbs/abi"
)

// Mapped is a [Region] of this process that the program mapped for itself, and
// so can unmap or protect at any time. An access to such a page gets [ErrFault].
type Mapped struct{ bytes Bytes }

// NewMapped returns b as a region. It touches no page.
func NewMapped(b []byte) Mapped { return Mapped{b} }

// Local returns the bytes of a region of this process. They are only for their address, since they may be unmapped.
func Local(r Region) (Bytes, bool) {
	if m, ok := r.(Mapped); ok {
		return m.bytes, true
	}
	b, ok := r.(Bytes)
	return b, ok
}

// guard runs access, and returns [ErrFault] if a page refuses it.
func guard(access func()) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case interface{ Addr() uintptr }: // see debug.SetPanicOnFault
			err = ErrFault
		default:
			panic(cause)
		}
	}()
	access()
	return nil
}

// ownedByGo reports whether b is on Go's heap or in a variable. Such memory
// needs no guard, and touching its pages would commit them for nothing. The
// runtime tells it only by refusing a cleanup for any other memory.
func ownedByGo(b []byte) (owned bool) {
	defer func() { owned = recover() == nil }()
	runtime.AddCleanup(&b[0], func(struct{}) {}, struct{}{}).Stop()
	return true
}

// touchPages faults in each page of b, as Linux's pin_user_pages does.
func touchPages(b []byte, write bool) {
	for at := 0; at < len(b); {
		address := AddressOf(b[at:])
		word := (*uint32)(unsafe.Add(unsafe.Pointer(&b[at]), -int(address%4)))
		if write {
			probeWrite(word)
		} else {
			atomic.LoadUint32(word)
		}
		at += PageSize - int(address%PageSize)
	}
}

// guarded is guard for an access that has an error of its own.
func guarded(access func() error) (err error) {
	if fault := guard(func() { err = access() }); fault != nil {
		return fault
	}
	return err
}

// Read implements [Region].
func (m Mapped) Read(offset uint64, p []byte) error {
	return guarded(func() error { return m.bytes.Read(offset, p) })
}

// Write implements [Region].
func (m Mapped) Write(offset uint64, p []byte) error {
	return guarded(func() error { return m.bytes.Write(offset, p) })
}

// Load32 implements [Region].
func (m Mapped) Load32(offset uint64) (v uint32, err error) {
	err = guarded(func() (err error) {
		v, err = m.bytes.Load32(offset)
		return err
	})
	return v, err
}

// Store32 implements [Region].
func (m Mapped) Store32(offset uint64, v uint32) error { return storeWord(m, offset, v) }

// Load64 implements [Region].
func (m Mapped) Load64(offset uint64) (v uint64, err error) {
	err = guarded(func() (err error) {
		v, err = m.bytes.Load64(offset)
		return err
	})
	return v, err
}

// Store64 implements [Region].
func (m Mapped) Store64(offset uint64, v uint64) error { return storeWord(m, offset, v) }

func storeWord[Word uint32 | uint64](m Mapped, offset uint64, v Word) error {
	part, err := m.bytes.slice(offset, uint64(unsafe.Sizeof(v)))
	if err != nil {
		return err
	}
	if word := aligned[Word](part); word != nil {
		return guard(func() { storeMapped(word, v) })
	}
	return m.Write(offset, abi.Bytes(&v))
}

// storeMapped is a fence and a plain store. Under the race detector an atomic
// store runs in C, where a fault would end the program.
//
//go:noinline
func storeMapped[Word uint32 | uint64](word *Word, v Word) {
	var fence atomic.Uint32
	fence.Add(1)
	*word = v
}
