package rxe

import (
	"errors"

	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/abi/rxeabi"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
	"github.com/doorbell-rdma/doorbell/uverbs/internal/command"
	"github.com/doorbell-rdma/doorbell/uverbs/internal/provider"
	"github.com/doorbell-rdma/doorbell/uverbs/work"
)

// QP is a queue pair.
type QP struct {
	RecvQueue // with no ring if the queue pair has an SRQ

	handle   command.Handle
	number   ib.QPN
	capacity work.Capacity

	sends    *ring
	held     bool // some requests have not been rung
	doorbell *command.Call
	errFull  error
}

// CreateQP creates a queue pair.
func (c *Context) CreateQP(r provider.QPRequest) (provider.QP, error) {
	request := r.Command(r.Capacity)
	var out rxeabi.CreateQPResp
	handle, number, err := c.conn.CreateQP(request, command.Private{Out: abi.Bytes(&out)})
	if err != nil {
		return nil, err
	}
	qp := &QP{handle: handle, number: number}
	var recvs *ring
	if qp.sends, err = mapRing(c.conn.File, out.SQMi); err == nil && r.SRQ == nil {
		recvs, err = mapRing(c.conn.File, out.RQMi)
	}
	if err != nil {
		return nil, errors.Join(err, c.conn.DestroyQP(handle), qp.Release())
	}

	// The depths come from the rings, because Linux 6.1 reports less than they hold.
	capacity := work.Capacity{Sends: int(qp.sends.mask), SendBuffers: int(request.Cap.MaxSendSGE), Inline: int(request.Cap.MaxInlineData)}
	if recvs != nil {
		qp.RecvQueue = newRecvQueue(recvs)
		capacity.Recvs, capacity.RecvBuffers = int(recvs.mask), int(request.Cap.MaxRecvSGE)
	}
	qp.capacity = capacity
	qp.errFull = provider.QueueFull("sends", capacity.Sends)

	// The doorbell is a POST_SEND with no requests in it.
	post := abi.PostSend{QPHandle: uint32(handle), WQESize: sendWRSize}
	qp.doorbell = c.conn.Write(abi.CmdPostSend, abi.Bytes(&post), abi.Bytes(new(abi.PostSendResp)))
	return qp, nil
}

// sendWRSize is the size of struct ib_uverbs_send_wr, which the kernel checks even of an empty list.
const sendWRSize = 56

// Handle returns the kernel's name for the queue pair.
func (qp *QP) Handle() command.Handle { return qp.handle }

// Number returns the QPN.
func (qp *QP) Number() ib.QPN { return qp.number }

// Capacity returns what the queues hold.
func (qp *QP) Capacity() work.Capacity { return qp.capacity }

// Reset forgets held requests. The kernel has emptied the rings.
func (qp *QP) Reset() { qp.held = false }

// Pending says what the kernel has yet to complete. Unsignalled sends leave the ring as others do.
func (qp *QP) Pending() provider.Pending {
	return provider.Pending{Sends: !qp.sends.empty(), Recvs: qp.ring != nil && !qp.ring.empty()}
}

// Release unmaps the rings.
func (qp *QP) Release() error { return errors.Join(qp.sends.release(), qp.ring.release()) }
