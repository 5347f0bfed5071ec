package hca

import (
	"github.com/doorbell-rdma/doorbell/sim/internal/ethernet"
	"github.com/doorbell-rdma/doorbell/sim/internal/transport"
	"github.com/doorbell-rdma/doorbell/sim/internal/wire"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// This file joins queue pairs to the priorities and the DCQCN of package ethernet.

// slFor returns the SL of the packet for which the queue pair waits in one of its port's rings.
func (q *QP) slFor(ring ib.SL) ib.SL {
	if q.port.Ethernet != nil {
		return q.pace.sl
	}
	return ring
}

func (q *QP) flow() *ethernet.Flow {
	if q.pace.flow == nil {
		q.pace.flow = new(ethernet.Flow)
	}
	return q.pace.flow
}

// noteMark tells the sender of a packet that has met congestion. A group has nobody to speak for it.
func (q *QP) noteMark(packet *wire.Packet) {
	if !ethernet.Marked(packet) || packet.IsMulticast() || q.State() < transport.RTR || q.State() == transport.Error {
		return
	}
	sender := packet.SrcQP
	if q.Service != transport.UD {
		sender = q.Attributes().DestQPN
	}
	q.port.Ethernet.Notify(q.flow(), packet, sender)
}

// congested takes a CNP for a queue pair, which may be gone.
func (p *Port) congested(q *QP) {
	if q == nil || q.port != p || q.State() < transport.RTR {
		p.Ethernet.Congested(nil)
		return
	}
	p.Ethernet.Congested(q.flow())
}

// acknowledgeMeanwhile keeps DCQCN's limit on one direction of a connection from slowing the other.
func (q *QP) acknowledgeMeanwhile() {
	if q.pace.flow != nil {
		q.SendAck()
	}
}
