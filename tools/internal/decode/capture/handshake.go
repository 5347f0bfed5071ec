package capture

import (
	"cmp"
	"fmt"
	"time"

	"github.com/doorbell-rdma/doorbell/sim/packet"
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// handshakeID names a connection by its client's communication ID.
type handshakeID struct {
	route // from the client
	id    uint32
}

// handshake is what the CM's messages have told of one connection (IBA vol. 1, 12.9).
type handshake struct {
	route
	tid                uint64
	service            uint64
	clientQP, serverQP ib.QPN // zero until known
	start              time.Duration
	requests, replies  tries
	toServer           *stream

	deferred, ready bool // by an MRA, and by the RTU
	rejection       string
	timedOut        bool // the rejection only says that its sender gave up waiting
	disconnectedBy  string
}

// tries counts a message's transmissions, and not its copies.
type tries struct {
	n    int
	last time.Duration
}

func (t *tries) note(now time.Duration) {
	if t.n == 0 || now-t.last >= copyDelay {
		t.n++
	}
	t.last = now
}

// manage takes a MAD.
func (c *counter) manage(h *packet.Headers, now time.Duration) {
	const throughIDs = mad.HeaderSize + 8
	c.Management++
	if len(h.MAD) < mad.HeaderSize || mad.Message(h.MAD).Class() != mad.ClassCM {
		return
	}
	if len(h.MAD) < throughIDs {
		c.TooShort++
		return
	}
	var padded [mad.Size]byte // what a capture cut off reads as zero, which no QPN or reason is
	copy(padded[:], h.MAD)
	m, r := mad.Message(padded[:]), routeOf(h)
	if m.AttributeID() == mad.AttrConnectRequest {
		c.request(m, r, now)
		return
	}

	var ids mad.ReadyToUse   // every later message begins as this one does
	_ = ids.Decode(m.Data()) // here and below, the data is whole
	found, sender := c.handshakes[handshakeID{r, ids.LocalCommID}], "client"
	if found == nil {
		found, sender = c.handshakes[handshakeID{r.reversed(), ids.RemoteCommID}], "server"
	}
	if found == nil { // it began before the capture
		return
	}
	switch m.AttributeID() {
	case mad.AttrMessageReceiptAck:
		found.deferred = true
	case mad.AttrConnectReply:
		var reply mad.ConnectReply
		_ = reply.Decode(m.Data())
		c.reply(found, reply.LocalQPN, now)
	case mad.AttrReadyToUse:
		found.ready = true
	case mad.AttrConnectReject:
		var reject mad.ConnectReject
		_ = reject.Decode(m.Data())
		if found.rejection == "" {
			found.rejection, found.timedOut = "the "+sender+" rejected it"+explainReject(reject.Reason), reject.Reason == mad.RejectTimeout
		}
	case mad.AttrDisconnectRequest:
		found.disconnectedBy = cmp.Or(found.disconnectedBy, sender)
	}
}

func (c *counter) request(m mad.Message, r route, now time.Duration) {
	var request mad.ConnectRequest
	_ = request.Decode(m.Data())
	id := handshakeID{r, request.LocalCommID}
	found := c.handshakes[id]
	if found == nil || found.tid != m.TID() {
		found = &handshake{route: r, tid: m.TID(), service: uint64(request.ServiceID), clientQP: request.LocalQPN, start: now}
		c.handshakes[id] = found
		c.connections = append(c.connections, found)
	}
	found.requests.note(now)
}

// reply starts the connection's two streams afresh, since a QP number may be used again.
func (c *counter) reply(h *handshake, serverQP ib.QPN, now time.Duration) {
	h.replies.note(now)
	if h.toServer != nil || serverQP == 0 || h.clientQP == 0 {
		return
	}
	h.serverQP = serverQP
	h.toServer = c.newStream(streamID{route: h.route, destQP: serverQP})
	toClient := c.newStream(streamID{route: h.reversed(), destQP: h.clientQP})
	h.toServer.opposite, toClient.opposite = toClient, h.toServer
}

func explainReject(reason mad.RejectReason) string {
	if reason == 0 {
		return "; the capture cut off the reason"
	}
	meaning := map[mad.RejectReason]string{
		mad.RejectTimeout:          ", since it gave up waiting",
		mad.RejectInvalidServiceID: ", since nothing listens there",
		mad.RejectStaleConnection:  ", since it still has a connection with that QP",
		mad.RejectConsumer:         ", since its program refused",
	}
	return fmt.Sprintf(": %v (%d)%s", reason, uint16(reason), meaning[reason])
}

// outcome says whether the handshake finished, and if not, why.
func (h *handshake) outcome() (established bool, reason string) {
	switch {
	case h.timedOut && !h.ready:
		return false, h.silence() + "; then " + h.rejection
	case h.rejection != "":
		return false, h.rejection
	case h.ready || h.toServer != nil && h.toServer.asked.frames > 0: // the first packet stands in for a lost RTU
		return true, ""
	}
	return false, h.silence()
}

// silence says which message got no answer.
func (h *handshake) silence() string {
	switch {
	case h.replies.n > 0:
		return "the client did not confirm the server's reply, sent " + times(h.replies.n)
	case h.deferred:
		return "the server got the request, but its program did not accept it"
	}
	return "the server did not answer the request, sent " + times(h.requests.n)
}

func times(n int) string {
	if n == 1 {
		return "once"
	}
	return fmt.Sprintf("%d times", n)
}

// port returns the port in one of rdma_cm's service IDs, or zero (rdma_get_service_id in Linux).
func (h *handshake) port() uint16 {
	if h.service>>24 != 1 {
		return 0
	}
	return uint16(h.service)
}
