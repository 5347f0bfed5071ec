package diagnosis

import (
	"cmp"

	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/sim/internal/incident"
	"github.com/doorbell-rdma/doorbell/sim/internal/inspect"
	"github.com/doorbell-rdma/doorbell/sim/internal/misuse"
	"github.com/doorbell-rdma/doorbell/sim/internal/transport"
	"github.com/doorbell-rdma/doorbell/sim/internal/wire"
	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// present returns what is stuck now.
func (r *Recorder) present() *journal {
	var j journal
	unmanaged := r.unmanaged()
	for _, a := range r.Adapters {
		for p := range a.Node().AllPorts {
			if unmanaged && p.State == ib.PortInit {
				why := explainUnmanaged(p)
				j.add(topic{outcome: Stuck, cause: why.cause, adapter: a}, func() Finding { return r.finding(a, nil, namePortInInit(p), why) })
				unmanaged = false // one port speaks for all
			}
		}
		for q := range a.QPs {
			r.addStuck(&j, a, q, "is waiting")
		}
		for cq := range a.CQs {
			r.addMisuse(&j, a, cq.SleptOn())
		}
	}
	for _, l := range r.lostMADs {
		r.addLostMAD(&j, l)
	}
	return &j
}

// unmanaged reports whether no subnet manager runs, the fabric's own or a program's.
func (r *Recorder) unmanaged() bool {
	for _, n := range r.Network.Nodes {
		for p := range n.AllPorts {
			if p.Capabilities&fabric.IsSM != 0 {
				return false
			}
		}
	}
	return true
}

// addStuck records why a queue pair's oldest request does not complete or, if
// it has none, why a wait for it gets nothing.
func (r *Recorder) addStuck(j *journal, a *Adapter, q inspect.QP, state string) {
	var why explanation
	work, unrung := q.Unannounced()
	switch oldest := q.Progress().Oldest; {
	case oldest != nil && (q.Info().Service == transport.UD || q.Info().Service == transport.SRD):
		work, why = inspect.WorkOf(oldest), r.obstacle(q, oldest.Path)
	case oldest != nil:
		work, why = inspect.WorkOf(oldest), r.obstacle(q, q.Attributes().Path)
	case unrung:
		why = cmp.Or(explainFailedDevice(q), explainNoDoorbell())
	default:
		r.addVainWait(j, a, q)
	}
	if why.found() {
		j.add(topic{Stuck, why.cause, a, uint32(q.Info().Number), opOf(work), why.port, ""}, func() Finding {
			return r.finding(a, q, nameWork(q, work)+" "+state, why)
		})
	}
}

// obstacle says what keeps a queue pair's oldest request from completing, if anything does.
func (r *Recorder) obstacle(q inspect.QP, path transport.Path) explanation {
	if why := explainFailedDevice(q); why.found() {
		return why
	}
	if q.Info().Service == transport.SRD {
		return r.srdObstacle(q, path)
	}
	if why := r.unrepairedError(q); why.found() {
		return why
	}
	info := q.Info()
	if info.Port.Node.LinkLayer == ib.Ethernet {
		return r.pausedOnPath(q, path)
	}
	held, end := info.Port.Follow(path.DLID, path.SL)
	if held != nil {
		return r.explainHoldUp(held, path.SL, "its packets")
	}
	if peer := r.qpAt(end, q.Attributes().DestQPN); peer != nil && info.Service.Reliable() {
		back := peer.Attributes().Path
		if held, _ := end.Follow(back.DLID, back.SL); held != nil {
			return r.explainHoldUp(held, back.SL, "the peer's responses")
		}
	}
	return explanation{}
}

// unrepairedError picks the error of an RC queue pair that no retry has made good.
func (r *Recorder) unrepairedError(q inspect.QP) explanation {
	switch e, progress := r.errors[q], q.Progress(); {
	case e == nil || !q.Info().Service.Reliable():
	case e.peerRefused.found(): // and its NAK has not come
		return e.peerRefused
	case e.noReceive.unacked(progress) && (!e.first.unacked(progress) || e.noReceive.attempt > e.first.attempt || progress.WaitingForReceiver):
		return r.explainRNR(&e.noReceive.drop, q)
	case e.first.unacked(progress):
		return r.explainDrop(&e.first.drop)
	case e.last.unacked(progress) && e.last.attempt == progress.Attempts:
		return r.explainDrop(&e.last.drop)
	}
	return explanation{}
}

// findMismatch reports whether a packet that was out of sequence shows that the
// two ends of q's connection do not match, and notes in the drop how.
func (r *Recorder) findMismatch(d *drop, q inspect.QP) bool {
	progress := q.Progress()
	switch {
	case !d.Opcode.Has(wire.Response):
		return ib.PSN(d.want).Sub(progress.Unacked) < 0 // the peer waits for what it will never be sent
	case r.qpAt(d.port, d.DestQP) != q:
		d.cause, d.got, d.want = NoSuchQP, 0, 0
		return true
	}
	// The peer takes every request for a duplicate, and acknowledges what was never sent.
	d.got, d.want = uint64(progress.Unacked), uint64(d.PSN.Add(1))
	return d.PSN.Sub(progress.Sent) >= 0
}

// addFailure records a request that has ended in an error.
func (r *Recorder) addFailure(a *Adapter, q inspect.QP, work inspect.Work, status transport.Status) {
	why := cmp.Or(r.whyFailed(q, work, status), explainStrayResponse())
	r.past.add(topic{Failed, why.cause, a, uint32(q.Info().Number), opOf(work), why.port, ""}, func() Finding {
		f := r.finding(a, q, nameFailure(q, work, status), why)
		f.Status = uverbs.Status(status)
		return f
	})
}

func (r *Recorder) whyFailed(q inspect.QP, work inspect.Work, status transport.Status) explanation {
	switch errors := r.errorsOf(q); {
	case work.Receive:
		return errors.refusedPeer
	case q.Info().Service == transport.SRD:
		return r.whySRDFailed(q, work, uverbs.Status(status))
	case status == transport.RemoteAccess || status == transport.RemoteInvalidRequest || status == transport.RemoteOperation:
		return errors.peerRefused
	case status == transport.RNRRetryExceeded:
		return r.explainRNR(&errors.noReceive.drop, q)
	case status == transport.RetryExceeded:
		return cmp.Or(r.obstacle(q, q.Attributes().Path), r.explainTimeout(q))
	default:
		return errors.local
	}
}

// addLoss records a message that nobody will send again. q is nil if it is closed.
func (r *Recorder) addLoss(a *Adapter, q inspect.QP, request transport.Served, cause Cause, at *fabric.Port, explain func() explanation) {
	op, number := uverbs.OpSend, wire.Number(request.Requester.QPN)
	if request.Opcode.Has(wire.Write) {
		op = uverbs.OpWrite
	}
	r.past.add(topic{Lost, cause, a, uint32(number), op, at, ""}, func() Finding {
		f := r.finding(a, q, nameLoss(op, request), explain())
		f.QPN = number
		return f
	})
}

// cqFailed records a completion queue that has overrun, or lost its memory.
func (r *Recorder) cqFailed(a *Adapter, i incident.Incident) {
	outcome, what := Failed, " failed, and its QPs with it"
	if i.Suspected {
		outcome, what = Stuck, " may have lost completions"
	}
	r.past.add(topic{outcome: outcome, cause: causeOfIncident[i.Cause], adapter: a, object: i.Queue}, func() Finding {
		f := r.finding(a, nil, nameCQ(i.Queue)+what, explainFailedCQ(i))
		f.CreatedAt = misuse.ProgramLine(a.CQ(i.Queue).Origin)
		return f
	})
}
