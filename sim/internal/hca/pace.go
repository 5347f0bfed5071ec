package hca

import (
	"time"

	"github.com/doorbell-rdma/doorbell/sim/internal/clock"
	"github.com/doorbell-rdma/doorbell/sim/internal/ethernet"
	"github.com/doorbell-rdma/doorbell/sim/internal/wire"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// staticRates gives the rate for each of an address vector's four-bit codes.
// From 7 up they are the specification's plus five; the faster ones came later.
var staticRates = [16]ib.Rate{
	0, ib.RateFor(56), ib.RateFor(25), ib.RateFor(100), ib.RateFor(200), ib.RateFor(50), ib.RateFor(400),
	2, 3, 4, 5, 6, 7, 8, 9, 10,
}

// pace spaces a queue pair's packets out, to its path's static rate and to the rate that DCQCN allows.
type pace struct {
	rate ib.Rate        // of the packet built last
	sl   ib.SL          // of the next one, on Ethernet
	gap  *clock.Event   // nil until one is needed
	flow *ethernet.Flow // nil until there is congestion
}

func (p *pace) holding() bool { return p.gap != nil && p.gap.Pending() }

func (p *pace) stop(c *clock.Clock) {
	if p.gap != nil {
		c.Cancel(p.gap)
	}
	p.flow = nil
}

// holdBack keeps the queue pair from sending for as long as the packet would
// take on a link of the rate that it is held to.
func (q *QP) holdBack(packet *wire.Packet) {
	var wait time.Duration
	if flow := q.pace.flow; flow != nil && flow.Limited() && packet.Opcode.Operation() != wire.Acknowledge {
		q.port.Ethernet.Sent(flow, packet.Size())
		wait = q.port.Ethernet.Wait(flow)
	}
	if q.pace.rate != 0 {
		wait = max(wait, q.staticGap(packet))
	}
	if wait <= 0 {
		return
	}
	if q.pace.gap == nil {
		q.pace.gap = &clock.Event{Fire: q.endGap, Owner: (*paced)(q)}
	}
	q.unschedule()
	q.adapter.clock.After(q.pace.gap, wait)
	q.acknowledgeMeanwhile()
}

func (q *QP) staticGap(packet *wire.Packet) time.Duration {
	speed, limit := q.port.Speed, q.pace.rate.Gbps()
	if limit == 0 || limit >= speed.Gbps()*float64(q.port.Width.Lanes()) {
		return 0
	}
	const bitsPerByte = 8
	return time.Duration(float64(packet.Size()*bitsPerByte) / (limit * speed.DataGbps() / speed.Gbps()))
}

// endGap lets the queue pair send again, unless its rate has fallen meanwhile.
func (q *QP) endGap() {
	if flow := q.pace.flow; flow != nil {
		if wait := q.port.Ethernet.Wait(flow); wait > 0 {
			q.adapter.clock.After(q.pace.gap, wait)
			return
		}
	}
	q.Wake()
}
