package mlx

import (
	"encoding/binary"
	"math/bits"
	"runtime"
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

// at is &s[i] without a bounds check, for an index that has been masked.
func at[T any](s []T, i uint32) *T {
	return (*T)(unsafe.Add(unsafe.Pointer(unsafe.SliceData(s)), uintptr(i)*unsafe.Sizeof(s[0])))
}

// word views four aligned bytes that the adapter reads or writes beside us.
func word(b []byte) *uint32 { return (*uint32)(unsafe.Pointer((*[4]byte)(b))) }

const bigEndian = runtime.GOARCH == "s390x" || runtime.GOARCH == "ppc64" || runtime.GOARCH == "mips" || runtime.GOARCH == "mips64"

// swap32 converts between a number and the word that holds it big-endian.
func swap32(v uint32) uint32 {
	if bigEndian {
		return v
	}
	return bits.ReverseBytes32(v)
}

// put64 stores v big-endian, in one store. encoding/binary would split it into
// bytes wherever a part of v is constant.
func put64(to *byte, v uint64) {
	if bigEndian {
		*(*uint64)(unsafe.Pointer(to)) = v
	} else {
		*(*uint64)(unsafe.Pointer(to)) = bits.ReverseBytes64(v)
	}
}

// put writes b as a data segment.
func (b *Buffer) put(s *segment) {
	put64(&s[0], uint64(b.Len)<<32|uint64(b.Key))
	put64(&s[8], b.Addr)
}

// cacheLine separates what the poster writes from what the poller writes.
type cacheLine [64]byte
