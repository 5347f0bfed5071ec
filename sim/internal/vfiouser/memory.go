package vfiouser

import (
	"os"
	"slices"
	"sort"
	"syscall"

	"github.com/doorbell-rdma/doorbell/sim/internal/memory"
)

// mostWindows is the protocol's default for max_dma_maps.
const mostWindows = 65535

// Memory is the guest's memory, as a [memory.Region] whose offsets are DMA
// addresses. An access to what the client has not shared, or has taken back,
// gets [memory.ErrFault]. The zero value has no memory.
type Memory struct {
	// Blocked fails every access, as for a function that may not master the bus.
	Blocked bool
	windows []window // by address
}

// window is one range of DMA addresses.
type window struct {
	start, end uint64
	bytes      []byte
}

// from returns the index of the first window that ends after address.
func (m *Memory) from(address uint64) int {
	return sort.Search(len(m.windows), func(i int) bool { return m.windows[i].end > address })
}

func (m *Memory) add(address, size uint64, file *os.File, offset uint64, writable bool) syscall.Errno {
	i, end := m.from(address), address+size
	switch {
	case end <= address:
		return syscall.EINVAL
	case i < len(m.windows) && m.windows[i].start < end:
		return syscall.EEXIST
	case len(m.windows) == mostWindows:
		return syscall.ENOSPC
	}
	bytes, errno := mapFile(file, offset, size, writable)
	if errno == 0 {
		m.windows = slices.Insert(m.windows, i, window{address, end, bytes})
	}
	return errno
}

// remove unmaps the windows in a range, which must not split one.
func (m *Memory) remove(address, size uint64) syscall.Errno {
	end := address + size
	if end <= address {
		return syscall.EINVAL
	}
	first, last := m.from(address), m.from(end)
	if first < len(m.windows) && m.windows[first].start < address || last < len(m.windows) && m.windows[last].start < end {
		return syscall.EINVAL
	}
	m.unmap(first, last)
	return 0
}

func (m *Memory) unmapAll() { m.unmap(0, len(m.windows)) }

func (m *Memory) unmap(first, last int) {
	for _, w := range m.windows[first:last] {
		unmapFile(w.bytes)
	}
	m.windows = slices.Delete(m.windows, first, last)
}

// at returns the memory from address to the end of its window, and its length,
// which is zero if there is none. The client may shrink the file, so accesses are guarded.
func (m *Memory) at(address uint64) (memory.Mapped, int) {
	var rest []byte
	if i := m.from(address); !m.Blocked && i < len(m.windows) && m.windows[i].start <= address {
		rest = m.windows[i].bytes[address-m.windows[i].start:]
	}
	return memory.NewMapped(rest), len(rest)
}

// each splits a transfer where windows meet.
func (m *Memory) each(address uint64, p []byte, transfer func(memory.Mapped, uint64, []byte) error) error {
	for len(p) > 0 {
		region, n := m.at(address)
		if n == 0 {
			return memory.ErrFault
		}
		n = min(n, len(p))
		if err := transfer(region, 0, p[:n]); err != nil {
			return err
		}
		address, p = address+uint64(n), p[n:]
	}
	return nil
}

// Read implements [memory.Region].
func (m *Memory) Read(address uint64, p []byte) error { return m.each(address, p, memory.Mapped.Read) }

// Write implements [memory.Region].
func (m *Memory) Write(address uint64, p []byte) error {
	return m.each(address, p, memory.Mapped.Write)
}

// Load32 implements [memory.Region].
func (m *Memory) Load32(address uint64) (uint32, error) {
	region, _ := m.at(address)
	return region.Load32(0)
}

// Store32 implements [memory.Region].
func (m *Memory) Store32(address uint64, v uint32) error {
	region, _ := m.at(address)
	return region.Store32(0, v)
}

// Load64 implements [memory.Region].
func (m *Memory) Load64(address uint64) (uint64, error) {
	region, _ := m.at(address)
	return region.Load64(0)
}

// Store64 implements [memory.Region].
func (m *Memory) Store64(address uint64, v uint64) error {
	region, _ := m.at(address)
	return region.Store64(0, v)
}
