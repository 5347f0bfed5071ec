package fabric

import (
	"github.com/doorbell-rdma/doorbell/sim/internal/wire"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// NoRoute is the entry of a linear forwarding table for a LID that has no port.
const NoRoute ib.Port = 255

// PortSet is a set of a switch's ports, in the 16-port masks of a multicast
// forwarding table.
type PortSet [16]uint16

// Has reports whether port is in the set.
func (s *PortSet) Has(port ib.Port) bool { return s[port/16]>>(port%16)&1 != 0 }

// Add puts port in the set.
func (s *PortSet) Add(port ib.Port) { s[port/16] |= 1 << (port % 16) }

// Switch is the forwarding state of a switch.
type Switch struct {
	Linear    []ib.Port // by DLID
	LinearTop ib.LID
	Multicast []PortSet // by DLID, from the first multicast LID

	// PortStateChange is set when a link comes or goes, until the subnet
	// manager clears it.
	PortStateChange bool
}

// relay forwards a packet that came by p.
func (p *Port) relay(t *transit) {
	s, dlid := p.Node.Switch, t.packet.DLID
	switch {
	case dlid == ib.PermissiveLID || p.Owns(dlid):
		p.deliver(t)
	case dlid.IsMulticast():
		var set PortSet
		if group := int(dlid - ib.MinMulticastLID); group < len(s.Multicast) {
			set = s.Multicast[group]
		}
		set[p.Number/16] &^= 1 << (p.Number % 16)
		p.replicate(t, &set)
	case dlid > s.LinearTop || int(dlid) >= len(s.Linear):
		p.discard(t, Unroutable)
	default:
		if out := p.Node.Port(s.Linear[dlid]); out == nil || out == p {
			p.discard(t, Unroutable)
		} else {
			p.forward(t, out)
		}
	}
}

// replicate forwards a packet to each port of a set. The last one gets the
// original, and with it the credits.
func (p *Port) replicate(t *transit, set *PortSet) {
	f := p.fabric
	var last *Port
	for out := range p.Node.AllPorts {
		if !set.Has(out.Number) {
			continue
		}
		if last != nil {
			twin := f.newTransit(f.Packets.Clone(t.packet))
			twin.crossed = t.crossed
			p.forward(twin, last)
		}
		last = out
	}
	if last == nil {
		f.Packets.Put(f.finish(t)) // a group with no other member is no error
		return
	}
	p.forward(t, last)
}

func (p *Port) forward(t *transit, out *Port) {
	switch {
	case out.Number == 0:
		p.deliver(t)
	case out.enqueue(p.Number, t):
		out.sendNow()
	}
}

// sendNow is wake without the event, where it is known that no adapter is called.
func (p *Port) sendNow() {
	if !p.sender.Pending() && p.freeAt <= p.fabric.Clock.Now() {
		p.transmit()
	} else {
		p.wake()
	}
}

// Forward sends a directed-route SMP on from a switch, by port p.
func (p *Port) Forward(in *Port, packet *wire.Packet) {
	t := p.fabric.newTransit(packet)
	t.crossed = in.Number != 0
	if p.enqueue(in.Number, t) {
		p.sendNow()
	}
}
