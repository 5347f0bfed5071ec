package decode

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/doorbell-rdma/doorbell/tools/internal/cli/clitest"
	"github.com/doorbell-rdma/doorbell/tools/internal/decode/diff"
	"github.com/doorbell-rdma/doorbell/tools/internal/decode/record"
	"github.com/doorbell-rdma/doorbell/tools/internal/decode/text"
	"github.com/doorbell-rdma/doorbell/tools/internal/pingpong"
	"github.com/doorbell-rdma/doorbell/tools/internal/query"
	"github.com/doorbell-rdma/doorbell/umad/mad"
)

// compareTexts runs --diff with a as standard input.
func compareTexts(t *testing.T, a, b string, args ...string) clitest.Result {
	name := filepath.Join(t.TempDir(), "b.txt")
	if err := os.WriteFile(name, []byte(b), 0o600); err != nil {
		t.Fatal(err)
	}
	return run(t, a, append(args, "--diff", "-", name)...)
}

const writeWQE = "dump wqe at 0x1000\n00000008 00010003 00000008 00000000\n00007f00 00001000 00000a01 00000000\n00000040 00000b01 00007f00 00002000\n"

func TestDiff(t *testing.T) {
	edit := func(dump string, oldAndNew ...string) string { return strings.NewReplacer(oldAndNew...).Replace(dump) }
	portInfo := func(lid mad.PortInfo) string { return grouped(mad.New(mad.ClassSubnet, mad.GetResponse, &lid, 0)) }
	cqe := sample(t, "libmlx5.txt")
	for _, tc := range []struct{ a, b, want string }{
		{writeWQE, writeWQE, ""},
		{writeWQE, edit(writeWQE, "00000a01", "00000a02", "00000040", "00000041"), "remote address.RKey 0x00000a01 0x00000a02; data.ByteCount 64 65"},
		{writeWQE, edit(writeWQE, "00000a01 00000000", "00000a01 0000ffff"), "other.Bytes 0000 ffff"},
		{writeWQE, edit(writeWQE, "00010003", "00010004") + "00000001 00000b01 00007f00 00003000\n", "control.Units 3 of 16 bytes 4 of 16 bytes; data 2.ByteCount - 1; data 2.LKey - 0x00000b01; data 2.Address - 0x7f0000003000"},
		{cqe, edit(cqe, "c1d3", "c1d2"), "CQE.Owner 1 0"},
		{portInfo(mad.PortInfo{LID: 3}), portInfo(mad.PortInfo{LID: 4}), "PortInfo.LID 3 4"},
	} {
		var result diff.Result
		compareTexts(t, tc.a, tc.b, "--json").JSON(&result)
		var got []string
		for _, pair := range result.Differences {
			for _, c := range pair.Fields {
				before := "-"
				if c.A != nil {
					before = c.A.Text
				}
				got = append(got, c.Section+"."+c.Name+" "+before+" "+c.B.Text)
			}
		}
		if strings.Join(got, "; ") != tc.want || result.Compared != 1 {
			t.Errorf("got %q, want %q", got, tc.want)
		}
	}
	compareTexts(t, cqe+writeWQE+writeWQE, writeWQE+edit(writeWQE, "00000a01", "00000a02")).Prints(
		"send WQE at line 11 of standard input, and at line 6 of", "24    remote address  RKey   0x00000a01  0x00000a02",
		"Not compared: 1 CQE in standard input, from line 2.", "2 pairs compared, 1 different.")
}

func TestDiffRefusals(t *testing.T) {
	compareTexts(t, writeWQE, sample(t, "libmlx5.txt")).Fails(1, "standard input holds 1 send WQE, and", "holds 1 CQE")
	compareTexts(t, writeWQE, "nothing\n").Fails(1, "holds no WQE, CQE or MAD")
	compareTexts(t, writeWQE, writeWQE[:len(writeWQE)-36]+writeWQE).Fails(1, "b.txt: line 3", "ends inside a WQE")
	run(t, writeWQE, "--diff", "-", captureFile).Fails(1, "this is a capture")
	run(t, "", "--diff", "a").Fails(2, "needs two files")
}

// TestHexTraceReadsBack decodes a trace in hex, and finds each entry of the same trace in JSON.
func TestHexTraceReadsBack(t *testing.T) {
	varying := regexp.MustCompile(`^receive, | at 0x\w+`) // a buffer's place in its page differs between runs
	bare := func(summary string) string { return varying.ReplaceAllString(summary, "") }
	for _, args := range []string{"rc -n 2 -r 2", "ud -n 2 -r 2", "srq -n 2 -r 2 -q 2", "rc -n 2 -r 2 --fault drop", "portinfo"} {
		traced := func(format string) string {
			command, name := pingpong.Command(), filepath.Join(t.TempDir(), "trace")
			if args == "portinfo" {
				command = query.Command()
			}
			clitest.Run(t, command, append(strings.Fields(args), "--sim", "--trace", "all", "--trace-format", format, "--trace-file", name)...)
			written, _ := os.ReadFile(name)
			return string(written)
		}
		var got []record.Record
		faults := text.Read(strings.NewReader(traced("hex")), text.Options{}, func(r record.Record) error {
			got = append(got, r)
			return nil
		})
		if err := errors.Join(faults...); err != nil || len(got) == 0 {
			t.Fatalf("%s: %d records: %v", args, len(got), err)
		}
		for line := range strings.Lines(traced("json")) {
			var e struct{ Kind, Summary, Bytes string }
			if err := json.Unmarshal([]byte(line), &e); err != nil {
				t.Fatal(err)
			}
			if e.Kind == "ioctl" || e.Kind == "doorbell" || e.Kind == "arm" {
				continue
			}
			if len(got) == 0 || !strings.Contains(bare(e.Summary), bare(got[0].Summary)) || 2*len(got[0].Raw) != len(e.Bytes) {
				t.Fatalf("%s: %s\nreads back as %+v", args, line, got[:min(1, len(got))])
			}
			got = got[1:]
		}
		if len(got) > 0 {
			t.Errorf("%s: decode found more: %+v", args, got[0])
		}
	}
}

// FuzzDiff holds that two entries have a different field just if their bytes differ.
func FuzzDiff(f *testing.F) {
	f.Add([]byte("\x00\x00\x00\x0a\x00\x01\x00\x02\x00\x00\x00\x08\x00\x00\x00\x00\x80\x00\x00\x05hello\x00\x00\x00\x00\x00\x00\x00"), uint8(19), uint8(1))
	f.Add([]byte(mad.New(mad.ClassSA, mad.GetTableResponse, &mad.PathRecord{}, 0)), uint8(60), uint8(0))
	f.Add(append(make([]byte, 56), 0x0a, 0, 0, 7, 0, 1, 0, 0xd0), uint8(63), uint8(0xd0))
	f.Fuzz(func(t *testing.T, a []byte, at, flip uint8) {
		if len(a) == 0 {
			return
		}
		b := bytes.Clone(a)
		b[int(at)%len(b)] ^= flip
		for _, kind := range []record.Kind{record.WQE, record.CQE, record.MAD} {
			var sides [2]diff.Side
			var raw [2][][]byte
			for i, entry := range [][]byte{a, b} {
				text.Read(strings.NewReader(hex.Dump(entry)), text.Options{Kind: kind, Verbose: true}, func(r record.Record) error {
					raw[i] = append(raw[i], r.Raw)
					return sides[i].Add(r)
				})
			}
			result, err := diff.Compare(&sides[0], &sides[1])
			if err == nil && len(raw[0]) == 1 && len(raw[1]) == 1 && bytes.Equal(raw[0][0], raw[1][0]) != (len(result.Differences) == 0) {
				t.Fatalf("%s: %+v", kind, result)
			}
		}
	})
}
