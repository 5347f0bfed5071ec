package ibcm

import (
	"encoding/binary"

	"github.com/doorbell-rdma/doorbell/sim/internal/mads"
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

var wire = binary.BigEndian

const (
	rejectTransport  mad.RejectReason = 9
	rejectInvalidGID mad.RejectReason = 12
)

func decode[T any, P interface {
	*T
	mad.Attribute
}](m mad.Message) P {
	a := P(new(T))
	_ = a.Decode(m.Data()) // the MAD is whole
	return a
}

// receive takes a MAD. Whatever does not fit the state of its connection is dropped.
func (p *Port) receive(from mads.Address, m mad.Message) {
	switch m.AttributeID() {
	case mad.AttrConnectRequest:
		p.receiveREQ(from, m, decode[mad.ConnectRequest](m))
	case mad.AttrConnectReply:
		p.receiveREP(from, m, decode[mad.ConnectReply](m))
	case mad.AttrReadyToUse:
		rtu := decode[mad.ReadyToUse](m)
		if c := p.find(rtu.RemoteCommID, rtu.LocalCommID); c != nil {
			_ = c.Establish() // a duplicate changes nothing
		}
	case mad.AttrMessageReceiptAck:
		p.receiveMRA(decode[mad.MessageReceiptAck](m))
	case mad.AttrConnectReject:
		p.receiveREJ(decode[mad.ConnectReject](m))
	case mad.AttrDisconnectRequest:
		p.receiveDREQ(from, m, decode[mad.DisconnectRequest](m))
	case mad.AttrDisconnectReply:
		drep := decode[mad.DisconnectReply](m)
		if c := p.find(drep.RemoteCommID, drep.LocalCommID); c != nil && (c.state == dreqSent || c.state == dreqReceived) {
			c.enter(timeWait)
			c.Handler(Event{Kind: Disconnected})
		}
	case mad.AttrSIDRRequest:
		p.receiveLookup(from, m, decode[mad.SIDRRequest](m))
	case mad.AttrSIDRReply:
		p.receiveLookupReply(m, decode[mad.SIDRReply](m))
	}
}

func (c *Conn) mra(about uint8) *mad.MessageReceiptAck {
	return &mad.MessageReceiptAck{LocalCommID: c.id, RemoteCommID: c.peerID, Message: about, ServiceTimeout: serviceTimeout}
}

func (p *Port) receiveREQ(from mads.Address, m mad.Message, req *mad.ConnectRequest) {
	refuse := func(reason mad.RejectReason) {
		p.answer(from, m, &mad.ConnectReject{RemoteCommID: req.LocalCommID, Message: aboutREQ, Reason: reason})
	}
	id := remote{kind: remoteID, node: req.LocalCAGUID, number: req.LocalCommID}
	qp := remote{kind: remoteQP, node: req.LocalCAGUID, number: uint32(req.LocalQPN)}
	if c := p.remotes[id]; c != nil {
		if c.state == reqReceived {
			p.answer(from, m, c.mra(aboutREQ))
		}
		return
	}
	if stale := p.remotes[qp]; stale != nil {
		refuse(mad.RejectStaleConnection)
		stale.Disconnect()
		return
	}
	path := pathBack(from, req)
	to, err := p.Address(&path)
	switch {
	case req.TransportType != 0:
		refuse(rejectTransport)
		return
	case err != nil || path.MTU.Bytes() == 0:
		refuse(rejectInvalidGID)
		return
	}

	c := p.newConn(path, uint64(req.ServiceID))
	c.state, c.peerID, c.tid, c.to = reqReceived, req.LocalCommID, m.TID(), to
	c.timeout, c.retries = milliseconds(req.LocalResponseTimeout), req.MaxCMRetries
	c.theirs = Parameters{
		QPN: req.LocalQPN, PSN: req.StartingPSN, ResponderResources: req.InitiatorDepth, InitiatorDepth: req.ResponderResources,
		RetryCount: req.RetryCount, RNRRetryCount: req.RNRRetryCount, FlowControl: req.FlowControl, SRQ: req.SRQ,
		VendorID: req.VendorID, Modifier: m.Modifier(), Data: req.PrivateData[:],
	}
	c.ours = Parameters{ResponderResources: c.theirs.ResponderResources, InitiatorDepth: c.theirs.InitiatorDepth, RetryCount: req.RetryCount}
	c.remember(id)
	c.remember(qp)
	switch p.offer(c, c.theirs) {
	case Taken:
		return
	case NotMine:
		refuse(mad.RejectInvalidServiceID)
	case Refused:
		refuse(mad.RejectConsumer)
	}
	c.forget()
}

// pathBack turns a REQ's path round.
func pathBack(from mads.Address, req *mad.ConnectRequest) Path {
	p := &req.Primary
	back := Path{GIDIndex: from.GIDIndex, PathRecord: mad.PathRecord{
		ServiceID: req.ServiceID, DGID: p.LocalGID, SGID: p.RemoteGID, DLID: p.LocalLID, SLID: p.RemoteLID,
		FlowLabel: p.FlowLabel, HopLimit: p.HopLimit, TrafficClass: p.TrafficClass, Reversible: true, PKey: req.PKey, SL: p.SL,
		MTUSelector: mad.Exactly, MTU: req.PathMTU, RateSelector: mad.Exactly, Rate: p.Rate,
		PacketLifeSelector: mad.Exactly, PacketLife: max(p.ACKTimeout, 1) - 1,
	}}
	if back.DLID == ib.PermissiveLID {
		back.DLID, back.SLID = from.LID, ib.LID(from.PathBits)
	}
	return back
}

func (p *Port) receiveREP(from mads.Address, m mad.Message, rep *mad.ConnectReply) {
	switch c := p.find(rep.RemoteCommID, rep.LocalCommID); {
	case c != nil && c.state == established:
		p.answer(from, m, c.rtu())
	case c != nil && c.state == repReceived:
		p.answer(from, m, c.mra(aboutREP))
	}
	c := p.conns[rep.RemoteCommID]
	id := remote{kind: remoteID, node: rep.LocalCAGUID, number: rep.LocalCommID}
	qp := remote{kind: remoteQP, node: rep.LocalCAGUID, number: uint32(rep.LocalQPN)}
	if c == nil || c.state != reqSent || p.remotes[id] != nil {
		return
	}
	if stale := p.remotes[qp]; stale != nil {
		p.answer(from, m, &mad.ConnectReject{LocalCommID: c.id, RemoteCommID: rep.LocalCommID, Message: aboutREP, Reason: mad.RejectStaleConnection})
		stale.Disconnect()
		return
	}
	c.enter(repReceived)
	c.remember(id)
	c.remember(qp)
	c.peerID, c.ackTimeout = rep.LocalCommID, sum(rep.TargetACKDelay, c.Path.PacketLife)
	c.theirs = Parameters{
		QPN: rep.LocalQPN, PSN: rep.StartingPSN, ResponderResources: rep.InitiatorDepth, InitiatorDepth: rep.ResponderResources,
		RNRRetryCount: rep.RNRRetryCount, FlowControl: rep.FlowControl, SRQ: rep.SRQ, Modifier: m.Modifier(), Data: rep.PrivateData[:],
		VendorID: uint32(rep.VendorIDHigh)<<16 | uint32(rep.VendorIDMiddle)<<8 | uint32(rep.VendorIDLow),
	}
	c.ours.ResponderResources, c.ours.InitiatorDepth = c.theirs.ResponderResources, c.theirs.InitiatorDepth
	c.Handler(Event{Kind: Replied, Parameters: c.theirs})
}

func (p *Port) receiveMRA(mra *mad.MessageReceiptAck) {
	c := p.conns[mra.RemoteCommID]
	if c == nil || c.receipted {
		return
	}
	if c.state == reqSent && mra.Message == aboutREQ || c.state == repSent && mra.Message == aboutREP && c.peerID == mra.LocalCommID {
		c.receipted, c.wait = true, milliseconds(mra.ServiceTimeout)+milliseconds(c.ackTimeout)
		c.clock.Timeout(&c.timer, c.wait)
	}
}

func (p *Port) receiveREJ(rej *mad.ConnectReject) {
	c := p.find(rej.RemoteCommID, rej.LocalCommID)
	if rej.Reason == mad.RejectTimeout {
		c = p.remotes[remote{kind: remoteID, node: ib.GUID(wire.Uint64(rej.Info[:])), number: rej.LocalCommID}]
	} else if rej.Message == aboutREQ {
		c = p.find(rej.RemoteCommID, 0)
	}
	if c == nil {
		return
	}
	switch c.state {
	case reqSent, reqReceived, repSent:
		if rej.Reason != mad.RejectStaleConnection {
			c.enter(idle)
			break
		}
		fallthrough
	case repReceived, established, dreqSent:
		c.enter(timeWait)
	default:
		return
	}
	c.Handler(Event{Kind: Rejected, Status: uint16(rej.Reason), Parameters: Parameters{Data: rej.PrivateData[:]}})
}

func (p *Port) receiveDREQ(from mads.Address, m mad.Message, dreq *mad.DisconnectRequest) {
	switch c := p.find(dreq.RemoteCommID, dreq.LocalCommID); {
	case c != nil && c.ours.QPN != dreq.RemoteQPN:
	case c == nil || c.state == timeWait:
		p.answer(from, m, &mad.DisconnectReply{LocalCommID: dreq.RemoteCommID, RemoteCommID: dreq.LocalCommID})
	case c.state == repSent || c.state == established || c.state == dreqSent:
		c.enter(dreqReceived)
		c.tid = m.TID()
		c.Handler(Event{Kind: Disconnected})
	}
}
