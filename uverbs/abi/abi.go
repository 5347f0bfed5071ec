// Package abi holds the structs and constants of Linux's RDMA user ABI: uverbs,
// rdma_cm and umad. Each driver's private part is in a package below this one.
//
// The driver and the simulated kernel meet in these bytes. Programs need the
// package only to implement or inspect the seam in package host.
//
// These packages mirror the kernel's headers as far as doorbell uses them. Only
// the names in the Example are promised; any other may change in any release.
//
// The files that begin with z are generated from the C headers. Names lose their
// prefix: struct ib_uverbs_reg_mr is [RegMR]. Integers are in the machine's
// byte order unless their type says otherwise, and their values are Linux's on
// every system.
package abi

//go:generate go run ../../hack/abigen .

import (
	"encoding/binary"
	"unsafe"
)

// Bytes returns the memory of *v, which must hold no pointers.
func Bytes[T any](v *T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(v)), unsafe.Sizeof(*v))
}

// Decode copies the start of b into a T, which must hold no pointers. What b
// lacks is zero, as the kernel treats a short extensible struct.
func Decode[T any](b []byte) (v T) {
	copy(Bytes(&v), b)
	return v
}

// Size returns the size of a T in bytes.
func Size[T any]() int {
	var v T
	return int(unsafe.Sizeof(v))
}

// Address returns the address of b's first byte, as a command carries it. The
// number keeps nothing alive, and holds only while b is not on a stack: lend b
// to the call that takes the command.
func Address(b []byte) uint64 { return uint64(uintptr(unsafe.Pointer(unsafe.SliceData(b)))) }

// BE16 is a big-endian 16-bit integer.
type BE16 [2]byte

// BE32 is a big-endian 32-bit integer.
type BE32 [4]byte

// BE64 is a big-endian 64-bit integer.
type BE64 [8]byte

// Get returns the value.
func (b BE16) Get() uint16 { return binary.BigEndian.Uint16(b[:]) }

// Get returns the value.
func (b BE32) Get() uint32 { return binary.BigEndian.Uint32(b[:]) }

// Get returns the value.
func (b BE64) Get() uint64 { return binary.BigEndian.Uint64(b[:]) }

// Set stores v.
func (b *BE16) Set(v uint16) { binary.BigEndian.PutUint16(b[:], v) }

// Set stores v.
func (b *BE32) Set(v uint32) { binary.BigEndian.PutUint32(b[:], v) }

// Set stores v.
func (b *BE64) Set(v uint64) { binary.BigEndian.PutUint64(b[:], v) }
