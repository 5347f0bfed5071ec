package efacard

import (
	"encoding/binary"

	"github.com/doorbell-rdma/doorbell/sim/internal/ethernet"
	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/sim/internal/transport"
	"github.com/doorbell-rdma/doorbell/sim/internal/wire"
	"github.com/doorbell-rdma/doorbell/uverbs/abi/efaio"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// The made-up wire format is RoCE v2's, between link-local addresses, with
// opcodes from the range that InfiniBand leaves to manufacturers.

const (
	packetPayload = wire.MaxPayload
	// frameMTU is that of EC2's jumbo frames.
	frameMTU = 9001
)

func packetsFor(length uint64) int { return max(1, int((length+packetPayload-1)/packetPayload)) }

// header is what a packet needs beyond RoCE's fields. It travels in those of
// operations that EFA lacks, and no capture shows it.
type header struct {
	number uint64
	oldest uint64       // the sender is done with all lower numbers
	offset uint64       // of the payload in its message, whose length is the packet's DMALength
	status efaio.Status // in an answer
}

func (h header) put(p *wire.Packet) {
	p.PSN, p.Compare, p.SwapAdd, p.Original = ib.PSN(0).Add(int(h.number)), h.number, h.oldest, h.offset
	p.InvalidateKey, p.Syndrome = uint32(h.status), syndromeOf(h.status)
}

// syndromeOf returns the nearest of InfiniBand's, for the reader of a capture.
func syndromeOf(status efaio.Status) uint8 {
	const ack, invalidRequest, remoteAccess, remoteOperation = 0x1f, 0x61, 0x62, 0x63
	const rnr = 0x27 // with the timer that is nearest to shortestRNRWait
	switch status {
	case efaio.StatusOK:
		return ack
	case efaio.StatusRNR:
		return rnr
	case efaio.StatusBadAddress:
		return remoteAccess
	case efaio.StatusUnknownPeer:
		return remoteOperation
	}
	return invalidRequest
}

func headerOf(p *wire.Packet) header {
	return header{p.Compare, p.SwapAdd, p.Original, efaio.Status(p.InvalidateKey)}
}

// plugIn makes the port's GID from its MAC address (RFC 4291, appendix A), as an EFA's is.
func (c *Card) plugIn() {
	nic := ethernet.Of(c.port)
	nic.SetMTU(frameMTU)
	m := nic.MAC
	c.port.GUIDs[0] = ib.GUID(binary.BigEndian.Uint64([]byte{m[0] ^ 2, m[1], m[2], 0xff, 0xfe, m[3], m[4], m[5]}))
	c.port.Adapter = port{c}
}

func macOf(g ib.GID) wire.MAC { return wire.MAC{g[8] ^ 2, g[9], g[10], g[13], g[14], g[15]} }

// newPacket draws a source port for each SRD packet, which sprays them over a network's paths.
func (c *Card) newPacket(to ib.GID, opcode wire.Opcode) *wire.Packet {
	const firstSourcePort, hopLimit = 0xc000, 64
	p, own := c.Node.Fabric.Packets.Get(), c.port.GID(0)
	p.Framing, p.Global, p.HopLimit, p.SrcPort = wire.RoCEv2, true, hopLimit, firstSourcePort
	p.SGID, p.DGID, p.SrcMAC, p.DstMAC = own, to, macOf(own), macOf(to)
	p.Opcode, p.PKey = opcode, ib.DefaultPKey
	if opcode.Transport() == wire.SRD {
		p.SrcPort |= uint16(c.rand.Uint32())
	}
	return p
}

func (c *Card) schedule(f *flight) {
	c.due.push(&f.ofCard, f)
	c.port.Ready(0)
}

// port is the card as a [fabric.Adapter].
type port struct{ *Card }

// PortChanged tells nobody: an EFA's port is always active.
func (port) PortChanged(fabric.Change) {}

// Pull lets requests and the responses to reads take turns.
func (c port) Pull(ib.SL) *wire.Packet {
	c.responseFirst = !c.responseFirst
	for {
		if waiting := c.responses.waiting(); len(waiting) > 0 && (c.responseFirst || c.due.length == 0) {
			p := waiting[0]
			c.responses.drop(1)
			return c.sent(p)
		}
		f := c.due.front()
		if f == nil {
			return nil
		}
		if p := c.transmit(f); p != nil {
			return c.sent(p)
		}
	}
}

func (c *Card) sent(p *wire.Packet) *wire.Packet {
	c.Counters.txPackets++
	c.Counters.txBytes += uint64(len(p.Payload))
	return p
}

// transmit builds a flight's packet, or fails its request.
func (c *Card) transmit(f *flight) *wire.Packet {
	f.ofCard.leave()
	r, offset := f.request, uint64(f.index)*packetPayload
	q, to := r.qp, r.peer
	p := c.newPacket(to.gid, wire.Opcode(q.Service)|r.operation(f.index))
	p.DestQP, p.SrcQP, p.QKey = wire.DataQP(ib.QPN(r.QPN)), wire.DataQP(q.Number), ib.QKey(r.QKey)
	p.Requester = c.Node.Requester(p.SrcQP)
	p.MSN, p.DMALength, p.VA, p.RKey, p.Immediate, p.Solicited = r.number, uint32(r.length), r.Remote.Addr, r.Remote.Key, r.Imm, q.Unsolicited
	header{number: f.number, oldest: to.oldest(), offset: offset}.put(p)
	if r.IsInline {
		copy(p.Resize(int(r.length)), r.Inline())
	} else if r.Op != efaio.OpRead && !q.transfer(r.Buffers(), offset, p.Resize(int(min(r.length-offset, packetPayload))), 0, requester) {
		c.Node.Fabric.Packets.Put(p)
		r.failLocally(efaio.StatusInvalidLKey)
		to.pump()
		return nil
	}
	if f.sends++; f.sends > 1 {
		c.Counters.retransmittedPackets++
		c.Counters.retransmittedBytes += uint64(len(p.Payload))
	}
	f.sentAt = c.clock.Now()
	if q.Service == transport.UD {
		c.retire(f).landed(efaio.StatusOK)
	}
	return p
}

// operation returns the opcode of one of the request's packets. Each stands by itself.
func (r *request) operation(index int) wire.Opcode {
	switch {
	case r.Op == efaio.OpRead:
		return wire.ReadRequest
	case r.Op == efaio.OpSend && r.HasImm:
		return wire.SendOnlyImmediate
	case r.Op == efaio.OpSend:
		return wire.SendOnly
	case r.HasImm && index == r.packets()-1:
		return wire.WriteOnlyImmediate
	}
	return wire.WriteOnly
}

// Receive takes a packet.
func (c port) Receive(p *wire.Packet) {
	c.Counters.rxPackets++
	c.Counters.rxBytes += uint64(len(p.Payload))
	switch {
	case !c.working():
	case p.DGID != c.port.GID(0):
		c.drop(p, fabric.WrongDestination)
	case p.Opcode.Transport() == wire.UD && p.Opcode.Has(wire.Send) && p.DMALength >= uint32(len(p.Payload)):
		c.serve(c.senderOf(p), p)
	case p.Opcode.Transport() != wire.SRD:
		c.drop(p, fabric.WrongTransport)
	case !p.Opcode.Has(wire.Response):
		c.respond(p)
	case c.peers[p.SGID] != nil:
		c.peers[p.SGID].answer(headerOf(p).number, headerOf(p).status, p.Payload)
	}
}

func (c *Card) drop(p *wire.Packet, reason fabric.Reason) {
	c.Counters.rxDrops++
	c.port.Drop(p, reason)
}
