package packet

import (
	"fmt"
	"strings"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"

	"github.com/doorbell-rdma/doorbell/umad/mad"
)

// Summary describes a decoded packet in one line.
func Summary(p gopacket.Packet) string {
	var parts []string
	control, isControl := p.Layer(LayerTypeMACControl).(*MACControl)
	isRDMA := p.Layer(LayerTypeBTH) != nil
	switch {
	case isRDMA:
		parts = transportParts(p)
	case isControl:
		parts = []string{control.String()}
	case announcesBTH(p):
		parts = []string{"RDMA with no whole BTH"}
	default:
		parts = []string{"not RDMA: " + layerNames(p)}
	}
	if t, ok := p.Layer(LayerTypeTunnel).(*Tunnel); ok {
		parts = append(parts, fmt.Sprintf("in %s from %v", t.Kind, t.From))
	}
	switch m := p.Metadata(); {
	case m.Truncated && m.Length > m.CaptureLength:
		parts = append(parts, fmt.Sprintf("cut short by the capture, which kept %d of the frame's %d bytes", m.CaptureLength, m.Length))
	case m.Truncated:
		parts = append(parts, "cut short")
	case p.ErrorLayer() != nil && (isRDMA || announcesBTH(p)):
		parts = append(parts, fmt.Sprint("malformed: ", p.ErrorLayer().Error()))
	}
	if route := route(p, isControl); route != "" {
		return route + ": " + strings.Join(parts, ", ")
	}
	return strings.Join(parts, ", ")
}

// announcesBTH reports whether the outer headers are those of InfiniBand or RoCE.
func announcesBTH(p gopacket.Packet) bool {
	if h, ok := p.Layer(LayerTypeLRH).(*LRH); ok {
		return h.Next >= NextBTH
	}
	udp, ok := p.TransportLayer().(*layers.UDP)
	return ok && udp.DstPort == RoCEv2Port || p.Layer(LayerTypeGRH) != nil
}

func route(p gopacket.Packet, byMAC bool) (route string) {
	for _, layer := range p.Layers() {
		switch h := layer.(type) {
		case *layers.Ethernet:
			if byMAC {
				route = fmt.Sprintf("%v > %v", h.SrcMAC, h.DstMAC)
			}
		case *LRH:
			route = fmt.Sprintf("LID %d > %d SL %d VL %d", h.SLID, h.DLID, h.SL, h.VL)
		case *GRH:
			route = strings.TrimSpace(fmt.Sprintf("%s %v > %v", route, h.SGID.Addr(), h.DGID.Addr()))
		case *layers.IPv4:
			if h.SrcIP != nil {
				route = fmt.Sprintf("%v > %v", h.SrcIP, h.DstIP)
			}
		case *layers.IPv6:
			if h.SrcIP != nil {
				route = fmt.Sprintf("%v > %v", h.SrcIP, h.DstIP)
			}
		}
	}
	return route
}

// transportParts describes the BTH and what follows it.
func transportParts(p gopacket.Packet) (parts []string) {
	add := func(format string, args ...any) { parts = append(parts, fmt.Sprintf(format, args...)) }
	management := p.Layer(LayerTypeMAD) != nil
	var length, payload int // on the wire, by the headers, since a capture may keep less
	for _, layer := range p.Layers() {
		switch h := layer.(type) {
		case *LRH:
			length = 4*int(h.Words) - lrhSize
		case *GRH:
			length = int(h.Length)
		case *layers.UDP:
			length = int(h.Length) - len(h.Contents)
		case *BTH:
			if management {
				add("QP %d", h.DestQP)
			} else {
				add("%v, QP 0x%06x, PSN %d", h.Opcode, h.DestQP, h.PSN)
				payload = h.Opcode.payloadSize(length, h.Pad)
			}
		case *DETH:
			if !management {
				add("from QP 0x%06x, Q_Key 0x%08x", h.SrcQP, h.QKey)
			}
		case *RETH:
			add("address %#x, rkey 0x%08x, length %d", h.Address, h.RKey, h.Length)
		case *AtomicETH:
			add("address %#x, rkey 0x%08x, operand %#x, compare %#x", h.Address, h.RKey, h.SwapAdd, h.Compare)
		case *AETH:
			add("%v, MSN %d", h.Syndrome, h.MSN)
		case *AtomicAckETH:
			add("original %#x", h.Original)
		case *ImmDt:
			add("immediate 0x%08x", h.Data)
		case *IETH:
			add("invalidate 0x%08x", h.RKey)
		case MAD:
			add("%v", mad.Message(h))
		case *gopacket.Payload:
			if length == 0 { // the packet begins with its BTH
				payload = len(*h)
			}
		}
	}
	if payload > 0 {
		add("%d bytes", payload)
	}
	return parts
}

// layerNames names the layers as far as gopacket knows them. What it cannot
// decode is no flaw of the frame.
func layerNames(p gopacket.Packet) string {
	var names []string
	var next layers.EthernetType
	for _, layer := range p.Layers() {
		switch h := layer.(type) {
		case *Tunnel, *gopacket.DecodeFailure:
			continue
		case *layers.Ethernet:
			next = h.EthernetType
		case *layers.Dot1Q:
			next = h.Type
		case *layers.LinuxSLL:
			next = h.EthernetType
		default:
			next = 0
		}
		names = append(names, layer.LayerType().String())
	}
	if next != 0 {
		names = append(names, fmt.Sprintf("EtherType 0x%04x", uint16(next)))
	}
	if names == nil {
		return fmt.Sprintf("%d bytes", len(p.Data()))
	}
	return strings.Join(names, "/")
}
