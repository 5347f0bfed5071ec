package firmware

import (
	"encoding/binary"
	"iter"
	"maps"
	"slices"

	"github.com/doorbell-rdma/doorbell/sim/internal/firmware/ifc"
	"github.com/doorbell-rdma/doorbell/sim/internal/memory"
)

var be = binary.BigEndian

const (
	pageShift   = 12 // commands give the sizes of pages relative to this
	addressSize = 8
	recordSize  = 8
	// A ring's offset in its first page is counted in these parts of the page.
	offsetUnits = 64
	// maxListed bounds the page addresses that a guest can make the simulator hold.
	maxListed = 1 << 24
)

// held is what the firmware keeps for a queue or a UMEM.
type held struct {
	owner        uid
	pages, users int
	uses         []*held
}

// keep follows the creation of a queue or a UMEM.
func (f *Firmware) keep(h *held) {
	h.owner = f.caller
	f.listed += h.pages
	for _, used := range h.uses {
		used.users++
	}
}

// release undoes keep, unless a queue needs the object.
func (f *Firmware) release(h *held) error {
	if h.users > 0 {
		return refuse(ifc.CmdStatBadResStateErr, "%d queues use it", h.users)
	}
	f.listed -= h.pages
	for _, used := range h.uses {
		used.users--
	}
	return nil
}

// pageList is how a kernel says where a ring is.
type pageList struct {
	addresses               ifc.Struct
	logPageSize, pageOffset uint64
}

// userPlace is how a program says where a ring or a record is.
type userPlace struct {
	umem   uint32
	offset uint64
}

// placement is what a command says of a queue's memory.
type placement struct {
	size    uint64 // of the ring
	written bool   // the adapter writes to it

	inUMEMs      bool
	pages        pageList  // unless inUMEMs
	ring, record userPlace // without inUMEMs, the record's offset is its bus address
}

// place returns a queue's ring and doorbell record, and notes what they need.
func (f *Firmware) place(queue *held, p placement) (ring, record memory.Region, err error) {
	switch {
	case p.inUMEMs:
		return f.placeForUser(queue, p)
	case f.bus.Memory == nil:
		return nil, nil, refuse(ifc.CmdStatBadInpLenErr, "the input ends before it names a UMEM")
	}
	ring, queue.pages, err = f.newRing(p.pages, p.size)
	return ring, memory.Part(f.bus.Memory, p.record.offset, recordSize), err
}

func addresses(list ifc.Struct, count uint64) ([]uint64, error) {
	if count > uint64(len(list)/addressSize) {
		return nil, refuse(ifc.CmdStatBadInpLenErr, "the input lists %d of %d pages", len(list)/addressSize, count)
	}
	pages := make([]uint64, count)
	for i := range pages {
		pages[i] = be.Uint64(list[i*addressSize:])
	}
	return pages, nil
}

// listedPages reads addresses that the firmware is to keep.
func (f *Firmware) listedPages(list ifc.Struct, count uint64) ([]uint64, error) {
	pages, err := addresses(list, count)
	if f.listed+len(pages) > maxListed {
		return nil, refuse(ifc.CmdStatLimErr, "the rings have too many pages")
	}
	return pages, err
}

func pageSize(logarithm uint64) uint64 { return 1 << (pageShift + min(logarithm, 31)) }

func (f *Firmware) newRing(list pageList, size uint64) (_ memory.Region, pageCount int, err error) {
	page := pageSize(list.logPageSize)
	start := list.pageOffset * page / offsetUnits
	pages, err := f.listedPages(list.addresses, (start+size+page-1)/page)
	return f.paged(pages, page, start, size), len(pages), err
}

// paged returns the size bytes that begin at start in the first of some pages.
func (f *Firmware) paged(pages []uint64, page, start, size uint64) memory.Region {
	return memory.Scattered(func(offset uint64, _ bool) (memory.Region, uint64, uint64) {
		if offset >= size {
			return nil, 0, 0
		}
		at := start + offset
		return f.bus.Memory, pages[at/page]&^(1<<pageShift-1) + at%page, min(page-at%page, size-offset)
	})
}

// inOrder yields objects by their numbers, so that nothing depends on a map's order.
func inOrder[T any](objects map[uint32]T) iter.Seq[T] {
	return func(yield func(T) bool) {
		for _, number := range slices.Sorted(maps.Keys(objects)) {
			if !yield(objects[number]) {
				return
			}
		}
	}
}
