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

// The offsets of the two words in a queue pair's doorbell record (MLX5_RCV_DBR, MLX5_SND_DBR).
const recvRecord, sendRecord = 0, 4

// counterMask cuts a count of WQEs to the 16 bits that the adapter keeps.
const counterMask = 0xffff

type (
	block   = [blockSize]byte
	segment = [segmentSize]byte
)

// cacheLine separates what the poster writes from what the poller writes.
type cacheLine [64]byte

// wholeBlocks rounds a number of bytes up to a multiple of blockSize.
func wholeBlocks(bytes uint32) uint32 { return (bytes + blockSize - 1) &^ (blockSize - 1) }

// view lays a T over a ring, without a bounds check. Callers mask the offset, and
// the constructors have checked the ring's length.
func view[T any](ring []byte, offset uint32) *T {
	return (*T)(unsafe.Add(unsafe.Pointer(unsafe.SliceData(ring)), offset))
}

// viewOf lays a T over the start of b. It panics if b is too short.
func viewOf[T any](b []byte) *T { return view[T](b[:sizeOf[T]():len(b)], 0) }

func sizeOf[T any]() uint32 { return uint32(unsafe.Sizeof(*new(T))) }

func blockAt(ring []byte, offset uint32) *block { return view[block](ring, offset) }

// at is &s[i] without a bounds check, for an index that has been masked.
func at[T any](s []T, i uint32) *T {
	return (*T)(unsafe.Add(unsafe.Pointer(unsafe.SliceData(s)), uintptr(i)*unsafe.Sizeof(s[0])))
}

// word views four aligned bytes that the adapter reads or writes beside us.
func word(b []byte) *uint32 { return (*uint32)(unsafe.Pointer((*[4]byte)(b))) }

// The adapter's numbers are big-endian. These types hold them in that order, as
// the __be16, __be32 and __be64 of rdma-core do.
type (
	be16 uint16
	be32 uint32
	be64 uint64
)

var be = binary.BigEndian

const bigEndian = runtime.GOARCH == "s390x" || runtime.GOARCH == "ppc64" || runtime.GOARCH == "mips" || runtime.GOARCH == "mips64"

// swap32 converts between a number and the word that holds it big-endian.
func swap32(v uint32) uint32 {
	if bigEndian {
		return v
	}
	return bits.ReverseBytes32(v)
}

func toBE16(v uint16) be16 {
	if bigEndian {
		return be16(v)
	}
	return be16(bits.ReverseBytes16(v))
}

func toBE32(v uint32) be32 { return be32(swap32(v)) }

func toBE64(v uint64) be64 {
	if bigEndian {
		return be64(v)
	}
	return be64(bits.ReverseBytes64(v))
}

func (v be32) value() uint32 { return swap32(uint32(v)) }

// setEight writes the eight bytes that begin at a field, in one store. A store
// for each field would take longer, and would stall the doorbell's wide loads.
func setEight(first *uint8, v uint64) { *(*be64)(unsafe.Pointer(first)) = toBE64(v) }

// setPair writes a field and the one after it, in one store.
func setPair(first *be32, a, b uint32) {
	*(*be64)(unsafe.Pointer(first)) = toBE64(uint64(a)<<32 | uint64(b))
}
