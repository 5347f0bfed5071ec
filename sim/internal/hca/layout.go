package hca

import (
	"cmp"
	"encoding/binary"
	"math"

	"github.com/doorbell-rdma/doorbell/sim/internal/transport"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

var be = binary.BigEndian

// This file has the layouts of WQEs. The structs that it names are in
// rdma-core's providers/mlx5/mlx5dv.h.

// Opcodes of send WQEs, MLX5_OPCODE_*.
const (
	opNOP            = 0x00
	opSendInvalidate = 0x01
	opWrite          = 0x08
	opWriteImmediate = 0x09
	opSend           = 0x0a
	opSendImmediate  = 0x0b
	opRead           = 0x10
	opCompareSwap    = 0x11
	opFetchAdd       = 0x12
	opUMR            = 0x25
)

// The control segment, mlx5_wqe_ctrl_seg.
const (
	ctrlIndex     = 1
	ctrlOpcode    = 3
	ctrlQPN       = 4
	ctrlSegments  = 7
	ctrlFlags     = 11
	ctrlImmediate = 12

	flagSolicited  = 1 << 1
	flagCompletion = 1 << 3
	// Of the fence modes in the top three bits, the lowest only orders work
	// after a UMR, which here takes no time.
	flagsFence = 6 << 5
)

// control views the start of a send WQE, which is also what a doorbell carries.
type control []byte

func (c control) index() uint16 { return be.Uint16(c[ctrlIndex:]) }
func (c control) qpn() ib.QPN   { return ib.QPN(be.Uint32(c[ctrlQPN:]) >> 8) }

// size returns the bytes that the WQE claims. It counts them in segments, in six bits.
func (c control) size() int { return int(c[ctrlSegments]&0x3f) * SegmentSize }

func blocksFor(size int) uint16 { return uint16((size + BlockSize - 1) / BlockSize) }

// xrcSRQ is where mlx5_wqe_xrc_seg (wqe.h) has the SRQ's number. With XRC that
// segment follows the control segment of every WQE that sends a packet.
const xrcSRQ, xrcSRQMask = 0, 1<<24 - 1

// What follows the control segment of an RDMA request: mlx5_wqe_raddr_seg and,
// for an atomic, mlx5_wqe_atomic_seg.
const (
	remoteAddress = 0
	remoteKey     = 8
	atomicSwapAdd = SegmentSize + 0
	atomicCompare = SegmentSize + 8
)

// A data segment, mlx5_wqe_data_seg. With inlineBit in its length it is an
// mlx5_wqe_inl_data_seg, and the data follows the length.
const (
	dataLength  = 0
	dataKey     = 4
	dataAddress = 8

	inlineBit    = 1 << 31
	lengthMask   = inlineBit - 1
	inlineHeader = 4
)

// The address vector of a datagram, mlx5_wqe_av.
const (
	avQKey         = 0
	avQPN          = 8
	avRateAndSL    = 12
	avSourceBits   = 13
	avLID          = 14 // on Ethernet, the UDP source port
	avMAC          = 20
	avTrafficClass = 26
	avHopLimit     = 27
	avGlobal       = 28 // a flag, the source GID's index and the flow label
	avGID          = 32
	avSize         = 48
	compactAVSize  = 16 // without avExtended

	avExtended = 1 << 31
	avQPNMask  = 1<<24 - 1

	avRateShift      = 4
	avPriorityShift  = 1 // on Ethernet, in place of the SL
	avSourceBitsMask = 1<<7 - 1

	avHasGRH        = 1 << 30
	avGIDIndexShift = 20
	avFlowLabelMask = 1<<20 - 1
)

// parseSegment reads an mlx5_wqe_data_seg.
func parseSegment(b []byte) transport.Segment {
	return transport.Segment{Length: be.Uint32(b[dataLength:]), Key: be.Uint32(b[dataKey:]), Address: be.Uint64(b[dataAddress:])}
}

// inlineSegment returns the length of the data in the inline segment that b
// starts with, and the segment's padded size. Both are zero for a pointer.
func inlineSegment(b []byte) (length, size int) {
	word := be.Uint32(b[dataLength:])
	if word&inlineBit == 0 {
		return 0, 0
	}
	length = int(min(word&lengthMask, math.MaxUint16)) // which no WQE holds
	return length, (inlineHeader + length + SegmentSize - 1) &^ (SegmentSize - 1)
}

// parseBuffer reads a data segment of a send or a receive. The adapter takes a
// length of zero for 2 GiB, which is why libmlx5 leaves empty buffers out.
func parseBuffer(b []byte) transport.Segment {
	s := parseSegment(b)
	s.Length = cmp.Or(s.Length, 2<<30)
	return s
}
