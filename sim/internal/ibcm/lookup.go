package ibcm

import (
	"syscall"

	"github.com/doorbell-rdma/doorbell/sim/internal/mads"
	"github.com/doorbell-rdma/doorbell/umad/mad"
)

// The statuses of a SIDR reply.
const (
	lookupSuccess = iota
	lookupUnsupported
	lookupRejected
)

// Lookup sends a SIDR request: which UD queue pair has this service ID?
func (p *Port) Lookup(path Path, service uint64, data []byte, handler func(Event)) (*Conn, error) {
	return p.open(path, service, handler, func(c *Conn) error {
		c.Lookup = true
		req := mad.SIDRRequest{RequestID: c.id, PKey: path.PKey, ServiceID: mad.Hex64(service)}
		if err := fill(req.PrivateData[:], data); err != nil {
			return err
		}
		return c.ask(lookupSent, &req, 0)
	})
}

func (p *Port) receiveLookup(from mads.Address, m mad.Message, req *mad.SIDRRequest) {
	name := remote{kind: remoteLookup, sender: mads.Address{LID: from.LID, GID: from.GID}, number: req.RequestID}
	if p.remotes[name] != nil {
		return
	}
	c := p.newConn(Path{GIDIndex: from.GIDIndex, PathRecord: mad.PathRecord{DGID: from.GID, DLID: from.LID, PKey: req.PKey}}, uint64(req.ServiceID))
	c.Lookup, c.state, c.peerID, c.tid, c.to = true, lookupReceived, req.RequestID, m.TID(), from
	c.remember(name)
	switch p.offer(c, Parameters{Data: req.PrivateData[:]}) {
	case Taken:
		return
	case NotMine:
		_ = c.answerLookup(lookupUnsupported, Parameters{}) // it is in the state to
	}
	c.Destroy()
}

func (c *Conn) answerLookup(status uint8, ours Parameters) error {
	rep := mad.SIDRReply{
		RequestID: c.peerID, Status: status, QPN: ours.QPN, ServiceID: mad.Hex64(c.ServiceID), QKey: ours.QKey,
		VendorIDHigh: uint16(ours.VendorID >> 8), VendorIDLow: uint8(ours.VendorID),
	}
	if c.state != lookupReceived || fill(rep.PrivateData[:], ours.Data) != nil {
		return syscall.EINVAL
	}
	c.enter(idle)
	_, err := c.post(&rep, ours.Modifier)
	return err
}

func (p *Port) receiveLookupReply(m mad.Message, rep *mad.SIDRReply) {
	if c := p.conns[rep.RequestID]; c != nil && c.state == lookupSent {
		c.enter(idle)
		c.Handler(Event{Kind: LookedUp, Status: uint16(rep.Status), Parameters: Parameters{
			QPN: rep.QPN, QKey: rep.QKey, Modifier: m.Modifier(), Data: rep.PrivateData[:],
		}})
	}
}
