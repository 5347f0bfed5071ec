package sim

import (
	"cmp"
	"fmt"
	"time"

	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/sim/internal/hca"
	"github.com/doorbell-rdma/doorbell/sim/internal/incident"
	"github.com/doorbell-rdma/doorbell/sim/internal/transport"
	"github.com/doorbell-rdma/doorbell/sim/internal/wire"
	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// witness hears of every dropped packet and every incident, and keeps each as a
// clue with the queue pair whose request it struck. A clue becomes a finding
// only if that request fails or stays stuck.
type witness struct {
	fabric *Fabric
	hostAt []*Host       // by node; nil for a switch
	start  time.Duration // when the fabric was ready

	clues        map[*hca.QP]*clues // until the queue pair is reset
	mads         []*lostMAD
	past, misuse journal
	trail        trail

	checks Checks
	audit  *hca.Audit // nil until a check needs it
}

// clues is the latest that is known against one queue pair.
type clues struct {
	own      explanation // for a request that its own adapter cannot carry out
	served   explanation // for a peer's request that it refused
	refusal  explanation // for a request that the peer refused
	notReady loss        // for want of a receive
	// For any other reason: the first of the latest attempt, and the one that
	// stands longest, since a later ACK can make up for the first.
	loss, furthest loss
}

// loss is a dropped packet, and its place in a requester's progress.
type loss struct {
	drop
	position, attempt int64
}

// stands reports whether the packet is still not acknowledged.
func (l *loss) stands(p transport.Progress) bool {
	return l.port != nil && l.position >= p.Acknowledged
}

// observe starts the witness, once the fabric is up.
func (f *Fabric) observe() {
	w := &f.witness
	w.fabric, w.start, w.clues = f, f.clock.Now(), map[*hca.QP]*clues{}
	w.hostAt = make([]*Host, len(f.network.Nodes))
	f.network.OnDrop, f.network.OnMAD = w.dropped, w.sentMAD
	f.network.AddTap(func(c fabric.Crossing) {
		if c.First {
			w.trail.add(c.Time, c.From, c.Packet, 0)
		}
	})
	for _, h := range f.hosts {
		w.hostAt[h.adapter.Node.Index] = h
		h.adapter.OnIncident = func(i incident.Incident) { w.incident(h, i) }
		h.adapter.OnFailure = func(q *hca.QP, work hca.Work, s transport.Status) { w.failed(h, q, work, uverbs.Status(s)) }
		h.adapter.OnStop = func(q *hca.QP, to transport.State) { w.stopping(h, q, to) }
	}
}

func (w *witness) cluesOf(q *hca.QP) *clues {
	c := w.clues[q]
	if c == nil {
		c = new(clues)
		w.clues[q] = c
	}
	return c
}

// requester returns a packet's host, and its queue pair unless that is closed.
func (w *witness) requester(r wire.Requester) (*Host, *hca.QP) {
	h := w.hostAt[r.Node-1]
	return h, h.adapter.QP(r.QPN)
}

func (w *witness) dropped(d fabric.Drop) {
	p := d.Packet
	w.trail.add(d.Time, d.Port, p, d.Reason)
	if p.Requester.Node == 0 || w.hostAt[p.Requester.Node-1] == nil {
		return // a switch's trap, or the subnet manager's business
	}
	h, q := w.requester(p.Requester)
	switch {
	case p.Requester.QPN <= 1:
		w.droppedMAD(h, d)
	case p.Opcode.Transport() != wire.RC:
		w.droppedUnreliable(h, q, d)
	case q != nil && q.State() == transport.RTS:
		w.droppedReliable(q, d)
	}
}

func (w *witness) droppedUnreliable(h *Host, q *hca.QP, d fabric.Drop) {
	lost := w.describe(d)
	if q != nil && q.Service == transport.UC {
		// The rest of a message follows its first lost packet, and is no news.
		c := w.cluesOf(q)
		if d.Reason != fabric.OutOfSequence {
			c.loss.drop = lost
		} else if c.loss.port != nil || c.refusal.cause != "" {
			return
		}
	}
	w.lost(h, q, transport.Served{Requester: d.Packet.Requester, Opcode: d.Packet.Opcode}, lost.cause, d.Port,
		func() explanation { return w.explainDrop(&lost) })
}

func (w *witness) droppedReliable(q *hca.QP, d fabric.Drop) {
	progress := q.Progress()
	l := loss{w.describe(d), progress.Acknowledged + int64(d.Packet.PSN.Sub(progress.Unacked)), progress.Attempts}
	if d.Reason == fabric.OutOfSequence {
		if !l.blameSetUp(q, progress) {
			return // it follows from an earlier loss
		}
		l.position = progress.Acknowledged
	}
	if !l.stands(progress) {
		return
	}
	c := w.cluesOf(q)
	if d.Reason == fabric.NoReceive {
		c.notReady = l
		return
	}
	if !c.loss.stands(progress) || c.loss.attempt != l.attempt || l.position < c.loss.position {
		c.loss = l
	}
	if c.furthest.attempt != l.attempt || l.position >= c.furthest.position {
		c.furthest = l
	}
}

func (w *witness) incident(h *Host, i incident.Incident) {
	cause, q := causeOfIncident[i.Cause], h.adapter.QP(i.QPN)
	w.addMisuse(&w.misuse, Misused, h, i)
	switch {
	case cause == "":
	case checkFor[cause] != 0 && cause != CauseMalformedWQE: // it fails no request
	case q != nil && i.Responder:
		w.refused(q, w.explainIncident(h, q, i))
	case q != nil:
		w.cluesOf(q).own = w.explainIncident(h, q, i)
	case i.Queue != 0:
		w.ruinedCQ(h, h.adapter.CQ(i.Queue), i)
	}
}

// refused takes the reason why q does not serve its peer's request.
func (w *witness) refused(q *hca.QP, why explanation) {
	w.cluesOf(q).served = why
	request := q.Serving()
	if request.Requester.QPN <= 1 { // a MAD that was sent astray
		return
	}
	h, peer := w.requester(request.Requester)
	if peer != nil {
		w.cluesOf(peer).refusal = why
	}
	if q.Service != transport.RC {
		w.lost(h, peer, request, why.cause, why.port, func() explanation { return why })
	}
}

func (w *witness) ruinedCQ(h *Host, cq *hca.CQ, i incident.Incident) {
	w.past.add(topic{outcome: Failed, cause: causeOfIncident[i.Cause], host: h, object: cq.Number}, func() Finding {
		why := fmt.Sprintf("it overran its ring of %d entries, since the program did not poll in time", i.Want)
		if i.Cause != incident.CQOverrun {
			why = i.Cause.String()
		}
		f := Finding{Want: i.Want, CreatedAt: programLine(cq.Origin)}
		f.sentence = fmt.Sprintf("%s: CQ %#06x failed, and its QPs with it: %s", h.name, cq.Number, why)
		return f
	})
}

// lost records a message that nobody will send again.
func (w *witness) lost(h *Host, q *hca.QP, request transport.Served, cause Cause, at *fabric.Port, explain func() explanation) {
	op, qpn := uverbs.OpSend, request.Requester.QPN
	if request.Opcode.Has(wire.Write) {
		op = uverbs.OpWrite
	}
	w.past.add(topic{Lost, cause, h, uint32(qpn), op, at, ""}, func() Finding {
		service := transport.Service(request.Opcode.Transport())
		f := w.finding(q, explain(), fmt.Sprintf("%s: %v on %s was lost", h.name, op, nameQP(service, qpn)))
		f.QPN = qpn
		return f
	})
}

func (w *witness) failed(h *Host, q *hca.QP, work hca.Work, status uverbs.Status) {
	c := w.cluesOf(q)
	why := c.own
	switch {
	case work.Receive:
		why = c.served
	case status == uverbs.RemoteAccessError || status == uverbs.RemoteInvalidRequest || status == uverbs.RemoteOperationError:
		why = c.refusal
	case status == uverbs.RNRRetryExceeded:
		why = w.explainRNR(&c.notReady.drop, q)
	case status == uverbs.RetryExceeded:
		if why = w.obstacle(q, q.Attributes().Path); why.cause == "" {
			why = w.explainTimeout(q)
		}
	}
	if why.cause == "" { // the answer was meant for another queue pair
		why = explanation{cause: CauseInvalidRequest, text: "it got a response to a request that it did not make"}
	}
	w.past.add(topic{Failed, why.cause, h, uint32(q.Number), opOf(work), why.port, ""}, func() Finding {
		f := w.finding(q, why, fmt.Sprintf("%s: %s failed with %q", h.name, nameWork(q, work), status))
		f.Status = status
		return f
	})
}

// stopping keeps what a queue pair was stuck on, since programs close their
// queue pairs before anybody asks.
func (w *witness) stopping(h *Host, q *hca.QP, to transport.State) {
	w.addStuck(&w.past, h, q, "was still waiting when its QP was stopped")
	if to == transport.Reset {
		delete(w.clues, q)
	}
}

// present returns what is stuck now.
func (w *witness) present() *journal {
	var j journal
	unmanaged := w.unmanaged()
	for _, h := range w.fabric.hosts {
		for _, p := range h.adapter.Ports {
			if unmanaged && p.State == ib.PortInit {
				j.add(topic{outcome: Stuck, cause: CauseNoSubnetManager, host: h}, func() Finding {
					return Finding{Port: w.fabric.graphPort(p.Port), sentence: fmt.Sprintf("%s: port %d stays in INIT: there is no subnet manager", h.name, p.Number)}
				})
				unmanaged = false // one port speaks for all
			}
		}
		for q := range h.adapter.AllQPs {
			w.addStuck(&j, h, q, "is waiting")
		}
		w.addSleepers(&j, h)
	}
	for _, l := range w.mads {
		w.addLostMAD(&j, l)
	}
	return &j
}

// unmanaged reports whether no subnet manager runs, the fabric's own or a program's.
func (w *witness) unmanaged() bool {
	for _, n := range w.fabric.network.Nodes {
		for p := range n.AllPorts {
			if p.Capabilities&fabric.IsSM != 0 {
				return false
			}
		}
	}
	return true
}

func (w *witness) addStuck(j *journal, h *Host, q *hca.QP, verb string) {
	work, path, exists := q.Oldest()
	var why explanation
	if exists {
		why = w.obstacle(q, path)
	} else if work, exists = q.Unannounced(); exists {
		why = cmp.Or(explainFailedDevice(q), explanation{cause: CauseNoDoorbell,
			text: "no doorbell was rung for it; after a post with More, post without it or call Ring"})
	}
	if why.cause != "" {
		j.add(topic{Stuck, why.cause, h, uint32(q.Number), opOf(work), why.port, ""}, func() Finding {
			return w.finding(q, why, fmt.Sprintf("%s: %s %s", h.name, nameWork(q, work), verb))
		})
	}
}

// obstacle says what keeps a queue pair's oldest request from completing, if anything does.
func (w *witness) obstacle(q *hca.QP, path transport.Path) explanation {
	if why := explainFailedDevice(q); why.cause != "" {
		return why
	}
	if c, progress := w.clues[q], q.Progress(); c != nil && q.Service == transport.RC {
		switch {
		case c.refusal.cause != "": // and its NAK has not come
			return c.refusal
		case c.notReady.stands(progress) && (!c.loss.stands(progress) || c.notReady.attempt > c.loss.attempt || progress.WaitingForReceiver):
			return w.explainRNR(&c.notReady.drop, q)
		case c.loss.stands(progress):
			return w.explainDrop(&c.loss.drop)
		case c.furthest.stands(progress) && c.furthest.attempt == progress.Attempts:
			return w.explainDrop(&c.furthest.drop)
		}
	}
	held, end := q.Port().Follow(path.DLID, path.SL)
	if held != nil {
		return w.explainHoldUp(held, path.SL, "its packets")
	}
	if peer := qpAt(end, q.Attributes().DestQPN); peer != nil && q.Service == transport.RC {
		back := peer.Attributes().Path
		if held, _ := end.Follow(back.DLID, back.SL); held != nil {
			return w.explainHoldUp(held, back.SL, "the peer's responses")
		}
	}
	return explanation{}
}

// qpAt returns a queue pair of the adapter behind a port, or nil.
func qpAt(p *fabric.Port, number ib.QPN) *hca.QP {
	if p != nil {
		if port, ok := p.Adapter.(*hca.Port); ok {
			return port.QP(number)
		}
	}
	return nil
}

// finding joins what happened to why.
func (w *witness) finding(q *hca.QP, why explanation, what string) Finding {
	f := Finding{Key: why.key, Got: why.got, Want: why.want, sentence: what + ": " + why.text}
	if why.port != nil {
		f.Port = w.fabric.graphPort(why.port)
	}
	if q != nil {
		f.QPN, f.CreatedAt = q.Number, programLine(q.Origin())
	}
	return f
}
