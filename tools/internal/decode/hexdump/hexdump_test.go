package hexdump

import (
	"bytes"
	"cmp"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
	"pgregory.net/rapid"

	"github.com/doorbell-rdma/doorbell/tools/internal/decode/logfile"
)

type collector struct {
	dumps [][]byte
	text  []string
	err   error // the first
}

func (c *collector) Text(_ int, text string)   { c.text = append(c.text, text) }
func (c *collector) Dump(d Dump)               { c.dumps = append(c.dumps, d.Bytes) }
func (c *collector) Damaged(_ Dump, err error) { c.err = cmp.Or(c.err, err) }
func (*collector) IsTitle(text string) bool    { return strings.Contains(text, "title") }

func read(text string) (*collector, error) {
	var c collector
	j := lines{&Joiner{Handler: &c}}
	err := logfile.Read(strings.NewReader(text), j)
	j.Close()
	return &c, cmp.Or(c.err, err)
}

type lines struct{ *Joiner }

func (l lines) Line(number int, text []byte) error {
	l.Joiner.Line(number, logfile.Clean(string(text)))
	return nil
}
func (lines) Skipped(int) {}

func grouped(row []byte, size int) string {
	var groups []string
	for group := range slices.Chunk(row, size) {
		groups = append(groups, hex.EncodeToString(group))
	}
	return strings.Join(groups, " ")
}

func ascii(row []byte) string {
	shown := slices.Clone(row)
	for i, b := range shown {
		if b < ' ' || b > '~' {
			shown[i] = '.'
		}
	}
	return string(shown)
}

// layouts print one row of up to 16 bytes, as each program does.
var layouts = map[string]func(offset int, row []byte) string{
	"libmlx5":  func(_ int, row []byte) string { return grouped(row, 4) },
	"libibmad": func(_ int, row []byte) string { return grouped(row, 2) },
	"kernel":   func(at int, row []byte) string { return fmt.Sprintf("%08x: % x", at, row) },
	"decimal":  func(at int, row []byte) string { return fmt.Sprintf("%3d: % x", at, row) },
	"tcpdump":  func(at int, row []byte) string { return fmt.Sprintf("\t0x%04x:  %s", at, grouped(row, 2)) },
	"C":        func(_ int, row []byte) string { return strings.ReplaceAll(fmt.Sprintf("% #x ", row), " ", ", ") },
	"DPDK": func(at int, row []byte) string {
		return fmt.Sprintf("%08X: %-47s | %s", at, fmt.Sprintf("% X", row), ascii(row))
	},
	"xxd": func(at int, row []byte) string {
		return fmt.Sprintf("%08x: %-39s  %s", at, grouped(row, 2), ascii(row))
	},
	"hexdump -C": func(at int, row []byte) string {
		return fmt.Sprintf("%08x  %-48s  |%s|", at, grouped(row, 1), ascii(row))
	},
	"Wireshark": func(at int, row []byte) string {
		return fmt.Sprintf("%04x   %-47s   %s", at, grouped(row, 1), ascii(row))
	},
}

var prefixes = []string{
	"", "    ", "> ", ">>", "[ 1234.567890] ", "> [Mon Jan  4 10:22:33 2021] ",
	"Dec 25 10:22:33 node12 kernel: [88.1] cqe_dump: ", "[1,0]<stderr>:", "mlx5: node7: ", "2021-01-04T10:22:33Z ",
}

func render(layout, prefix string, data []byte) string {
	var text strings.Builder
	for i, row := range slices.Collect(slices.Chunk(data, 16)) {
		fmt.Fprintf(&text, "%s%s\n", prefix, layouts[layout](16*i, row))
	}
	return text.String()
}

func TestEveryLayoutReadsBack(t *testing.T) {
	// Bytes that print as hex digits and blanks make the ASCII column look like data.
	awkward := rapid.OneOf(rapid.Byte(), rapid.SampledFrom([]byte("0a1b |")))
	for layout := range layouts {
		t.Run(layout, rapid.MakeCheck(func(t *rapid.T) {
			prefix := rapid.SampledFrom(prefixes).Draw(t, "prefix")
			data := rapid.SliceOfN(awkward, 32, 100).Draw(t, "data")
			if first, _, _ := strings.Cut(render(layout, prefix, data), "\n"); !MayOpen([]byte(first)) {
				t.Fatalf("MayOpen misses %q", first)
			}
			one := "a title, Dec 25 10\n" + render(layout, prefix, data)
			text := one + one + "ok 12\n"
			got, err := read(text)
			if err != nil || len(got.dumps) != 2 || !bytes.Equal(got.dumps[0], data) || !bytes.Equal(got.dumps[1], data) || len(got.text) != 3 {
				t.Fatalf("%s\ngave %x, %q, %v", text, got.dumps, got.text, err)
			}
		}))
	}
}

func counting(n int) []byte {
	data := make([]byte, n)
	for i := range data {
		data[i] = byte(i)
	}
	return data
}

func TestPastedForms(t *testing.T) {
	data := counting(64)
	words, kernel := render("libmlx5", "", data), render("kernel", "", data)
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(kernel)
	for name, text := range map[string]string{
		"CRLF and BOM":      "\ufeff" + strings.ReplaceAll(words, "\n", "\r\n"),
		"CR":                strings.ReplaceAll(words, "\n", "\r"),
		"UTF-16":            utf16,
		"upper case":        strings.ToUpper(kernel),
		"no-break spaces":   strings.ReplaceAll(kernel, " ", "\u00a0"),
		"double spaced":     strings.ReplaceAll(words, "\n", "\n\n"),
		"coloured":          render("kernel", "\x1b[32m[ 1.5] \x1b[0m", data),
		"rank labels":       render("libmlx5", "0: ", data),
		"host named in hex": render("libmlx5", "mlx5: c001: ", data),
		"interrupted":       strings.Replace(words, "\n", "\neth0: link up\n", 1),
		"interrupted too":   strings.Replace(kernel, "\n", "\neth0: link up\n", 2),
		"wrapped":           strings.NewReplacer("c 0d", "c\n 0d", "c 1d", "c\n> 1d", "c 3d", "c\n3d").Replace(kernel),
		"wrapped words":     strings.NewReplacer("b 0c", "b\n0c", "b 3c", "b\n3c").Replace(words),
		"one line":          hex.EncodeToString(data),
		"xxd -p":            fmt.Sprintf("%x\n%x\n%x\n", data[:30], data[30:60], data[60:]),
		"a word a line":     strings.ReplaceAll(words, " ", "\n"),
		"code fence":        "```\n" + words + "```\n",
		"prose with hex":    "guid 0x0002c90300001234\nport 1: 00\n" + words + "Dec 25 10 done\n",
	} {
		if got, err := read(text); err != nil || len(got.dumps) != 1 || !bytes.Equal(got.dumps[0], data) {
			t.Errorf("%s: got %x, %v", name, got.dumps, err)
		}
	}
}

func TestSqueezedRows(t *testing.T) {
	zeros := render("hexdump -C", "", make([]byte, 16))
	got, err := read(zeros + "*\n00000040\n" + zeros + "*\n00000030  01 02  |..|\n00000032\n")
	want := [][]byte{make([]byte, 64), append(make([]byte, 48), 1, 2)}
	if err != nil || !slices.EqualFunc(got.dumps, want, bytes.Equal) {
		t.Errorf("got %x, %v", got.dumps, err)
	}
}

func TestDamageIsRefusedWithItsLine(t *testing.T) {
	words, kernel := render("libmlx5", "", counting(64)), render("kernel", "", counting(64))
	for _, tc := range []struct {
		text, from, to string
		line           int
		cause          string
	}{
		{kernel, " 11", " 11 11", 2, "17 bytes"},
		{kernel, " 01", " 01 01", 1, "17 bytes"},
		{kernel, " 31", " 31 31", 4, "17 bytes"},
		{kernel, " 21", "", 3, "15 bytes"},
		{kernel, " 3e", " 3o", 4, `"3o"`},
		{kernel, "00000010: 10 11 12 13 14 15 16 17 18 19 1a 1b 1c 1d 1e 1f\n", "", 2, "missing"},
		{kernel, "00000020:", "00000010:", 3, "repeated"},
		{words, " 04050607", "", 1, "12 bytes"},
		{words, "14151617", "1415617", 2, `"1415617"`},
		{words, "10111213", "1o111213", 2, "12 bytes"},
		{words, "2c2d2e2f", "2c2d2e2f 00000000", 3, "20 bytes"},
		{"0000000 0100 0302 0504 0706 0908 0b0a 0d0c 0f0e\n", "", "", 1, "swap"},
		{kernel + "*\n", "", "", 4, "length is unknown"},
	} {
		_, err := read(strings.Replace(tc.text, tc.from, tc.to, 1))
		if text := fmt.Sprint(err); !strings.HasPrefix(text, fmt.Sprintf("line %d: ", tc.line)) || !strings.Contains(text, tc.cause) {
			t.Errorf("%q for %q: got %v, want line %d: %s", tc.to, tc.from, err, tc.line, tc.cause)
		}
	}
}

func FuzzRead(f *testing.F) {
	for layout := range layouts {
		f.Add(render(layout, "> ", counting(40)) + "*\n00000080\n")
	}
	f.Fuzz(func(t *testing.T, text string) {
		got, err := read(text)
		if err != nil && (!strings.HasPrefix(err.Error(), "line ") || strings.HasPrefix(err.Error(), "line 0")) {
			t.Errorf("%v names no line", err)
		}
		for _, dump := range got.dumps {
			if len(dump) == 0 || len(dump) > MaxDump+logfile.MaxLine {
				t.Errorf("a dump of %d bytes", len(dump))
			}
		}
	})
}
