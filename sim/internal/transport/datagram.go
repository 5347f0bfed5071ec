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
		if encodeRouteHeader(header, p); !q.transfer(q.receive.Segments, 0, LocalWrite, header, true) {
			v = unplaceable
		}
	}
	if q.placed = routeHeaderSize; v == accepted {
		v = q.executeSend(p)
	}
	if v != accepted {
		q.refuse(v, p.PSN)
	}
}

// encodeRouteHeader writes a packet's GRH (IBA vol. 1, 8.3).
func encodeRouteHeader(b []byte, p *wire.Packet) {
	const version, nextIsBTH, bthAndICRC = 6, 0x1b, 12 + 4
	binary.BigEndian.PutUint32(b, version<<28|uint32(p.TrafficClass)<<20|p.FlowLabel)
	binary.BigEndian.PutUint16(b[4:], uint16(bthAndICRC+p.Opcode.ExtensionSize()+len(p.Payload)+p.Pad()))
	b[6], b[7] = nextIsBTH, p.HopLimit
	copy(b[8:], p.SGID[:])
	copy(b[24:], p.DGID[:])
}
