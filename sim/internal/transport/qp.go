package transport

import (
	"github.com/doorbell-rdma/doorbell/sim/internal/clock"
	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/sim/internal/incident"
	"github.com/doorbell-rdma/doorbell/sim/internal/wire"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// Limits of every queue pair.
const (
	MaxReads   = 16 // reads and atomics outstanding
	MaxMessage = 1 << 30
)

// Service is a transport service.
type Service wire.Opcode

// The services.
const (
	RC  = Service(wire.RC)
	UC  = Service(wire.UC)
	UD  = Service(wire.UD)
	XRC = Service(wire.XRC)
	SRD = Service(wire.SRD) // which package efacard runs
)

func (s Service) String() string {
	return map[Service]string{RC: "RC", UC: "UC", UD: "UD", XRC: "XRC", SRD: "SRD"}[s]
}

// Reliable reports whether the service acknowledges and retries.
func (s Service) Reliable() bool { return s == RC || s == XRC || s == SRD }

// State is a queue pair's state.
type State uint8

// The states, numbered as in verbs. A UC or UD queue pair whose send fails
// enters SQE, and goes on receiving.
const (
	Reset State = abi.QPStateReset
	Init  State = abi.QPStateInit
	RTR   State = abi.QPStateRTR
	RTS   State = abi.QPStateRTS
	SQE   State = abi.QPStateSQE
	Error State = abi.QPStateErr
)

// Event is an asynchronous event about a queue pair.
type Event uint8

// The events, numbered as in verbs.
const (
	Fatal          Event = abi.EventQPFatal
	InvalidRequest Event = abi.EventQPReqErr
	AccessError    Event = abi.EventQPAccessErr
	Established    Event = abi.EventCommEst
	LastWQEReached Event = abi.EventQPLastWQEReached
)

// Path is where packets go.
type Path struct {
	DLID       ib.LID
	SL         ib.SL
	SourceBits uint8
	Rate       ib.Rate

	Global       bool
	SGIDIndex    uint8
	HopLimit     uint8
	TrafficClass uint8
	FlowLabel    uint32
	DGID         ib.GID

	// On Ethernet, in place of the LIDs.
	DMAC    wire.MAC
	UDPPort uint16
}

// Attributes is what Modify sets.
type Attributes struct {
	Port      ib.Port
	PKeyIndex uint16
	QKey      ib.QKey
	Access    Access

	Path    Path
	MTU     ib.MTU
	DestQPN ib.QPN
	// RecvPSN and SendPSN are the next to be expected and to be sent.
	RecvPSN, SendPSN ib.PSN

	Reads, PeerReads    uint8 // outstanding from this end, and from the other
	Timeout             ib.Timeout
	RNRTimer            ib.RNRTimer
	Retries, RNRRetries uint8
}

// Card is the adapter's side of one queue pair.
type Card interface {
	// HasRequest reports whether there is another send work request, and NextRequest fills it in.
	HasRequest() bool
	NextRequest(*Request)
	// Execute carries out a Local request.
	Execute(*Request) Status
	// Complete ends a request, whether or not it is signalled.
	Complete(*Request, Status)

	// SelectSRQ has receives and the peer's keys looked for through an XRC SRQ from
	// now on. It reports whether the queue pair may use that SRQ.
	SelectSRQ(number uint32) bool
	// NextReceive fills in the next receive work request, if there is one.
	NextReceive(*Receive) bool
	// Deliver completes a receive. last is the message's last packet; with
	// inline, its payload is the whole message and is not in memory yet.
	Deliver(r *Receive, last *wire.Packet, length uint32, inline bool)
	// FailReceive completes a receive with an error.
	FailReceive(*Receive, Status)
	// Failed says that the queue pair has entered the Error state, so that
	// from now on work is flushed as it is posted.
	Failed()

	// Translate checks an access to memory, by either half of the queue pair.
	Translate(s Segment, need Access, responder bool) (Span, incident.Cause)
	// InvalidateForPeer serves a send with invalidate.
	InvalidateForPeer(key uint32) incident.Cause

	// NewPacket returns a packet with its addresses and P_Key filled in.
	NewPacket(*Path) *wire.Packet
	// Schedule has the port call Transmit when it can send on an SL.
	Schedule(ib.SL)
	// SendNow queues a packet at the port without waiting to be asked.
	SendNow(*wire.Packet)
	// Drop reports a packet that is discarded.
	Drop(*wire.Packet, fabric.Reason)
	// ActiveMTU is the port's.
	ActiveMTU() ib.MTU

	Notify(Event)
	Report(incident.Incident)
	Count(Counter)
}

// Config is what a queue pair is given once.
type Config struct {
	Number  ib.QPN
	Service Service
	// InlineLimit is the longest message that is handed over in its completion.
	InlineLimit int
	// Order ranks the queue pair's timer among events of the same instant.
	Order uint64
	// TimeoutFloor selects the retry schedule of timeout.go.
	TimeoutFloor bool
}

// QP is one queue pair's protocol state. It must not be copied after Init.
type QP struct {
	Config
	card   Card
	fabric *fabric.Fabric
	pool   *Pool

	state State
	attrs Attributes
	requester
	responder
	timer clock.Event // the ACK timeout, or the wait after an RNR NAK
	// requestsFirst alternates, so that a long response does not hold requests back.
	requestsFirst bool
}

// Init makes q a queue pair in the Reset state.
func (q *QP) Init(config Config, card Card, f *fabric.Fabric, pool *Pool) {
	*q = QP{Config: config, card: card, fabric: f, pool: pool}
	q.timer = clock.Event{Fire: q.expire, Order: config.Order}
}

// State returns the state.
func (q *QP) State() State { return q.state }

// PKeyIndex returns the index of the queue pair's P_Key in its port's table.
func (q *QP) PKeyIndex() uint16 { return q.attrs.PKeyIndex }

// Attributes returns the attributes, with the PSNs as they now are.
func (q *QP) Attributes() Attributes {
	a := q.attrs
	a.RecvPSN, a.SendPSN = q.expected, q.assigned
	return a
}

// Modify enters a state. The caller has checked that it may.
func (q *QP) Modify(to State, a Attributes) {
	switch to {
	case Reset:
		q.reset()
		return
	case Error:
		q.sendLastAck()
		q.responses = nil
		q.enterError()
		return
	}
	switch {
	case q.state == Init && to == RTR:
		q.expected = a.RecvPSN
	case q.state == RTR && to == RTS:
		q.startAt(a.SendPSN)
		q.rnrRetries = a.RNRRetries
		q.renewRetries(a.Retries)
	}
	q.state, q.attrs = to, a
	q.Wake()
}

func (q *QP) reset() {
	q.sendLastAck()
	q.fabric.Clock.Cancel(&q.timer)
	for q.head != nil {
		q.pool.putRequest(q.pop())
	}
	if q.receive != nil {
		q.pool.putReceive(q.receive)
	}
	q.state, q.attrs, q.requester, q.responder = Reset, Attributes{}, requester{}, responder{}
}

// Fail puts the queue pair into the Error state for a fault of the adapter's.
func (q *QP) Fail() {
	if q.state != Reset && q.state != Error {
		q.card.Notify(Fatal)
		q.Modify(Error, q.attrs)
	}
}

func (q *QP) enterError() {
	if q.state == Error {
		return
	}
	q.state = Error
	q.fabric.Clock.Cancel(&q.timer)
	q.flushRequests()
	if q.receive != nil {
		q.failReceive(Flushed)
	}
	q.card.Failed()
}

// FlushReceives completes the posted receives of a queue pair in the Error state.
// It stops after more than any ring holds, since a guest's doorbell record may never stand still.
func (q *QP) FlushReceives() {
	for left := 1 << 16; left > 0 && q.takeReceive(); left-- {
		q.failReceive(Flushed)
	}
}

// Wake has the queue pair look for work: after a doorbell, and after anything
// that may have unblocked it.
func (q *QP) Wake() {
	switch {
	case q.state == Error || q.state == SQE:
		q.flushRequests()
	case q.hasRequest():
		q.card.Schedule(q.requestPath().SL)
		return
	}
	if q.hasResponse() {
		q.card.Schedule(q.attrs.Path.SL)
	}
}

// Transmit returns the next packet for an SL, or nil. It schedules the queue
// pair again if more will follow.
func (q *QP) Transmit(sl ib.SL) (p *wire.Packet) {
	if q.hasResponse() && (!q.requestsFirst || !q.hasRequest()) {
		p = q.nextResponse()
		q.requestsFirst = len(q.responses) > 0
	} else if q.hasRequest() && q.requestPath().SL == sl {
		p = q.nextRequest()
		q.requestsFirst = false
	}
	q.Wake()
	return p
}

// Receive takes a packet that is addressed to the queue pair and in its partition.
func (q *QP) Receive(p *wire.Packet) {
	if !p.Opcode.Has(wire.Response) {
		q.serving = Served{p.Requester, p.Opcode}
	}
	switch {
	case Service(p.Opcode.Transport()) != q.Service:
		q.card.Drop(p, fabric.WrongTransport)
	case q.state < RTR || q.state == Error:
		q.card.Drop(p, fabric.WrongQPState)
	case q.Service == UD:
		q.receiveDatagram(p)
	case p.Opcode.Has(wire.Response):
		q.receiveResponse(p)
		q.Wake()
	default:
		if q.state == RTR && !q.established {
			q.established = true
			q.card.Notify(Established)
		}
		if q.Service == UC {
			q.receiveUnreliable(p)
			return
		}
		q.receiveReliable(p)
		if q.hasResponse() {
			q.card.Schedule(q.attrs.Path.SL)
		}
	}
}

func (q *QP) newPacket(path *Path, operation wire.Opcode, psn ib.PSN) *wire.Packet {
	p := q.card.NewPacket(path)
	p.Opcode, p.PSN = wire.Opcode(q.Service)|operation, psn
	p.DestQP, p.SrcQP, p.MigReq = q.attrs.DestQPN, q.Number, q.Service != UD
	return p
}

func (q *QP) report(i incident.Incident) {
	i.QPN = q.Number
	q.card.Report(i)
}

// packetsFor returns how many packets carry a message of that length.
func (q *QP) packetsFor(length uint64) int {
	mtu := uint64(q.attrs.MTU.Bytes())
	return int(max(1, (length+mtu-1)/mtu))
}
