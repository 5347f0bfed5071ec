package capture_test

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"

	"github.com/doorbell-rdma/doorbell/sim/packet"
	"github.com/doorbell-rdma/doorbell/tools/internal/cli"
	"github.com/doorbell-rdma/doorbell/tools/internal/decode/capture"
	"github.com/doorbell-rdma/doorbell/tools/internal/decode/record"
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// kernelCapture is traffic between two soft-RoCE devices of Linux 6.12.
const kernelCapture = "../../../../sim/packet/testdata/rocev2.pcap"

func must[T any](v T, err error) T {
	ok(err)
	return v
}

func ok(err error) {
	if err != nil {
		panic(err)
	}
}

type layer = gopacket.SerializableLayer

// wire makes a RoCE capture between 10.0.0.1, the client, and 10.0.0.2.
type wire struct {
	frames []packet.Frame
	now    time.Duration
	tos    uint8
}

const client, server = 1, 2

func (w *wire) add(all ...layer) {
	w.now += time.Microsecond
	f := must(packet.Serialize(all...))
	f.Time = time.Unix(0, int64(w.now))
	w.frames = append(w.frames, f)
}

func link(from byte, kind layers.EthernetType) layer {
	return &layers.Ethernet{SrcMAC: net.HardwareAddr{2, 0, 0, 0, 0, from}, DstMAC: make([]byte, 6), EthernetType: kind}
}

func (w *wire) send(from byte, op packet.Opcode, qp ib.QPN, psn ib.PSN, rest ...layer) {
	w.add(append([]layer{
		link(from, layers.EthernetTypeIPv4),
		&layers.IPv4{Version: 4, TTL: 64, TOS: w.tos, Protocol: layers.IPProtocolUDP, SrcIP: net.IP{10, 0, 0, from}, DstIP: net.IP{10, 0, 0, 3 - from}},
		&layers.UDP{SrcPort: 49152, DstPort: packet.RoCEv2Port}, &packet.BTH{Opcode: op, DestQP: qp, PSN: psn & ib.MaxPSN},
	}, rest...)...)
}

func data(n int) layer { return gopacket.Payload(make([]byte, n)) }

func (w *wire) answer(qp ib.QPN, psn ib.PSN, s packet.Syndrome) {
	w.send(server, packet.Acknowledge, qp, psn, &packet.AETH{Syndrome: s})
}

func (w *wire) manage(from byte, message mad.Attribute) {
	w.send(from, packet.UD|packet.SendOnly, 1, 0, &packet.DETH{SrcQP: 1, QKey: ib.GSIQKey}, packet.MAD(mad.New(mad.ClassCM, mad.Send, message, 0)))
	w.now += time.Second
}

// file returns the capture, with each frame this often and no more than keep bytes of it.
func (w *wire) file(copies, keep int) []byte {
	var file bytes.Buffer
	writer := packet.NewWriter(&file, ib.Ethernet)
	for _, f := range w.frames {
		f.Length, f.Data = len(f.Data), f.Data[:min(keep, len(f.Data))]
		for range copies {
			writer.Write(f)
		}
	}
	ok(writer.Flush())
	return file.Bytes()
}

const whole = 1 << 16

func summarize(file []byte) *capture.Report {
	return must(capture.Summarize(bytes.NewReader(file), nil))
}

func printed(r *capture.Report) string {
	var text strings.Builder
	out := record.NewPrinter(&cli.Env{Stdout: &text})
	r.Print(out)
	ok(out.Close(true))
	return text.String()
}

func brief(r *capture.Report) (flows []string) {
	number := func(e capture.End) uint32 { return uint32(*cmp.Or(e.QPN, new(ib.QPN))) }
	for _, f := range r.Flows {
		flows = append(flows, fmt.Sprintf("%#x>%#x packets=%d bytes=%d resent=%d late=%d rnr=%d ecn=%d cnps=%d %v",
			number(f.From), number(f.To), f.Packets, f.Bytes, f.Retransmissions, f.OutOfOrder, f.RNRWaits, f.ECNMarks, f.CNPs, f.NAKs))
	}
	return flows
}

const ack, rnr10us, sequenceNAK, accessNAK = 0x1f, 0x21, 0x60, 0x62

var stories = map[string]struct {
	tell func(*wire)
	want []string
}{
	"go back across the wrap": {func(w *wire) {
		for _, psn := range []ib.PSN{0xfffffe, 0xffffff, 0, 1} {
			w.send(client, packet.SendOnly, 0x20, psn, data(100))
		}
		w.answer(0x10, 0xffffff, sequenceNAK)
		for _, psn := range []ib.PSN{0xffffff, 0, 1, 2} {
			w.send(client, packet.SendOnly, 0x20, psn, data(100))
		}
		w.answer(0x10, 2, accessNAK)
	}, []string{"0x10>0x20 packets=8 bytes=500 resent=3 late=0 rnr=0 ecn=0 cnps=0 map[PSN sequence error:1 remote access error:1]"}},

	"lost before the tap": {func(w *wire) {
		for _, psn := range []ib.PSN{5, 7, 6, 7} {
			w.send(client, packet.SendOnly, 0x20, psn, data(100))
		}
		w.answer(0x10, 7, ack)
	}, []string{"0x10>0x20 packets=4 bytes=300 resent=1 late=1 rnr=0 ecn=0 cnps=0 map[]"}},

	"never answered": {func(w *wire) {
		for range 8 {
			w.send(client, packet.SendOnly, 0x20, 5, data(100))
			w.now += 67 * time.Millisecond
		}
	}, []string{"0x0>0x20 packets=8 bytes=100 resent=7 late=0 rnr=0 ecn=0 cnps=0 map[]"}},

	"no receive": {func(w *wire) {
		for range 3 {
			w.send(client, packet.SendOnly, 0x20, 5, data(100))
			w.answer(0x10, 5, rnr10us)
			w.now += 10 * time.Microsecond
		}
	}, []string{"0x10>0x20 packets=3 bytes=100 resent=2 late=0 rnr=3 ecn=0 cnps=0 map[]"}},

	"a READ is resumed": {func(w *wire) {
		w.send(client, packet.ReadRequest, 0x20, 0xffffff, &packet.RETH{Address: 0x1000, Length: 3072})
		w.send(server, packet.ReadResponseFirst, 0x10, 0xffffff, &packet.AETH{}, data(1024))
		w.send(server, packet.ReadResponseLast, 0x10, 1, &packet.AETH{}, data(1024))
		w.send(client, packet.ReadRequest, 0x20, 0, &packet.RETH{Address: 0x1400, Length: 2048})
		w.send(server, packet.ReadResponseFirst, 0x10, 0, &packet.AETH{}, data(1024))
		w.send(server, packet.ReadResponseLast, 0x10, 1, &packet.AETH{}, data(1024))
		w.send(client, packet.CNP, 0x20, 0, data(16))
		w.send(client, packet.SendOnly, 0x20, 2, data(8))
	}, []string{"0x10>0x20 packets=7 bytes=3080 resent=2 late=1 rnr=0 ecn=0 cnps=1 map[]"}},

	"congestion": {func(w *wire) {
		for psn := range ib.PSN(4) {
			w.tos = 2 + uint8(psn%2)
			w.send(client, packet.SendOnly, 0x20, psn, data(100))
		}
		w.tos = 2
		for range 2 {
			w.send(server, packet.CNP, 0x10, 0, data(16))
		}
		w.answer(0x10, 3, ack)
	}, []string{"0x10>0x20 packets=4 bytes=400 resent=0 late=0 rnr=0 ecn=2 cnps=2 map[]"}},

	"two QPs that PSNs tell apart": {func(w *wire) {
		w.send(client, packet.SendOnly, 0x20, 0, data(1))
		w.send(client, packet.SendOnly, 0x21, 0, data(2))
		w.send(client, packet.SendOnly, 0x21, 1, data(2))
		w.answer(0x10, 0, ack)
		w.answer(0x11, 1, accessNAK)
	}, []string{
		"0x10>0x20 packets=1 bytes=1 resent=0 late=0 rnr=0 ecn=0 cnps=0 map[]",
		"0x11>0x21 packets=2 bytes=4 resent=0 late=0 rnr=0 ecn=0 cnps=0 map[remote access error:1]",
	}},

	"two QPs in step are not guessed at": {func(w *wire) {
		w.send(client, packet.SendOnly, 0x20, 0, data(1))
		w.send(client, packet.SendOnly, 0x21, 0, data(2))
		w.answer(0x11, 0, accessNAK)
	}, []string{
		"0x0>0x20 packets=1 bytes=1 resent=0 late=0 rnr=0 ecn=0 cnps=0 map[]",
		"0x0>0x21 packets=1 bytes=2 resent=0 late=0 rnr=0 ecn=0 cnps=0 map[]",
		"0x11>0x0 packets=0 bytes=0 resent=0 late=0 rnr=0 ecn=0 cnps=0 map[remote access error:1]",
	}},

	"datagrams": {func(w *wire) {
		for psn := range ib.PSN(3) {
			w.send(client, packet.UD|packet.SendOnly, 0x20, psn, &packet.DETH{SrcQP: 0x10}, data(33))
		}
	}, []string{"0x10>0x20 packets=3 bytes=99 resent=0 late=0 rnr=0 ecn=0 cnps=0 map[]"}},
}

func TestFlows(t *testing.T) {
	for name, story := range stories {
		var w wire
		story.tell(&w)
		for _, form := range [][2]int{{1, whole}, {2, whole}, {6, whole}, {1, 72}} {
			if got := brief(summarize(w.file(form[0], form[1]))); !slices.Equal(got, story.want) {
				t.Errorf("%s, with copies and bytes %v:\n got %q\nwant %q", name, form, got, story.want)
			}
		}
	}
}

func TestUnansweredFlow(t *testing.T) {
	for name, story := range stories {
		var w wire
		story.tell(&w)
		if text := printed(summarize(w.file(1, whole))); strings.Contains(text, "no answer") != (name == "never answered") {
			t.Errorf("%s:\n%s", name, text)
		}
	}
	// The answer may be either QP's.
	var w wire
	for range 2 {
		w.send(client, packet.SendOnly, 0x20, 0, data(1))
		w.send(client, packet.SendOnly, 0x21, 0, data(2))
		w.now += time.Second
	}
	w.send(client, packet.SendOnly, 0x20, 1, data(1))
	w.answer(0x11, 0, ack)
	if r := summarize(w.file(1, whole)); r.Flows[0].Retransmissions != 1 || r.Flows[0].Unanswered || r.Flows[1].Unanswered {
		t.Error(printed(r))
	}
}

func TestRatePausesAndNames(t *testing.T) {
	w := wire{tos: 26 << 2} // priority 3
	pause := func(c packet.MACControl) { w.add(link(9, packet.MACControlEtherType), &c) }
	pause(packet.MACControl{Opcode: packet.PFC, Enabled: 8, Quanta: [8]uint16{3: 10}}) // before the flow
	w.send(client, packet.SendOnly, 0x20, 0, data(1000))
	pause(packet.MACControl{Opcode: packet.PFC, Enabled: 9, Quanta: [8]uint16{0: 1, 3: 20}})
	pause(packet.MACControl{Opcode: packet.PFC, Enabled: 8})
	pause(packet.MACControl{Opcode: packet.Pause, Quanta: [8]uint16{7}})
	w.answer(0x10, 0, ack)
	w.add(link(9, layers.EthernetTypeARP), data(28))

	r := must(capture.Summarize(bytes.NewReader(w.file(1, whole)), func(_ ib.LID, gid ib.GID) string {
		return map[byte]string{server: "gpu\x1b2"}[gid[15]]
	}))
	want := `7 frames in 6µs: 1 flow, 0 management and 1 other frames.
		FROM TO TYPE PACKETS BYTES GBIT/S RESENT RNR ECN CNPS PAUSES NOTES
		10.0.0.1 QP 0x000010 ` + cli.Safe("gpu\x1b2") + ` QP 0x000020 RC 1 1000 2.000 0 0 0 0 2
		PAUSED BY PRIORITY PAUSES RESUMES QUANTA
		02:00:00:00:00:09 3 2 1 30
		02:00:00:00:00:09 0 1 0 1
		02:00:00:00:00:09 all 1 0 7`
	if got := printed(r); !slices.Equal(strings.Fields(got), strings.Fields(want)) {
		t.Error(got)
	}
	if got := printed(summarize(w.file(1, 48))); !strings.Contains(got, "Left out: 2 frames") {
		t.Error(got)
	}
}

func TestHandshakes(t *testing.T) {
	type message struct {
		from byte
		mad.Attribute
	}
	req := message{client, &mad.ConnectRequest{LocalCommID: 7, LocalQPN: 0x10, ServiceID: 0x1061b58}}
	rep := message{server, &mad.ConnectReply{LocalCommID: 8, RemoteCommID: 7, LocalQPN: 0x20}}
	rtu := message{client, &mad.ReadyToUse{LocalCommID: 7, RemoteCommID: 8}}
	for want, messages := range map[string][]message{
		"10.0.0.1 QP 0x000010  10.0.0.2 QP 0x000020  port 7000  established\n":            {req, req, rep, rtu},
		"established, then disconnected by the server":                                    {req, rep, rtu, {server, &mad.DisconnectRequest{LocalCommID: 8, RemoteCommID: 7}}},
		"failed: the server did not answer the request, sent 3 times":                     {req, req, req},
		"failed: the client did not confirm the server's reply, sent 2 times":             {req, rep, rep},
		"but its program did not accept it":                                               {req, {server, &mad.MessageReceiptAck{RemoteCommID: 7}}},
		"the server rejected it: invalid service ID (8), since nothing listens":           {req, {server, &mad.ConnectReject{RemoteCommID: 7, Reason: 8}}},
		"did not answer the request, sent once; then the client rejected it: timeout (4)": {req, {client, &mad.ConnectReject{LocalCommID: 7, Reason: 4}}},
	} {
		var w wire
		for _, m := range messages {
			w.manage(m.from, m.Attribute)
		}
		for _, file := range [][]byte{w.file(1, whole), w.file(4, 128)} {
			if r := summarize(file); len(r.Connections) != 1 || !strings.Contains(printed(r), want) {
				t.Errorf("want %q in\n%s", want, printed(r))
			}
		}
	}

	// Data stands in for a lost RTU, and a second connection of the same QPs is another flow.
	var w wire
	for id := range uint32(2) {
		w.manage(client, &mad.ConnectRequest{LocalCommID: id + 1, LocalQPN: 0x10})
		w.manage(server, &mad.ConnectReply{LocalCommID: 8, RemoteCommID: id + 1, LocalQPN: 0x20})
		w.send(client, packet.SendOnly, 0x20, 0, data(5))
	}
	r := summarize(w.file(1, whole))
	want := slices.Repeat([]string{"0x10>0x20 packets=1 bytes=5 resent=0 late=0 rnr=0 ecn=0 cnps=0 map[]"}, 2)
	if !slices.Equal(brief(r), want) || !r.Connections[1].Established {
		t.Error(printed(r))
	}
}

// These files were written by the first release: "pingpong rc -n 2 -s 2048 --capture", with --sim and with --topology roce:2.
func TestCapturesOfTheRelease(t *testing.T) {
	for _, name := range []string{"release-infiniband.pcap.gz", "release-roce.pcap.gz"} {
		file := must(os.ReadFile("testdata/" + name))
		r := summarize(file)
		for _, f := range r.Flows {
			if f.Bytes != 4096 || f.Packets != 4 || f.Retransmissions != 0 || f.From.QPN == nil {
				t.Errorf("%s: %+v", name, f)
			}
		}
		text := listed(file, false)
		if len(r.Flows) != 2 || r.Frames != 24 || strings.Count(text, ": RC ") != 24 || strings.Contains(text, "CRC") {
			t.Errorf("%s:\n%s\n%s", name, printed(r), text)
		}
	}
}

func TestCutFileIsCountedUpToTheCut(t *testing.T) {
	file := must(os.ReadFile(kernelCapture))
	if r, err := capture.Summarize(bytes.NewReader(file[:len(file)-1]), nil); err == nil || r.Frames != 101 {
		t.Errorf("%d frames, %v", r.Frames, err)
	}
}

// heapAtEnd notes the live heap when a capture has been read, and nothing of it freed.
type heapAtEnd struct {
	*bytes.Reader
	heap uint64
}

func liveHeap() uint64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return stats.HeapAlloc
}

func (r *heapAtEnd) Read(p []byte) (int, error) {
	if r.Len() == 0 {
		r.heap = liveHeap()
	}
	return r.Reader.Read(p)
}

func TestMemoryDoesNotGrowWithPackets(t *testing.T) {
	var w wire
	for psn := range ib.PSN(50_000) {
		w.send(client, packet.SendOnly, 0x20, 2*psn) // each leaves a gap
	}
	file := &heapAtEnd{Reader: bytes.NewReader(w.file(1, whole))}
	w.frames = nil
	before := liveHeap()
	must(capture.Summarize(file, nil))
	if file.heap == 0 || file.heap > before+1<<20 {
		t.Errorf("the heap went from %d to %d bytes", before, file.heap)
	}
}

func FuzzSummarize(f *testing.F) {
	f.Add(must(os.ReadFile(kernelCapture)))
	for _, story := range stories {
		var w wire
		story.tell(&w)
		f.Add(w.file(2, 80))
	}
	f.Fuzz(func(t *testing.T, file []byte) {
		r, _ := capture.Summarize(bytes.NewReader(file), nil)
		must(json.Marshal(r))
		frames := 0
		for _, flow := range r.Flows {
			frames += flow.Frames
			if flow.Retransmissions > flow.Packets || flow.Packets > flow.Frames || flow.Bytes < 0 || flow.Pauses < 0 {
				t.Fatalf("%+v", flow)
			}
		}
		if frames+r.Management+r.Other > r.Frames {
			t.Fatal(printed(r))
		}
	})
}
