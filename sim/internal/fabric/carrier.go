package fabric

import (
	"github.com/doorbell-rdma/doorbell/sim/internal/wire"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// Carrier moves a port's packets in place of InfiniBand's lanes and credits, as
// package ethernet does. This file has what it needs of the fabric.
type Carrier interface {
	// Ready and Send stand in for the port's.
	Ready(ib.SL)
	Send(*wire.Packet)
	// LinkChanged says that the link has gone up or down, or has another rate or delay.
	LinkChanged()
	// SetTapped says whether a tap hears what the port sends.
	SetTapped(bool)
}

// ShowTaps is Show for a frame of the link's own, which no fault strikes.
func (p *Port) ShowTaps(frame *wire.Packet) {
	Crossing{Time: p.fabric.Clock.Now(), From: p, To: p.Peer, Packet: frame}.showTaps()
}

// Deliver hands a packet that has arrived to the port's adapter or manager.
func (p *Port) Deliver(packet *wire.Packet) { p.deliver(p.fabric.newTransit(packet)) }

func (l *Link) tellCarriers() {
	for _, p := range l.Ends {
		if p.Carrier != nil {
			p.Carrier.LinkChanged()
		}
	}
}
