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

	context *Context
	handle  command.Handle
	layout  mlx.SRQLayout
	memory  *queueMemory
}

// CreateSRQ creates a shared receive queue.
func (c *Context) CreateSRQ(r provider.SRQRequest) (provider.SRQ, error) {
	layout, err := c.limits.SRQ(int(r.MaxWR), int(r.MaxSGE))
	if err != nil {
		return nil, Neutral(err)
	}
	m := c.allocate(layout.Size())
	layout.Format(m.ring)
	r.MaxWR, r.MaxSGE = uint32(layout.Entries-1), uint32(layout.Buffers) // the kernel derives the layout from these

	config := mlx.SRQConfig{Layout: layout, Memory: m.ring, Record: m.record, Locate: locator(r.Locate), Trace: c.trace(), RecvPosted: c.recvPosted(0)}
	if r.Completions != nil {
		config.CQ, config.UserIndex = r.Completions.(*CQ).Ring, c.directory.Reserve()
	}
	in := mlx5abi.CreateSRQ{Uidx: config.UserIndex}
	in.BufAddr, in.DbAddr = m.addresses()
	var out mlx5abi.CreateSRQResp
	handle, err := c.conn.CreateSRQ(&r.SRQ, command.Private{In: abi.Bytes(&in), Out: abi.Bytes(&out), Lent: m.lent()})
	if err := m.pin(err); err != nil {
		c.releaseIndex(config)
		return nil, err
	}
	config.Number = out.SRQN
	return &SRQ{Ring: mlx.NewSRQ(config), context: c, handle: handle, layout: layout, memory: m}, nil
}

func (c *Context) releaseIndex(srq mlx.SRQConfig) {
	if srq.CQ != nil {
		c.directory.Release(srq.UserIndex)
	}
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
	return s.context.conn.SetSRQLimit(s.handle, uint32(recvs), command.Private{})
}

// Release lets go of the ring.
func (s *SRQ) Release() error {
	s.Ring.Retire()
	s.memory.pinner.Unpin()
	s.context.releaseIndex(s.Ring.Config())
	return nil
}
