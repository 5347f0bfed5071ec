// Package capture decodes packets, from capture files and from hex dumps.
package capture

import (
	"fmt"
	"io"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"

	"github.com/doorbell-rdma/doorbell/sim/packet"
	"github.com/doorbell-rdma/doorbell/tools/internal/decode/hexdump"
	"github.com/doorbell-rdma/doorbell/tools/internal/decode/record"
)

// List prints the packets of a capture, or only its MADs.
func List(file io.Reader, kind record.Kind, verbose bool, out *record.Printer) error {
	if kind == record.WQE || kind == record.CQE {
		return fmt.Errorf("this is a capture, which holds packets and no %s", kind.Title())
	}
	number := 0
	for frame, err := range packet.Read(file) {
		if err != nil {
			return err
		}
		number++
		p := frame.Decode()
		if kind == record.MAD && p.Layer(packet.LayerTypeMAD) == nil {
			continue
		}
		r := packetRecord(p, verbose || out.IsJSON())
		r.Frame, r.Time = number, frame.Time
		if err := out.Print(r); err != nil {
			return err
		}
	}
	return nil
}

// decodeBytes finds the header with which b is an RDMA packet, or returns nil.
func decodeBytes(b []byte) gopacket.Packet {
	for _, first := range []gopacket.LayerType{layers.LayerTypeEthernet, layers.LayerTypeIPv4, layers.LayerTypeIPv6} {
		p := packet.Frame{First: first, Data: b}.Decode()
		udp, _ := p.TransportLayer().(*layers.UDP)
		if udp != nil && udp.DstPort == packet.RoCEv2Port || p.Layer(packet.LayerTypeBTH) != nil || p.Layer(packet.LayerTypeMACControl) != nil {
			return p
		}
	}
	// "tcpdump -x" leaves out the link header, and so begins RoCE v1 at the GRH.
	if p := (packet.Frame{First: packet.LayerTypeGRH, Data: b}).Decode(); p.Layer(packet.LayerTypeBTH) != nil && b[0]>>4 == 6 {
		return p
	}
	// Almost anything reads as an LRH, so its length must agree.
	p := packet.Frame{First: packet.LayerTypeLRH, Data: b}.Decode()
	if h, ok := p.Layer(packet.LayerTypeLRH).(*packet.LRH); ok && h.Version == 0 && p.Layer(packet.LayerTypeBTH) != nil {
		if extra := len(b) - 4*int(h.Words); extra == 0 || extra == 2 {
			return p
		}
	}
	return nil
}

// IsPacket reports whether b is an InfiniBand or RoCE packet, or a pause frame.
func IsPacket(b []byte) bool { return decodeBytes(b) != nil }

// DecodeDump decodes a packet that was dumped as hex.
func DecodeDump(dump hexdump.Dump) ([]record.Record, error) {
	p := decodeBytes(dump.Bytes)
	recognized := p != nil
	if !recognized {
		p = packet.Frame{First: packet.LayerTypeLRH, Data: dump.Bytes}.Decode()
	}
	hasBTH := p.Layer(packet.LayerTypeBTH) != nil
	hasHeaders := recognized && hasBTH && p.ErrorLayer() == nil // enough, since a capture may have kept no more
	switch {
	case p.Metadata().Truncated && !hasHeaders:
		return nil, hexdump.Refuse(dump.LastLine, "the dump ends inside a packet that begins with %v, after %d bytes", p.Layers()[0].LayerType(), len(dump.Bytes))
	case !hasBTH && p.Layer(packet.LayerTypeMACControl) == nil || p.ErrorLayer() != nil:
		return nil, hexdump.Refuse(dump.Line, "these %d bytes are no InfiniBand or RoCE packet", len(dump.Bytes))
	}
	r := packetRecord(p, true)
	r.Line = dump.Line
	if p.Layers()[0].LayerType() == packet.LayerTypeGRH {
		r.Assumed = []string{"to be RoCE v1 without its Ethernet header, since it begins with a GRH"}
	}
	return []record.Record{r}, nil
}

func packetRecord(p gopacket.Packet, withFields bool) record.Record {
	r := record.Record{Kind: record.Packet, Summary: packet.Summary(p)}
	if err := packet.Verify(p); err != nil {
		r.Summary += fmt.Sprintf(", %v", err)
	}
	if !withFields {
		return r
	}
	at, crcs := 0, record.Section{Name: "CRC"}
	for _, layer := range p.Layers() {
		end := at + len(layer.LayerContents())
		if end > len(p.Data()) || layer == p.ErrorLayer() {
			break
		}
		s := record.Section{Name: layer.LayerType().String()}
		for _, f := range layerFields(layer) {
			if 8*at+f.Offset+f.Bits <= 8*end {
				s.Fields = append(s.Fields, record.NewField(p.Data(), f.Name, 8*at+f.Offset, f.Bits, f.Text))
			}
		}
		switch h := layer.(type) {
		case packet.MAD:
			parts, _ := record.MADSections(p.Data(), at, end) // the summary says if it is short
			r.Sections = append(r.Sections, parts...)
		case *packet.BTH:
			crcs.Fields = crcFields(p, end+len(h.LayerPayload())+int(h.Pad))
		}
		if s.Fields != nil {
			r.Sections = append(r.Sections, s)
		}
		at = end
	}
	if crcs.Fields != nil {
		r.Sections = append(r.Sections, crcs)
	}
	return r
}

func crcFields(p gopacket.Packet, at int) (fields []record.Field) {
	data := p.Data()
	if p.Metadata().Truncated || at+4 > len(data) {
		return nil
	}
	fields = append(fields, record.NewField(data, "ICRC", 8*at, 32, fmt.Sprintf("%#x", data[at:at+4])))
	at += 4
	if p.Layer(packet.LayerTypeLRH) != nil && at+2 <= len(data) {
		fields = append(fields, record.NewField(data, "VCRC", 8*at, 16, fmt.Sprintf("%#x", data[at:at+2])))
	}
	return fields
}

// layerFields lists a layer's fields; of gopacket's own, those that RoCE cares about.
func layerFields(layer gopacket.Layer) []packet.Field {
	f := func(name string, offset, bits int, value any) packet.Field {
		return packet.Field{Name: name, Offset: offset, Bits: bits, Text: fmt.Sprint(value)}
	}
	switch h := layer.(type) {
	case *layers.Ethernet:
		return []packet.Field{f("Destination", 0, 48, h.DstMAC), f("Source", 48, 48, h.SrcMAC), f("Type", 96, 16, h.EthernetType)}
	case *layers.Dot1Q:
		return []packet.Field{f("Priority", 0, 3, h.Priority), f("VLAN", 4, 12, h.VLANIdentifier)}
	case *layers.IPv4:
		return []packet.Field{f("DSCP", 8, 6, h.TOS>>2), f("ECN", 14, 2, h.TOS&3), f("Length", 16, 16, h.Length), f("TTL", 64, 8, h.TTL),
			f("Source", 96, 32, h.SrcIP), f("Destination", 128, 32, h.DstIP)}
	case *layers.IPv6:
		return []packet.Field{f("DSCP", 4, 6, h.TrafficClass>>2), f("ECN", 10, 2, h.TrafficClass&3), f("FlowLabel", 12, 20, h.FlowLabel),
			f("PayloadLength", 32, 16, h.Length), f("HopLimit", 56, 8, h.HopLimit), f("Source", 64, 128, h.SrcIP), f("Destination", 192, 128, h.DstIP)}
	case *layers.UDP:
		return []packet.Field{f("SourcePort", 0, 16, uint16(h.SrcPort)), f("DestinationPort", 16, 16, uint16(h.DstPort))}
	case *packet.Tunnel:
		return []packet.Field{f("Headers", 0, 8*len(h.LayerContents()), fmt.Sprintf("%s from %v", h.Kind, h.From))}
	case *gopacket.Payload:
		return []packet.Field{f("Data", 0, 8*len(*h), fmt.Sprintf("%d bytes", len(*h)))}
	}
	return packet.Fields(layer)
}
