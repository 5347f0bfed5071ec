package transport

import (
	"encoding/binary"

	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/sim/internal/wire"
)

// routeHeaderSize is the room at the start of every datagram's receive, used
// or not.
const routeHeaderSize = 40

func (q *QP) receiveDatagram(p *wire.Packet) {
	switch op := p.Opcode.Operation(); {
	case op != wire.SendOnly && op != wire.SendOnlyImmediate:
		q.card.Drop(p, fabric.WrongTransport)
		return
	case p.QKey != q.attrs.QKey:
		q.card.Drop(p, fabric.BadQKey)
		return
	case !q.needReceive(p):
		return
	}
	v := accepted
	if p.Global && q.receive.Length >= uint64(routeHeaderSize+len(p.Payload)) {
		header := q.pool.routeHeader[:]
		encodeRouteHeader(header, p)
		if !q.transfer(q.receive.Segments, 0, LocalWrite, header, true) {
			v = unplaceable
		}
	}
	q.placed = routeHeaderSize
	if v == accepted {
		v = q.executeSend(p)
	}
	if v != accepted {
		q.refuse(v, p.PSN)
	}
}

// encodeRouteHeader writes a packet's GRH (IBA vol. 1, 8.3), or its IP header.
func encodeRouteHeader(b []byte, p *wire.Packet) {
	const version, nextIsBTH, bthAndICRC, udpSize = 6, 0x1b, 12 + 4, 8
	next, length := uint8(nextIsBTH), bthAndICRC+p.Opcode.ExtensionSize()+len(p.Payload)+p.Pad()
	if p.Framing == wire.RoCEv2 {
		next, length = protocolUDP, length+udpSize
	}
	binary.BigEndian.PutUint32(b, version<<28|uint32(p.TrafficClass)<<20|p.FlowLabel)
	binary.BigEndian.PutUint16(b[4:], uint16(length))
	b[6], b[7] = next, p.HopLimit
	copy(b[8:], p.SGID[:])
	copy(b[24:], p.DGID[:])
	if p.Framing == wire.RoCEv2 && p.DGID.Addr().Is4() {
		encodeIPv4(b, p, length)
	}
}

const protocolUDP = 17

// encodeIPv4 puts an IPv4 header into the last 20 bytes. The first 20 are
// undefined, and are made as misleading as they can be: they start as IPv6 does.
func encodeIPv4(b []byte, p *wire.Packet, payload int) {
	const size, versionAndWords, dontFragment = 20, 0x45, 0x40
	copy(b, "\x60\x0b\xad\x00\xde\xad\x11\x40 undefined  ")
	ip := b[routeHeaderSize-size:]
	clear(ip)
	ip[0], ip[1], ip[6], ip[8], ip[9] = versionAndWords, p.TrafficClass, dontFragment, p.HopLimit, protocolUDP
	binary.BigEndian.PutUint16(ip[2:], uint16(size+payload))
	copy(ip[12:], p.SGID[12:])
	copy(ip[16:], p.DGID[12:])
	var sum uint32
	for i := 0; i < size; i += 2 {
		sum += uint32(binary.BigEndian.Uint16(ip[i:]))
	}
	sum = sum>>16 + sum&0xffff
	binary.BigEndian.PutUint16(ip[10:], ^uint16(sum+sum>>16))
}
