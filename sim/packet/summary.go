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
	var route string
	var parts []string
	add := func(format string, args ...any) { parts = append(parts, fmt.Sprintf(format, args...)) }
	management := p.Layer(LayerTypeMAD) != nil
	for _, layer := range p.Layers() {
		switch h := layer.(type) {
		case *LRH:
			route = fmt.Sprintf("LID %d > %d SL %d VL %d", h.SLID, h.DLID, h.SL, h.VL)
		case *GRH:
			route = strings.TrimSpace(fmt.Sprintf("%s %v > %v", route, h.SGID.Addr(), h.DGID.Addr()))
		case *layers.IPv4:
			route = fmt.Sprintf("%v > %v", h.SrcIP, h.DstIP)
		case *layers.IPv6:
			route = fmt.Sprintf("%v > %v", h.SrcIP, h.DstIP)
		case *BTH:
			if management {
				add("QP %d", h.DestQP)
			} else {
				add("%v, QP 0x%06x, PSN %d", h.Opcode, h.DestQP, h.PSN)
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
			add("%d bytes", len(*h))
		}
	}
	if p.Layer(LayerTypeBTH) == nil {
		parts = []string{"not RDMA: " + layerNames(p)}
	}
	if p.Metadata().Truncated || len(p.Layers()) == 1 && p.LinkLayer() != nil {
		add("cut short")
	} else if failure := p.ErrorLayer(); failure != nil {
		add("malformed: %v", failure.Error())
	}
	if route == "" {
		return strings.Join(parts, ", ")
	}
	return route + ": " + strings.Join(parts, ", ")
}

func layerNames(p gopacket.Packet) string {
	var names []string
	for _, layer := range p.Layers() {
		names = append(names, layer.LayerType().String())
	}
	return strings.Join(names, "/")
}
