package rxe

import (
	"errors"

	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/abi/rxeabi"
	"github.com/doorbell-rdma/doorbell/uverbs/internal/command"
	"github.com/doorbell-rdma/doorbell/uverbs/internal/provider"
	"github.com/doorbell-rdma/doorbell/uverbs/work"
)

// RecvQueue is the receive ring of a queue pair, or a shared one. It has no doorbell.
type RecvQueue struct {
	ring    *ring
	errFull error
}

func newRecvQueue(r *ring) RecvQueue {
	return RecvQueue{r, provider.QueueFull("receives", int(r.mask))}
}

// Recv posts a receive.
func (q *RecvQueue) Recv(id uint64, buffers []work.Buffer) error {
	slot := q.ring.reserve()
	if slot == nil {
		return q.errFull
	}
	*view[rxeabi.RecvWQE](slot) = rxeabi.RecvWQE{WRID: id, DMA: putBuffers(slot[abi.Size[rxeabi.RecvWQE]():], buffers)}
	q.ring.produce()
	return nil
}

// putBuffers writes the list that follows a WQE. Empty buffers are left out, as on mlx5.
func putBuffers(list []byte, buffers []work.Buffer) (dma rxeabi.DMAInfo) {
	for _, b := range buffers {
		if b.Len > 0 {
			*view[rxeabi.SGE](list) = rxeabi.SGE{Addr: b.Addr, Length: b.Len, LKey: b.Key}
			list = list[abi.Size[rxeabi.SGE]():]
			dma.Length += b.Len
			dma.NumSGE++
		}
	}
	dma.Resid = dma.Length
	return dma
}

// SRQ is a shared receive queue.
type SRQ struct {
	RecvQueue
	conn    *command.Conn
	handle  command.Handle
	buffers int
}

// CreateSRQ creates a shared receive queue.
func (c *Context) CreateSRQ(r provider.SRQRequest) (provider.SRQ, error) {
	var out rxeabi.CreateSRQResp
	handle, err := c.conn.CreateSRQ(&r.SRQ, command.Private{Out: abi.Bytes(&out)})
	if err != nil {
		return nil, err
	}
	ring, err := mapRing(c.conn.File, out.Mi)
	if err != nil {
		return nil, errors.Join(err, c.conn.DestroySRQ(handle))
	}
	return &SRQ{newRecvQueue(ring), c.conn, handle, int(r.MaxSGE)}, nil
}

// Handle returns the kernel's name for the queue.
func (s *SRQ) Handle() command.Handle { return s.handle }

// Number is zero: only XRC needs one.
func (*SRQ) Number() uint32 { return 0 }

// Capacity returns what the queue holds. Linux 6.1 reports less than the ring has.
func (s *SRQ) Capacity() (recvs, buffers int) { return int(s.ring.mask), s.buffers }

// SetLimit arms the limit event.
func (s *SRQ) SetLimit(recvs int) error {
	// The eight bytes are where a resize would put the new ring's place. The kernel requires them all the same.
	return s.conn.SetSRQLimit(s.handle, uint32(recvs), command.Private{In: make([]byte, 8)})
}

// Release unmaps the ring.
func (s *SRQ) Release() error { return s.ring.release() }
