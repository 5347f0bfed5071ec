package harness

import (
	"net/netip"

	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/cm"
)

// NewEndpoint makes an endpoint that is not connected yet, with receives posted. shared may be nil.
func (t *T) NewEndpoint(shared *Inbox) *Endpoint {
	depth := t.depth()
	e := &Endpoint{t: t, id: uint64(len(t.senders)) << idOwner, Inbox: shared, slots: t.NewSlots(depth, 0, uverbs.LocalWrite)}
	if shared == nil {
		e.Inbox = t.newInbox(t.NewQueue(2*depth), depth)
	}
	e.Sends = e.Inbox.Queue
	if !t.SharedCQ {
		e.Sends = t.NewQueue(depth)
	}
	config := uverbs.QPConfig{
		SendCQ: e.Sends.CQ, RecvCQ: e.Inbox.Queue.CQ, SRQ: e.Inbox.SRQ, Sends: depth, Recvs: depth,
		Inline: t.Inject, Port: t.Port, GIDIndex: t.GIDIndex,
	}
	if t.Type == Dgram {
		config.Type, config.QKey = uverbs.UD, cm.QKey
	}
	e.QP, e.inject = Must(t.PD.CreateQP(config))(t), t.Inject
	t.senders = append(t.senders, e)
	if shared == nil {
		e.Inbox.qp = e.QP
		e.Inbox.fill()
	}
	return e
}

// Connect makes an endpoint and joins it to the peer's.
func (t *T) Connect() *Endpoint { return t.ConnectTo(nil) }

// ConnectTo is Connect for an endpoint that receives into a shared inbox.
func (t *T) ConnectTo(shared *Inbox) *Endpoint {
	e := t.NewEndpoint(shared)
	switch {
	case t.Setup != CM:
		e.connectOutOfBand()
	case t.Type == Dgram:
		e.lookUp()
	default:
		e.Establish()
	}
	t.Barrier()
	return e
}

func (e *Endpoint) connectOutOfBand() {
	t := e.t
	var config uverbs.ConnectConfig
	if t.SL != nil {
		config.SL = *t.SL
	}
	if peer := Swap(t, e.QP.Endpoint()); t.Type == Dgram {
		e.To = Must(e.QP.Destination(peer, config))(t)
	} else {
		t.Check(e.QP.Connect(peer, config))
	}
}

// Meeting is where the client finds the server's listener for one test.
type Meeting struct {
	Listener *cm.Listener // on the server
	Address  string       // on the client
	Config   cm.Config
}

// Path returns the control connection's. A test that asks is not run out of band.
func (t *T) Path() cm.Path {
	stream, ok := t.session.conn.(*cm.Stream)
	if !ok {
		t.Skipf("it needs the connection manager, which %s leaves out", t.Setup)
	}
	return stream.Path()
}

// Meet has the server listen on a free port, and tells the client which.
func (t *T) Meet() Meeting {
	path := t.Path()
	m := Meeting{Config: cm.Config{SL: t.SL}}
	if t.Type == Dgram {
		m.Config.Type = uverbs.UD
	}
	local := netip.AddrPortFrom(path.Local.Addr(), 0)
	if t.Client {
		m.Address, m.Config.Source = netip.AddrPortFrom(path.Remote.Addr(), Swap(t, uint16(0))).String(), local
		return m
	}
	m.Listener = Must(cm.Listen(t.Context, t.Host, local.String(), m.Config))(t)
	t.CloseLater(m.Listener)
	Swap(t, m.Listener.Addr().Port())
	return m
}

// Route resolves the server's address.
func (t *T) Route(m Meeting) *cm.Route {
	return Must(cm.Resolve(t.Context, t.Host, m.Address, m.Config))(t)
}

// Request waits for the client.
func (t *T) Request(m Meeting) *cm.Request { return Must(m.Listener.Next(t.Context))(t) }

// Establish connects an RC endpoint through the connection manager.
func (e *Endpoint) Establish() (conn *cm.Conn) {
	t := e.t
	if m := t.Meet(); t.Client {
		conn = Must(t.Route(m).Connect(t.Context, e.QP, nil))(t)
	} else {
		conn = Must(t.Request(m).Accept(t.Context, e.QP, nil))(t)
	}
	t.CloseLater(conn)
	return conn
}

// lookUp finds the server's UD QP. The server learns the way back from the first datagram.
func (e *Endpoint) lookUp() {
	t := e.t
	m := t.Meet()
	if t.Client {
		to, _, err := t.Route(m).Lookup(t.Context, t.PD, nil)
		t.Check(err)
		e.To = to
		e.SendText("hello")
		return
	}
	t.Check(t.Request(m).Answer(e.QP, nil))
	e.ReplyTo(e.Inbox.Next())
}

// ReplyTo aims the endpoint at the sender of a datagram.
func (e *Endpoint) ReplyTo(m Message) {
	t := e.t
	address := Must(e.QP.ReplyAddress(*m.Completion, m.Header))(t)
	if t.SL != nil {
		address.SL = *t.SL
	}
	e.To = uverbs.Destination{AH: Must(t.PD.CreateAH(address))(t), QPN: m.SourceQPN, QKey: cm.QKey}
}
