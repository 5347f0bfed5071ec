package mlx5

import (
	"math/bits"
	"sync/atomic"

	"github.com/doorbell-rdma/doorbell/mlx"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/abi/mlx5abi"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
	"github.com/doorbell-rdma/doorbell/uverbs/internal/command"
	"github.com/doorbell-rdma/doorbell/uverbs/internal/provider"
	"github.com/doorbell-rdma/doorbell/uverbs/work"
)

// QP is a queue pair.
type QP struct {
	Rings atomic.Pointer[mlx.QP] // replaced by Reset

	context   *Context
	handle    command.Handle
	memory    *queueMemory
	register  *register
	userIndex uint32

	ece, peerECE atomic.Uint32 // the adapter's last answer, and what the next Modify asks for
}

// CreateQP creates a queue pair.
func (c *Context) CreateQP(r provider.QPRequest) (provider.QP, error) {
	if r.Transport == work.XRCRecv { // mlx5_ib wants driver data, and takes no memory from it
		private := command.Private{In: abi.Bytes(new(mlx5abi.CreateQP)), Out: abi.Bytes(new(mlx5abi.CreateQPResp))}
		handle, number, err := c.conn.CreateQP(r.Command(work.Capacity{}), private)
		return provider.NewTarget(handle, number), err
	}
	layout, err := c.limits.QP(mlx.Transport(r.Transport), mlx.Capacity(r.Capacity))
	if err != nil {
		return nil, Neutral(err)
	}
	qp := &QP{context: c, memory: c.allocate(layout.Size()), userIndex: c.directory.Reserve()}
	c.mu.Lock()
	qp.register = c.registers.take()
	c.mu.Unlock()

	in := mlx5abi.CreateQP{
		SQWQECount: uint32(layout.SendBlocks), RQWQECount: uint32(layout.Capacity.Recvs),
		RQWQEShift: uint32(bits.Len(uint(layout.RecvStride >> 1))),
		Flags:      mlx5abi.QPFlagUARPageIndex, Uidx: qp.userIndex, BfregIndex: qp.register.uar,
	}
	if r.Locate != nil {
		in.Flags |= mlx5abi.QPFlagScatterCQE
	}
	if c.ece {
		in.ECEOptions = eceVersion1
	}
	var out mlx5abi.CreateQPResp
	in.BufAddr, in.DbAddr = qp.memory.addresses()
	asked := r.Capacity
	asked.Inline = layout.Capacity.Inline
	private := command.Private{In: abi.Bytes(&in), Out: abi.Bytes(&out), Lent: qp.memory.lent()}
	handle, number, err := c.conn.CreateQP(r.Command(asked), private)
	if err := qp.memory.pin(err); err != nil {
		qp.giveBack()
		return nil, err
	}
	qp.handle = handle
	qp.ece.Store(out.ECEOptions)

	config := mlx.QPConfig{
		Layout: layout, Memory: qp.memory.ring, Record: qp.memory.record, Register: qp.register.Register,
		Number: uint32(number), UserIndex: qp.userIndex, SendCQ: r.SendCQ.(*CQ).Ring, RecvCQ: r.RecvCQ.(*CQ).Ring,
		Locate: locator(r.Locate), Trace: c.trace(), RecvPosted: c.recvPosted(number), Ethernet: c.ethernet,
	}
	if r.SRQ != nil {
		config.SRQ = r.SRQ.(*SRQ).Ring
	}
	qp.Rings.Store(mlx.NewQP(config))
	return qp, nil
}

// Handle returns the kernel's name for the queue pair.
func (qp *QP) Handle() command.Handle { return qp.handle }

// Number returns the QPN.
func (qp *QP) Number() ib.QPN { return ib.QPN(qp.Rings.Load().Config().Number) }

// Capacity returns what the queues hold.
func (qp *QP) Capacity() work.Capacity {
	return work.Capacity(qp.Rings.Load().Config().Layout.Capacity)
}

// Reset starts the queues afresh. The kernel clears neither the record nor old CQEs.
func (qp *QP) Reset() {
	old := qp.Rings.Load()
	old.Retire()
	clear(qp.memory.ring) // indexes start again, so an old WQE would look new to whoever inspects the ring
	qp.Rings.Store(mlx.NewQP(old.Config()))
}

// Post posts a request.
func (qp *QP) Post(r *provider.Request) error { return Post(&qp.Rings.Load().Send, r) }

// Ring rings the doorbell.
func (qp *QP) Ring() error {
	qp.Rings.Load().Send.Ring()
	return nil
}

// Recv posts a receive.
func (qp *QP) Recv(id uint64, buffers []work.Buffer) error {
	return Neutral(qp.Rings.Load().Recv.Recv(id, Buffers(buffers)...))
}

// Pending says what has yet to be polled.
func (qp *QP) Pending() (p provider.Pending) {
	p.Recvs, p.Sends, p.Silent = qp.Rings.Load().Outstanding()
	return p
}

// Release lets go of the rings.
func (qp *QP) Release() error {
	qp.Rings.Load().Retire()
	qp.memory.pinner.Unpin()
	qp.giveBack()
	return nil
}

func (qp *QP) giveBack() {
	c := qp.context
	c.directory.Release(qp.userIndex)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.registers.give(qp.register)
}

// recvPosted returns the host's hook for one receive queue, or nil if it has none.
func (c *Context) recvPosted(qp ib.QPN) func() {
	if c.hooks.RecvPosted == nil {
		return nil
	}
	return func() { c.hooks.RecvPosted(qp) }
}
