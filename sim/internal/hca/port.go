package hca

import (
	"slices"

	"github.com/doorbell-rdma/doorbell/sim/internal/ethernet"
	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/sim/internal/transport"
	"github.com/doorbell-rdma/doorbell/sim/internal/wire"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// Port is the adapter's side of a fabric port.
type Port struct {
	*fabric.Port
	Ethernet *ethernet.Interface // nil on InfiniBand

	adapter *Adapter
	// turns is, for each SL or Ethernet priority, the queue pair that sends next. Those with
	// something to send form a ring, and take one packet each.
	turns [ib.MaxSL + 1]*QP

	Transport transport.Counters
}

// LinkLayer returns what the port is cabled to.
func (p *Port) LinkLayer() ib.LinkLayer { return p.Node.LinkLayer }

// PortChanged implements [fabric.Adapter].
func (p *Port) PortChanged(change fabric.Change) {
	for _, notify := range p.adapter.PortWatchers {
		notify(p.Port, change)
	}
}

// turn is a queue pair's place in a ring of senders.
type turn struct {
	ring           **QP // nil if it is in none
	next, previous *QP
}

// Schedule implements [transport.Card].
func (q *QP) Schedule(sl ib.SL) {
	if q.turn.ring != nil {
		return
	}
	if q.pace.holding() {
		q.acknowledgeMeanwhile()
		return
	}
	if nic := q.port.Ethernet; nic != nil {
		q.pace.sl, sl = sl, nic.Priority(q.TrafficClass())
	}
	ring := &q.port.turns[sl]
	if first := *ring; first == nil {
		q.turn, *ring = turn{ring, q, q}, q
	} else {
		last := first.turn.previous
		q.turn = turn{ring, first, last}
		last.turn.next, first.turn.previous = q, q
	}
	q.port.Ready(sl)
}

func (q *QP) unschedule() {
	t := q.turn
	switch {
	case t.ring == nil:
		return
	case t.next == q:
		*t.ring = nil
	case *t.ring == q:
		*t.ring = t.next
	}
	t.previous.turn.next, t.next.turn.previous = t.next, t.previous
	q.turn = turn{}
}

// Pull implements [fabric.Adapter].
func (p *Port) Pull(sl ib.SL) *wire.Packet {
	for q := p.turns[sl]; q != nil; q = p.turns[sl] {
		q.unschedule()
		if packet := q.Transmit(q.slFor(sl)); packet != nil {
			if ring := &p.turns[sl]; *ring != nil && q.turn.ring != ring {
				p.Ready(sl) // for the others
			}
			q.holdBack(packet)
			return packet
		}
	}
	return nil
}

// NewPacket implements [transport.Card].
func (q *QP) NewPacket(path *transport.Path) *wire.Packet {
	packet := q.port.Node.Fabric.Packets.Get()
	packet.PKey, packet.SL = q.port.PKeys[q.PKeyIndex()], path.SL
	packet.Requester = q.port.Node.Requester(q.Number)
	q.pace.rate = path.Rate
	q.port.address(packet, path)
	return packet
}

// address fills in the headers that carry a packet along a path.
func (p *Port) address(packet *wire.Packet, path *transport.Path) {
	if path.Global {
		packet.Global, packet.DGID = true, path.DGID
		packet.TrafficClass, packet.FlowLabel, packet.HopLimit = path.TrafficClass, path.FlowLabel, path.HopLimit
	}
	if p.Ethernet != nil {
		p.Ethernet.Address(packet, path.SGIDIndex, path.DMAC, path.UDPPort)
		ethernet.Capable(packet)
		return
	}
	packet.DLID, packet.SLID = path.DLID, p.LID|ib.LID(path.SourceBits)&p.pathBits()
	if path.Global {
		packet.SGID = p.GID(int(path.SGIDIndex))
	}
}

func (p *Port) pathBits() ib.LID { return 1<<p.LMC - 1 }

// hasGID reports whether a unicast GID is the port's. The default prefix stays
// valid in a subnet that has another.
func (p *Port) hasGID(gid ib.GID) bool {
	return (gid.Prefix() == p.GIDPrefix || gid.Prefix() == ib.DefaultPrefix) && gid.GUID() != 0 && slices.Contains(p.GUIDs[:], gid.GUID())
}

// isDestination reports whether a unicast packet's global header names the port.
func (p *Port) isDestination(packet *wire.Packet) bool {
	if p.Ethernet == nil {
		return p.hasGID(packet.DGID)
	}
	_, ours := p.Ethernet.GIDIndex(packet)
	return ours
}

// Receive implements [fabric.Adapter].
func (p *Port) Receive(packet *wire.Packet) {
	if packet.IsMulticast() {
		p.receiveMulticast(packet)
		return
	}
	switch q := p.adapter.QP(packet.DestQP); {
	case !packet.Global && p.NeedsGRH:
		p.Drop(packet, fabric.MissingGRH)
	case packet.Global && !p.isDestination(packet):
		p.Drop(packet, fabric.WrongDestination)
	case packet.Opcode == wire.CNP:
		p.congested(q)
	case q == nil || q.port != p:
		p.Drop(packet, fabric.NoSuchQP)
	default:
		q.admit(packet)
	}
}

func (q *QP) admit(packet *wire.Packet) {
	if packet.PKey.Matches(q.port.PKeys[q.PKeyIndex()]) {
		q.noteMark(packet)
		q.Receive(packet)
	} else {
		q.port.Drop(packet, fabric.BadPKey)
	}
}

// receiveMulticast gives each attached queue pair a copy. Having none is no
// loss: a port also sees what it sends itself.
func (p *Port) receiveMulticast(packet *wire.Packet) {
	if !packet.Global || packet.DestQP != ib.MulticastQPN {
		p.Drop(packet, fabric.NoSuchQP)
		return
	}
	fromHere := p.hasGID(packet.SGID) || p.Ethernet != nil && packet.SrcMAC == p.Ethernet.MAC
	for _, q := range p.adapter.groups[packet.DGID] {
		if own := fromHere && packet.SrcQP == q.Number; q.port == p && (!own || !q.config.BlockLoopback) {
			q.admit(packet)
		}
	}
}

// Attach has the queue pair receive what is sent to a multicast group.
func (q *QP) Attach(group ib.GID) error {
	a := q.adapter
	attached := a.groups[group]
	switch {
	case slices.Contains(attached, q):
		return nil
	case len(attached) >= MaxQPsPerGroup || len(attached) == 0 && len(a.groups) >= MaxGroups:
		return LimitExceeded
	case a.groups == nil:
		a.groups = map[ib.GID][]*QP{}
	}
	a.groups[group] = append(attached, q)
	return nil
}

// Detach undoes Attach.
func (q *QP) Detach(group ib.GID) {
	groups := q.adapter.groups
	if rest := slices.DeleteFunc(groups[group], func(other *QP) bool { return other == q }); len(rest) > 0 {
		groups[group] = rest
	} else {
		delete(groups, group)
	}
}
