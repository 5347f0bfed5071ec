package harness

import (
	"cmp"

	"github.com/doorbell-rdma/doorbell/tools/internal/cli"
	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/cm"
)

// newEndpoint makes an endpoint that is not connected yet, with receives posted. shared may be nil.
func (t *T) newEndpoint(shared *Inbox) *Endpoint {
	depth := t.depth()
	e := &Endpoint{t: t, id: uint64(len(t.senders)) << idOwner, Inbox: shared, slots: t.newLocalSlots(depth, 0)}
	if shared == nil {
		e.Inbox = t.newInbox(t.newQueue(2*depth), depth)
	}
	e.Sends = e.Inbox.Queue
	if !t.SharedCQ {
		e.Sends = t.newQueue(depth)
	}
	config := uverbs.QPConfig{
		SendCQ: e.Sends.CQ, RecvCQ: e.Inbox.Queue.CQ, SRQ: e.Inbox.SRQ, Sends: depth, Recvs: depth,
		Inline: t.Inject, Port: t.Port, GIDIndex: t.GIDIndex, PKey: cmp.Or(t.Partition, t.pathKey),
	}
	e.inject, t.senders = t.Inject, append(t.senders, e)
	switch t.Type {
	case RDM:
		e.openRDM(config)
	case Dgram:
		config.Type, config.QKey = uverbs.UD, cm.QKey
		fallthrough
	default:
		e.QP = Must(t.PD.CreateQP(config))(t)
		e.Inbox.qp = e.QP
	}
	if shared == nil && !t.forEngine {
		e.Inbox.fill()
	}
	return e
}

// Connect makes an endpoint and joins it to the peer's.
func (t *T) Connect() *Endpoint { return t.ConnectTo(nil) }

// ConnectTo is Connect for an endpoint that receives into a shared inbox.
func (t *T) ConnectTo(shared *Inbox) *Endpoint {
	switch {
	case t.Type == RDM:
		e := t.newEndpoint(nil)
		t.Barrier()
		return e
	case t.Setup != CM:
		e := t.newEndpoint(shared)
		e.connectOutOfBand()
		t.Barrier()
		return e
	case t.Type == Msg:
		return t.Handshake(shared, func(m Meeting) error {
			_, err := m.Establish(nil)
			return err
		})
	}
	// The server learns the way back from the first datagram.
	e := t.Handshake(shared, Meeting.lookUp)
	if t.Client {
		e.sendText("hello")
	} else {
		e.ReplyTo(e.Inbox.Next())
	}
	t.Barrier()
	return e
}

func (t *T) connectConfig() uverbs.ConnectConfig {
	return uverbs.ConnectConfig{SL: *cmp.Or(t.SL, &t.pathSL), TrafficClass: t.traffic().ClassByte()}
}

func (e *Endpoint) connectOutOfBand() {
	t, config := e.t, e.t.connectConfig()
	if peer := Swap(t, e.QP.Endpoint()); t.Type == Dgram {
		e.To = Must(e.QP.Destination(peer, config))(t)
	} else {
		t.Check(e.QP.Connect(peer, config))
	}
	if used := &t.session.Used; used.PKey == 0 {
		used.PKey = Must(cli.KeyOf(t.Dev, e.QP))(t)
	}
}

// Path returns the control connection's. A test that asks is not run out of band.
func (t *T) Path() cm.Path {
	stream, ok := t.session.conn.(*cm.Stream)
	if !ok {
		t.Skipf("it needs the connection manager, which %s leaves out", t.Setup)
	}
	return stream.Path()
}

// ReplyTo aims the endpoint at the sender of a datagram.
func (e *Endpoint) ReplyTo(m Message) {
	t := e.t
	address := Must(e.QP.ReplyAddress(*m.Completion, m.Header))(t)
	if t.SL != nil {
		address.SL = *t.SL
	}
	address.TrafficClass = t.traffic().ClassByte()
	e.To = uverbs.Destination{AH: Must(t.PD.CreateAH(address))(t), QPN: m.SourceQPN, QKey: cm.QKey}
}
