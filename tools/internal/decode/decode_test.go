package decode

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"context"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/doorbell-rdma/doorbell/sim/packet"
	"github.com/doorbell-rdma/doorbell/tools/internal/cli"
	"github.com/doorbell-rdma/doorbell/tools/internal/cli/clitest"
	"github.com/doorbell-rdma/doorbell/tools/internal/decode/record"
	"github.com/doorbell-rdma/doorbell/umad/mad"
)

const captureFile = "../../../sim/packet/testdata/rocev2.pcap"

func sample(t testing.TB, name string) string {
	text, err := os.ReadFile(filepath.Join("testdata", name))
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func run(t *testing.T, input string, args ...string) clitest.Result {
	return clitest.Process{Stdin: input}.Run(t, Command(), args...)
}

func records(t *testing.T, input string, want int, args ...string) []record.Record {
	t.Helper()
	var out struct{ Records []record.Record }
	run(t, input, append(args, "--json")...).JSON(&out)
	if len(out.Records) != want {
		t.Fatalf("%d records, want %d: %+v", len(out.Records), want, out.Records)
	}
	return out.Records
}

// expect checks fields by their numbers, or by a part of their text.
func expect(t *testing.T, r record.Record, name string, want map[string]any) {
	t.Helper()
	i := slices.IndexFunc(r.Sections, func(s record.Section) bool { return s.Name == name })
	if i < 0 {
		t.Fatalf("no section %s in %+v", name, r)
	}
	for fieldName, value := range want {
		j := slices.IndexFunc(r.Sections[i].Fields, func(f record.Field) bool { return f.Name == fieldName })
		if j < 0 {
			t.Fatalf("no field %s in %+v", fieldName, r.Sections[i])
		}
		f := r.Sections[i].Fields[j]
		if text, ok := value.(string); ok && !strings.Contains(f.Text, text) || !ok && fmt.Sprint(*f.Value) != fmt.Sprint(value) {
			t.Errorf("%s.%s = %s, want %v", name, fieldName, f.Text, value)
		}
	}
}

// warns checks that the input could be read, and what was said of it.
func warns(t *testing.T, r clitest.Result, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if r.Code != 0 || !strings.Contains(r.Stderr, phrase) {
			t.Errorf("exit code %d, want 0 and %q in: %s", r.Code, phrase, r.Stderr)
		}
	}
}

// grouped dumps bytes in rows of 16, as libibmad does.
func grouped(b []byte) string {
	var text strings.Builder
	for row := range slices.Chunk(b, 16) {
		for pair := range slices.Chunk(row, 2) {
			fmt.Fprintf(&text, "%x ", pair)
		}
		text.WriteString("\n")
	}
	return text.String()
}

func TestRemoteAccessErrorFromLibmlx5(t *testing.T) {
	text := sample(t, "libmlx5.txt")
	r := records(t, text, 1)[0]
	expect(t, r, "CQE", map[string]any{
		"Opcode": "requester error", "Syndrome": 0x13, "VendorSyndrome": 0x88, "Owner": 1,
		"WQEOpcode": 0x10, "QPN": 0x012abe, "WQECounter": 3536, "UserIndex": 2,
	})
	run(t, text).Prints("remote access error (10)", "RDMA_READ", "Assumed to be a CQE, from line 1", "deregistered", "0x88 (136) has no public meaning")

	run(t, strings.ReplaceAll(text, " ", "\u00a0")).Prints("from line 1")

	_, untitled, _ := strings.Cut(text, "\n")
	run(t, untitled).Prints("Assumed to be a CQE, from its bytes")
	if out := run(t, untitled, "cqe").OK(); strings.Contains(out, "Assumed") {
		t.Errorf("assumed a kind that was given:\n%s", out)
	}
}

func TestKernelCQEWithItsWQE(t *testing.T) {
	text := sample(t, "kernel.txt")
	all := records(t, text, 2)
	cqe, wqe := all[0], all[1]
	expect(t, cqe, "CQE", map[string]any{"Syndrome": "local length error", "VendorSyndrome": 0x68, "WQEOpcode": "SEND", "QPN": 0x1dbb, "WQECounter": 15, "HardwareSyndrome": 0x60, "HardwareSyndromeType": 1})
	expect(t, wqe, "control", map[string]any{"Opcode": "SEND", "OpMod": 0, "Index": 15, "QPN": 0x1dbb, "Units": 3, "Flags": "0x08 completion requested"})
	expect(t, wqe, "Ethernet", map[string]any{"InlineSize": 0})
	expect(t, wqe, "data", map[string]any{"ByteCount": 43, "LKey": 0x80000, "Address": 0x59ee30800})
	if cqe.Failure.Status != 1 || wqe.CQELine != cqe.Line || len(wqe.Sections) != 3 {
		t.Errorf("CQE %+v\nWQE %+v", cqe, wqe)
	}
	run(t, text).Prints("QP type eth", "last 16 bytes of its block are outside")
	run(t, text, "--qp-type", "RC").Prints("QP type rc, from --qp-type", "0 bytes at")

	quoted := "> [  12.345678] " + strings.ReplaceAll(strings.TrimSpace(text), "\n", "\r\n> [  12.345679] ")
	if got := records(t, quoted, 2); !reflect.DeepEqual(got, all) {
		t.Errorf("quoting changed the result: %+v", got)
	}
	lines := strings.SplitAfter(text, "\n")
	if swapped := records(t, strings.Join(append(lines[5:], lines[:5]...), ""), 2); swapped[1].WQELine != 2 {
		t.Errorf("a CQE after its WQE is not paired: %+v", swapped[1])
	}
	uneven := strings.Replace(text, "00000020: 00", "00000020: 00 00", 1)
	run(t, uneven, "cqe").Fails(1, "line 4", "17 bytes")
	warns(t, run(t, uneven), "line 4", "17 bytes")
}

func TestDPDK(t *testing.T) {
	text := sample(t, "dpdk.txt")
	expect(t, records(t, text, 1)[0], "CQE", map[string]any{"Syndrome": "local protection error", "QPN": 0x1542})

	// DPDK dumps whole rings, of which only the failure matters.
	cq, sq := make([]byte, 32*64), make([]byte, 32*64)
	for i := range 32 {
		copy(cq[64*i+56:], []byte{0x0a, 0, 0, 7, 0, byte(i), 0, 0})
		copy(sq[64*i:], []byte{0, 0, byte(i), 0x0a, 0, 0, 7, 2})
	}
	cq[64*9+55], cq[64*9+63] = 0x04, 0xd0
	rings := "MLX5 Error CQ: at [0x1000], len=2048\n" + hex.Dump(cq) + "MLX5 Error SQ: at [0x2000], len=2048\n" + hex.Dump(sq)
	expect(t, records(t, rings, 2)[1], "control", map[string]any{"Index": 9})
	records(t, rings, 64, "-v")
}

func TestDirectedRouteSMP(t *testing.T) {
	listed := records(t, sample(t, "smp.txt"), 1)[0]
	expect(t, listed, "SMP", map[string]any{
		"Class": 0x81, "Method": "GetResp", "Returning": 1, "Status": "0x001c", "HopPointer": 0, "HopCount": 2, "TID": 0x18ef,
		"AttributeID": "SLtoVLMappingTable", "Modifier": 0, "DrSLID": "permissive", "DrDLID": "permissive", "InitialPath": "0,1,31", "ReturnPath": "0,22,1",
	})
	run(t, sample(t, "smp.txt")).Prints("invalid attribute or modifier value", "SL7→VL7 SL8→VL0", "SL15→VL15 (dropped)", "not listed are zero")

	smp := make([]byte, mad.Size)
	for at, digits := range map[int]string{0: "01810181801c000200000000000018ef0017", 32: "ffffffff", 64: "012345670123456f", 128: "00011f", 192: "001601"} {
		_, _ = hex.Decode(smp[at:], []byte(digits))
	}
	if got := records(t, "rcv buf\n"+grouped(smp)+"mad data\n"+grouped(smp[64:128]), 1)[0]; !reflect.DeepEqual(got.Sections, listed.Sections) {
		t.Errorf("libibmad's layout gave %+v", got)
	}
	if got := records(t, "send buf\n"+grouped(append(make([]byte, 64), smp...)), 1)[0]; !reflect.DeepEqual(got.Sections, listed.Sections) {
		t.Errorf("after a umad header: %+v", got)
	}
	records(t, grouped(slices.Repeat(smp, 3)), 3)
	run(t, grouped(smp[:208]), "mad").Fails(1, "line 13", "256 bytes")
}

func TestSAAnswerMayEndAfterItsLastRecord(t *testing.T) {
	answer := mad.New(mad.ClassSA, mad.GetTableResponse, &mad.PathRecord{DLID: 9}, 0)
	(&mad.SAHeader{AttributeOffset: 8}).Encode(answer[mad.ClassHeaderOffset:])
	expect(t, records(t, grouped(answer[:56+64]), 1)[0], "PathRecord", map[string]any{"DLID": 9})
	run(t, grouped(answer[:56+60])).Fails(1, "line 8", "PathRecord")
}

func TestCutOffDumps(t *testing.T) {
	threeRows := func(text string) string { return strings.Join(strings.SplitAfter(text, "\n")[:4], "") }
	run(t, threeRows(sample(t, "libmlx5.txt"))).Fails(1, "line 4", "inside a CQE, after 48 of its 64")
	run(t, "0000000a 00004803 00000008 00000000\n", "wqe").Fails(1, "line 1", "inside a WQE, after 16 of its 48")
	warns(t, run(t, strings.Repeat("ff", 24)), "line 1", "Name the kind")

	// What came before the fault is still one JSON document.
	r := run(t, sample(t, "dpdk.txt")+threeRows(sample(t, "dpdk.txt")), "cqe", "--json")
	r.Fails(1, "line 9")
	if !json.Valid([]byte(r.Stdout)) {
		t.Errorf("not JSON: %s", r.Stdout)
	}
}

func TestOtherHexInALogIsPassedOver(t *testing.T) {
	for _, line := range []string{
		"[ 2.0] sd 0:0:0:0: [sda] tag#0 CDB: Read(16) 88 00 00 00 00 00 00 12 34 56 00 00 00 08 00 00\n",
		"[ 2.0] ll header: 00000000: ff ff ff ff ff ff 00 11 22 33 44 55 08 06\n",
	} {
		records(t, line+sample(t, "libmlx5.txt"), 1)
		records(t, line+sample(t, "libmlx5.txt"), 1, "cqe")
		warns(t, run(t, line), "found no hex dump", "line 1")
	}
	records(t, sample(t, "smp.txt")+"\nReassembled RPCoRDMA Message (48 bytes):\n"+hex.Dump(make([]byte, 48)), 1)
}

func TestRefusedDumpHidesNoOther(t *testing.T) {
	stack := "Stack:\n ffff88003e5c3d28 ffffffff81234567 0000000000000246 ffff88003e5c3d48\n ffff88003e5c3d28\nCall Trace:\n"
	uneven := strings.Replace(sample(t, "dpdk.txt"), "00000020: 00", "00000020: 00 00", 1)
	r := run(t, stack+strings.Repeat(uneven, 12)+sample(t, "libmlx5.txt"))
	warns(t, r, "input: line 8: ", "2 more dumps")
	if !strings.Contains(r.Stdout, "remote access error") || strings.Contains(r.Stdout, "local protection") {
		t.Errorf("want the last dump alone:\n%s", r.Stdout)
	}
}

func TestOtherCompressionIsRefused(t *testing.T) {
	for start, command := range map[string]string{"\xfd7zXZ\x00": "xzcat", "\x28\xb5\x2f\xfd\x24": "zstdcat", "BZh91AY&SY": "bzcat", "PK\x03\x04\x14": "unzip"} {
		run(t, start, "--summary").Fails(1, command)
	}
}

func TestGzippedLog(t *testing.T) {
	var zipped strings.Builder
	w := gzip.NewWriter(&zipped)
	_, _ = io.WriteString(w, sample(t, "kernel.txt"))
	_ = w.Close()
	records(t, zipped.String(), 2)
	run(t, zipped.String()[:zipped.Len()-4]).Fails(1, "unexpected EOF")
}

// quietPipe notes how much had been shown when its reader came to wait.
type quietPipe struct {
	shown *strings.Builder
	lines int
}

func (p *quietPipe) Read([]byte) (int, error) {
	p.lines = strings.Count(p.shown.String(), "\n")
	return 0, io.EOF
}

func TestLiveCaptureIsShownAsItComes(t *testing.T) {
	file, err := os.Open(captureFile)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	pipe := &quietPipe{shown: new(strings.Builder)}
	out := record.NewPrinter(&cli.Env{Stdout: pipe.shown})
	live := watchedReader{t.Context(), io.MultiReader(file, pipe), out.Flush}
	faults := new(options).decode(&input{Reader: bufio.NewReader(live), isCapture: true}, out)
	if errors.Join(faults...) != nil || pipe.lines != 102 {
		t.Errorf("%d of 102 packets were shown before the wait: %v", pipe.lines, faults)
	}
}

func TestXRCWQE(t *testing.T) {
	const send = "0000000a 00010003 00000008 00000000\n00000042 00000000 00000000 00000000\n00000040 00000b01 00007f00 00002000\n"
	expect(t, records(t, send, 1, "wqe", "--qp-type", "xrc")[0], "XRC", map[string]any{"SRQ": 0x42})
}

func TestReceiveWQE(t *testing.T) {
	run(t, "00001000 00000777 00007f00 00001000\n00000000 00000100 00000000 00000000\n", "--receive").Prints("receive, 4096 bytes at 0x7f0000001000 lkey 0x00000777\n")
}

func TestCapture(t *testing.T) {
	lines := strings.Split(strings.TrimSpace(run(t, "", captureFile).OK()), "\n")
	if len(lines) != 102 || !strings.Contains(lines[28], "RNR NAK") || strings.Contains(strings.Join(lines, ""), "bad CRC") {
		t.Errorf("%d lines:\n%s", len(lines), strings.Join(lines, "\n"))
	}
	file, err := os.ReadFile(captureFile)
	if err != nil {
		t.Fatal(err)
	}
	run(t, string(file), "-v").Prints("DestQP", "ICRC", "StartingPSN")
	records(t, string(file), 10, "mad")
	run(t, string(file), "cqe").Fails(1, "no CQE")
	run(t, string(file[:len(file)-1])).Fails(1, "ends inside frame 102")

	for frame := range packet.Read(bytes.NewReader(file)) {
		run(t, hex.Dump(frame.Data)).Prints("Assumed to be a packet", frame.String()+"\n")
		run(t, hex.Dump(frame.Data[14:])).Prints(frame.String() + "\n")
		run(t, hex.Dump(frame.Data[:64])).Prints(frame.String() + ", cut short\n")
		run(t, hex.Dump(frame.Data[:48]), "packet").Fails(1, "line 3", "ends inside a packet")
		frame.Data[60] ^= 1
		run(t, hex.Dump(frame.Data)).Prints("bad CRC")
		break
	}
}

func TestUsage(t *testing.T) {
	run(t, "", "wqes", "file").Fails(2, `"wqes" is none of`)
	run(t, "", "a.log", "b.log").Fails(2, "--summary")
	run(t, "", "--qp-type", "dc").Fails(2, "eth, rc, uc, ud")
	run(t, "", "--sim").Fails(2, "unknown flag")
	run(t, "", "absent.txt").Fails(1, "absent.txt")

	interrupted, interrupt := context.WithCancel(t.Context())
	interrupt()
	clitest.Process{Context: interrupted, Stdin: strings.Repeat("text\n", 1<<20)}.Run(t, Command()).Fails(130)
}

// FuzzText feeds any text or capture through the whole command.
func FuzzText(f *testing.F) {
	for _, name := range []string{"libmlx5.txt", "kernel.txt", "dpdk.txt", "smp.txt", "pdsh.txt", "broken-line.txt", "mad-data.txt", "wrapped-rows.txt", "reports.txt"} {
		f.Add(sample(f, name))
	}
	f.Fuzz(func(t *testing.T, text string) {
		checkOutcome(t, run(t, text, "--json"))
		checkOutcome(t, run(t, text, "--json", "--summary", "--against", "fattree:4"))
	})
}

// FuzzBytes feeds any bytes to each decoder.
func FuzzBytes(f *testing.F) {
	for _, digits := range []string{
		"0000000a12a4c7020000000800000000000008010a0b0c1000007f1122334050",
		"0002000b000a00050c40ffff00000240809e782d9a195f87d879e0007001037a00000fafd492a3e18736",
		strings.Repeat("00", 54) + "881310012abe0dd0c1d3",
	} {
		b, _ := hex.DecodeString(digits)
		f.Add(b)
	}
	f.Add([]byte(mad.New(mad.ClassSA, mad.GetTableResponse, &mad.PathRecord{}, 0)))
	f.Fuzz(func(t *testing.T, b []byte) {
		for _, args := range [][]string{{"cqe"}, {"wqe"}, {"wqe", "--qp-type=ud"}, {"wqe", "--qp-type=eth"}, {"--receive"}, {"mad"}, {"packet"}} {
			checkOutcome(t, run(t, hex.Dump(b), append(args, "--json")...))
		}
	})
}

func checkOutcome(t *testing.T, r clitest.Result) {
	if r.Code > 1 || r.Code != 0 && r.Stderr == "" || r.Stdout != "" && !json.Valid([]byte(r.Stdout)) {
		t.Fatalf("exit code %d\nstdout: %s\nstderr: %s", r.Code, r.Stdout, r.Stderr)
	}
}
