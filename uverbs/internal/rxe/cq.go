package rxe

import (
	"errors"
	"runtime"
	"sync/atomic"

	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/abi/rxeabi"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
	"github.com/doorbell-rdma/doorbell/uverbs/internal/command"
	"github.com/doorbell-rdma/doorbell/uverbs/internal/provider"
	"github.com/doorbell-rdma/doorbell/uverbs/work"
)

// CQ is a completion queue.
type CQ struct {
	conn   *command.Conn
	handle command.Handle
	ring   *ring
	depth  int
	arm    [2]*command.Call // for any completion, and for solicited ones
}

// CreateCQ creates a completion queue.
func (c *Context) CreateCQ(r command.CQ) (provider.CQ, error) {
	var out rxeabi.CreateCQResp
	handle, depth, err := c.conn.CreateCQ(r, command.Private{Out: abi.Bytes(&out)})
	if err != nil {
		return nil, err
	}
	cq := &CQ{conn: c.conn, handle: handle, depth: int(depth)}
	if cq.ring, err = mapRing(c.conn.File, out.Mi); err != nil {
		return nil, errors.Join(err, c.conn.DestroyCQ(handle))
	}
	return cq, nil
}

// Handle returns the kernel's name for the queue.
func (c *CQ) Handle() command.Handle { return c.handle }

// Number is zero: the kernel gives the queue none.
func (*CQ) Number() uint32 { return 0 }

// Depth returns how many completions the queue holds.
func (c *CQ) Depth() int { return c.depth }

// Resize has the kernel move the queue to a new ring, and maps that.
func (c *CQ) Resize(depth int) error {
	var out rxeabi.ResizeCQResp
	granted, err := c.conn.ResizeCQ(c.handle, uint32(depth), command.Private{Out: abi.Bytes(&out)})
	if err != nil {
		return err
	}
	resized, err := mapRing(c.conn.File, out.Mi)
	if err != nil {
		return err
	}
	old := c.ring
	c.ring, c.depth = resized, int(granted)
	return old.release()
}

// Stale counts every entry, since the kernel leaves those of a closed queue pair in the ring unmarked.
func (c *CQ) Stale() int {
	producer, consumer := c.ring.indexes()
	return int((producer - consumer) & c.ring.mask)
}

// Arm asks for an event.
func (c *CQ) Arm(solicitedOnly bool) error {
	var kind uint32
	if solicitedOnly {
		kind = 1
	}
	if c.arm[kind] == nil {
		c.arm[kind] = c.conn.Write(abi.CmdReqNotifyCQ, abi.Bytes(&abi.ReqNotifyCQ{CQHandle: uint32(c.handle), SolicitedOnly: kind}), nil)
	}
	return c.arm[kind].Run()
}

// Notified does nothing: the kernel keeps the count.
func (*CQ) Notified() {}

// Release unmaps the ring.
func (c *CQ) Release() error { return c.ring.release() }

// Poll moves completions to out and returns how many.
func (c *CQ) Poll(out []work.Completion) (n int) {
	r := c.ring
	producer, consumer := r.indexes()
	for ; n < len(out) && consumer != producer; n++ {
		out[n] = completion(view[abi.WC](r.slot(consumer)))
		consumer = (consumer + 1) & r.mask
	}
	if n > 0 {
		atomic.StoreUint32(&r.header.ConsumerIndex, consumer)
	}
	runtime.KeepAlive(r)
	return n
}

var completedOps = [256]work.Op{
	abi.WCSend: work.OpSend, abi.WCRDMAWrite: work.OpWrite, abi.WCRDMARead: work.OpRead,
	abi.WCCompSwap: work.OpCompareSwap, abi.WCFetchAdd: work.OpFetchAdd, abi.WCBindMW: work.OpBind, abi.WCLocalInv: work.OpInvalidate,
	abi.WCRecv: work.OpRecv, abi.WCRecvRDMAWithImm: work.OpRecvWrite,
}

// withInvalidate is the kernel's IB_WC_WITH_INVALIDATE, which rxe writes. IBV_WC_WITH_INV is another bit.
const withInvalidate = 1 << 2

func completion(wc *abi.WC) work.Completion {
	c := work.Completion{ID: wc.WRID, QPN: ib.QPN(wc.QPNum), Status: work.Status(wc.Status)}
	if c.Status != work.Success {
		return c // the rest is undefined
	}
	c.Op = completedOps[uint8(wc.Opcode)]
	imm := wc.WCFlags&abi.WCWithImm != 0
	switch c.Op {
	case work.OpRecv, work.OpRecvWrite:
		c.Len, c.PKeyIndex = wc.ByteLen, wc.PKeyIndex
		// rxe sets the GRH flag on every receive, but names a source only for a datagram.
		c.SourceQPN = ib.QPN(wc.SrcQP)
		if c.SourceQPN != 0 && wc.WCFlags&abi.WCGRH != 0 {
			c.Flags = work.HasGRH
		}
		if imm {
			c.Imm, c.Flags = wc.Ex.Get(), c.Flags|work.HasImm
		} else if wc.WCFlags&withInvalidate != 0 {
			c.Imm, c.Flags = abi.Decode[uint32](wc.Ex[:]), c.Flags|work.HasInvalidated
		}
	case work.OpRead, work.OpCompareSwap, work.OpFetchAdd:
		c.Len = wc.ByteLen
	case work.OpSend:
		if imm {
			c.Op = work.OpSendImm
		}
	case work.OpWrite:
		if imm {
			c.Op = work.OpWriteImm
		}
	}
	return c
}
