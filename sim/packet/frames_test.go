package packet_test

import (
	"bytes"
	"encoding/hex"
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"

	"github.com/doorbell-rdma/doorbell/sim/packet"
)

func unhex(digits string) []byte {
	b, err := hex.DecodeString(strings.ReplaceAll(digits, " ", ""))
	if err != nil {
		panic(err)
	}
	return b
}

const macs = "020000000002 020000000001"

func ethernet(parts ...[]byte) packet.Frame {
	return packet.Frame{First: layers.LayerTypeEthernet, Data: slices.Concat(parts...)}
}

// roce returns a packet from 10.0.0.1 to 10.0.0.2.
func roce(rest ...gopacket.SerializableLayer) packet.Frame {
	f, err := packet.Serialize(append([]gopacket.SerializableLayer{
		&layers.Ethernet{SrcMAC: unhex(macs)[6:], DstMAC: unhex(macs)[:6], EthernetType: layers.EthernetTypeIPv4},
		&layers.IPv4{Version: 4, TTL: 64, Protocol: layers.IPProtocolUDP, SrcIP: net.IP{10, 0, 0, 1}, DstIP: net.IP{10, 0, 0, 2}},
		&layers.UDP{SrcPort: 49152, DstPort: packet.RoCEv2Port},
	}, rest...)...)
	if err != nil {
		panic(err)
	}
	return f
}

// fromSwitch returns an IP packet from 192.0.2.1.
func fromSwitch(protocol layers.IPProtocol, header string, inner []byte) packet.Frame {
	body := append(unhex(header), inner...)
	return ethernet(unhex(fmt.Sprintf("%s 0800 4500%04x 00000000 40%02x0000 c0000201 c0000202", macs, 20+len(body), uint8(protocol))), body)
}

func inUDP(port int, header string, inner []byte) packet.Frame {
	return fromSwitch(layers.IPProtocolUDP, fmt.Sprintf("c000%04x %04x0000 %s", port, 8+len(unhex(header))+len(inner), header), inner)
}

type mirror struct {
	suffix string
	frame  packet.Frame
}

func sendOnly() packet.Frame {
	return roce(&packet.BTH{Opcode: packet.SendOnly, DestQP: 0x77, PSN: 9}, gopacket.Payload(bytes.Repeat([]byte{0x7b}, 101)))
}

// mirrors returns a frame in each wrapping that a switch gives it.
func mirrors(inner []byte) []mirror {
	const gre, from = layers.IPProtocolGRE, " from 192.0.2.1"
	overIPv6 := unhex(fmt.Sprintf("%s 86dd 60000000 %04x3c40 20010db8%024x 20010db8%024x 2f00 040104 010100 000088be", macs, 12+len(inner), 1, 2))
	return []mirror{
		{"", ethernet(inner[:12], unhex("8100 0064"), inner[12:])},
		{"", ethernet(inner[:12], unhex("88a8 0064 8100 6005"), inner[12:])},
		{"", ethernet(inner[:12], unhex("9100 0064 8100 6005"), inner[12:])},
		{", in ERSPAN I" + from, fromSwitch(gre, "000088be", inner)},
		{", in ERSPAN I from 2001:db8::1", ethernet(overIPv6, inner)},
		{", in ERSPAN II" + from, fromSwitch(gre, "100088be 00000001 10000001 00000000", inner)},
		{", in ERSPAN III" + from, fromSwitch(gre, "100022eb 00000001 20000001 00000000 00008000", inner)},
		{", in ERSPAN III" + from, fromSwitch(gre, "100022eb 00000001 20000001 00000000 00008001 0c000000 00000000", inner)},
		{", in ERSPAN III" + from, fromSwitch(gre, "100022eb 00000001 20000001 00000000 00000800", inner[14:])},
		{", in GRE" + from, fromSwitch(gre, "20006558 00000005", inner)},
		{", in GRE" + from, fromSwitch(gre, "00000800", inner[14:])},
		{", in Spectrum GRE" + from, fromSwitch(gre, "00008949"+strings.Repeat("00", 22), inner)},
		{", in VXLAN" + from, inUDP(4789, "08000000 00000100", inner)},
		{", in Geneve" + from, inUDP(6081, "01006558 00000100 01080100", inner)},
		{", in TZSP" + from, inUDP(37008, "01000001 00 0a0105 01", inner)},
	}
}

func TestMirroredFrames(t *testing.T) {
	const want = "10.0.0.1 > 10.0.0.2: RC SEND Only, QP 0x000077, PSN 9, 101 bytes"
	for i, m := range mirrors(sendOnly().Data) {
		h := m.frame.Headers()
		if got := m.frame.String(); got != want+m.suffix || packet.Verify(m.frame.Decode()) != nil {
			t.Errorf("mirror %d: %s, %v", i, got, packet.Verify(m.frame.Decode()))
		}
		if !h.RDMA || h.Cut || h.DestQP != 0x77 || h.Payload != 101 || h.From.GID.Addr().String() != "10.0.0.1" {
			t.Errorf("mirror %d: %+v", i, h)
		}
	}
	for i, m := range mirrors(sendOnly().Data[:64]) { // a switch may send only the start
		if got := m.frame.String(); got != want+m.suffix+", cut short" {
			t.Errorf("mirror %d: %s", i, got)
		}
	}
}

func TestFramesOfOtherProtocols(t *testing.T) {
	const control, pad = "02:00:00:00:00:01 > 02:00:00:00:00:02: ", "0000000000000000"
	for digits, want := range map[string]string{
		"8808 0101 0008 000000000000 ffff" + pad: control + "PFC, priority 3 paused for 65535 quanta",
		"8808 0101 0009 000000070000 0100" + pad: control + "PFC, priority 0 resumed, priority 3 paused for 256 quanta",
		"8808 0001 0200" + pad:                   control + "pause, all traffic paused for 512 quanta",
		"8808 0001 0000":                         control + "pause, all traffic resumed",
		"8808 0002" + pad:                        control + "MPCP gate",
		"8808 0777" + pad:                        control + "MAC control opcode 0x0777",
		"8808 0101 0008":                         "not RDMA: Ethernet/EtherType 0x8808, cut short",
		"88f7" + pad:                             "not RDMA: Ethernet/EtherType 0x88f7",
		"8100 0001 8809" + pad:                   "not RDMA: Ethernet/Dot1Q/EtherType 0x8809",
		// An MLD report, whose hop-by-hop header gopacket counts twice.
		"86dd 60000000 00100001 fe80000000000000 0000000000000001 ff02000000000000 0000000000000016 3a00050200000100 8f00000000000000": "fe80::1 > ff02::16: not RDMA: Ethernet/IPv6/IPv6HopByHop/ICMPv6",
		// UDP from RoCE's port, and to DNS's port with no DNS in it.
		"0800 4500002c 00000000 40110000 0a000001 0a000002 12b7c000 00180000" + pad + pad: "10.0.0.1 > 10.0.0.2: not RDMA: Ethernet/IPv4/UDP/Payload",
		"0800 4500001e 00000000 40110000 0a000001 0a000002 c0000035 000a0000 0000":        "10.0.0.1 > 10.0.0.2: not RDMA: Ethernet/IPv4/UDP",
	} {
		f := ethernet(unhex(macs + digits))
		if got := f.String(); !strings.HasPrefix(got, want) || strings.Count(got, ",") != strings.Count(want, ",") || f.Headers().RDMA {
			t.Errorf("%s\n got %s\nwant %s", digits, got, want)
		}
	}
}

func TestCutFramesKeepTheirLength(t *testing.T) {
	write := []gopacket.SerializableLayer{&packet.BTH{Opcode: packet.WriteOnly}, &packet.RETH{}, gopacket.Payload(make([]byte, 1022))}
	local, _ := packet.Serialize(append([]gopacket.SerializableLayer{&packet.LRH{Next: packet.NextBTH}}, write...)...)
	global, _ := packet.Serialize(append([]gopacket.SerializableLayer{&packet.LRH{Next: packet.NextGRH}, &packet.GRH{}}, write...)...)
	for endOfBTH, f := range map[int]packet.Frame{54: roce(write...), 20: local, 60: global} {
		whole := f.Data
		f.Length = len(whole)
		for n := endOfBTH; n < len(whole)-2; n++ {
			f.Data = whole[:n]
			want := fmt.Sprintf(", 1022 bytes, cut short by the capture, which kept %d of the frame's %d bytes", n, len(whole))
			if got := f.String(); !strings.HasSuffix(got, want) || f.Headers().Payload != 1022 || packet.Verify(f.Decode()) != nil {
				t.Fatalf("%s: %+v", got, f.Headers())
			}
		}
	}
}

// FuzzHeaders holds the fast reading of a frame to the full one.
func FuzzHeaders(f *testing.F) {
	for _, m := range mirrors(sendOnly().Data) {
		f.Add(m.frame.Data, false)
	}
	for _, frame := range append(kernelFrames(f), hardwareFrame(), ethernet(unhex(macs+"8808 0001 0200"))) {
		f.Add(frame.Data, frame.First == packet.LayerTypeLRH)
	}
	f.Fuzz(func(t *testing.T, data []byte, infiniband bool) {
		frame := ethernet(data)
		if infiniband {
			frame.First = packet.LayerTypeLRH
		}
		h := frame.Headers()
		if !h.RDMA {
			return
		}
		for _, layer := range frame.Decode().Layers() {
			same := true
			switch l := layer.(type) {
			case *packet.BTH:
				same = l.Opcode == h.Opcode && l.DestQP == h.DestQP && l.PSN == h.PSN
			case *packet.DETH:
				same = l.SrcQP == h.SrcQP
			case *packet.RETH:
				same = l.Address == h.Address && l.Length == h.Length || h.Opcode.Transport() == packet.UD
			case *packet.AETH:
				same = l.Syndrome == h.Syndrome || h.Opcode.Transport() == packet.UD
			}
			if !same {
				t.Fatalf("%v: %+v", frame, h)
			}
		}
	})
}
