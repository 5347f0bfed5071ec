package mlx5

import (
	"github.com/doorbell-rdma/doorbell/mlx"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/abi/mlx5abi"
	"github.com/doorbell-rdma/doorbell/uverbs/internal/command"
	"github.com/doorbell-rdma/doorbell/uverbs/internal/provider"
	"github.com/doorbell-rdma/doorbell/uverbs/work"
)

// SRQ is a shared receive queue.
type SRQ struct {
	Ring *mlx.SRQ

	conn   *command.Conn
	handle command.Handle
	layout mlx.SRQLayout
	memory *queueMemory
}

// CreateSRQ creates a shared receive queue.
func (c *Context) CreateSRQ(r command.SRQ) (provider.SRQ, error) {
	layout, err := c.limits.SRQ(int(r.MaxWR), int(r.MaxSGE))
	if err != nil {
		return nil, Neutral(err)
	}
	m := c.allocate(layout.Size())
	layout.Format(m.ring)
	r.MaxWR, r.MaxSGE = uint32(layout.Entries-1), uint32(layout.Buffers) // the kernel derives the layout from these

	var in mlx5abi.CreateSRQ
	in.BufAddr, in.DbAddr = m.addresses()
	var out mlx5abi.CreateSRQResp
	handle, err := c.conn.CreateSRQ(&r, command.Private{In: abi.Bytes(&in), Out: abi.Bytes(&out), Lent: m.lent()})
	if err := m.pin(err); err != nil {
		return nil, err
	}
	ring := mlx.NewSRQ(mlx.SRQConfig{
		Layout: layout, Memory: m.ring, Record: m.record, Number: out.SRQN,
		Trace: c.trace(), RecvPosted: c.recvPosted(0),
	})
	return &SRQ{Ring: ring, conn: c.conn, handle: handle, layout: layout, memory: m}, nil
}

// Handle returns the kernel's name for the queue.
func (s *SRQ) Handle() command.Handle { return s.handle }

// Number returns the SRQN.
func (s *SRQ) Number() uint32 { return s.Ring.Config().Number }

// Capacity returns what the queue holds.
func (s *SRQ) Capacity() (recvs, buffers int) { return s.layout.Recvs, s.layout.Buffers }

// Recv posts a receive.
func (s *SRQ) Recv(id uint64, buffers []work.Buffer) error {
	return Neutral(s.Ring.Recv(id, Buffers(buffers)...))
}

// SetLimit arms the limit event.
func (s *SRQ) SetLimit(recvs int) error {
	return s.conn.SetSRQLimit(s.handle, uint32(recvs), command.Private{})
}

// Release lets go of the ring.
func (s *SRQ) Release() error {
	s.Ring.Retire()
	s.memory.pinner.Unpin()
	return nil
}
