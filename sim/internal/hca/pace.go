package hca

import (
	"time"

	"github.com/doorbell-rdma/doorbell/sim/internal/clock"
	"github.com/doorbell-rdma/doorbell/sim/internal/wire"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// staticRates gives the rate for each of an address vector's four-bit codes.
// From 7 up they are the specification's plus five; the faster ones came later.
var staticRates = [16]ib.Rate{
	0, ib.RateFor(56), ib.RateFor(25), ib.RateFor(100), ib.RateFor(200), ib.RateFor(50), ib.RateFor(400),
	2, 3, 4, 5, 6, 7, 8, 9, 10,
}

// pace spaces a queue pair's packets out to its path's static rate.
type pace struct {
	rate ib.Rate      // of the packet built last
	gap  *clock.Event // nil until one is needed
}

func (p *pace) holding() bool { return p.gap != nil && p.gap.Pending() }

func (p *pace) stop(c *clock.Clock) {
	if p.gap != nil {
		c.Cancel(p.gap)
	}
}

// holdBack keeps the queue pair from sending for as long as the packet would
// take on a link of the static rate.
func (q *QP) holdBack(packet *wire.Packet) {
	if q.pace.rate == 0 {
		return
	}
	speed, limit := q.port.Speed, q.pace.rate.Gbps()
	if limit == 0 || limit >= speed.Gbps()*float64(q.port.Width.Lanes()) {
		return
	}
	if q.pace.gap == nil {
		q.pace.gap = &clock.Event{Fire: q.Wake, Order: q.Order}
	}
	const bitsPerByte = 8
	nanoseconds := float64(packet.Size()*bitsPerByte) / (limit * speed.DataGbps() / speed.Gbps())
	q.unschedule()
	q.adapter.clock.After(q.pace.gap, time.Duration(nanoseconds))
}
