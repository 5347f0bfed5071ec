package topo_test

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"

	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

func readFile(t testing.TB, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func read(t testing.TB, text string) (*topo.Graph, []topo.Warning) {
	t.Helper()
	g, warnings, err := topo.Read(strings.NewReader(text), "f")
	if err != nil {
		t.Fatal(err)
	}
	return g, warnings
}

func written(t testing.TB, write func(io.Writer) error) string {
	t.Helper()
	var text strings.Builder
	if err := write(&text); err != nil {
		t.Fatal(err)
	}
	return text.String()
}

func warningLines(warnings []topo.Warning) (lines []int) {
	for _, w := range warnings {
		lines = append(lines, w.Line)
	}
	return lines
}

func TestUntidyFile(t *testing.T) {
	g, warnings := read(t, readFile(t, "testdata/untidy.topo"))
	want := []string{
		`f:1: skipped "ibwarn: [2219] mad_rpc: _do_madrpc failed; dport (DR path sl"..., which is no part of a topology`,
		`f:15: "MF0;edge:IS5030/U1 # 2" port 3 leads to "H-0002c90000000c00", which has no record; the link is dropped`,
		`f:20: the ends disagree on width: " the \"lid 9\" host " port 2 is 1x, but line 14 says 4x; using 1x`,
	}
	if diff := cmp.Diff(fmt.Sprint(want), fmt.Sprint(warnings)); diff != "" {
		t.Error(diff)
	}
	if got, want := g.Size(), (topo.Size{Adapters: 1, Switches: 1, Routers: 1, Links: 3}); got != want {
		t.Fatalf("got %v, want %v", got, want)
	}
	edge := g.Nodes[0]
	if self := edge.Ports[0]; !edge.EnhancedPort0 || self.LID != 6 || self.LMC != 1 || self.GUID != 0x2c90000000a01 || edge.Port(9).Peer != edge.Port(10) {
		t.Errorf("the switch is %+v with port 0 %+v", edge, self)
	}
	if p := edge.Port(2).Peer; p.LID != 4 || p.LMC != 1 || p.GUID != 0x2c90000000b02 || p.Width != ib.Width1x || p.Speed != ib.SDR {
		t.Errorf("the host's port is %+v", *p)
	}
	if speed := edge.Port(4).Speed; speed != ib.FDR10 {
		t.Errorf("the router's link is %v", speed)
	}
}

func TestShortForm(t *testing.T) {
	g, warnings := read(t, `Switch 4 "hub"
		[1] "a"[1] w=12 s=3
		[2] "b" e=7
		Hca 1 "a"
		[1] "hub"[1]
		Hca 1 "b"`)
	a, b := g.Nodes[1].Port(1), g.Nodes[2].Port(1)
	if got := fmt.Sprint(a, a.Width, a.Speed, b, b.Width, b.Speed); got != `"a" port 1 12x DDR "b" port 1 4x HDR` {
		t.Error(got)
	}
	if a.GUID == b.GUID || !slices.Equal(warningLines(warnings), []int{3}) {
		t.Errorf("GUIDs %v and %v, warnings %v", a.GUID, b.GUID, warnings)
	}
}

func TestUnusableFiles(t *testing.T) {
	const hub = "Switch 4 \"hub\"\n"
	const line = "CA 1 1 0x10 4x EDR - SW 2 1 0x20 ( 'a' - 'b' )\n"
	const node = `{"type": "CA", "guid": "0x1", "num_ports": 1}`
	for text, want := range map[string]string{
		"":                              "f:1: the file ends without a node",
		"hello\nworld\n":                "f:2: the file ends without a node",
		"\x1f\x8b\x08\x00\n{\x02":       "f:1: the file holds binary data",
		"[1] \"a\"[1]\n":                "f:1: port 1 comes before",
		hub + hub:                       "f:2: node \"hub\" already has a record on line 1",
		hub + "Swich 4 \"x\"":           "f:2: \"Swich 4 \\\"x\\\"\" is not a node",
		hub + "[5] \"hub\"[1]":          "f:2: \"hub\" has ports 1 to 4, and no port 5",
		hub + "[1] \"hub\"[0]":          "f:2: \"hub\" has ports 1 to 4, and no port 0",
		hub + "[1] \"hub\"[1]":          "f:2: \"hub\" port 1 is linked to itself",
		hub + "[1] \"hu":                "f:2: expected the peer's name in double quotes",
		hub + "[1] \"hub\"[":            "f:2: the line ends where a port number",
		"Switch 255 \"big\"":            "f:1: a node has 1 to 254 ports, not 255",
		"caguid=0xzz":                   "f:1: expected a GUID",
		hub + line:                      "f:2: the file mixes",
		line + line[:40]:                "f:2: the line ends inside its descriptions",
		line + "SW 1 1 0x10 4x ??? 'a'": "f:2: 0x0000000000000010 is a Switch here, but a CA on line 1",

		hub + "[1] \"hub\"[2]\n[1] \"gone\"[3]":                    "f:3: \"hub\" port 1 is used twice: line 2",
		hub + "[1] \"hub\"[2]\n[3] \"hub\"[2]":                     "f:3: \"hub\" port 2 is used twice: line 2",
		"caguid=0x1\nCa 1 \"a\"\ncaguid=0x1\nCa 1 \"b\"":           "f:4: GUID 0x0000000000000001 already belongs to \"a\" on line 2",
		"Ca 1 \"a\"\n[1](5) \"b\"[1]\nCa 1 \"b\"\n[1](5) \"a\"[1]": "f:3: \"b\" port 1 has the GUID of \"a\" port 1",

		`{"nodes": [` + node + `]}`:                                 "f:1: the JSON has no \"version\"",
		"{\n\"version\": 2}":                                        "f:2: the format is version 2",
		"{\"version\": 1, \"nodes\": [\n" + node + ",\n" + node:     "f:3: GUID 0x0000000000000001 already belongs",
		"{\"version\": 1, \"nodes\": [\n" + node[:9]:                "f:2: the JSON is cut short",
		"{\"version\": 1, \"nodes\": [\n\n{\"type\": \"Bridge\"}]}": "f:3: in the JSON value that starts here: node type \"Bridge\"",
	} {
		if _, _, err := topo.Read(strings.NewReader(text), "f"); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%q gives %v\nwant %s", text, err, want)
		}
	}
}

func TestMoreNodesThanLIDs(t *testing.T) {
	var text bytes.Buffer
	for i := range int(ib.MaxUnicastLID) + 10 {
		fmt.Fprintf(&text, "Hca 1 \"%d\"\n", i)
	}
	if _, _, err := topo.Read(&text, "f"); err == nil || err.Error() != "f:49152: the fabric needs more than the 49151 LIDs that a subnet has" {
		t.Errorf("got %v", err)
	}
}

var eachLine = regexp.MustCompile(`(?m)^`)

// checkVariants reads text as people and their programs may have saved it.
func checkVariants(t *testing.T, text string, all bool) {
	t.Helper()
	g, _ := read(t, text)
	want := written(t, g.WriteJSON)
	variants := map[string]string{
		"CRLF and BOM": "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n"),
		"top and tabs": "[root@head ~]# ibnetdiscover\nibwarn: [7] smp_query_via: timeout\n" + strings.ReplaceAll(text, "\t", "    "),
	}
	if all {
		variants["UTF-16"], _ = unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
		variants["colours"] = eachLine.ReplaceAllString(strings.ReplaceAll(text, " ", "\u00a0"), "\x1b[0;32m")
		variants["CR"] = strings.ReplaceAll(text, "\n", "\r")
		variants["double spacing"] = strings.ReplaceAll(text, "\n", " \n\n")
		variants["indented"] = eachLine.ReplaceAllString(text, "  ")
	}
	if all && text[0] != '{' {
		variants["mail"] = eachLine.ReplaceAllString(text, "> ")
		variants["log"] = eachLine.ReplaceAllString(text, "[ 12.500] head: ")
	}
	for name, variant := range variants {
		if got, _ := read(t, variant); written(t, got.WriteJSON) != want {
			t.Errorf("%s changes the graph:\n%s", name, cmp.Diff(want, written(t, got.WriteJSON)))
		}
	}
}

func TestEachFormatReadsBack(t *testing.T) {
	for _, file := range []string{"reference.topo", "untidy.topo"} {
		text := readFile(t, "testdata/"+file)
		checkVariants(t, text, true)
		g, _ := read(t, text)
		for _, write := range []func(*topo.Graph, io.Writer) error{(*topo.Graph).WriteRecords, (*topo.Graph).WritePorts, (*topo.Graph).WriteJSON} {
			first := written(t, func(w io.Writer) error { return write(g, w) })
			checkVariants(t, first, true)
			again, warnings := read(t, first)
			second := written(t, func(w io.Writer) error { return write(again, w) })
			lines := func(s string) []string { return slices.Sorted(strings.Lines(s)) }
			if diff := cmp.Diff(lines(first), lines(second)); diff != "" || warnings != nil || again.Size() != g.Size() {
				t.Errorf("%s reads back as %v, with warnings %v:\n%s", file, again.Size(), warnings, diff)
			}
		}
	}
}

func TestRecordsAreIbnetdiscovers(t *testing.T) {
	text := readFile(t, "testdata/reference.topo")
	g, _ := read(t, text)
	_, want, _ := strings.Cut(text, "\n\n")
	if _, got, _ := strings.Cut(written(t, g.WriteRecords), "\n\n"); got != want {
		t.Error(cmp.Diff(want, got))
	}
}

func TestJSONKeepsEthernet(t *testing.T) {
	g, _ := read(t, written(t, generate(t, "roce:2").WriteJSON))
	if p := g.Nodes[1].Port(1); p.Peer.Layer != ib.Ethernet || p.Address.String() != "10.0.0.2/24" {
		t.Errorf("got %+v", *p)
	}
}

func TestDescriptionsStayText(t *testing.T) {
	g := topo.Pair()
	g.Nodes[0].Description = "a\"\\N&lt;\n[2] \"x\x1b[0m"
	if again, warnings := read(t, written(t, g.WriteRecords)); warnings != nil || again.Nodes[0].Description != `a"\N&lt; [2] "x [0m` {
		t.Errorf("read back %q, with warnings %v", again.Nodes[0].Description, warnings)
	}
	if dot := written(t, g.WriteDOT); !strings.Contains(dot, `label="a\"\\N&amp;lt; [2] \"x [0m\n0x`) {
		t.Error(dot)
	}
}

func TestLoad(t *testing.T) {
	if g, _, err := topo.Load("testdata/reference.topo"); err != nil || len(g.Nodes) != 10 {
		t.Errorf("a file gives %v", err)
	}
	for name, want := range map[string]string{"fattree:3": "even", "ring:3": "star:N", "testdata": "testdata"} {
		if _, _, err := topo.Load(name); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Load(%q) = %v, want an error with %q", name, err, want)
		}
	}
}

func FuzzRead(f *testing.F) {
	for _, file := range []string{"reference.topo", "untidy.topo"} {
		text := readFile(f, "testdata/"+file)
		g, _ := read(f, text)
		f.Add(text)
		f.Add(written(f, g.WritePorts))
		f.Add(written(f, g.WriteJSON))
	}
	for _, file := range []string{"reference.iblinkinfo", "reference-l.iblinkinfo", "one-link.iblinkinfo"} {
		f.Add(readFile(f, "testdata/"+file))
	}
	f.Fuzz(func(t *testing.T, text string) {
		g, _, err := topo.Read(strings.NewReader(text), "f")
		if err != nil {
			return
		}
		for l := range g.Links() {
			if l.B.Peer != l.A || l.A.Width != l.B.Width || l.A.Width.Lanes() == 0 || l.A.Speed.Gbps() == 0 {
				t.Fatalf("bad link from %+v to %+v", *l.A, *l.B)
			}
		}
		if again, warnings := read(t, written(t, g.WriteRecords)); again.Size() != g.Size() || warnings != nil {
			t.Fatalf("%v reads back as %v, with warnings %v", g.Size(), again.Size(), warnings)
		}
	})
}

func BenchmarkRead(b *testing.B) {
	text := written(b, generate(b, "fattree:24").WriteRecords)
	b.SetBytes(int64(len(text)))
	for b.Loop() {
		read(b, text)
	}
}
