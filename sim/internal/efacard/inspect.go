package efacard

import (
	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/sim/internal/incident"
	"github.com/doorbell-rdma/doorbell/sim/internal/inspect"
	"github.com/doorbell-rdma/doorbell/sim/internal/misuse"
	"github.com/doorbell-rdma/doorbell/sim/internal/transport"
	"github.com/doorbell-rdma/doorbell/uverbs/abi/efaio"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// Inspect returns the card as the diagnosis sees it.
func (c *Card) Inspect() inspect.Card { return inspected{c} }

type inspected struct{ card *Card }

func (c inspected) Node() *fabric.Node       { return c.card.Node }
func (c inspected) Events() *inspect.Events  { return &c.card.events }
func (c inspected) Monitor() *misuse.Monitor { return &c.card.monitor }

func (c inspected) QP(number ib.QPN) inspect.QP {
	if q := c.card.qp(number); q != nil {
		return q
	}
	return nil
}

func (c inspected) CQ(number uint32) *misuse.CQ {
	if cq := c.card.cqs.get(number); cq != nil {
		return cq.audit
	}
	return nil
}

func (c inspected) Key(value uint32) (inspect.Key, bool) {
	if k := c.card.keys.get(value); k != nil {
		return k.Key, true
	}
	return inspect.Key{}, false
}

func (c inspected) QPs(yield func(inspect.QP) bool) {
	c.card.qps.all(func(q *QP) bool { return yield(q) })
}

func (c inspected) CQs(yield func(*misuse.CQ) bool) {
	c.card.cqs.all(func(cq *CQ) bool { return yield(cq.audit) })
}

func (c inspected) Keys(yield func(inspect.Key) bool) {
	c.card.keys.all(func(k *Key) bool { return yield(k.Key) })
}

var operations = map[efaio.Op]transport.Operation{efaio.OpSend: transport.Send, efaio.OpRead: transport.Read, efaio.OpWrite: transport.Write}

func (r *request) work() inspect.Work {
	w := inspect.Work{Operation: operations[r.Op], Length: r.length}
	if r.HasImm {
		w.Extra = transport.Immediate
	}
	if r.peer != nil {
		w.To = r.peer.gid
	}
	return w
}

func (q *QP) reportFailure(w inspect.Work, status efaio.Status) {
	if failed := q.card.events.OnFailure; failed != nil {
		failed(q, w, transport.Status(status.Verbs()))
	}
}

// reportClosedAH tells of a flush that the program did not ask for.
func (q *QP) reportClosedAH(r *request) {
	q.report(incident.Incident{Cause: incident.AHClosed, Got: uint64(r.AH)})
	q.reportFailure(r.work(), efaio.StatusFlushed)
}

// Info implements [inspect.QP].
func (q *QP) Info() inspect.QPInfo {
	return inspect.QPInfo{Number: q.Number, Service: q.Service, Port: q.card.port, SendCQ: q.SendCQ.audit, RecvCQ: q.RecvCQ.audit, Origin: q.Origin}
}

// Serving implements [inspect.QP].
func (q *QP) Serving() transport.Served { return q.serving }

// Progress implements [inspect.QP]. Its counts are those of the oldest request alone.
func (q *QP) Progress() transport.Progress {
	r := q.requests.front()
	if r == nil {
		return transport.Progress{}
	}
	w := r.work()
	return transport.Progress{
		Oldest:   &transport.Request{Work: transport.Work{Operation: w.Operation, Extra: w.Extra, Length: w.Length, Path: transport.Path{Global: true, DGID: w.To}}},
		Attempts: int64(r.timeouts), RNRNAKs: int64(r.rnrs), WaitingForReceiver: r.rnrs > 0,
	}
}

// Unannounced implements [inspect.QP]. It does not look into another process, whose library rings at once.
func (q *QP) Unannounced() (inspect.Work, bool) {
	if q.state != transport.RTS || q.Send.Ring.bytes == nil || q.Send.Doorbell.sampled {
		return inspect.Work{}, false
	}
	slot := peek(q.Send.Ring.entry(uint32(q.Send.fetched)))
	next := request{progress: progress{SendWQE: efaio.ParseSendWQE(&slot)}}
	return next.work(), next.Control&efaio.SendMeta != 0 && !q.flipped(next.Phase)
}

// peek reads a slot that is still the program's, which may be writing it. That is
// no race of the program's, and a torn value does no harm.
//
//go:norace
func peek(slot []byte) (wqe [efaio.SendWQESize]byte) {
	for i := range wqe {
		wqe[i] = slot[i]
	}
	return wqe
}
