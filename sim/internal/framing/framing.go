// Package framing turns the simulator's packets into the bytes that a link would carry.
package framing

import (
	"cmp"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"

	"github.com/doorbell-rdma/doorbell/sim/internal/wire"
	"github.com/doorbell-rdma/doorbell/sim/packet"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

type stack = []gopacket.SerializableLayer

// Frame returns p on the wire. Like the wire, it keeps only the low bits of a
// value that is too wide for its field.
func Frame(p *wire.Packet) packet.Frame {
	frame, err := packet.Serialize(layersOf(p)...)
	if err != nil {
		panic("framing: " + err.Error())
	}
	if p.Corrupt {
		// Change the last byte that the ICRC covers. Ethernet's padding may follow it.
		trailer := 4
		if p.Framing == wire.InfiniBand {
			trailer += 2
		} else {
			trailer += len(frame.Data) - (p.Size() - ethernetFCS)
		}
		frame.Data[len(frame.Data)-trailer-1] ^= 1
	}
	return frame
}

const (
	ethernetFCS = 4 // which captures leave out
	low20       = 1<<20 - 1
	low24       = 1<<24 - 1
)

func layersOf(p *wire.Packet) stack {
	if p.Framing != wire.PFC {
		return append(route(p), transport(p)...)
	}
	pause := &packet.MACControl{Opcode: packet.PFC, Enabled: p.PauseNamed}
	for priority := range pause.Quanta {
		pause.Quanta[priority] = wire.LongestPause * uint16(p.Paused>>priority&1)
	}
	neighbour := []byte{0x01, 0x80, 0xc2, 0, 0, 1} // which no switch forwards
	return stack{&layers.Ethernet{DstMAC: neighbour, SrcMAC: p.SrcMAC[:], EthernetType: packet.MACControlEtherType}, pause}
}

func route(p *wire.Packet) stack {
	grh := &packet.GRH{TrafficClass: p.TrafficClass, FlowLabel: p.FlowLabel & low20, HopLimit: p.HopLimit, SGID: p.SGID, DGID: p.DGID}
	switch p.Framing {
	case wire.RoCEv1:
		return append(ethernet(p, packet.RoCEv1EtherType), grh)
	case wire.RoCEv2:
		return append(ip(p), &layers.UDP{SrcPort: layers.UDPPort(cmp.Or(p.SrcPort, 0xc000)), DstPort: packet.RoCEv2Port})
	}
	lrh := &packet.LRH{VL: p.VL & ib.ManagementVL, SL: p.SL & ib.MaxSL, Next: packet.NextBTH, DLID: p.DLID, SLID: p.SLID}
	if !p.Global {
		return stack{lrh}
	}
	lrh.Next = packet.NextGRH
	return stack{lrh, grh}
}

func ethernet(p *wire.Packet, next layers.EthernetType) stack {
	header := &layers.Ethernet{DstMAC: p.DstMAC[:], SrcMAC: p.SrcMAC[:], EthernetType: next}
	if p.VLAN == 0 {
		return stack{header}
	}
	header.EthernetType = layers.EthernetTypeDot1Q
	return stack{header, &layers.Dot1Q{Priority: uint8(p.SL) & 7, VLANIdentifier: p.VLAN & 0xfff, Type: next}}
}

func ip(p *wire.Packet) stack {
	if p.DGID.Addr().Is4() {
		return append(ethernet(p, layers.EthernetTypeIPv4), &layers.IPv4{
			Version: 4, TOS: p.TrafficClass, Flags: layers.IPv4DontFragment, TTL: p.HopLimit,
			Protocol: layers.IPProtocolUDP, SrcIP: p.SGID[12:], DstIP: p.DGID[12:],
		})
	}
	return append(ethernet(p, layers.EthernetTypeIPv6), &layers.IPv6{
		Version: 6, TrafficClass: p.TrafficClass, FlowLabel: p.FlowLabel & low20, HopLimit: p.HopLimit,
		NextHeader: layers.IPProtocolUDP, SrcIP: p.SGID[:], DstIP: p.DGID[:],
	})
}

func transport(p *wire.Packet) stack {
	all := stack{&packet.BTH{
		Opcode: packet.Opcode(p.Opcode), Solicited: p.Solicited, MigReq: p.MigReq, AckReq: p.AckReq, BECN: p.Opcode == wire.CNP,
		PKey: p.PKey, DestQP: p.DestQP & low24, PSN: p.PSN & low24,
	}}
	if p.Opcode.Has(wire.DETH) {
		all = append(all, &packet.DETH{QKey: p.QKey, SrcQP: p.SrcQP & low24})
	}
	if p.Opcode.Has(wire.XRCETH) {
		all = append(all, &packet.XRCETH{SRQ: p.SRQ & low24})
	}
	if p.Opcode.Has(wire.RETH) {
		all = append(all, &packet.RETH{Address: p.VA, RKey: p.RKey, Length: p.DMALength})
	}
	if p.Opcode.Has(wire.AtomicETH) {
		all = append(all, &packet.AtomicETH{Address: p.VA, RKey: p.RKey, SwapAdd: p.SwapAdd, Compare: p.Compare})
	}
	if p.Opcode.Has(wire.AETH) {
		all = append(all, &packet.AETH{Syndrome: packet.Syndrome(p.Syndrome), MSN: p.MSN & low24})
	}
	if p.Opcode.Has(wire.AtomicAckETH) {
		all = append(all, &packet.AtomicAckETH{Original: p.Original})
	}
	if p.Opcode.Has(wire.ImmDt) {
		all = append(all, &packet.ImmDt{Data: p.Immediate})
	}
	if p.Opcode.Has(wire.IETH) {
		all = append(all, &packet.IETH{RKey: p.InvalidateKey})
	}
	return append(all, gopacket.Payload(p.Payload))
}
