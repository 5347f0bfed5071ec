package trace

import (
	"fmt"
	"slices"

	"github.com/doorbell-rdma/doorbell/mlx"
	"github.com/doorbell-rdma/doorbell/uverbs/abi/efaio"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// OfQueue returns the event for a WQE, doorbell or CQE of any adapter.
func OfQueue(e host.QueueEvent) Event {
	kind := WQE
	if e.OfCQ() {
		kind = CQE
	}
	raw, _ := e.(mlx.Event)
	return Event{Kind: kind, Queue: raw, described: e}
}

// kept returns a queue's event with bytes of its own.
func (e Event) kept() Event {
	if q, ok := e.described.(efaio.Event); ok {
		q.Bytes = slices.Clone(q.Bytes)
		e.described = q
	} else {
		e.Queue.Bytes, e.described = slices.Clone(e.Queue.Bytes), nil
	}
	return e
}

// entryKind is what a queue's event is of. Its values are the names in JSON.
type entryKind string

const (
	sendWQE  entryKind = "send_wqe"
	recvWQE  entryKind = "receive_wqe"
	srqWQE   entryKind = "srq_wqe"
	doorbell entryKind = "doorbell"
	arm      entryKind = "arm"
	cqe      entryKind = "cqe"
)

// entry is what filters and formats need of a queue's event, whatever the adapter.
// It is zero for any other event.
type entry struct {
	kind         entryKind
	vendor       string // starts a title, unless the adapter is a ConnectX
	queue, index uint32
	bytes        []byte

	qpn             ib.QPN
	hasQPN          bool
	request         uint16 // the number that a WQE and its CQE share
	sends           bool   // it is of a send queue
	unordered       bool   // a CQE ends its own request alone
	failed, flushed bool
}

func (e Event) entry() entry {
	if q, ok := e.described.(efaio.Event); ok {
		return efaEntry(q)
	}
	return mlxEntry(e.Queue)
}

var mlxKinds = map[mlx.EventKind]entryKind{
	mlx.EventSendWQE: sendWQE, mlx.EventRecvWQE: recvWQE, mlx.EventSRQWQE: srqWQE,
	mlx.EventDoorbell: doorbell, mlx.EventArm: arm, mlx.EventCQE: cqe,
}

func mlxEntry(q mlx.Event) entry {
	n := entry{kind: mlxKinds[q.Kind], queue: q.Queue, index: q.Index, bytes: q.Bytes}
	switch {
	case n.kind == sendWQE || n.kind == recvWQE || n.kind == doorbell:
		n.qpn, n.hasQPN, n.request, n.sends = ib.QPN(q.Queue), true, uint16(q.Index), n.kind != recvWQE
	case n.kind == cqe && len(q.Bytes) == len(mlx.CQE{}):
		c := (*mlx.CQE)(q.Bytes)
		n.qpn, n.hasQPN, n.request, n.sends = ib.QPN(c.QPN()), true, c.Counter(), c.IsSend()
		n.failed, n.flushed = c.Failed(), c.Failed() && c.Syndrome().Status() == mlx.Flushed
	}
	return n
}

var efaKinds = map[efaio.EventKind]entryKind{
	efaio.EventSendWQE: sendWQE, efaio.EventRecvWQE: recvWQE, efaio.EventDoorbell: doorbell, efaio.EventArm: arm, efaio.EventCQE: cqe,
}

func efaEntry(q efaio.Event) entry {
	n := entry{kind: efaKinds[q.Kind], vendor: "EFA ", queue: q.Queue, index: q.Index, bytes: q.Bytes, unordered: true}
	if !q.OfCQ() {
		n.qpn, n.hasQPN, n.sends = ib.QPN(q.Queue), true, n.kind != recvWQE
	}
	switch {
	case n.kind == sendWQE && len(q.Bytes) >= efaio.SendWQESize:
		n.request = efaio.ParseSendWQE((*[efaio.SendWQESize]byte)(q.Bytes)).ID
	case n.kind == recvWQE && len(q.Bytes) >= efaio.RecvDescSize:
		n.request = efaio.ParseRecvDesc((*[efaio.RecvDescSize]byte)(q.Bytes)).ID
	case n.kind == cqe:
		c := efaio.ParseCQE(q.Bytes)
		n.qpn, n.hasQPN, n.request, n.sends = ib.QPN(c.QPN), true, c.ID, !c.Recv
		n.failed, n.flushed = c.Status != efaio.StatusOK, c.Status == efaio.StatusFlushed
	}
	return n
}

var titles = map[entryKind]string{sendWQE: "send WQE: QPN", recvWQE: "receive WQE: QPN", srqWQE: "shared receive WQE: SRQ", cqe: "CQE: CQ"}

// title names the bytes of a WQE or a CQE, and is empty for other events.
func (n entry) title() string {
	if titles[n.kind] == "" {
		return ""
	}
	return fmt.Sprintf("%s%s 0x%06x, index %d", n.vendor, titles[n.kind], n.queue, n.index)
}
