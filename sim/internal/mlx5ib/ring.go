package mlx5ib

import (
	"math/bits"
	"syscall"

	"github.com/doorbell-rdma/doorbell/sim/internal/incident"
	"github.com/doorbell-rdma/doorbell/sim/internal/kernel"
	"github.com/doorbell-rdma/doorbell/sim/internal/memory"
)

const (
	ringAlignment = 64
	recordSize    = 8 // two words
)

func roundUpToPowerOfTwo(n uint64) uint64 { return 1 << bits.Len64(max(n, 1)-1) }

func pinRing(c *kernel.Command, address, length uint64, writable bool) *kernel.Pinned {
	ring := c.Pin(address, length, writable)
	c.Require(address%ringAlignment == 0, syscall.EINVAL)
	return ring
}

// recordPage is a page of doorbell records. As in mlx5_ib_db_map_user, it is
// charged once for each context.
type recordPage struct {
	*kernel.Pinned
	context *userContext
	address uint64
	users   int
}

// queueMemory is what every queue pins: a ring and a doorbell record.
type queueMemory struct {
	ring   *kernel.Pinned
	record memory.Region
	page   *recordPage
}

// pinQueue adds a doorbell record to a ring. If the queue is then made, hold must follow.
func (u *userContext) pinQueue(c *kernel.Command, ring *kernel.Pinned, record uint64) queueMemory {
	address := record &^ (c.PageSize() - 1)
	page := u.recordPages[address]
	if page == nil {
		page = &recordPage{Pinned: c.Charge(address, c.PageSize()), context: u, address: address}
	}
	q := queueMemory{ring, c.Reach(record, recordSize, false), page}
	if record%recordSize != 0 && !c.Failed() {
		u.adapter.Report(incident.Incident{Cause: incident.MisalignedRecord, Address: record})
	}
	return q
}

func (q *queueMemory) hold() {
	q.page.users++
	q.page.context.recordPages[q.page.address] = q.page
}

func (q *queueMemory) release() {
	q.ring.Release()
	q.page.users--
	if q.page.users == 0 {
		q.page.Release()
		delete(q.page.context.recordPages, q.page.address)
	}
}
