//go:build amd64 || arm64

package bridge

import (
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/doorbell-rdma/doorbell/sim/internal/memory"
)

const (
	// smallestPacket is the least that a packet of a longer message carries.
	// Rings are read and written in smaller pieces, or after a doorbell record.
	smallestPacket = 256
	longestBatch   = 64 << 10
)

// dma is the adapters' way into the programs' memory. Each access is a system
// call, which orders it after the one before.
//
// While the server runs the fabric, the packets of a message share a call. Reading
// ahead is safe then, because all work was announced before the fabric began to run.
// Any access that could tell the difference ends the batches first.
type dma struct {
	batching      bool
	ahead, behind batch
}

// batch is a copy of a range of one process's memory.
type batch struct {
	process *process
	start   uint64
	bytes   []byte
}

func (b *batch) end() uint64 { return b.start + uint64(len(b.bytes)) }

func (b *batch) endsAt(p *process, address uint64) bool {
	return len(b.bytes) > 0 && b.process == p && b.end() == address
}

// during lets accesses be batched while f runs.
func (d *dma) during(f func() bool) bool {
	d.batching = true
	result := f()
	d.batching = false
	d.settle()
	return result
}

// settle writes what is held back, and forgets what was read ahead.
func (d *dma) settle() {
	d.flush()
	d.ahead.bytes = d.ahead.bytes[:0]
}

// Fence implements [kernel.Batcher].
func (s *server) Fence() { s.dma.flush() }

func (d *dma) flush() {
	if b := &d.behind; len(b.bytes) > 0 {
		b.process.access(unix.SYS_PWRITE64, b.start, b.bytes)
		b.bytes = b.bytes[:0]
	}
}

// read fills p from an address. It may read on as far as limit.
func (d *dma) read(from *process, address, limit uint64, p []byte) error {
	a, end := &d.ahead, address+uint64(len(p))
	if !d.batching || len(p) < smallestPacket {
		d.settle()
		if from.access(unix.SYS_PREAD64, address, p) < len(p) {
			return memory.ErrFault
		}
		return nil
	}
	if a.process != from || address < a.start || end > a.end() {
		d.flush()
		length := uint64(memory.PageSize)
		if a.endsAt(from, address) {
			length = min(2*uint64(len(a.bytes)), longestBatch)
		}
		length = max(min(length, limit-address), uint64(len(p)))
		a.process, a.start, a.bytes = from, address, slices.Grow(a.bytes[:0], int(length))[:length]
		a.bytes = a.bytes[:from.access(unix.SYS_PREAD64, address, a.bytes)]
		if len(a.bytes) < len(p) {
			return memory.ErrFault
		}
	}
	copy(p, a.bytes[address-a.start:])
	return nil
}

// write never fails, since a card would hold the pages even if the program has
// unmapped them or died.
func (d *dma) write(to *process, address uint64, p []byte) {
	if !d.batching || len(p) < smallestPacket {
		d.settle()
		to.access(unix.SYS_PWRITE64, address, p)
		return
	}
	if a := &d.ahead; a.process == to && address < a.end() && address+uint64(len(p)) > a.start {
		a.bytes = a.bytes[:0]
	}
	b := &d.behind
	if !b.endsAt(to, address) || len(b.bytes) >= longestBatch {
		d.flush()
		b.process, b.start = to, address
	}
	b.bytes = append(b.bytes, p...)
}

// access is pread or pwrite, and returns how many bytes it moved. It blocks no more
// than a page fault does, so Go is not told of it, and keeps the processor with this thread.
func (p *process) access(call uintptr, address uint64, bytes []byte) int {
	n, _, errno := unix.RawSyscall6(call, uintptr(p.memory), uintptr(unsafe.Pointer(unsafe.SliceData(bytes))), uintptr(len(bytes)), uintptr(address), 0, 0)
	if errno != 0 {
		return 0
	}
	return int(n)
}
