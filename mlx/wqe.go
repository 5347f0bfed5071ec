package mlx

import "unsafe"

// A WQE is a run of 16-byte segments, and starts on a 64-byte block of its ring.
// The structs in this file are those of rdma-core's providers/mlx5/mlx5dv.h. The
// code lays them over the ring with [view], so that a store to a field is a store
// to the WQE.

// controlSegment starts every send WQE. It is struct mlx5_wqe_ctrl_seg.
type controlSegment struct {
	modifier  uint8
	index     [2]byte // of the WQE's first block, counting all that were ever posted
	opcode    Opcode
	qpn       [3]byte
	segments  uint8 // the size of the whole WQE
	signature uint8
	_         [2]byte
	flags     uint8
	operand   be32 // the immediate, or the key to invalidate or bind
}

const (
	// maxSegments is what the six bits of controlSegment.segments can count.
	maxSegments = 0x3f

	// The bits of controlSegment.flags. Solicited and Fence have their own values there.
	flagCompletion = uint8(Unsignaled) // MLX5_WQE_CTRL_CQ_UPDATE, which means the opposite
	flagSmallFence = 0x20              // orders a WQE behind the change of a key
)

// Where the fields lie in the two 64-bit words of a control segment.
const (
	indexShift  = 64 - 8*(unsafe.Offsetof(controlSegment{}.index)+2)
	opcodeShift = 64 - 8*(unsafe.Offsetof(controlSegment{}.opcode)+1)
	qpnShift    = 64 - 8*(unsafe.Offsetof(controlSegment{}.qpn)+3)
	flagsShift  = 128 - 8*(unsafe.Offsetof(controlSegment{}.flags)+1)
)

// size returns the bytes in the WQE.
func (c *controlSegment) size() uint32 { return uint32(c.segments&maxSegments) * segmentSize }

// doorbell returns the start of the WQE, which is what a doorbell register takes.
func (c *controlSegment) doorbell() [doorbellSize]byte {
	return *(*[doorbellSize]byte)(unsafe.Pointer(c))
}

// dataSegment names one buffer. It is struct mlx5_wqe_data_seg.
type dataSegment struct {
	length  be32 // zero means 2 GiB, so an empty buffer gets no segment
	key     be32
	address be64
}

// endOfList is the key that ends a receive's buffers before its WQE ends (MLX5_INVALID_LKEY).
const endOfList = 0x100

func (s *dataSegment) set(b *Buffer) {
	setPair(&s.length, b.Len, b.Key)
	s.address = toBE64(b.Addr)
}

func (s *dataSegment) buffer() Buffer {
	return Buffer{Addr: uint64(toBE64(uint64(s.address))), Len: s.length.value(), Key: s.key.value()}
}

// inlineHeader takes the place of data segments, and the data follows it at
// once. It is struct mlx5_wqe_inl_data_seg.
type inlineHeader struct{ length be32 }

const (
	inlineHeaderSize = 4
	inlineBit        = 1 << 31 // in the length (MLX5_INLINE_SEG)
)

func (h *inlineHeader) set(length uint32) { h.length = toBE32(inlineBit | length) }

// inlineSegments returns how many segments hold the header and that many bytes.
func inlineSegments(n uint32) uint32 { return (inlineHeaderSize + n + segmentSize - 1) / segmentSize }

// remoteSegment names the peer's memory. It is struct mlx5_wqe_raddr_seg.
type remoteSegment struct {
	address be64
	key     be32
	_       be32
}

func (s *remoteSegment) set(r Remote) {
	s.address = toBE64(r.Addr)
	setPair(&s.key, r.Key, 0)
}

// xrcSegment follows the control segment on XRC. It is struct mlx5_wqe_xrc_seg, of wqe.h.
type xrcSegment struct {
	srq be32
	_   [12]byte
}

// atomicSegment is struct mlx5_wqe_atomic_seg.
type atomicSegment struct{ swapOrAdd, compare be64 }

// linkSegment starts each entry of an SRQ. It is struct mlx5_wqe_srq_next_seg.
type linkSegment struct {
	_    be16
	next be16 // the index of the entry that the adapter takes after this one
	_    [12]byte
}

// The WQEs that the short paths write. None is longer than a block, so none wraps round the ring.
type (
	sendWQE struct {
		control controlSegment
		data    dataSegment
	}
	inlineWQE struct {
		control controlSegment
		header  inlineHeader
		data    [inlineRoom]byte
	}
	rdmaWQE struct {
		control controlSegment
		remote  remoteSegment
		data    dataSegment
	}
	// A datagram's data starts in the next block.
	datagramWQE struct {
		control controlSegment
		address addressVector
	}
	srqWQE struct {
		_    linkSegment
		data dataSegment
	}
)

// The sizes of those WQEs in segments, each with one buffer.
const (
	sendSegments     = uint32(unsafe.Sizeof(sendWQE{}) / segmentSize)
	rdmaSegments     = uint32(unsafe.Sizeof(rdmaWQE{}) / segmentSize)
	datagramSegments = uint32(unsafe.Sizeof(datagramWQE{})/segmentSize) + 1
)

// inlineRoom is the inline data that a WQE's first block holds.
const inlineRoom = blockSize - segmentSize - inlineHeaderSize
