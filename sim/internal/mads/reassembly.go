package mads

import (
	"slices"

	"github.com/doorbell-rdma/doorbell/sim/internal/clock"
	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

type transferKey struct {
	tid    uint64
	class  mad.Class
	method mad.Method
	qpn    ib.QPN
	peer   peer
}

func transferOf(from Address, m mad.Message) transferKey {
	return transferKey{m.TID(), m.Class(), m.Method(), from.QPN, from.peer()}
}

// reassembly is the receiver's side of an RMPP transfer.
type reassembly struct {
	message         mad.Message // nil once it is complete
	early           map[uint32]mad.Message
	received, acked uint32
	limit           uint32
	timer           clock.Event
}

func (a *Agent) receiveSegment(from Address, m mad.Message, h mad.RMPPHeader) fabric.Reason {
	key := transferOf(from, m)
	r := a.receiving[key]
	if r == nil && h.Segment == 1 {
		r = a.beginTransfer(key, from, m)
	}
	switch {
	case r == nil || h.Segment > r.limit:
		return fabric.OutOfSequence
	case r.message == nil || h.Segment <= r.acked:
		a.acknowledge(r, from, m)
		return 0
	case h.Segment <= r.received:
		return fabric.OutOfSequence
	case h.Segment > r.received+1:
		r.early[h.Segment] = slices.Clone(m)
		return 0
	}
	for next := m; next != nil; next = r.early[r.received+1] {
		if r.add(next) {
			whole := r.message
			r.message, r.early = nil, nil
			a.port.clock().Timeout(&r.timer, completedGrace)
			a.acknowledge(r, from, m)
			return a.deliver(from, whole)
		}
	}
	if r.received == r.limit {
		r.limit += rmppWindow
		a.acknowledge(r, from, m)
	}
	return 0
}

func (a *Agent) beginTransfer(key transferKey, from Address, first mad.Message) *reassembly {
	r := &reassembly{message: slices.Clone(first[:first.Class().DataOffset()]), early: map[uint32]mad.Message{}, limit: 1}
	r.timer.Fire = func() {
		delete(a.receiving, key)
		if r.message != nil {
			a.control(from, r.message, mad.RMPPHeader{Type: mad.RMPPAbort, Status: abortTooLong})
		}
	}
	a.port.clock().Timeout(&r.timer, transferLimit)
	if a.receiving == nil {
		a.receiving = map[transferKey]*reassembly{}
	}
	a.receiving[key] = r
	return r
}

// add appends the next segment, and reports whether it was the last.
func (r *reassembly) add(segment mad.Message) bool {
	var h mad.RMPPHeader
	_ = h.Decode(segment[mad.RMPPOffset:]) // the MAD is whole
	r.received++
	delete(r.early, r.received)
	offset, last := segment.Class().DataOffset(), h.Flags&mad.RMPPLast != 0
	end := mad.Size
	if last && h.Length <= rmppPayload {
		end = max(mad.ClassHeaderOffset+int(h.Length), offset)
	}
	r.message = append(r.message, segment[offset:end]...)
	return last
}

func (a *Agent) acknowledge(r *reassembly, to Address, about mad.Message) {
	r.acked = r.received
	a.control(to, about, mad.RMPPHeader{Type: mad.RMPPAck, Segment: r.received, Length: r.limit})
}
