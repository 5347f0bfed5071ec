package ibcm

import (
	"syscall"
	"time"

	"github.com/doorbell-rdma/doorbell/sim/internal/clock"
	"github.com/doorbell-rdma/doorbell/sim/internal/mads"
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// What Linux's rdma_cm asks for, and what a ConnectX reports.
const (
	responseTimeout ib.Timeout = 20
	serviceTimeout  ib.Timeout = 24
	maxRetries                 = 15
	ackDelay        ib.Timeout = 16
)

type state uint8

const (
	idle state = iota
	reqSent
	reqReceived
	repSent
	repReceived
	established
	dreqSent
	dreqReceived
	timeWait
	lookupSent
	lookupReceived
)

// Parameters are what one end says of itself in a request or a reply.
type Parameters struct {
	QPN  ib.QPN
	PSN  ib.PSN
	QKey ib.QKey // of a lookup's reply
	// These two are always from this end's view, whichever end said them.
	ResponderResources, InitiatorDepth uint8
	RetryCount, RNRRetryCount          uint8
	FlowControl, SRQ                   bool
	VendorID, Modifier                 uint32 // enhanced connection establishment
	Data                               []byte
}

// EventKind is what has happened to a Conn.
type EventKind uint8

// The events.
const (
	Replied EventKind = iota // a REP has come, and waits for Confirm
	Established
	Rejected // Status is the reason
	Unanswered
	Disconnected
	DisconnectUnanswered
	TimeWaitEnded
	LookedUp // Status is the reply's
)

// Event is news of a Conn.
type Event struct {
	Kind   EventKind
	Status uint16
	Parameters
}

// Conn is one end of a connection or of a lookup. It lives until Destroy.
type Conn struct {
	Path      Path
	ServiceID uint64
	Lookup    bool
	Handler   func(Event)

	port         *Port
	clock        *clock.Clock
	state        state
	id, peerID   uint32
	tid          uint64
	to           mads.Address
	ours, theirs Parameters
	ackTimeout   ib.Timeout
	names        []remote

	// The message that waits for an answer.
	unanswered    mad.Message
	timer         clock.Event
	timeout, wait time.Duration // wait is longer than timeout after an MRA
	retries, left uint8
	receipted     bool
}

// milliseconds is Linux's rounding of a timeout.
func milliseconds(t ib.Timeout) time.Duration { return time.Millisecond << (max(t, 8) - 8) }

// sum returns the code for about a packet's round trip plus the time to answer it.
func sum(delay, packetLife ib.Timeout) ib.Timeout {
	high, low := max(packetLife+1, delay), min(packetLife+1, delay)
	if low+1 >= high {
		high++
	}
	return min(high, ib.MaxTimeout)
}

func (c *Conn) post(a mad.Attribute, modifier uint32) (mad.Message, error) {
	m := mad.New(mad.ClassCM, mad.Send, a, modifier)
	m.SetTID(c.tid)
	return m, c.port.agent.Post(c.to, m)
}

// enter changes state, which ends any wait.
func (c *Conn) enter(s state) {
	c.clock.Cancel(&c.timer)
	c.state = s
	if s != idle && s != timeWait {
		return
	}
	for _, name := range c.names {
		delete(c.port.remotes, name)
	}
	c.names = nil
	if s == timeWait {
		c.clock.Timeout(&c.timer, milliseconds(c.ackTimeout))
	}
}

func (c *Conn) remember(name remote) {
	c.port.remotes[name], c.names = c, append(c.names, name)
}

// tell sends a message that needs no answer. One that cannot be sent is as if lost.
func (c *Conn) tell(next state, a mad.Attribute) {
	c.enter(next)
	_, _ = c.post(a, 0)
}

// ask sends a message again and again until the state changes.
func (c *Conn) ask(next state, a mad.Attribute, modifier uint32) (err error) {
	c.enter(next)
	c.unanswered, err = c.post(a, modifier)
	c.wait, c.left, c.receipted = c.timeout, c.retries, false
	c.clock.Timeout(&c.timer, c.wait)
	return err
}

func (c *Conn) expire() {
	switch {
	case c.state == timeWait:
		c.enter(idle)
		c.Handler(Event{Kind: TimeWaitEnded})
	case c.left > 0:
		c.left--
		_ = c.port.agent.Post(c.to, c.unanswered) // a failure is a loss like any other
		c.clock.Timeout(&c.timer, c.wait)
	case c.state == dreqSent:
		c.enter(timeWait)
		c.Handler(Event{Kind: DisconnectUnanswered})
	default:
		c.enter(idle)
		c.Handler(Event{Kind: Unanswered})
	}
}

// fill copies private data into a message.
func fill(field, data []byte) error {
	if copy(field, data) < len(data) {
		return syscall.EINVAL
	}
	return nil
}

// open starts the active side of an exchange.
func (p *Port) open(path Path, service uint64, handler func(Event), start func(*Conn) error) (*Conn, error) {
	to, err := p.Address(&path)
	if err != nil {
		return nil, err
	}
	c := p.newConn(path, service)
	c.Handler, c.to, c.tid, c.retries, c.timeout = handler, to, p.nextTID(), maxRetries, milliseconds(responseTimeout)
	if err := start(c); err != nil {
		c.forget()
		return nil, err
	}
	return c, nil
}

// Connect sends a REQ for an RC connection.
func (p *Port) Connect(path Path, service uint64, ours Parameters, handler func(Event)) (*Conn, error) {
	return p.open(path, service, handler, func(c *Conn) error {
		req := mad.ConnectRequest{
			LocalCommID: c.id, VendorID: ours.VendorID, ServiceID: mad.Hex64(service), LocalCAGUID: p.end.Node.GUID,
			LocalQPN: ours.QPN, StartingPSN: ours.PSN, ResponderResources: ours.ResponderResources, InitiatorDepth: ours.InitiatorDepth,
			FlowControl: ours.FlowControl, SRQ: ours.SRQ, RetryCount: ours.RetryCount, RNRRetryCount: ours.RNRRetryCount,
			RemoteResponseTimeout: responseTimeout, LocalResponseTimeout: responseTimeout, MaxCMRetries: maxRetries,
			PKey: path.PKey, PathMTU: path.MTU,
			Primary: mad.CMPath{
				LocalLID: path.SLID, RemoteLID: path.DLID, LocalGID: path.SGID, RemoteGID: path.DGID,
				FlowLabel: path.FlowLabel, Rate: path.Rate, TrafficClass: path.TrafficClass, HopLimit: path.HopLimit, SL: path.SL,
				SubnetLocal: path.HopLimit <= 1, ACKTimeout: sum(ackDelay, path.PacketLife),
			},
		}
		if !req.Primary.SubnetLocal {
			req.Primary.LocalLID, req.Primary.RemoteLID = ib.PermissiveLID, ib.PermissiveLID
		}
		if err := fill(req.PrivateData[:], ours.Data); err != nil {
			return err
		}
		c.ours = ours
		c.timeout += 2 * milliseconds(path.PacketLife)
		return c.ask(reqSent, &req, ours.Modifier)
	})
}

// Accept answers a REQ with a REP, or a lookup with its queue pair.
func (c *Conn) Accept(ours Parameters) error {
	if c.Lookup {
		return c.answerLookup(lookupSuccess, ours)
	}
	rep := mad.ConnectReply{
		LocalCommID: c.id, RemoteCommID: c.peerID, LocalQPN: ours.QPN, StartingPSN: ours.PSN, LocalCAGUID: c.port.end.Node.GUID,
		ResponderResources: ours.ResponderResources, InitiatorDepth: ours.InitiatorDepth, TargetACKDelay: ackDelay,
		FlowControl: ours.FlowControl, RNRRetryCount: ours.RNRRetryCount, SRQ: ours.SRQ,
		VendorIDHigh: uint8(ours.VendorID >> 16), VendorIDMiddle: uint8(ours.VendorID >> 8), VendorIDLow: uint8(ours.VendorID),
	}
	if c.state != reqReceived || fill(rep.PrivateData[:], ours.Data) != nil {
		return syscall.EINVAL
	}
	ours.RetryCount = c.ours.RetryCount
	c.ours = ours
	return c.ask(repSent, &rep, ours.Modifier)
}

// Confirm answers a REP with an RTU.
func (c *Conn) Confirm() error {
	if c.state != repReceived {
		return syscall.EINVAL
	}
	c.tell(established, c.rtu())
	return nil
}

func (c *Conn) rtu() *mad.ReadyToUse {
	return &mad.ReadyToUse{LocalCommID: c.id, RemoteCommID: c.peerID}
}

// Establish stands in for the RTU once a packet has arrived on the connection.
func (c *Conn) Establish() error {
	switch c.state {
	case repSent:
		c.enter(established)
		c.Handler(Event{Kind: Established})
		return nil
	case established:
		return syscall.EISCONN
	}
	return syscall.EINVAL
}

// The message that a REJ or an MRA is about.
const (
	aboutREQ = iota
	aboutREP
	aboutOther
)

// Reject ends an exchange that has not made a connection.
func (c *Conn) Reject(reason mad.RejectReason, data []byte) error {
	if c.Lookup {
		return c.answerLookup(lookupRejected, Parameters{Data: data})
	}
	rej, next := mad.ConnectReject{LocalCommID: c.id, RemoteCommID: c.peerID, Message: aboutOther, Reason: reason}, idle
	switch c.state {
	case reqSent: // the peer's ID is not known, so it needs our GUID to find its end
		rej.InfoLength = 8
		wire.PutUint64(rej.Info[:], uint64(c.port.end.Node.GUID))
	case reqReceived:
		rej.Message = aboutREQ
	case repReceived:
		rej.Message = aboutREP
	case repSent:
		next = timeWait
	default:
		return syscall.EINVAL
	}
	if err := fill(rej.PrivateData[:], data); err != nil {
		return err
	}
	c.tell(next, &rej)
	return nil
}

// Disconnect sends a DREQ, or answers the peer's. In any other state it does nothing.
func (c *Conn) Disconnect() {
	switch c.state {
	case established:
		c.tid = c.port.nextTID()
		_ = c.ask(dreqSent, &mad.DisconnectRequest{LocalCommID: c.id, RemoteCommID: c.peerID, RemoteQPN: c.theirs.QPN}, 0) // it is tried again
	case dreqReceived:
		c.tell(timeWait, &mad.DisconnectReply{LocalCommID: c.id, RemoteCommID: c.peerID})
	}
}

// Destroy says one last word to the peer, and forgets the connection.
func (c *Conn) Destroy() {
	reason := mad.RejectConsumer
	if c.state == reqSent {
		reason = mad.RejectTimeout
	}
	if c.Reject(reason, nil) != nil {
		c.Disconnect()
	}
	c.forget()
}

func (c *Conn) forget() {
	c.enter(idle)
	delete(c.port.conns, c.id)
}
