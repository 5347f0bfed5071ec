package packet_test

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"
	"github.com/google/gopacket/pcapgo"

	"github.com/doorbell-rdma/doorbell/sim/packet"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// kernelCapture is traffic between two soft-RoCE devices of Linux 6.12.
func kernelCapture(t testing.TB) []byte {
	file, err := os.ReadFile("testdata/rocev2.pcap")
	if err != nil {
		t.Fatal(err)
	}
	return file
}

func readAll(file []byte) (frames []packet.Frame, err error) {
	for f, err := range packet.Read(bytes.NewReader(file)) {
		if err != nil {
			return frames, err
		}
		frames = append(frames, f)
	}
	return frames, nil
}

func kernelFrames(t testing.TB) []packet.Frame {
	frames, err := readAll(kernelCapture(t))
	if err != nil || len(frames) != 102 {
		t.Fatalf("read %d frames: %v", len(frames), err)
	}
	return frames
}

// hardwareFrame is an RDMA READ request that a real adapter sent, rebuilt from
// Wireshark's dissection of it in a mailing-list post. That gave both CRCs but
// not the PSN, which is the only one that fits the ICRC.
func hardwareFrame() packet.Frame {
	data, _ := hex.DecodeString("0002000b000a0005" + "0c40ffff00000240809e782d" + "9a195f87d879e0007001037a00000faf" + "d492a3e1" + "8736")
	return packet.Frame{First: packet.LayerTypeLRH, Data: data}
}

func TestRealPacketsDecodeAndSerializeAlike(t *testing.T) {
	for i, f := range append(kernelFrames(t), hardwareFrame()) {
		p := f.Decode()
		if err := packet.Verify(p); err != nil || p.ErrorLayer() != nil || p.Layer(packet.LayerTypeBTH) == nil {
			t.Fatalf("frame %d: %v: %v", i+1, f, err)
		}
		var all []gopacket.SerializableLayer
		for _, layer := range p.Layers() {
			switch h := layer.(type) { // what Serialize must work out
			case *packet.LRH:
				h.Words, h.VCRC = 0, 0
			case *packet.BTH:
				h.Pad, h.ICRC = 0, 0
			}
			all = append(all, layer.(gopacket.SerializableLayer))
		}
		again, err := packet.Serialize(all...)
		if err != nil || !bytes.Equal(again.Data[:min(len(again.Data), len(f.Data))], f.Data) {
			t.Errorf("frame %d: %v\n got %x\nwant %x", i+1, err, again.Data, f.Data)
		}
	}
}

func TestSummaries(t *testing.T) {
	frames := kernelFrames(t)
	for number, want := range map[int]string{29: "RNR NAK", 33: "NAK, remote access error", 71: "2001:db8::", 85: "ConnectRequest"} {
		if got := frames[number-1].String(); !strings.Contains(got, want) {
			t.Errorf("frame %d = %s, want %s", number, got, want)
		}
	}
}

func TestCRCsCoverWhatTheyShould(t *testing.T) {
	for _, tc := range []struct {
		name  string
		frame packet.Frame
		at    int
		want  string
	}{
		{"TTL", kernelFrames(t)[0], 14 + 8, ""},
		{"IP address", kernelFrames(t)[0], 14 + 15, "ICRC"},
		{"PSN", kernelFrames(t)[42], 14 + 40 + 8 + 11, "ICRC"},
		{"VL", hardwareFrame(), 0, "VCRC"},
		{"SL", hardwareFrame(), 1, "ICRC"},
	} {
		tc.frame.Data[tc.at] ^= 0x10
		err := packet.Verify(tc.frame.Decode())
		if (err == nil) != (tc.want == "") || err != nil && (!errors.Is(err, packet.ErrCRC) || !strings.Contains(err.Error(), tc.want)) {
			t.Errorf("with another %s: %v, want a fault in %q", tc.name, err, tc.want)
		}
	}
}

func TestSerializeRefusesAFieldThatOverflows(t *testing.T) {
	if _, err := packet.Serialize(&packet.LRH{SL: 16}); err == nil || !strings.Contains(err.Error(), "SL 16") {
		t.Errorf("got %v", err)
	}
}

func TestEveryCutOfAPacketSaysSo(t *testing.T) {
	for _, f := range []packet.Frame{kernelFrames(t)[84], hardwareFrame()} {
		whole := f.Data[:len(f.Data)-2] // a capture may leave out the VCRC
		for n := 1; n < len(whole); n++ {
			f.Data = whole[:n]
			if got := f.String(); !strings.Contains(got, "cut short") && !strings.Contains(got, "malformed") {
				t.Fatalf("%d of %d bytes: %s", n, len(whole), got)
			}
		}
	}
}

func write(t testing.TB, link ib.LinkLayer, frames []packet.Frame) []byte {
	var file bytes.Buffer
	w := packet.NewWriter(&file, link)
	for _, f := range frames {
		w.Write(f)
	}
	if err := w.Flush(); err != nil {
		t.Fatal(err)
	}
	return file.Bytes()
}

func pcapng(t testing.TB, frames []packet.Frame) []byte {
	var file bytes.Buffer
	w, err := pcapgo.NewNgWriter(&file, layers.LinkTypeEthernet)
	for _, f := range frames {
		err = errors.Join(err, w.WritePacket(f.Decode().Metadata().CaptureInfo, f.Data))
	}
	if err = errors.Join(err, w.Flush()); err != nil {
		t.Fatal(err)
	}
	return file.Bytes()
}

func TestCapturesReadBack(t *testing.T) {
	roce := kernelFrames(t)
	mixed := append(slices.Clone(roce), hardwareFrame())
	mixed[len(roce)].Time = time.Unix(946684800, 123456789)
	var zipped bytes.Buffer
	zip := gzip.NewWriter(&zipped)
	_, _ = zip.Write(pcapng(t, roce))
	zip.Close()

	for name, tc := range map[string]struct {
		file []byte
		want []packet.Frame
	}{
		"Ethernet": {write(t, ib.Ethernet, roce), roce},
		"ERF":      {write(t, ib.InfiniBand, mixed), mixed},
		"pcapng":   {pcapng(t, roce), roce},
		"gzip":     {zipped.Bytes(), roce},
	} {
		got, err := readAll(tc.file)
		same := func(a, b packet.Frame) bool {
			return a.Time.Equal(b.Time) && a.First == b.First && bytes.Equal(a.Data, b.Data)
		}
		if err != nil || !packet.IsCapture(tc.file[:4]) || !slices.EqualFunc(got, tc.want, same) {
			t.Errorf("%s: %d frames, not those written: %v", name, len(got), err)
		}
		if _, err := readAll(tc.file[:len(tc.file)-5]); err == nil {
			t.Errorf("%s: a cut-off file read without error", name)
		}
	}
}

func TestOtherLinkTypes(t *testing.T) {
	const linuxSLL2, ethernetSize = 276, 14
	frame := kernelFrames(t)[0]
	for link, header := range map[uint32][]byte{
		uint32(layers.LinkTypeRaw):      nil,
		uint32(layers.LinkTypeLinuxSLL): {14: 0x08, 15: 0},
		linuxSLL2:                       {0: 0x08, 19: 0},
	} {
		other := frame
		other.Data, other.Length = slices.Concat(header, frame.Data[ethernetSize:]), 0
		file := write(t, ib.Ethernet, []packet.Frame{other})
		binary.LittleEndian.PutUint32(file[20:], link)
		got, err := readAll(file)
		if err != nil || got[0].String() != frame.String() || packet.Verify(got[0].Decode()) != nil {
			t.Errorf("link type %d: %v, %v", link, got, err)
		}
	}
}

func TestWriterKeepsItsError(t *testing.T) {
	w := packet.NewWriter(io.Discard, ib.Ethernet)
	w.Write(hardwareFrame())
	w.Write(kernelFrames(t)[0])
	if err := w.Flush(); err == nil {
		t.Error("an Ethernet capture took an InfiniBand frame")
	}
}

func FuzzDecode(f *testing.F) {
	for _, frame := range append(kernelFrames(f), hardwareFrame()) {
		f.Add(frame.Data, frame.First == packet.LayerTypeLRH)
	}
	f.Fuzz(func(t *testing.T, data []byte, infiniband bool) {
		frame := packet.Frame{First: layers.LayerTypeEthernet, Data: data}
		if infiniband {
			frame.First = packet.LayerTypeLRH
		}
		p := frame.Decode()
		_ = packet.Verify(p)
		// gopacket turns a decoder's panic into an error layer.
		if summary := packet.Summary(p); infiniband && strings.Contains(summary, "runtime error") {
			t.Fatal(summary)
		}
		for _, layer := range p.Layers() {
			for _, field := range packet.Fields(layer) {
				if field.Offset+field.Bits > 8*len(layer.LayerContents()) {
					t.Fatalf("%s lies outside its %v", field.Name, layer.LayerType())
				}
			}
		}
	})
}

func FuzzRead(f *testing.F) {
	frames := kernelFrames(f)[:2]
	f.Add(write(f, ib.Ethernet, frames))
	f.Add(write(f, ib.InfiniBand, append(frames, hardwareFrame())))
	f.Add(pcapng(f, frames))
	f.Fuzz(func(t *testing.T, file []byte) {
		frames, _ := readAll(file)
		for _, frame := range frames {
			if frame.String() == "" {
				t.Error("a frame has no summary")
			}
		}
	})
}

func ExampleSerialize() {
	frame, err := packet.Serialize(
		&packet.LRH{Next: packet.NextBTH, SLID: 1, DLID: 2},
		&packet.BTH{Opcode: packet.RC | packet.WriteOnly, PKey: ib.DefaultPKey, DestQP: 0x48, PSN: 7},
		&packet.RETH{Address: 0x1000, RKey: 0x1234, Length: 5},
		gopacket.Payload("hello"),
	)
	fmt.Println(frame)
	fmt.Println(len(frame.Data), err, packet.Verify(frame.Decode()))
	// Output:
	// LID 1 > 2 SL 0 VL 0: RC WRITE Only, QP 0x000048, PSN 7, address 0x1000, rkey 0x00001234, length 5, 5 bytes
	// 50 <nil> <nil>
}
