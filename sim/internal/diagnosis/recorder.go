package diagnosis

import (
	"time"

	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/sim/internal/incident"
	"github.com/doorbell-rdma/doorbell/sim/internal/inspect"
	"github.com/doorbell-rdma/doorbell/sim/internal/transport"
	"github.com/doorbell-rdma/doorbell/sim/internal/wire"
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// Config is the fabric that a [Recorder] follows.
type Config struct {
	Network  *fabric.Fabric
	Adapters []*Adapter
	// GraphPort returns the topology's name for a port.
	GraphPort func(*fabric.Port) *topo.Port
	// Delaying reports whether an injected fault has made packets late.
	Delaying func() bool
}

// Adapter is a card, and what findings call it.
type Adapter struct {
	inspect.Card
	Host, Device string
	Name         string // the host, with the device if the host has several
}

// Recorder keeps what has gone wrong in one fabric, in bounded memory.
type Recorder struct {
	Config
	byNode []*Adapter    // nil for a switch
	start  time.Duration // when the fabric was ready

	errors       map[inspect.QP]*qpErrors // until the queue pair is reset
	lostMADs     []*lostMAD
	past, misuse journal
	packets      recentPackets
	congestion
}

// qpErrors is the latest that has gone wrong for one queue pair.
type qpErrors struct {
	local       explanation // its own adapter could not carry out its request
	refusedPeer explanation // it refused its peer's request
	peerRefused explanation // its peer refused its request

	noReceive loss // the peer had no receive posted
	// Of the other losses in the latest attempt, the first is the one to blame.
	// A later ACK can make up for it, and then the last one may be left.
	first, last loss

	byPeer map[srdTopic]drop // in place of those three
}

// loss is a dropped packet, and its place in a requester's progress.
type loss struct {
	drop
	position, attempt int64
}

// unacked reports whether the packet is still not acknowledged.
func (l *loss) unacked(p transport.Progress) bool {
	return l.port != nil && l.position >= p.Acknowledged
}

// drop is a dropped packet, with what it was measured against at the time. Most
// are made good by a retry, so none is put into words until it is needed.
type drop struct {
	header
	cause     Cause
	reason    fabric.Reason
	port      *fabric.Port
	got, want uint64
	congested *congestedDrop // nil unless a full buffer or a watchdog dropped it

	// Of its destination queue pair, if it got that far.
	state   transport.State
	service transport.Service
	srq     uint32
	pause   ib.RNRTimer
}

// Start begins to record, on a fabric that is up.
func Start(config Config) *Recorder {
	network := config.Network
	r := &Recorder{Config: config, byNode: make([]*Adapter, len(network.Nodes)), start: network.Clock.Now(), errors: map[inspect.QP]*qpErrors{}}
	network.OnDrop, network.OnMAD = r.onDrop, r.onMAD
	network.OnSend = func(from *fabric.Port, p *wire.Packet) { r.packets.add(network.Clock.Now(), from, p, 0) }
	r.observeEthernet()
	for _, a := range config.Adapters {
		r.byNode[a.Node().Index] = a
		*a.Events() = inspect.Events{
			OnIncident: func(i incident.Incident) { r.onIncident(a, i) },
			OnFailure:  func(q inspect.QP, work inspect.Work, status transport.Status) { r.addFailure(a, q, work, status) },
			OnStop:     func(q inspect.QP, to transport.State) { r.onStop(a, q, to) },
		}
	}
	return r
}

func (r *Recorder) errorsOf(q inspect.QP) *qpErrors {
	if r.errors[q] == nil {
		r.errors[q] = new(qpErrors)
	}
	return r.errors[q]
}

// requester returns whose request a packet serves. The adapter is nil for a
// switch or the fabric's own subnet manager, and the queue pair once it is closed.
func (r *Recorder) requester(of wire.Requester) (*Adapter, inspect.QP) {
	if of.Node == 0 || r.byNode[of.Node-1] == nil {
		return nil, nil
	}
	a := r.byNode[of.Node-1]
	return a, a.QP(of.QPN)
}

// qpAt returns a queue pair of the adapter behind a port, or nil.
func (r *Recorder) qpAt(p *fabric.Port, number ib.QPN) inspect.QP {
	if p == nil || r.byNode[p.Node.Index] == nil {
		return nil
	}
	return r.byNode[p.Node.Index].QP(number)
}

// isManagement reports whether a queue pair is one of the two that carry MADs.
func isManagement(number ib.QPN) bool { return number <= 1 }

func (r *Recorder) onDrop(d fabric.Drop) {
	p := d.Packet
	r.packets.add(d.Time, d.Port, p, d.Reason)
	switch a, q := r.requester(p.Requester); {
	case a == nil:
	case isManagement(p.Requester.QPN):
		r.onMADDrop(a, d)
	case p.Opcode.Transport() == wire.SRD:
		if q != nil {
			r.onSRDDrop(q, d)
		}
	case !p.Opcode.Reliable():
		r.onUnreliableDrop(a, q, d)
	case q != nil && q.State() == transport.RTS:
		r.onReliableDrop(q, d)
	}
}

// keep copies what is needed of a drop, whose packet is only lent.
func (r *Recorder) keep(d fabric.Drop) drop {
	p := d.Packet
	kept := drop{header: headerOf(p), cause: causeOfDrop(d.Reason), reason: d.Reason, port: d.Port}
	var attrs transport.Attributes
	q := r.qpAt(d.Port, p.DestQP)
	if q != nil {
		info := q.Info()
		attrs = q.Attributes()
		kept.state, kept.service, kept.srq, kept.pause = q.State(), info.Service, info.SRQ, attrs.RNRTimer
	}
	switch d.Reason {
	case fabric.MappedToVL15, fabric.VLNotOperational, fabric.NoWeight, fabric.HeadOfQueueExpired:
		kept.got = uint64(p.VL)
	case fabric.ExceedsMTU:
		kept.got, kept.want = uint64(len(p.Payload)), uint64(d.Port.MTU.Bytes())
	case fabric.FrameTooLong:
		kept.got, kept.want = uint64(p.Size()), uint64(d.Port.FrameLimit)
	case fabric.BufferFull:
		kept.congested = &congestedDrop{overflow: r.overflow}
	case fabric.PauseStorm, fabric.PFCDeadlock:
		kept.congested = &congestedDrop{stall: r.stalls[pausedQueue{d.Port, r.ethernet.Priority(p.TrafficClass)}]}
	case fabric.BadQKey:
		kept.got, kept.want = uint64(p.QKey), uint64(attrs.QKey)
	case fabric.OutOfSequence:
		kept.got, kept.want = uint64(p.PSN), uint64(attrs.RecvPSN)
	case fabric.BadPKey:
		kept.got = uint64(p.PKey)
		if q != nil {
			kept.want = uint64(d.Port.PKeys[attrs.PKeyIndex])
		}
	}
	return kept
}

func (r *Recorder) onUnreliableDrop(a *Adapter, q inspect.QP, d fabric.Drop) {
	lost := r.keep(d)
	if q != nil && q.Info().Service == transport.UC {
		errors := r.errorsOf(q)
		if d.Reason != fabric.OutOfSequence {
			errors.first.drop = lost
		} else if errors.first.port != nil || errors.peerRefused.found() {
			return // the rest of a message follows its first lost packet, and is no news
		}
	}
	request := transport.Served{Requester: d.Packet.Requester, Opcode: d.Packet.Opcode}
	r.addLoss(a, q, request, lost.cause, d.Port, func() explanation { return r.explainDrop(&lost) })
}

func (r *Recorder) onReliableDrop(q inspect.QP, d fabric.Drop) {
	progress := q.Progress()
	l := loss{r.keep(d), progress.Acknowledged + int64(d.Packet.PSN.Sub(progress.Unacked)), progress.Attempts}
	if d.Reason == fabric.OutOfSequence {
		if !r.findMismatch(&l.drop, q) {
			return // it follows from an earlier loss
		}
		l.position = progress.Acknowledged
	}
	if !l.unacked(progress) {
		return
	}
	errors := r.errorsOf(q)
	if d.Reason == fabric.NoReceive {
		errors.noReceive = l
		return
	}
	if !errors.first.unacked(progress) || errors.first.attempt != l.attempt || l.position < errors.first.position {
		errors.first = l
	}
	if errors.last.attempt != l.attempt || l.position >= errors.last.position {
		errors.last = l
	}
}

func (r *Recorder) onIncident(a *Adapter, i incident.Incident) {
	if i.Suspected {
		r.addMisuse(&r.past, a, i)
	} else {
		r.addMisuse(&r.misuse, a, i)
	}
	switch cause, q := causeOfIncident[i.Cause], a.QP(i.QPN); {
	case cause == "":
	case checkFor[cause] != 0 && cause != MalformedWQE: // it fails no request
	case q != nil && i.Responder:
		r.onRefusal(q, r.explainIncident(a, q, i))
	case q != nil:
		r.errorsOf(q).local = r.explainIncident(a, q, i)
	case i.Queue != 0:
		r.cqFailed(a, i)
	}
}

// onRefusal takes the reason why q does not serve its peer's request.
func (r *Recorder) onRefusal(q inspect.QP, why explanation) {
	r.errorsOf(q).refusedPeer = why
	request := q.Serving()
	if isManagement(request.Requester.QPN) { // a MAD that was sent astray
		return
	}
	a, peer := r.requester(request.Requester)
	if peer != nil {
		r.errorsOf(peer).peerRefused = why
	}
	if !q.Info().Service.Reliable() {
		r.addLoss(a, peer, request, why.cause, why.port, func() explanation { return why })
	}
}

// onStop keeps what a queue pair was stuck on, since programs close their queue
// pairs before anybody asks.
func (r *Recorder) onStop(a *Adapter, q inspect.QP, to transport.State) {
	r.addStuck(&r.past, a, q, "was still waiting when its QP was stopped")
	if to == transport.Reset {
		delete(r.errors, q)
	}
}
