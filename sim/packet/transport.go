package packet

import (
	"encoding/binary"
	"fmt"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"

	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

const bthSize = 12

// BTH is the Base Transport Header (9.2), and the pad and CRC that follow its payload.
type BTH struct {
	base
	Opcode     Opcode
	Solicited  bool
	MigReq     bool
	Pad        uint8 // bytes that fill the payload's last word
	Version    uint8
	PKey       ib.PKey
	FECN, BECN bool // congestion met on the way out, and on the way back
	DestQP     ib.QPN
	AckReq     bool
	PSN        ib.PSN
	ICRC       uint32
}

// LayerType returns [LayerTypeBTH].
func (*BTH) LayerType() gopacket.LayerType { return LayerTypeBTH }

func (*BTH) size() int { return bthSize }

func (h *BTH) walk(c *codec) {
	number(c, "Opcode", 8, byName, &h.Opcode)
	c.flag("Solicited", &h.Solicited)
	c.flag("MigReq", &h.MigReq)
	number(c, "PadCount", 2, inDecimal, &h.Pad)
	number(c, "Version", 4, inDecimal, &h.Version)
	number(c, "PKey", 16, byName, &h.PKey)
	c.flag("FECN", &h.FECN)
	c.flag("BECN", &h.BECN)
	c.reserved(6)
	number(c, "DestQP", 24, asQPN, &h.DestQP)
	c.flag("AckReq", &h.AckReq)
	c.reserved(7)
	number(c, "PSN", 24, inDecimal, &h.PSN)
}

// SerializeTo puts the header before what b holds, and the pad and h.ICRC after
// it. The true ICRC depends on the outer headers: see [Serialize].
func (h *BTH) SerializeTo(b gopacket.SerializeBuffer, opts gopacket.SerializeOptions) error {
	if opts.FixLengths {
		h.Pad = uint8(-len(b.Bytes()) & 3)
	}
	tail, err := b.AppendBytes(int(h.Pad) + icrcSize)
	if err != nil {
		return err
	}
	clear(tail)
	binary.BigEndian.PutUint32(tail[h.Pad:], h.ICRC)
	return prepend(h, b)
}

func decodeBTH(data []byte, p gopacket.PacketBuilder) error {
	outer, known := p.(gopacket.Packet)
	var udp *layers.UDP
	if known {
		udp, _ = outer.TransportLayer().(*layers.UDP)
	}
	if udp != nil && udp.DstPort != RoCEv2Port { // gopacket also goes by UDP's source port
		return gopacket.DecodePayload.Decode(data, p)
	}
	h := &BTH{}
	if err := read(h, data, p); err != nil {
		return err
	}
	// A packet that was cut short has lost its pad and ICRC.
	if !known || !outer.Metadata().Truncated {
		trailer := int(h.Pad) + icrcSize
		if len(h.payload) < trailer {
			p.SetTruncated()
			return fmt.Errorf("the packet ends inside its ICRC: %d of %d bytes follow the BTH", len(h.payload), trailer)
		}
		h.ICRC = binary.BigEndian.Uint32(data[len(data)-icrcSize:])
		h.payload = h.payload[:len(h.payload)-trailer]
	}

	rest := h.payload
	for _, extension := range h.Opcode.extensions() {
		if err := read(extension, rest, p); err != nil {
			return err
		}
		if deth, ok := extension.(*DETH); ok && carriesMAD(h.Opcode, h.DestQP, deth.QKey, udp != nil) {
			return p.NextDecoder(gopacket.DecodeFunc(decodeMAD))
		}
		rest = extension.LayerPayload()
	}
	return p.NextDecoder(gopacket.DecodePayload)
}

// carriesMAD also goes by the Q_Key over UDP, where QPs 0 and 1 may be an EFA's ordinary ones.
func carriesMAD(op Opcode, to ib.QPN, key ib.QKey, overUDP bool) bool {
	return op == UD|SendOnly && to <= 1 && (!overUDP || key == ib.GSIQKey)
}

// MAD is a management datagram, the payload of QPs 0 and 1. Package umad/mad
// reads its fields.
type MAD []byte

// LayerType returns [LayerTypeMAD].
func (MAD) LayerType() gopacket.LayerType { return LayerTypeMAD }

// LayerContents returns m.
func (m MAD) LayerContents() []byte { return m }

// LayerPayload returns nothing.
func (MAD) LayerPayload() []byte { return nil }

// SerializeTo puts m before what b holds.
func (m MAD) SerializeTo(b gopacket.SerializeBuffer, opts gopacket.SerializeOptions) error {
	return gopacket.Payload(m).SerializeTo(b, opts)
}

func decodeMAD(data []byte, p gopacket.PacketBuilder) error {
	p.AddLayer(MAD(data))
	return nil
}
