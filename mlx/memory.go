package mlx

import (
	"encoding/binary"
	"unsafe"
)

// Sizes in bytes. WQEs are made of segments and start on a block.
const (
	segmentSize = 16
	blockSize   = 64

	// RecordSize is the size of a doorbell record.
	RecordSize = 8
)

type (
	block   = [blockSize]byte
	segment = [segmentSize]byte
)

var (
	be = binary.BigEndian
	le = binary.LittleEndian // where placing a single byte needs no swap
)

// blockAt and segmentAt view a ring without a bounds check. Callers mask the
// offset, and the constructors have checked the ring's length.
func blockAt(ring []byte, offset uint32) *block {
	return (*block)(unsafe.Add(unsafe.Pointer(unsafe.SliceData(ring)), offset))
}

func segmentAt(ring []byte, offset uint32) *segment {
	return (*segment)(unsafe.Add(unsafe.Pointer(unsafe.SliceData(ring)), offset))
}

// at is &s[i] without a bounds check, for an index that has been masked.
func at[T any](s []T, i uint32) *T {
	return (*T)(unsafe.Add(unsafe.Pointer(unsafe.SliceData(s)), uintptr(i)*unsafe.Sizeof(s[0])))
}

// word views four aligned bytes that the adapter reads or writes beside us.
func word(b []byte) *uint32 { return (*uint32)(unsafe.Pointer((*[4]byte)(b))) }

// swap32 converts between a number and the word that holds it big-endian.
func swap32(v uint32) uint32 {
	var b [4]byte
	be.PutUint32(b[:], v)
	return binary.NativeEndian.Uint32(b[:])
}

func putBuffer(s []byte, b *Buffer) {
	addr, length, key := b.Addr, b.Len, b.Key
	be.PutUint64(s[8:segmentSize], addr)
	be.PutUint64(s, uint64(length)<<32|uint64(key))
}

// cacheLine separates what the poster writes from what the poller writes.
type cacheLine [64]byte
