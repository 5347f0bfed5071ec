package efa

import (
	"sync/atomic"
	"unsafe"

	"github.com/doorbell-rdma/doorbell/uverbs/ib"
	"github.com/doorbell-rdma/doorbell/uverbs/internal/provider"
	"github.com/doorbell-rdma/doorbell/uverbs/work"
)

// maxRequests keeps a full ring apart from an empty one in a doorbell's 16 bits.
const maxRequests = 1 << 15

// requests numbers the outstanding requests of one work queue. Free numbers go
// round a ring: the poster takes them at posted, and the poller returns them at freed.
type requests struct {
	slots  []slot   // by number
	free   []uint16 // its length is a power of two
	mask   uint64
	depth  uint64
	posted counter

	// key is what a CQE of this queue has, or retired. The rest is the poller's.
	key   atomic.Uint32
	freed counter // starts at depth
	cq    *CQ
	born  []uint64 // for each sub-CQ, the first index that can be of this queue

	errFull error
}

// slot is what a completion needs of its request.
type slot struct {
	id       uint64
	sequence uint32
	op       work.Op // zero for a receive
}

const retired = ^uint32(0)

func (r *requests) init(what string, depth int, qpn ib.QPN, queueType uint32, cq *CQ) {
	size := ceilPowerOfTwo(depth)
	r.slots, r.free, r.mask, r.depth = make([]slot, size), make([]uint16, size), uint64(size-1), uint64(depth)
	for i := range r.free {
		r.free[i] = uint16(i)
	}
	r.freed.Store(r.depth)
	r.key.Store(queueType<<flagsShift | uint32(qpn))
	r.cq, r.born, r.errFull = cq, cq.tails(), provider.QueueFull(what, depth)
}

// entry is &table[i] with no check, for a table of mask+1 entries and an index that has been masked.
func entry[T any](table []T, i uint64) *T {
	return (*T)(unsafe.Add(unsafe.Pointer(unsafe.SliceData(table)), uintptr(i)*unsafe.Sizeof(table[0])))
}

// finish frees a number, and returns what it stood for.
func (r *requests) finish(number uint16) (id uint64, op work.Op) {
	if raceDetector { // which cannot see that a real adapter puts the post before its completion
		r.posted.Load()
	}
	number &= uint16(r.mask)
	s, freed := entry(r.slots, uint64(number)), r.freed.Load()
	id, op = s.id, s.op
	*entry(r.free, freed&r.mask) = number
	r.freed.publish(freed + 1)
	return id, op
}

func (r *requests) outstanding() bool { return r.freed.Load()-r.depth != r.posted.Load() }

// taken returns the slots of the outstanding requests.
func (r *requests) taken() (slots []slot) {
	free := make([]bool, len(r.slots))
	for i := r.posted.Load(); i != r.freed.Load(); i++ {
		free[r.free[i&r.mask]] = true
	}
	for number := range r.depth {
		if !free[number] {
			slots = append(slots, r.slots[number])
		}
	}
	return slots
}
