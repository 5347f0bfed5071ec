package hca

import (
	"slices"

	"github.com/doorbell-rdma/doorbell/sim/internal/clock"
	"github.com/doorbell-rdma/doorbell/sim/internal/transport"
	"github.com/doorbell-rdma/doorbell/sim/internal/wire"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// This file has what only a real kernel asks of the adapter.

// Role is the special job of a kernel's queue pair.
type Role uint8

// The roles.
const (
	SubnetManagement Role = iota + 1 // QP 0
	GeneralServices                  // QP 1
	Registration                     // its UMR WQEs reach the keys of every PD
)

// card returns the adapter's side of the queue pair.
func (q *QP) card() transport.Card {
	if role := q.config.Role; role != SubnetManagement && role != GeneralServices {
		return q
	}
	m := &managementQP{QP: q}
	m.sender = clock.Event{Fire: m.send, Order: q.adapter.order}
	return m
}

// managementQP is QP 0 or QP 1. Its WQEs and CQEs carry an ordinary number, and
// its packets the well-known one.
type managementQP struct {
	*QP
	sender clock.Event
	sl     ib.SL
}

// Schedule implements [transport.Card]. The port asks for packets only while it
// is active, and subnet management cannot wait for that.
func (m *managementQP) Schedule(sl ib.SL) {
	m.sl = sl
	m.adapter.clock.After(&m.sender, 0)
}

func (m *managementQP) send() {
	packet := m.Transmit(m.sl)
	if packet == nil {
		return
	}
	packet.SrcQP = 1
	if m.config.Role == SubnetManagement {
		packet.SrcQP, packet.QKey, packet.PKey = 0, 0, ib.DefaultPKey
		if packet.DLID == ib.PermissiveLID {
			packet.SLID = ib.PermissiveLID
		}
	}
	packet.Requester = m.adapter.Node.Requester(packet.SrcQP)
	m.port.Send(packet)
}

// Deliver implements [transport.Card]. The CQE has the P_Key itself, which
// handle_responder in Linux's mlx5/cq.c looks up in the port's table.
func (m *managementQP) Deliver(r *transport.Receive, p *wire.Packet, length uint32, _ bool) {
	e := m.newCQE(cqeSend, 0, r.Index)
	be.PutUint32(e[cqeImmediate:], uint32(p.PKey))
	m.describeSource(e, p)
	m.adapter.succeed(e, length, nil)
	m.push(m.config.RecvCQ, p.Solicited)
}

// SetPD moves a queue pair in the Reset state to a protection domain.
func (q *QP) SetPD(pd PD) { q.config.PD = pd }

// Ring takes a doorbell that came by a UAR. The doorbell record says what is new.
func (q *QP) Ring(uar uint32) {
	if q.uar != nil && q.config.UAR == uar {
		q.ring()
	}
}

// Arm takes a request for an event that came by a UAR. The doorbell record has the request.
func (cq *CQ) Arm(uar uint32) {
	if cq.UAR == uar {
		cq.arm()
	}
}

// StaticRate returns the rate that an address vector's four-bit code stands for.
func StaticRate(code uint32) ib.Rate { return staticRates[code%uint32(len(staticRates))] }

// StaticRateCode undoes StaticRate.
func StaticRateCode(rate ib.Rate) uint32 { return uint32(max(0, slices.Index(staticRates[:], rate))) }
