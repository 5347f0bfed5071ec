package mlx5

import (
	"github.com/doorbell-rdma/doorbell/mlx"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/abi/mlx5abi"
	"github.com/doorbell-rdma/doorbell/uverbs/internal/command"
	"github.com/doorbell-rdma/doorbell/uverbs/internal/provider"
	"github.com/doorbell-rdma/doorbell/uverbs/work"
)

const cqeSize = 64

// CQ is a completion queue.
type CQ struct {
	Ring *mlx.CQ

	context *Context
	conn    *command.Conn
	handle  command.Handle
	memory  *queueMemory
}

// CreateCQ creates a completion queue. The kernel is told the depth as it was
// asked for: it rounds up as CQSize does, and the simulator can check against it.
func (c *Context) CreateCQ(r command.CQ) (provider.CQ, error) {
	size := mlx.CQSize(int(r.Depth))
	m := c.allocate(size)
	mlx.FormatCQ(m.ring[:size])

	uncached := &c.registers.uncached
	in := mlx5abi.CreateCQ{CQESize: cqeSize}
	more := uncached.nameInCQ(&in)
	in.BufAddr, in.DbAddr = m.addresses()
	var out mlx5abi.CreateCQResp
	handle, _, err := c.conn.CreateCQ(r, command.Private{In: abi.Bytes(&in), Out: abi.Bytes(&out), Lent: m.lent(), More: more})
	if err := m.pin(err); err != nil {
		return nil, err
	}
	ring := mlx.NewCQ(mlx.CQConfig{
		Memory: m.ring[:size], Record: m.record, Register: uncached.Register,
		Number: out.CQN, Directory: &c.directory, Trace: c.trace(),
	})
	return &CQ{Ring: ring, context: c, conn: c.conn, handle: handle, memory: m}, nil
}

// Handle returns the kernel's name for the queue.
func (c *CQ) Handle() command.Handle { return c.handle }

// Number returns the CQN.
func (c *CQ) Number() uint32 { return c.Ring.Config().Number }

// Depth returns how many completions the queue holds.
func (c *CQ) Depth() int { return len(c.Ring.Config().Memory)/cqeSize - 1 }

// Resize gives the queue a new ring. Another goroutine may be polling [CQ.Ring] meanwhile.
func (c *CQ) Resize(depth int) error {
	size := mlx.CQSize(depth)
	if size/cqeSize-1 == c.Depth() { // the kernel keeps the ring too
		_, err := c.conn.ResizeCQ(c.handle, uint32(depth), command.Private{})
		return err
	}
	m := &queueMemory{ring: c.context.pages(size), record: c.memory.record, page: c.memory.page, kept: c.memory.kept}
	mlx.FormatCQ(m.ring[:size])
	return c.Ring.Resize(m.ring[:size], func() error {
		in := mlx5abi.ResizeCQ{BufAddr: abi.Address(m.ring), CQESize: cqeSize}
		_, err := c.conn.ResizeCQ(c.handle, uint32(depth), command.Private{In: abi.Bytes(&in), Lent: m.lent()})
		if err := m.pin(err); err != nil {
			return err
		}
		c.memory.pinner.Unpin()
		c.memory = m
		return nil
	})
}

// Poll moves completions to out and returns how many.
func (c *CQ) Poll(out []work.Completion) int { return c.Ring.Poll(Completions(out)) }

// Stale returns how many CQEs the poller will skip.
func (c *CQ) Stale() int { return c.Ring.Stale() }

// Arm asks for an event.
func (c *CQ) Arm(solicitedOnly bool) error {
	c.Ring.Arm(solicitedOnly)
	return nil
}

// Notified counts an event.
func (c *CQ) Notified() { c.Ring.Notified() }

// Release lets go of the ring.
func (c *CQ) Release() error {
	c.Ring.Retire()
	c.memory.pinner.Unpin()
	return nil
}
