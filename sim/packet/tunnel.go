package packet

import (
	"net/netip"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"
)

// Tunnel is all the headers before a frame that a switch mirrored to an analyser,
// or that an overlay network carries.
type Tunnel struct {
	base
	Kind string     // of the innermost, such as "ERSPAN II"
	From netip.Addr // who wrapped the frame
}

// LayerType returns [LayerTypeTunnel].
func (*Tunnel) LayerType() gopacket.LayerType { return LayerTypeTunnel }

// tunnelInfo is where a scan found the innermost frame.
type tunnelInfo struct {
	kind  string // empty if there is no tunnel
	from  netip.Addr
	start int
	first gopacket.LayerType
}

// Decode makes one layer of the outer headers, since gopacket knows few of them.
func (t tunnelInfo) Decode(data []byte, p gopacket.PacketBuilder) error {
	p.AddLayer(&Tunnel{base{data[:t.start], data[t.start:]}, t.kind, t.from})
	return p.NextDecoder(t.first)
}

// enter forgets the outer headers, and goes on with the frame inside.
func (s *scanner) enter(kind string, first gopacket.LayerType) gopacket.LayerType {
	if s.Cut || first == gopacket.LayerTypeZero {
		return gopacket.LayerTypeZero
	}
	s.tunnel = tunnelInfo{kind, s.From.GID.Addr(), s.at, first}
	s.Headers, s.end = Headers{}, 0
	return first
}

// What GRE carries, besides EtherTypes. The ERSPAN layouts are those of Linux's include/net/erspan.h.
const (
	greERSPAN    = 0x88be
	greERSPANIII = 0x22eb
	greSpectrum  = 0x8949 // NVIDIA's switches; SONiC's Everflow tests give the size of its header
)

func (s *scanner) gre() gopacket.LayerType {
	const checksum, routing, key, sequence = 0x80, 0x40, 0x20, 0x10 // RFC 1701
	b := s.take(4)
	flags, version := b[0], b[1]&7
	if flags&routing != 0 || version != 0 {
		return gopacket.LayerTypeZero
	}
	for _, flag := range []byte{checksum, key, sequence} {
		if flags&flag != 0 {
			s.take(4)
		}
	}
	switch protocol := be.Uint16(b[2:]); {
	case protocol == greERSPAN && flags&sequence == 0:
		return s.enter("ERSPAN I", layers.LayerTypeEthernet)
	case protocol == greERSPAN:
		s.take(8)
		return s.enter("ERSPAN II", layers.LayerTypeEthernet)
	case protocol == greERSPANIII:
		return s.enter("ERSPAN III", s.erspanIII())
	case protocol == greSpectrum:
		s.take(22)
		return s.enter("Spectrum GRE", layers.LayerTypeEthernet)
	}
	return s.enter("GRE", carried(b[2:]))
}

// carried returns what a tunnel's protocol field announces, if a frame can begin with that.
func carried(etherType []byte) gopacket.LayerType {
	switch first := afterEtherType(etherType); first {
	case layers.LayerTypeEthernet, layers.LayerTypeIPv4, layers.LayerTypeIPv6:
		return first
	}
	return gopacket.LayerTypeZero
}

func (s *scanner) erspanIII() gopacket.LayerType {
	const hasSubheader, ethernetFrame, ipPacket = 1, 0, 2
	b := s.take(12)
	if b[11]&hasSubheader != 0 {
		s.take(8)
	}
	switch b[10] >> 2 & 0x1f {
	case ethernetFrame:
		return layers.LayerTypeEthernet
	case ipPacket:
		return firstOfIP(s.data[s.at:])
	}
	return gopacket.LayerTypeZero
}

// firstOfIP returns the layer type of an IP packet of either version.
func firstOfIP(data []byte) gopacket.LayerType {
	if len(data) > 0 && data[0]>>4 == 6 {
		return layers.LayerTypeIPv6
	}
	return layers.LayerTypeIPv4
}

func (s *scanner) udpTunnel(port layers.UDPPort) gopacket.LayerType {
	const vxlan, geneve, tzsp = 4789, 6081, 37008
	switch port {
	case vxlan: // RFC 7348, 5
		s.take(8)
		return s.enter("VXLAN", layers.LayerTypeEthernet)
	case geneve: // RFC 8926, 3.1
		b := s.take(8)
		s.take(4 * int(b[0]&0x3f))
		return s.enter("Geneve", carried(b[2:]))
	case tzsp:
		return s.enter("TZSP", s.tzsp())
	}
	return gopacket.LayerTypeZero
}

// tzsp reads the header of the TaZmen Sniffer Protocol, and its list of tags.
func (s *scanner) tzsp() gopacket.LayerType {
	const version, ethernet, padding, lastTag = 1, 1, 0, 1
	if b := s.take(4); b[0] != version || be.Uint16(b[2:]) != ethernet {
		return gopacket.LayerTypeZero
	}
	for !s.Cut {
		switch s.take(1)[0] {
		case lastTag:
			return layers.LayerTypeEthernet
		case padding:
		default:
			s.take(int(s.take(1)[0]))
		}
	}
	return gopacket.LayerTypeZero
}
