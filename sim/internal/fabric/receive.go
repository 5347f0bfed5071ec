package fabric

import (
	"github.com/doorbell-rdma/doorbell/sim/internal/wire"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// arrive is the end of a packet's flight.
func (t *transit) arrive() {
	p := t.to
	if !t.looped {
		if reason := p.admit(t); reason != 0 {
			p.discard(t, reason)
			return
		}
	}
	if p.relays {
		p.relay(t)
	} else {
		p.deliver(t)
	}
}

// admit makes the link layer's checks, and returns why a packet fails them.
func (p *Port) admit(t *transit) Reason {
	switch {
	case t.epoch != p.epoch:
		return LostWithLink
	case t.packet.Corrupt:
		return BadCRC
	}
	p.Counters.RcvPackets++
	p.Counters.RcvBytes += uint64(t.size - vcrcSize)
	if t.packet.DestQP > 1 {
		p.Traffic.Received += uint64(t.size - vcrcSize)
	}
	if t.packet.IsMulticast() {
		p.Counters.RcvMulticast++
	}
	if t.packet.VL != ib.ManagementVL && p.State < ib.PortArmed {
		return PortNotActive
	}
	return 0
}

// deliver hands a packet that came by p to its end port.
func (p *Port) deliver(t *transit) {
	f, packet := p.fabric, t.packet
	addressed := packet.Framing != wire.InfiniBand || p.Owns(packet.DLID) || packet.DLID.IsMulticast() ||
		packet.DLID == ib.PermissiveLID && isSMP(packet)
	switch {
	case !addressed:
		p.discard(t, WrongDestination)
	case packet.DestQP == 0 && !isSMP(packet):
		p.discard(t, NoSuchQP)
	case packet.DestQP <= 1 && packet.Opcode.Transport() == wire.UD && p.Manager != nil:
		p.Manager.ReceiveMAD(p, f.finish(t))
	case packet.DestQP > 1 && p.Adapter != nil:
		f.finish(t)
		p.Adapter.Receive(packet)
		f.Packets.Put(packet)
	default:
		p.discard(t, NoSuchQP)
	}
}
