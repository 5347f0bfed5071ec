package efacard

import (
	"github.com/doorbell-rdma/doorbell/sim/internal/incident"
	"github.com/doorbell-rdma/doorbell/sim/internal/inspect"
	"github.com/doorbell-rdma/doorbell/sim/internal/misuse"
	"github.com/doorbell-rdma/doorbell/sim/internal/transport"
	"github.com/doorbell-rdma/doorbell/uverbs/abi/efaio"
)

// receive is the descriptors of one posted receive.
type receive struct {
	id, index uint16
	count     int
	buffers   [MaxRecvBuffers]efaio.Buffer
}

func (q *QP) recvRung(value uint32) {
	var r receive
	var shown []byte
	for left := q.announced(&q.Recv, value, q.descriptors); left > 0; left-- {
		slot := q.Recv.Ring.entry(uint32(q.Recv.fetched))
		desc := efaio.ParseRecvDesc((*[efaio.RecvDescSize]byte)(slot))
		if desc.First != (r.count == 0) || !desc.Last && (left == 1 || r.count == MaxRecvBuffers-1) {
			q.report(incident.Incident{Cause: incident.MalformedWQE, Field: "first or last bit in the receive descriptor at index", Got: uint64(q.Recv.fetched)})
			q.Recv.fetched += left
			q.fail()
			return
		}
		q.Recv.fetched++
		if desc.First {
			r.id = desc.ID
		}
		r.buffers[r.count] = desc.Buffer
		r.count++
		if q.card.Watch != nil {
			shown = append(shown, slot...)
		}
		if desc.Last {
			q.card.show(efaio.EventRecvWQE, uint32(q.Number), uint32(q.Recv.fetched-uint16(r.count)), shown)
			q.post(r)
			r, shown = receive{}, shown[:0]
		}
	}
	if q.state == transport.Error {
		q.flushWork()
	}
}

func (q *QP) post(r receive) {
	r.index = q.posted
	q.posted++
	q.descriptors += uint32(r.count)
	q.receives.push(r)
	delete(q.RecvCQ.subs[q.Recv.SubCQ].unreturned, requestID{uint16(q.Number), r.id, true})
	if !q.card.monitor.On(misuse.MRs) {
		return
	}
	for _, b := range r.buffers[:r.count] {
		if k, cause := q.reach(b, 0); cause == 0 {
			q.audit.Hold(r.index, &k.audit)
		}
	}
}

// AwaitsMessage reports whether a receive is posted.
func (q *QP) AwaitsMessage() bool { return len(q.receives.waiting()) > 0 }

// nextReceive returns the buffers of the oldest receive, or nil.
func (q *QP) nextReceive() []efaio.Buffer {
	if !q.AwaitsMessage() {
		q.Recv.Doorbell.catchUp()
	}
	if waiting := q.receives.waiting(); len(waiting) > 0 {
		return waiting[0].buffers[:waiting[0].count]
	}
	return nil
}

// completeReceive uses up the oldest receive, unless the entry is unsolicited.
func (q *QP) completeReceive(entry efaio.CQE) {
	if !entry.Unsolicited {
		r := q.receives.waiting()[0]
		q.receives.drop(1)
		q.descriptors -= uint32(r.count)
		q.card.monitor.Release(&q.audit, r.index)
		entry.ID = r.id
	}
	if entry.Status != efaio.StatusOK && entry.Status != efaio.StatusFlushed {
		q.reportFailure(inspect.Work{Receive: true}, entry.Status)
	}
	if q.state != transport.Reset {
		entry.Recv, entry.QPN = true, uint16(q.Number)
		q.RecvCQ.write(q.Recv.SubCQ, entry)
	}
}
