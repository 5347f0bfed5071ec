package packet

import (
	"encoding/binary"
	"fmt"

	"github.com/google/gopacket"

	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

const (
	lrhSize  = 8
	grhSize  = 40
	icrcSize = 4
	vcrcSize = 2

	nextIsBTH = 0x1b // a GRH's next header
)

// NextHeader says what follows an LRH.
type NextHeader uint8

// The next headers of InfiniBand transport packets. The other two are raw.
const (
	NextBTH NextHeader = 2
	NextGRH NextHeader = 3
)

// LRH is the Local Route Header (7.7), and the CRC that ends its packet.
type LRH struct {
	base
	VL         ib.VL
	Version    uint8
	SL         ib.SL
	Next       NextHeader
	DLID, SLID ib.LID
	Words      uint16 // the packet's length from here through the ICRC
	VCRC       uint16
}

// LayerType returns [LayerTypeLRH].
func (*LRH) LayerType() gopacket.LayerType { return LayerTypeLRH }

func (*LRH) size() int { return lrhSize }

func (h *LRH) walk(c *codec) {
	number(c, "VL", 4, inDecimal, &h.VL)
	number(c, "LinkVersion", 4, inDecimal, &h.Version)
	number(c, "SL", 4, inDecimal, &h.SL)
	c.reserved(2)
	number(c, "NextHeader", 2, inDecimal, &h.Next)
	number(c, "DLID", 16, inDecimal, &h.DLID)
	c.reserved(5)
	number(c, "PacketWords", 11, inDecimal, &h.Words)
	number(c, "SLID", 16, inDecimal, &h.SLID)
}

// SerializeTo puts the header before what b holds, and the VCRC after it. With
// ComputeChecksums it also fills in the ICRC.
func (h *LRH) SerializeTo(b gopacket.SerializeBuffer, opts gopacket.SerializeOptions) error {
	if opts.FixLengths {
		h.Words = uint16(min((lrhSize+len(b.Bytes()))/4, 0xffff))
	}
	if err := prepend(h, b); err != nil {
		return err
	}
	if packet := b.Bytes(); opts.ComputeChecksums {
		seal(packet, localMask(packet))
		h.VCRC = vcrc(packet)
	}
	tail, err := b.AppendBytes(vcrcSize)
	if err == nil {
		binary.BigEndian.PutUint16(tail, h.VCRC)
	}
	return err
}

func decodeLRH(data []byte, p gopacket.PacketBuilder) error {
	h := &LRH{}
	if err := read(h, data, p); err != nil {
		return err
	}
	end := 4 * int(h.Words)
	switch {
	case end < lrhSize:
		return fmt.Errorf("the LRH gives a packet length of %d bytes", end)
	case end > len(data):
		p.SetTruncated()
	default:
		h.payload = data[lrhSize:end]
		if len(data) >= end+vcrcSize {
			h.VCRC = binary.BigEndian.Uint16(data[end:])
		}
	}
	next := gopacket.DecodePayload
	switch h.Next {
	case NextBTH:
		next = gopacket.DecodeFunc(decodeBTH)
	case NextGRH:
		next = gopacket.DecodeFunc(decodeGRH)
	}
	return p.NextDecoder(next)
}

// GRH is the Global Route Header (8.3). Its version and next header are fixed.
type GRH struct {
	base
	TrafficClass uint8
	FlowLabel    uint32
	Length       uint16 // of what follows, through the ICRC
	HopLimit     uint8
	SGID, DGID   ib.GID

	version, next uint8
}

// LayerType returns [LayerTypeGRH].
func (*GRH) LayerType() gopacket.LayerType { return LayerTypeGRH }

func (*GRH) size() int { return grhSize }

func (h *GRH) walk(c *codec) {
	number(c, "IPVersion", 4, inDecimal, &h.version)
	number(c, "TrafficClass", 8, inDecimal, &h.TrafficClass)
	number(c, "FlowLabel", 20, inHex, &h.FlowLabel)
	number(c, "PayloadLength", 16, inDecimal, &h.Length)
	number(c, "NextHeader", 8, inHex, &h.next)
	number(c, "HopLimit", 8, inDecimal, &h.HopLimit)
	c.gid("SGID", &h.SGID)
	c.gid("DGID", &h.DGID)
}

// SerializeTo puts the header before what b holds. With ComputeChecksums it
// fills in the ICRC.
func (h *GRH) SerializeTo(b gopacket.SerializeBuffer, opts gopacket.SerializeOptions) error {
	h.version, h.next = 6, nextIsBTH
	if opts.FixLengths {
		h.Length = uint16(len(b.Bytes()))
	}
	err := prepend(h, b)
	if err == nil && opts.ComputeChecksums {
		seal(b.Bytes(), globalMask)
	}
	return err
}

func decodeGRH(data []byte, p gopacket.PacketBuilder) error {
	h := &GRH{}
	if err := read(h, data, p); err != nil {
		return err
	}
	if int(h.Length) > len(h.payload) {
		p.SetTruncated()
	} else {
		h.payload = h.payload[:h.Length]
	}
	if h.next != nextIsBTH {
		return p.NextDecoder(gopacket.DecodePayload)
	}
	return p.NextDecoder(gopacket.DecodeFunc(decodeBTH))
}
