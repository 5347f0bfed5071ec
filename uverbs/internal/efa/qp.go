package efa

import (
	"cmp"
	"errors"
	"slices"
	"sync/atomic"
	"syscall"

	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/abi/efaabi"
	"github.com/doorbell-rdma/doorbell/uverbs/abi/efaio"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
	"github.com/doorbell-rdma/doorbell/uverbs/internal/command"
	"github.com/doorbell-rdma/doorbell/uverbs/internal/provider"
	"github.com/doorbell-rdma/doorbell/uverbs/work"
)

// QP is an SRD or UD queue pair.
type QP struct {
	Rings atomic.Pointer[Rings] // replaced by Reset

	context        *Context
	service        *provider.Service
	handle         command.Handle
	number         ib.QPN
	capacity       work.Capacity
	sendCQ, recvCQ *CQ

	mappings           mappings
	llq                []wqe
	descriptors        []descriptor
	sendBell, recvBell doorbell
}

// Rings are the two work queues of a queue pair.
type Rings struct {
	Send SendQueue
	_    [64]byte // their owners may be on different cores
	Recv RecvQueue
}

// CreateQP creates a queue pair, with the sizes that libefa would ask for.
func (c *Context) CreateQP(r provider.QPRequest) (provider.QP, error) {
	service := &c.offer.Services[slices.IndexFunc(c.offer.Services, func(s provider.Service) bool { return s.Type == r.Transport })]
	capacity := r.Capacity
	descriptors := ceilPowerOfTwo(capacity.Recvs * capacity.RecvBuffers)
	if descriptors > service.Limits.Recvs {
		return nil, &work.LimitError{
			What: "buffers in all receives", Asked: int64(capacity.Recvs * capacity.RecvBuffers), Limit: int64(service.Limits.Recvs),
			Err: syscall.EINVAL, Advice: "lower Recvs or RecvBuffers",
		}
	}
	capacity.Sends, capacity.Recvs = ceilPowerOfTwo(max(capacity.Sends, int(c.queues.MinSQWR))), descriptors/capacity.RecvBuffers

	in := efaabi.CreateQP{
		SQRingSize: uint32(capacity.Sends * efaio.SendWQESize), RQRingSize: uint32(descriptors * efaio.RecvDescSize),
		DriverQPType: efaabi.QPDriverTypeSRD,
	}
	var out efaabi.CreateQPResp
	handle, number, err := c.conn.CreateQP(r.Command(capacity), command.Private{In: abi.Bytes(&in), Out: abi.Bytes(&out)})
	if err != nil {
		return nil, err
	}
	qp := &QP{
		context: c, service: service, handle: handle, number: number, capacity: capacity,
		sendCQ: r.SendCQ.(*CQ), recvCQ: r.RecvCQ.(*CQ), mappings: mappings{conn: c.conn},
	}
	m := &qp.mappings
	qp.recvBell = m.doorbell(out.RQDbMmapKey, out.RQDbOffset)
	qp.descriptors = mapRing[descriptor](m, out.RQMmapKey, 0, descriptors, host.Writable)
	qp.sendBell = m.doorbell(out.SQDbMmapKey, out.SQDbOffset)
	qp.llq = mapRing[wqe](m, out.LlqDescMmapKey, int(out.LlqDescOffset), capacity.Sends, host.Writable)
	if m.err != nil {
		return nil, errors.Join(m.err, c.conn.DestroyQP(handle), m.release())
	}
	qp.Reset()
	return qp, nil
}

// Reset starts both queues afresh. The poller skips what the old ones left in their CQs.
func (qp *QP) Reset() {
	rings := new(Rings)
	rings.Send.init(qp)
	rings.Recv.init(qp)
	qp.Rings.Store(rings)
	qp.context.directory.add(uint16(qp.number), rings)
}

func (r *Rings) retire() {
	for _, queue := range []*requests{&r.Send.requests, &r.Recv.requests} {
		queue.key.Store(retired)
		if queue.outstanding() {
			queue.cq.noteStale()
		}
	}
}

// Handle returns the kernel's name for the queue pair.
func (qp *QP) Handle() command.Handle { return qp.handle }

// Number returns the QPN.
func (qp *QP) Number() ib.QPN { return qp.number }

// Capacity returns what the queues hold.
func (qp *QP) Capacity() work.Capacity { return qp.capacity }

// Post posts a request.
func (qp *QP) Post(r *provider.Request) error { return qp.Rings.Load().Send.Post(r) }

// Ring rings the doorbell, if More has held any request back.
func (qp *QP) Ring() error {
	qp.Rings.Load().Send.Ring()
	return nil
}

// Recv posts a receive.
func (qp *QP) Recv(id uint64, buffers []work.Buffer) error {
	return qp.Rings.Load().Recv.Post(id, buffers)
}

// Pending says which queues have completions to come.
func (qp *QP) Pending() provider.Pending {
	rings := qp.Rings.Load()
	return provider.Pending{Sends: rings.Send.outstanding(), Recvs: rings.Recv.outstanding()}
}

// Outstanding lists what a flush would complete. AWS's SRD.txt has the error state
// flush both queues, but efa_io_defs.h knows of a flush only when a QP is destroyed.
func (qp *QP) Outstanding(cq provider.CQ) (flushed []work.Completion) {
	rings := qp.Rings.Load()
	for _, queue := range []*requests{&rings.Send.requests, &rings.Recv.requests} {
		if queue.cq != cq {
			continue
		}
		for _, s := range queue.taken() {
			op := cmp.Or(s.op, work.OpRecv)
			flushed = append(flushed, work.Completion{ID: s.id, QPN: qp.number, Op: op, Status: work.Flushed, Vendor: uint8(efaio.StatusFlushed)})
		}
	}
	return flushed
}

// Cause explains the adapter's own status, which says more than the one of verbs.
func (*QP) Cause(vendor uint8) string { return efaio.Status(vendor).Cause() }

// Release unmaps the rings.
func (qp *QP) Release() error {
	qp.context.directory.remove(uint16(qp.number), qp.Rings.Load())
	return qp.mappings.release()
}
