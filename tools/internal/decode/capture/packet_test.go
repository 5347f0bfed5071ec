package capture_test

import (
	"bytes"
	"net/netip"
	"os"
	"strings"
	"testing"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"

	"github.com/doorbell-rdma/doorbell/sim/packet"
	"github.com/doorbell-rdma/doorbell/tools/internal/cli"
	"github.com/doorbell-rdma/doorbell/tools/internal/decode/capture"
	"github.com/doorbell-rdma/doorbell/tools/internal/decode/hexdump"
	"github.com/doorbell-rdma/doorbell/tools/internal/decode/record"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

func listed(file []byte, verbose bool) string {
	var text strings.Builder
	out := record.NewPrinter(&cli.Env{Stdout: &text})
	ok(capture.List(bytes.NewReader(file), "", verbose, out))
	out.Flush()
	return text.String()
}

func TestCapturesFromOutside(t *testing.T) {
	for name, want := range map[string]string{
		"pfc.pcap":     "02:00:00:00:00:01 > 01:80:c2:00:00:01: PFC, priority 3 paused for 65535 quanta",
		"mld.pcap":     "fe80::1 > ff02::16: not RDMA: Ethernet/IPv6/IPv6HopByHop/ICMPv6/MLDv2MulticastListenerReport",
		"snaplen.pcap": "10.0.0.1 > 10.0.0.2: RC SEND Only, QP 0x000100, PSN 9345562, 1024 bytes, cut short by the capture, which kept 96 of the frame's 1082 bytes",
	} {
		if got := listed(must(os.ReadFile("testdata/"+name)), false); got != "    1 0.000000000 "+want+"\n" {
			t.Errorf("%s: %s", name, got)
		}
	}
}

func TestFieldsOfAMirroredFrame(t *testing.T) {
	var inner, outer wire
	inner.send(server, packet.CNP, 0x222, 0, data(16))
	outer.add(link(9, layers.EthernetTypeIPv4), &layers.IPv4{Version: 4, Protocol: layers.IPProtocolGRE, SrcIP: []byte{192, 0, 2, 7}, DstIP: []byte{192, 0, 2, 8}},
		&layers.GRE{Protocol: layers.EthernetTypeERSPAN}, gopacket.Payload(inner.frames[0].Data))
	got := strings.Join(strings.Fields(listed(outer.file(1, whole), true)), " ")
	for _, want := range []string{"10.0.0.2 > 10.0.0.1: CNP, QP 0x000222, PSN 0, 16 bytes, in ERSPAN I from 192.0.2.7 Tunnel", "85 000222 DestQP", "ICRC"} {
		if !strings.Contains(got, want) {
			t.Errorf("no %q in %s", want, got)
		}
	}
}

// TestDumpWithNoLinkHeader has the bytes that "tcpdump -x" prints of RoCE v1.
func TestDumpWithNoLinkHeader(t *testing.T) {
	gid := func(address string) ib.GID { return ib.GIDFromAddr(netip.MustParseAddr(address)) }
	frame := must(packet.Serialize(&packet.GRH{SGID: gid("192.0.2.1"), DGID: gid("192.0.2.2")},
		&packet.BTH{Opcode: packet.ReadResponseOnly, DestQP: 0x2a, PSN: 77}, &packet.AETH{MSN: 3}, data(2)))
	records, err := capture.DecodeDump(hexdump.Dump{Bytes: frame.Data})
	const want = "192.0.2.1 > 192.0.2.2: RC READ Response Only, QP 0x00002a, PSN 77, ACK, MSN 3, 2 bytes"
	if err != nil || !capture.IsPacket(frame.Data) || records[0].Summary != want || !strings.Contains(strings.Join(records[0].Assumed, ""), "RoCE v1") {
		t.Errorf("%+v, %v", records, err)
	}
}
