package hca

import "github.com/doorbell-rdma/doorbell/sim/internal/transport"

// XRC splits a reliable connection in two. The initiator has only a send ring,
// and each of its WQEs names an SRQ at the peer. The target has no ring at all:
// it takes receives, PD and CQ from whichever SRQ of its domain a packet names.

// XRCD is an XRC domain's number. Zero is none.
type XRCD uint32

// AllocXRCD returns a new XRC domain. The adapter keeps nothing for it.
func (a *Adapter) AllocXRCD() XRCD {
	a.lastXRCD++
	return a.lastXRCD
}

func (q *QP) isTarget() bool { return q.config.XRCD != 0 }

// SelectSRQ implements [transport.Card].
func (q *QP) SelectSRQ(number uint32) bool {
	q.selected = q.adapter.srqs.get(number)
	if q.selected != nil && (!q.isTarget() || q.selected.XRCD != q.config.XRCD) {
		q.selected = nil
	}
	return q.selected != nil
}

// peersPD returns the protection domain in which the peer's keys count.
func (q *QP) peersPD() PD {
	if q.selected != nil {
		return q.selected.PD
	}
	return q.config.PD
}

// recvCQ returns where the receive in use completes. It is nil if that came
// from an XRC SRQ which has been destroyed since.
func (q *QP) recvCQ() *CQ {
	if q.isTarget() {
		return q.filling.CQ
	}
	return q.config.RecvCQ
}

// anyUser returns a queue pair that may take one of the queue's receives, or nil.
func (s *SRQ) anyUser() *QP {
	if len(s.users.list) > 0 {
		return s.users.list[0]
	}
	if s.XRCD == 0 {
		return nil
	}
	for q := range s.adapter.qps.all {
		if q.config.XRCD == s.XRCD && q.State() != transport.Reset && q.State() != transport.Error {
			return q
		}
	}
	return nil
}

// awaitsXRCMessage reports whether a receive is posted to any XRC SRQ.
func (a *Adapter) awaitsXRCMessage() bool {
	for s := range a.srqs.all {
		if waiting := s.counter; s.XRCD != 0 && waiting.take(s.Record) {
			return true
		}
	}
	return false
}
