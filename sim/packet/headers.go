package packet

import (
	"encoding/binary"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"

	"github.com/doorbell-rdma/doorbell/sim/internal/wire"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// Address is one end of a packet. On RoCE it has no LID, and its GID is its IP address.
type Address struct {
	LID ib.LID
	GID ib.GID // zero on InfiniBand without a GRH
}

// Headers is what it takes to count a frame. Of a mirrored frame, it describes the original.
type Headers struct {
	Cut      bool        // the frame ends inside its headers, so the later fields are zero
	Control  *MACControl // nil unless it is a MAC control frame, such as a pause
	Sender   [6]byte     // the source MAC, on Ethernet
	From, To Address
	Priority uint8 // the SL, the VLAN's priority, or else the top three bits of the traffic class
	Marked   bool  // a switch has met congestion: ECN's CE, or FECN

	RDMA    bool // the frame holds a whole BTH, which the next fields are from
	Opcode  Opcode
	DestQP  ib.QPN
	PSN     ib.PSN
	Payload int // bytes on the wire, however few were captured

	// These are from the extension headers that the opcode has.
	SrcQP    ib.QPN
	Address  uint64
	Length   uint32
	Syndrome Syndrome
	MAD      []byte // as much as was captured
}

// Headers reads the frame far faster than [Frame.Decode], and allocates only for a MAC control frame.
func (f Frame) Headers() Headers { return scan(f).Headers }

// scanner walks from a frame's first header to its BTH.
type scanner struct {
	Headers
	data    []byte
	overUDP bool
	at      int // where the next header begins
	end     int // of the packet on the wire, by the last header that gave a length
	tunnel  tunnelInfo
}

var be = binary.BigEndian

func scan(f Frame) (s scanner) {
	s.data = f.Data
	for next := f.First; next != gopacket.LayerTypeZero; {
		next = s.header(next)
	}
	return s
}

// take returns the next n bytes, or zeros if the frame ends before them.
func (s *scanner) take(n int) []byte {
	if s.Cut || s.at+n > len(s.data) {
		s.Cut = true
		return make([]byte, n)
	}
	s.at += n
	return s.data[s.at-n : s.at]
}

// header reads one header, and returns the type of the next that matters.
func (s *scanner) header(kind gopacket.LayerType) (next gopacket.LayerType) {
	switch kind {
	case layers.LayerTypeEthernet:
		b := s.take(14)
		s.Sender = [6]byte(b[6:])
		next = afterEtherType(b[12:])
	case layers.LayerTypeLinuxSLL:
		b := s.take(16)
		s.Sender = [6]byte(b[6:])
		next = afterEtherType(b[14:])
	case layers.LayerTypeDot1Q:
		b := s.take(4)
		s.Priority = b[0] >> 5
		next = afterEtherType(b[2:])
	case layers.LayerTypeIPv4:
		next = s.ipv4()
	case layers.LayerTypeIPv6:
		next = s.ipv6()
	case layers.LayerTypeUDP:
		next = s.udp()
	case layers.LayerTypeGRE:
		next = s.gre()
	case LayerTypeMACControl:
		s.Control = parseMACControl(s.data[s.at:])
		s.Cut = s.Control == nil
	case LayerTypeLRH:
		next = s.lrh()
	case LayerTypeGRH:
		if s.global() == nextIsBTH {
			next = LayerTypeBTH
		}
	case LayerTypeBTH:
		s.transport()
	}
	if s.Cut {
		return gopacket.LayerTypeZero
	}
	return next
}

func afterEtherType(b []byte) gopacket.LayerType {
	return layers.EthernetTypeMetadata[be.Uint16(b)].LayerType
}

// trafficClass takes IPv4's TOS, or the same byte of IPv6 or a GRH (RFC 3168, 5).
func (s *scanner) trafficClass(class uint8) {
	const congestionExperienced = 3
	if s.To.LID != 0 { // InfiniBand has its SL and FECN
		return
	}
	s.Marked = class&3 == congestionExperienced
	if s.Priority == 0 {
		s.Priority = class >> 5
	}
}

func (s *scanner) ipv4() gopacket.LayerType {
	const size, fragmented = 20, 0x3fff
	start := s.at
	b := s.take(size)
	if b[0]>>4 != 4 || b[0]&0xf < size/4 {
		return gopacket.LayerTypeZero
	}
	s.take(4*int(b[0]&0xf) - size)
	s.end = start + int(be.Uint16(b[2:]))
	s.From.GID = ib.GID{10: 0xff, 0xff, b[12], b[13], b[14], b[15]}
	s.To.GID = ib.GID{10: 0xff, 0xff, b[16], b[17], b[18], b[19]}
	s.trafficClass(b[1])
	if be.Uint16(b[6:])&fragmented != 0 {
		return gopacket.LayerTypeZero
	}
	return afterIP(layers.IPProtocol(b[9]))
}

// global reads an IPv6 header or a GRH, which are laid out alike, and returns its next header.
func (s *scanner) global() layers.IPProtocol {
	b := s.take(grhSize)
	s.end = s.at + int(be.Uint16(b[4:]))
	s.From.GID, s.To.GID = ib.GID(b[8:]), ib.GID(b[24:])
	s.trafficClass(uint8(be.Uint16(b) >> 4))
	return layers.IPProtocol(b[6])
}

func (s *scanner) ipv6() gopacket.LayerType {
	next := s.global()
	for !s.Cut && (next == layers.IPProtocolIPv6HopByHop || next == layers.IPProtocolIPv6Routing || next == layers.IPProtocolIPv6Destination) {
		b := s.take(8)
		s.take(8 * int(b[1]))
		next = layers.IPProtocol(b[0])
	}
	return afterIP(next)
}

func afterIP(protocol layers.IPProtocol) gopacket.LayerType {
	switch protocol {
	case layers.IPProtocolUDP:
		return layers.LayerTypeUDP
	case layers.IPProtocolGRE:
		return layers.LayerTypeGRE
	}
	return gopacket.LayerTypeZero
}

func (s *scanner) udp() gopacket.LayerType {
	start := s.at
	b := s.take(8)
	port := layers.UDPPort(be.Uint16(b[2:]))
	if port != RoCEv2Port {
		return s.udpTunnel(port)
	}
	s.end, s.overUDP = start+int(be.Uint16(b[4:])), true
	return LayerTypeBTH
}

func (s *scanner) lrh() gopacket.LayerType {
	start := s.at
	b := s.take(lrhSize)
	s.end = start + 4*int(be.Uint16(b[4:])&0x7ff)
	s.To.LID, s.From.LID, s.Priority = ib.LID(be.Uint16(b[2:])), ib.LID(be.Uint16(b[6:])), b[1]>>4
	switch NextHeader(b[1] & 3) {
	case NextBTH:
		return LayerTypeBTH
	case NextGRH:
		return LayerTypeGRH
	}
	return gopacket.LayerTypeZero
}

func (s *scanner) transport() {
	const fecn, low24 = 0x80, 0xffffff
	length := s.end - s.at
	b := s.take(bthSize)
	op := Opcode(b[0])
	payload := op.payloadSize(length, b[1]>>4&3)
	if s.Cut || payload < 0 {
		return
	}
	s.RDMA, s.Opcode, s.Payload = true, op, payload
	s.DestQP, s.PSN = ib.QPN(be.Uint32(b[4:])&low24), ib.PSN(be.Uint32(b[8:])&low24)
	s.Marked = s.Marked || b[4]&fecn != 0
	if !op.Known() {
		return
	}

	// Each extension is taken by itself, so that a cut spares those before it.
	payloadAt := s.at + op.extensionSize()
	traits := wire.Opcode(op)
	if traits.Has(wire.XRCETH) {
		s.take(new(XRCETH).size())
	}
	if traits.Has(wire.DETH) { // on SRD, others may follow it
		b = s.take(new(DETH).size())
		s.SrcQP = ib.QPN(be.Uint32(b[4:]) & low24)
		if !s.Cut && carriesMAD(op, s.DestQP, ib.QKey(be.Uint32(b)), s.overUDP) {
			s.MAD = s.data[s.at:min(s.at+payload, len(s.data))]
		}
	}
	switch {
	case traits.Has(wire.RETH):
		b = s.take(new(RETH).size())
		s.Address, s.Length = be.Uint64(b), be.Uint32(b[12:])
	case traits.Has(wire.AETH):
		s.Syndrome = Syndrome(s.take(new(AETH).size())[0])
	}
	s.take(payloadAt - s.at)
}
