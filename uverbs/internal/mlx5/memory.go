package mlx5

import (
	"runtime"

	"github.com/doorbell-rdma/doorbell/mlx"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/internal/provider"
)

// recordStride gives each doorbell record a cache line of its own.
const recordStride = 64

// pages returns zeroed Go heap that starts on a page and fills whole pages.
// Unlike a mapping, it stays valid for a call that races with Close.
//
// The page is the system's, as in libmlx5's mlx5_alloc_buf. Linux 5.10 takes a
// CQ to begin at the start of its page (create_cq_user), whatever lies there.
func (c *Context) pages(size int) []byte {
	page := c.registers.pageSize
	size = (max(size, 1) + page - 1) &^ (page - 1)
	if b := heapBytes(size); abi.Address(b)%uint64(page) == 0 { // as the allocator's size classes make it
		return b
	}
	b := heapBytes(size + page)
	return b[-abi.Address(b)%uint64(page):][:size:size]
}

// heapBytes is not inlined, so that its result cannot be placed on a stack.
//
//go:noinline
func heapBytes(size int) []byte { return make([]byte, size) }

// queueMemory is the ring and the doorbell record of one queue.
type queueMemory struct {
	ring   []byte
	record *[mlx.RecordSize]byte
	page   []byte // holds the record; the kernel pins all of it
	kept   bool   // by the host, so it needs no pin
	pinner runtime.Pinner
}

// allocate never hands out a record twice, since a late post to a closed queue
// still writes its own. A page is collected with the last of its queues.
func (c *Context) allocate(size int) *queueMemory {
	m := &queueMemory{ring: c.pages(size), kept: c.hooks.KeepsMemory}
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.records) == 0 {
		c.page = c.pages(1)
		c.records = c.page
	}
	m.record, m.page = (*[mlx.RecordSize]byte)(c.records), c.page
	c.records = c.records[recordStride:]
	return m
}

func (m *queueMemory) addresses() (ring, record uint64) {
	return abi.Address(m.ring), abi.Address(m.record[:])
}

func (m *queueMemory) lent() [][]byte { return [][]byte{m.ring, m.page} }

// pin holds the memory in place if the command that gave it to the kernel succeeded.
func (m *queueMemory) pin(err error) error {
	if err != nil {
		return &provider.PinError{Bytes: len(m.ring) + len(m.page), Err: err}
	}
	if !m.kept {
		m.pinner.Pin(&m.ring[0])
		m.pinner.Pin(&m.page[0])
	}
	return nil
}
