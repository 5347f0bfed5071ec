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

// ring is the memory of a queue.
type ring struct {
	memory.Region
	pages int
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

// newRing reads the page list of a ring. A CQ, SRQ or QP adds its pages to f.listed; EQs are too few to count.
func (f *Firmware) newRing(list ifc.Struct, size, logPageSize, pageOffset uint64) (ring, error) {
	page := uint64(1) << (pageShift + min(logPageSize, 31))
	start := pageOffset * page / offsetUnits
	pages, err := addresses(list, (start+size+page-1)/page)
	if err != nil {
		return ring{}, err
	}
	if f.listed+len(pages) > maxListed {
		return ring{}, refuse(ifc.CmdStatLimErr, "the rings have too many pages")
	}
	return ring{pages: len(pages), Region: memory.Scattered(func(offset uint64, _ bool) (memory.Region, uint64, uint64) {
		if offset >= size {
			return nil, 0, 0
		}
		at := start + offset
		return f.bus.Memory, pages[at/page]&^(1<<pageShift-1) + at%page, min(page-at%page, size-offset)
	})}, nil
}

func (f *Firmware) record(address uint64) memory.Region {
	return memory.Part(f.bus.Memory, address, recordSize)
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
