package mlx

import (
	"math/bits"
	"syscall"
)

// Limits are the largest queues that an adapter takes.
type Limits struct {
	SendWQE    int // bytes in one send WQE
	RecvWQE    int // bytes in one receive WQE
	SendBlocks int // 64-byte blocks in a send ring
	Recvs      int // entries in a receive ring
	SRQRecvs   int // entries in a shared receive ring
}

// Capacity is how much a queue pair holds.
type Capacity struct {
	Sends, Recvs             int // outstanding requests
	SendBuffers, RecvBuffers int // buffers in one request
	Inline                   int // bytes of inline data in one request
}

// QPLayout is the shape of a queue pair's memory: the receive ring, then the send ring.
type QPLayout struct {
	Transport  Transport
	Capacity   Capacity // at least what was asked for
	RecvStride int      // bytes; zero with no receive ring
	SendBlocks int
}

// Size returns the bytes in both rings.
func (l QPLayout) Size() int { return l.sendOffset() + l.SendBlocks*blockSize }

func (l QPLayout) sendOffset() int { return l.Capacity.Recvs * l.RecvStride }

// QP sizes a queue pair's rings as libmlx5 does (mlx5_calc_wq_size).
func (l Limits) QP(t Transport, asked Capacity) (QPLayout, error) {
	layout := QPLayout{Transport: t}
	if asked.Sends > 0 {
		if err := l.sizeSends(&layout, asked); err != nil {
			return QPLayout{}, err
		}
	}
	if asked.Recvs > 0 {
		if err := l.sizeRecvs(&layout, asked); err != nil {
			return QPLayout{}, err
		}
	}
	return layout, nil
}

func (l Limits) sizeSends(layout *QPLayout, asked Capacity) error {
	overhead := bindSize // a connected queue keeps room for its largest fixed WQE
	switch layout.Transport {
	case UD:
		overhead = segmentSize + avSize
	case XRCSend:
		overhead += segmentSize
	}
	if most := (l.SendWQE - overhead) / segmentSize; asked.SendBuffers > most {
		return exceeded(syscall.EINVAL, "buffers in one send", asked.SendBuffers, most)
	}
	if most := l.SendWQE - overhead - inlineHeaderSize; asked.Inline > most {
		return exceeded(syscall.EINVAL, "bytes of inline data", asked.Inline, most)
	}
	data := asked.SendBuffers * segmentSize
	if asked.Inline > 0 {
		data = max(data, inlineHeaderSize+asked.Inline)
	}
	wqe := int(wholeBlocks(uint32(overhead + data)))
	if most := l.SendBlocks * blockSize / wqe; asked.Sends > most {
		return exceeded(syscall.EINVAL, "sends of this size", asked.Sends, most)
	}
	ring := powerOfTwo(asked.Sends * wqe)
	layout.SendBlocks = ring / blockSize
	layout.Capacity.Sends = ring / wqe
	layout.Capacity.SendBuffers = asked.SendBuffers
	layout.Capacity.Inline = max(0, wqe-overhead-inlineHeaderSize)
	return nil
}

func (l Limits) sizeRecvs(layout *QPLayout, asked Capacity) error {
	if asked.Recvs > l.Recvs {
		return exceeded(syscall.EINVAL, "receives", asked.Recvs, l.Recvs)
	}
	if most := l.RecvWQE / segmentSize; asked.RecvBuffers > most {
		return exceeded(syscall.EINVAL, "buffers in one receive", asked.RecvBuffers, most)
	}
	layout.RecvStride = powerOfTwo(max(asked.RecvBuffers, 1) * segmentSize)
	layout.Capacity.Recvs = max(powerOfTwo(asked.Recvs), blockSize/layout.RecvStride)
	layout.Capacity.RecvBuffers = layout.RecvStride / segmentSize
	return nil
}

// SRQLayout is the shape of a shared receive queue's memory.
type SRQLayout struct {
	Recvs   int // outstanding requests
	Buffers int // buffers in one request
	Entries int
	Stride  int
}

// Size returns the bytes in the ring.
func (l SRQLayout) Size() int { return l.Entries * l.Stride }

// SRQ sizes a shared receive queue as libmlx5 does, with a spare half where the
// adapter allows one.
func (l Limits) SRQ(recvs, buffers int) (SRQLayout, error) {
	if recvs >= l.SRQRecvs {
		return SRQLayout{}, exceeded(syscall.EINVAL, "shared receives", recvs, l.SRQRecvs-1)
	}
	if most := l.RecvWQE/segmentSize - 1; buffers > most {
		return SRQLayout{}, exceeded(syscall.EINVAL, "buffers in one shared receive", buffers, most)
	}
	used := powerOfTwo(recvs + 1) // the last entry of the list is never posted
	layout := SRQLayout{Recvs: used - 1, Entries: used, Stride: powerOfTwo((1 + max(buffers, 1)) * segmentSize)}
	layout.Buffers = layout.Stride/segmentSize - 1
	if 2*recvs+1 <= l.SRQRecvs {
		layout.Entries = powerOfTwo(2*recvs + 1)
	}
	return layout, nil
}

// CQSize returns the bytes in a ring that holds at least depth completions.
func CQSize(depth int) int { return powerOfTwo(depth+1) * blockSize }

func powerOfTwo(n int) int { return 1 << bits.Len(uint(max(n, 1)-1)) }
