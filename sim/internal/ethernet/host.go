package ethernet

import (
	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/sim/internal/wire"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// uncounted is how many of a frame's bytes the port counters leave out, as on InfiniBand.
const uncounted = 2

// Priority returns the queue for packets of a traffic class.
func (i *Interface) Priority(trafficClass uint8) ib.SL {
	return ib.SL(i.network.Priority(trafficClass))
}

// Ready implements [fabric.Carrier]. On Ethernet an adapter sorts its packets by priority, and not by SL.
func (p *port) Ready(priority ib.SL) {
	p.ready |= 1 << priority
	p.wake()
}

// Send implements [fabric.Carrier].
func (p *port) Send(packet *wire.Packet) {
	switch f := p.network.newFrame(packet, p.network.Priority(packet.TrafficClass)); {
	case packet.DstMAC == packet.SrcMAC:
		p.Loop(f.finish())
	case !p.up:
		p.discard(f, fabric.LinkDown)
	default:
		p.enqueue(f)
	}
}

// launch does what an adapter does with its own frames.
func (p *port) launch(f *frame) {
	n, packet := p.network, f.packet
	var refusal fabric.Reason
	switch {
	case !p.up:
		p.freeAt = n.clock.Now() + discardTime
		p.discard(f, fabric.LinkDown)
		return
	case packet.SGID.IsZero():
		refusal = fabric.NoSourceGID
	case packet.DstMAC == packet.SrcMAC:
		p.occupy(f.size, n.clock.Now())
		p.Loop(f.finish())
		return
	case len(packet.Payload) > p.MTU.Bytes():
		refusal = fabric.ExceedsMTU
	case isGroup(packet.DstMAC):
		p.Counters.XmitMulticast++
		p.Loop(n.fabric.Packets.Clone(packet))
	}
	if refusal != 0 {
		p.occupy(f.size, n.clock.Now())
		p.discard(f, refusal)
		return
	}
	p.Counters.XmitPackets++
	p.Counters.XmitBytes += uint64(f.size - uncounted)
	if packet.DestQP > 1 {
		p.Traffic.Sent += uint64(f.size - uncounted)
	}
	f.flow = n.hash(packet)
	f.markable = packet.Framing == wire.RoCEv2 && packet.TrafficClass&ecnMask != 0 && !Marked(packet)
	f.address(p.station)
	p.send(f)
}

// deliver hands a frame to the host.
func (p *port) deliver(f *frame) {
	p.Counters.RcvPackets++
	p.Counters.RcvBytes += uint64(f.size - uncounted)
	if f.packet.DestQP > 1 {
		p.Traffic.Received += uint64(f.size - uncounted)
	}
	if isGroup(f.packet.DstMAC) {
		p.Counters.RcvMulticast++
	}
	p.Deliver(f.finish())
}
