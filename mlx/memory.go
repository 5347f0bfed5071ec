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

var be = binary.BigEndian

// blockAt and segmentAt view a ring without a bounds check. Callers mask the
// offset, and the constructors have checked the ring's length.
func blockAt(ring []byte, offset uint32) *block {
	return (*block)(unsafe.Add(unsafe.Pointer(unsafe.SliceData(ring)), offset))
}

func segmentAt(ring []byte, offset uint32) *segment {
	return (*segment)(unsafe.Add(unsafe.Pointer(unsafe.SliceData(ring)), offset))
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
	be.PutUint64(s[:segmentSize], uint64(b.Len)<<32|uint64(b.Key))
	be.PutUint64(s[8:segmentSize], b.Addr)
}

// cacheLine separates what the poster writes from what the poller writes.
type cacheLine [64]byte
