// Package memory is the simulator's only way into a program's memory.
//
// The kernel reads a call's arguments through the caller's [Space]. Rings and
// memory regions are pinned in the call that creates them, and from then on the
// adapter uses the [Region], whoever makes later calls. Every access can fail,
// since another process's memory may be gone at any time.
package memory

import (
	"encoding/binary"
	"syscall"
)

// Address is a place in a program's address space.
type Address uint64

// PageSize is a simulated machine's usual page size, whatever the real one's is.
const PageSize = 4096

// ErrFault is the error of every access that fails.
const ErrFault = syscall.EFAULT

// Space is the address space of one caller. It is valid for one call.
type Space interface {
	// Read fills p from address, like copy_from_user.
	Read(address Address, p []byte) error
	// Write stores p at address, like copy_to_user.
	Write(address Address, p []byte) error
	// Pin checks that a range is mapped, and writable if asked, and gives the
	// adapter lasting access to it.
	Pin(address Address, length uint64, writable bool) (Region, error)
}

// Region is pinned memory, addressed by offset.
//
// The Load and Store methods are for words that the program uses at the same
// time, such as doorbell records. They are ordered: what was written before a
// Store is visible to whoever sees the Store. Values are in the machine's byte
// order, and a word that is not aligned gets no such promise.
type Region interface {
	Read(offset uint64, p []byte) error
	Write(offset uint64, p []byte) error
	Load32(offset uint64) (uint32, error)
	Store32(offset uint64, v uint32) error
	Load64(offset uint64) (uint64, error)
	Store64(offset uint64, v uint64) error
}

// BigEndian converts a word between the machine's byte order and the adapter's.
func BigEndian(v uint32) uint32 {
	var b [4]byte
	binary.NativeEndian.PutUint32(b[:], v)
	return binary.BigEndian.Uint32(b[:])
}

// Pages returns how many pages a range touches. It is zero if the range wraps.
func Pages(address Address, length, pageSize uint64) uint64 {
	end := uint64(address) + length
	roundedEnd := end + pageSize - 1
	if end < length || roundedEnd < end {
		return 0
	}
	return roundedEnd/pageSize - uint64(address)/pageSize
}
