package mads

import (
	"encoding/binary"
	"syscall"

	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/sim/internal/wire"
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// directed views the routing fields of a directed-route SMP (IBA vol. 1, 14.2.2).
type directed []byte

const (
	hopPointerAt  = 6
	hopCountAt    = 7
	drSLIDAt      = 32
	drDLIDAt      = 34
	initialPathAt = 128
	returnPathAt  = 192
)

func (d directed) returning() bool     { return d[4]&0x80 != 0 }
func (d directed) lidAt(at int) ib.LID { return ib.LID(binary.BigEndian.Uint16(d[at:])) }
func (d directed) valid() bool {
	return d[hopCountAt] <= mad.MaxHops && d[hopPointerAt] <= d[hopCountAt]+1
}

// legs returns the LIDs at the two ends of the journey, in the direction of
// travel. One that is not permissive is reached by a leg routed by LID.
func (d directed) legs() (origin, destination ib.LID) {
	if d.returning() {
		return d.lidAt(drDLIDAt), d.lidAt(drSLIDAt)
	}
	return d.lidAt(drSLIDAt), d.lidAt(drDLIDAt)
}

// progress returns how many nodes of the directed part have dealt with the
// packet, and how many hops that part has.
func (d directed) progress() (done, hops uint8) {
	if d.returning() {
		return d[hopCountAt] + 1 - d[hopPointerAt], d[hopCountAt]
	}
	return d[hopPointerAt], d[hopCountAt]
}

// step moves the hop pointer on, and returns the port that it then names.
func (d directed) step() ib.Port {
	if d.returning() {
		d[hopPointerAt]--
		return ib.Port(d[returnPathAt+int(d[hopPointerAt]&mad.MaxHops)])
	}
	d[hopPointerAt]++
	return ib.Port(d[initialPathAt+int(d[hopPointerAt]&mad.MaxHops)])
}

// startRoute sends a directed-route SMP that was made on this port.
func (p *Port) startRoute(packet *wire.Packet) error {
	d := directed(packet.Payload)
	if !d.valid() {
		return syscall.EINVAL
	}
	origin, _ := d.legs()
	done, hops := d.progress()
	switch {
	case origin != ib.PermissiveLID && packet.DLID != ib.PermissiveLID:
		p.End.Send(packet)
		return nil
	case done < hops && p.End.Node.Switch == nil:
		if done != 0 || d.step() != p.End.Number {
			return syscall.EINVAL
		}
		packet.DLID, packet.SLID = ib.PermissiveLID, ib.PermissiveLID
		p.End.Send(packet)
		return nil
	}
	packet.DLID, packet.SLID = ib.PermissiveLID, ib.PermissiveLID
	p.End.Loop(packet)
	return nil
}

// followRoute reports whether a directed-route SMP has arrived. If not, it has
// sent it on or dropped it.
func (p *Port) followRoute(in *fabric.Port, packet *wire.Packet) bool {
	d, node := directed(packet.Payload), p.End.Node
	if !d.valid() {
		p.discard(in, packet, fabric.BadDirectedRoute)
		return false
	}
	done, hops := d.progress()
	if done > hops {
		return true
	}
	if done > 0 && !d.returning() {
		d[returnPathAt+int(done)] = byte(in.Number)
	}
	next := d.step()
	_, destination := d.legs()
	switch {
	case done == hops && (destination == ib.PermissiveLID || p.End.Owns(destination)):
		return true
	case node.Switch == nil, done < hops && (next == 0 || node.Port(next) == nil):
		p.discard(in, packet, fabric.BadDirectedRoute)
	case done == hops:
		packet.DLID, packet.SLID = destination, p.End.LID
		p.End.Send(packet)
	default:
		packet.DLID, packet.SLID = ib.PermissiveLID, ib.PermissiveLID
		node.Port(next).Forward(in, packet)
	}
	return false
}
