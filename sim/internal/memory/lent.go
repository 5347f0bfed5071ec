package memory

import (
	"encoding/binary"
	"sync/atomic"
	"unsafe"
)

// Lent is the address space of a caller in this process: the slices that it
// lent to one call, and nothing else. An address is only ever compared with
// theirs. It never becomes a pointer, which the garbage collector forbids.
type Lent [][]byte

// AddressOf returns the address of b's first byte.
func AddressOf(b []byte) Address { return Address(uintptr(unsafe.Pointer(unsafe.SliceData(b)))) }

func (l Lent) find(address Address, length uint64) (Bytes, error) {
	for _, b := range l {
		if part, err := Bytes(b).slice(uint64(address-AddressOf(b)), length); err == nil && b != nil {
			return part, nil
		}
	}
	return nil, ErrFault
}

// Read implements [Space].
func (l Lent) Read(address Address, p []byte) error {
	if len(p) == 0 {
		return nil
	}
	b, err := l.find(address, uint64(len(p)))
	copy(p, b)
	return err
}

// Write implements [Space].
func (l Lent) Write(address Address, p []byte) error {
	if len(p) == 0 {
		return nil
	}
	b, err := l.find(address, uint64(len(p)))
	copy(b, p)
	return err
}

// Pin implements [Space]. The Region keeps the slice alive.
func (l Lent) Pin(address Address, length uint64, writable bool) (Region, error) {
	b, err := l.find(address, length)
	if err != nil {
		return nil, err
	}
	if len(b) == 0 || ownedByGo(b) {
		return b, nil
	}
	if err := guard(func() { touchPages(b, writable) }); err != nil {
		return nil, err
	}
	return Mapped{b}, nil
}

// Bytes is a [Region] of this process's Go memory, which stays mapped. Its ordered words use sync/atomic, so
// the race detector sees the order that a correct program relies on.
type Bytes []byte

func (b Bytes) slice(offset, length uint64) (Bytes, error) {
	if offset > uint64(len(b)) || length > uint64(len(b))-offset {
		return nil, ErrFault
	}
	return b[offset : offset+length], nil
}

// Read implements [Region].
func (b Bytes) Read(offset uint64, p []byte) error {
	part, err := b.slice(offset, uint64(len(p)))
	copy(p, part)
	return err
}

// Write implements [Region].
func (b Bytes) Write(offset uint64, p []byte) error {
	part, err := b.slice(offset, uint64(len(p)))
	copy(part, p)
	return err
}

// aligned returns b as a word, or nil if it is not aligned for one.
func aligned[Word uint32 | uint64](b Bytes) *Word {
	if AddressOf(b)&Address(len(b)-1) != 0 {
		return nil
	}
	return (*Word)(unsafe.Pointer(&b[0]))
}

// Load32 implements [Region].
func (b Bytes) Load32(offset uint64) (uint32, error) {
	part, err := b.slice(offset, 4)
	if err != nil {
		return 0, err
	}
	if word := aligned[uint32](part); word != nil {
		return atomic.LoadUint32(word), nil
	}
	return binary.NativeEndian.Uint32(part), nil
}

// Store32 implements [Region].
func (b Bytes) Store32(offset uint64, v uint32) error {
	part, err := b.slice(offset, 4)
	if err != nil {
		return err
	}
	if word := aligned[uint32](part); word != nil {
		atomic.StoreUint32(word, v)
	} else {
		binary.NativeEndian.PutUint32(part, v)
	}
	return nil
}

// Load64 implements [Region].
func (b Bytes) Load64(offset uint64) (uint64, error) {
	part, err := b.slice(offset, 8)
	if err != nil {
		return 0, err
	}
	if word := aligned[uint64](part); word != nil {
		return atomic.LoadUint64(word), nil
	}
	return binary.NativeEndian.Uint64(part), nil
}

// Store64 implements [Region].
func (b Bytes) Store64(offset uint64, v uint64) error {
	part, err := b.slice(offset, 8)
	if err != nil {
		return err
	}
	if word := aligned[uint64](part); word != nil {
		atomic.StoreUint64(word, v)
	} else {
		binary.NativeEndian.PutUint64(part, v)
	}
	return nil
}
