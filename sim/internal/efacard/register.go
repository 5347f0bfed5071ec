package efacard

import (
	"encoding/binary"
	"math"
	"sync/atomic"
	"unsafe"

	"github.com/doorbell-rdma/doorbell/sim/internal/incident"
)

const (
	registerSize = 4
	// untouched is a value that no driver stores. Registers are write-only, so none sees it.
	untouched = math.MaxUint32
)

// Register is the doorbell of one queue, which has a page to itself.
type Register struct {
	// Offset is its place in the page.
	Offset uint32

	card *Card
	act  func(value uint32) // nil once the queue is gone
	word *uint32
	// sampled says that the card looks at the page now and then, and so misses stores.
	sampled bool
}

func (c *Card) newRegister(queue uint32, act func(uint32)) Register {
	const places, apart = 32, 64
	return Register{Offset: (1 + queue%places) * apart, card: c, act: act}
}

// Map joins the register to the page that stands for it.
func (r *Register) Map(page []byte) {
	r.word = (*uint32)(unsafe.Pointer(&page[r.Offset : r.Offset+registerSize][0]))
	atomic.StoreUint32(r.word, untouched)
}

// Rung takes one store.
func (r *Register) Rung(offset, length int, head [8]byte) {
	switch {
	case r.act == nil || !r.card.working():
	case offset != int(r.Offset):
		r.card.report(incident.Incident{Cause: incident.BadDoorbell, Field: "offset", Got: uint64(offset), Want: uint64(r.Offset)})
	case length != registerSize:
		r.card.report(incident.Incident{Cause: incident.BadDoorbell, Field: "length", Got: uint64(length), Want: registerSize})
	default:
		r.act(binary.LittleEndian.Uint32(head[:]))
	}
}

// Poll acts on the latest store since the last call, and reports whether there was one.
func (r *Register) Poll() bool {
	r.sampled = true
	if r.act == nil || atomic.LoadUint32(r.word) == untouched {
		return false
	}
	if value := atomic.SwapUint32(r.word, untouched); r.card.working() {
		r.act(value)
	}
	return true
}

// catchUp takes a store that the program may have made since the last Poll.
func (r *Register) catchUp() {
	if r.sampled {
		r.Poll()
	}
}

// Ring is memory that the card or its kernel driver owns, and a program maps.
type Ring struct {
	Entries, EntrySize uint32
	bytes              []byte // nil until it is mapped
}

// Map joins the ring to the memory that stands for it.
func (r *Ring) Map(pages []byte) {
	clear(pages)
	r.bytes = pages
}

func (r *Ring) entry(index uint32) []byte {
	return r.bytes[index&(r.Entries-1)*r.EntrySize:][:r.EntrySize]
}
