package mads

import (
	"syscall"
	"time"

	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/umad/mad"
)

// RMPP (IBA vol. 1, 13.6), with Linux's window and times.
const (
	rmppWindow     = 64
	ackTimeout     = 2 * time.Second
	transferLimit  = 40 * time.Second
	completedGrace = 10 * time.Second // in which a repeated segment is acknowledged again

	// rmppPayload is what follows the RMPP header in a full segment.
	rmppPayload = mad.Size - mad.ClassHeaderOffset
)

// Why a transfer is aborted.
const (
	abortTooLong        = 118
	abortBadSegment     = 120
	abortBadType        = 121
	abortWindowTooSmall = 122
	abortSegmentTooBig  = 123
	abortBadStatus      = 124
	abortBadVersion     = 125
)

// window is the sender's side of a transfer. Segments count from 1.
type window struct{ segments, sent, acked, limit uint32 }

func (t *transaction) startRMPP() error {
	offset := t.message.Class().DataOffset()
	room := mad.Size - offset
	t.window = window{segments: uint32(max((len(t.message)-offset+room-1)/room, 1)), limit: 1}
	return t.sendWindow()
}

// sendWindow sends every segment that the receiver has room for. Once the
// transfer is under way, a segment that cannot be sent counts as lost.
func (t *transaction) sendWindow() error {
	port := t.agent.port
	offset := t.message.Class().DataOffset()
	room, data := mad.Size-offset, t.message[offset:]
	padding := uint32(int(t.segments)*room - len(data))
	for t.sent < min(t.limit, t.segments) {
		var segment [mad.Size]byte
		copy(segment[:offset], t.message)
		copy(segment[offset:], data[int(t.sent)*room:])
		t.sent++
		h := mad.RMPPHeader{Version: 1, Type: mad.RMPPData, Flags: mad.RMPPActive, Segment: t.sent}
		if t.sent == 1 {
			h.Flags, h.Length = h.Flags|mad.RMPPFirst, t.segments*rmppPayload-padding
		}
		if t.sent == t.segments {
			h.Flags, h.Length = h.Flags|mad.RMPPLast, rmppPayload-padding
		}
		h.Encode(segment[mad.RMPPOffset:])
		if err := port.transmit(t.to, segment[:]); err != nil && t.agent.pending[t.key] != t {
			return err
		}
	}
	wait := ackTimeout
	if t.Timeout != 0 {
		wait = min(wait, t.Timeout)
	}
	port.clock().Timeout(&t.timer, wait)
	return nil
}

// control answers an RMPP packet with an ACK or an ABORT.
func (a *Agent) control(to Address, about mad.Message, h mad.RMPPHeader) {
	var reply [mad.Size]byte
	copy(reply[:about.Class().DataOffset()], about)
	reply[3] ^= 0x80 // the method goes the other way
	h.Version, h.Flags = 1, mad.RMPPActive
	h.Encode(reply[mad.RMPPOffset:])
	_ = a.port.transmit(to, reply[:]) // the sender will try again
}

func (a *Agent) receiveRMPP(from Address, m mad.Message) fabric.Reason {
	var h mad.RMPPHeader
	_ = h.Decode(m[mad.RMPPOffset:]) // the MAD is whole
	t := a.answeredBy(from, m)
	var abort uint8
	switch {
	case h.Version != 1:
		abort = abortBadVersion
	case h.Type == mad.RMPPStop || h.Type == mad.RMPPAbort:
		t.abort()
		return 0
	case h.Type != mad.RMPPData && h.Type != mad.RMPPAck:
		abort = abortBadType
	case h.Status != 0:
		abort = abortBadStatus
	case h.Type == mad.RMPPAck:
		abort = t.acknowledge(from, m, h)
	case m.Method().IsResponse() && t == nil && a.receiving[transferOf(from, m)] == nil:
		return fabric.UnexpectedMAD
	case h.Segment == 1 != (h.Flags&mad.RMPPFirst != 0):
		abort = abortBadSegment
	default:
		return a.receiveSegment(from, m, h)
	}
	if abort == 0 {
		return 0
	}
	a.control(from, m, mad.RMPPHeader{Type: mad.RMPPAbort, Status: abort})
	t.abort()
	return fabric.MalformedMAD
}

// abort ends t, if it is a transfer under way.
func (t *transaction) abort() {
	if t != nil && t.acked < t.segments {
		t.finish(t.to, t.message, syscall.ECONNABORTED)
	}
}

// acknowledge takes an ACK for t, which may be nil. It returns why the transfer
// must be aborted, or zero.
func (t *transaction) acknowledge(from Address, ack mad.Message, h mad.RMPPHeader) uint8 {
	switch {
	case h.Length < h.Segment:
		return abortWindowTooSmall
	case t == nil || t.segments == 0:
		return 0
	case h.Segment > min(t.segments, t.limit):
		return abortSegmentTooBig
	case h.Length < t.limit || h.Segment < t.acked:
		return 0
	case h.Segment > t.acked:
		t.left = t.Retries
	case t.acked < t.segments && h.Length == t.limit:
		return 0 // a repeat must not put the timeout off
	}
	t.acked, t.sent, t.limit = h.Segment, max(t.sent, h.Segment), h.Length
	a := t.agent
	switch {
	case t.acked < t.segments:
		_ = t.sendWindow() // fails only at the start
	case t.Timeout == 0:
		t.Done = nil
		t.finish(from, ack, nil)
	default: // the direction turns, for the response
		a.port.clock().Timeout(&t.timer, t.Timeout)
		a.control(from, ack, mad.RMPPHeader{Type: mad.RMPPAck, Length: 1})
	}
	return 0
}
