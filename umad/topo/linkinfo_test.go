package topo_test

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// cabling is all that iblinkinfo says of a fabric.
func cabling(g *topo.Graph) (lines []string) {
	for _, n := range g.Nodes {
		for p := range n.Linked() {
			lines = append(lines, fmt.Sprint(n.Type, n.NumPorts(), p, p.GUID, p.Addressed().LID, p.Width, p.Speed, p.Peer))
		}
	}
	slices.Sort(lines)
	return append(lines, g.Size().String())
}

// The samples are what infiniband-diags 44 printed for one fabric.
func TestLinkInfoIsTheFabricThatIbnetdiscoverShows(t *testing.T) {
	want, _ := read(t, readFile(t, "testdata/reference.topo"))
	for name, lid := range map[string]ib.LID{"host1": 2, "leaf1": 4, "leaf2": 5, "spine1": 6, "spine2": 7, "host2": 8, "host3": 10, "host4": 12, "host5": 14, "host6": 16} {
		n, _ := want.Find(name)
		for p := range n.Linked() {
			p.Addressed().LID = lid
			if n.Type == ib.CA && p.Number == 2 {
				p.LID = 18
			}
		}
	}
	plain, lines := readFile(t, "testdata/reference.iblinkinfo"), readFile(t, "testdata/reference-l.iblinkinfo")
	for name, text := range map[string]string{
		"plain": plain, "-l": lines, "both": plain + lines,
		"CRLF":        strings.ReplaceAll(plain, "\n", "\r\n\r\n"),
		"pdsh":        eachLine.ReplaceAllString(strings.TrimSpace(plain), "node1: "),
		"logged -l":   eachLine.ReplaceAllString(strings.TrimSpace(lines), "2026-01-02 10:11:12 "),
		"squeezed":    regexp.MustCompile(` +`).ReplaceAllString(plain, " "),
		"-p":          strings.ReplaceAll(plain, "LinkUp)==>", "LinkUp) (HOQ:18 VL_Stall:7)==>"),
		"old heading": strings.ReplaceAll(plain, "Switch:", "Switch"),
	} {
		if got, warnings := read(t, text); !slices.Equal(cabling(got), cabling(want)) || warnings != nil {
			t.Errorf("%s: warnings %v\n got %q\nwant %q", name, warnings, cabling(got), cabling(want))
		}
	}
}

func TestLinkInfoOfOneLink(t *testing.T) {
	text := readFile(t, "testdata/one-link.iblinkinfo")
	for lanes, want := range map[string]string{"106.25 Gbps": "4xNDR", "10.0 Gbps (FDR10)": "4xFDR10", "212.5 Gbps": "4xXDR", "5.0 Gbps": "4xDDR"} {
		g, _ := read(t, strings.ReplaceAll(text, "106.25 Gbps", lanes))
		if p := g.Nodes[0].Ports[1]; g.Size() != (topo.Size{Adapters: 1, Switches: 1, Links: 1}) || p.Width.String()+p.Speed.String() != want {
			t.Errorf("%s: %v at %v%v", lanes, g.Size(), p.Width, p.Speed)
		}
	}
}

func TestLinkInfoOfSwitchesOnlyWarnsOfGuesses(t *testing.T) {
	adapters := regexp.MustCompile(`(?m)^(CA:| +0x).*\n`)
	g, warnings := read(t, adapters.ReplaceAllString(readFile(t, "testdata/reference.iblinkinfo"), ""))
	// Nothing shows that the two ports of host3 are one adapter's.
	if g.Size() != (topo.Size{Adapters: 7, Switches: 4, Links: 11}) || len(warnings) != 1 || !strings.Contains(warnings[0].Text, "no lines of their own: 7") {
		t.Errorf("%v, warnings %v", g.Size(), warnings)
	}
}

func TestLinkInfoWithoutLIDs(t *testing.T) {
	unmanaged := regexp.MustCompile(`\d+( +\d+\[)`).ReplaceAllString(readFile(t, "testdata/reference.iblinkinfo"), "0$1")
	if g, _ := read(t, unmanaged); g.Size() != (topo.Size{Adapters: 6, Switches: 4, Links: 11}) {
		t.Error(g.Size())
	}
	alike := regexp.MustCompile(`(leaf|host)\d`).ReplaceAllString(unmanaged, "$1")
	if _, _, err := topo.Read(strings.NewReader(alike), "f"); err == nil || !strings.Contains(err.Error(), "use iblinkinfo -l") {
		t.Error(err)
	}
}

func TestBadLinkInfoNamesTheCause(t *testing.T) {
	text := readFile(t, "testdata/one-link.iblinkinfo")
	for want, bad := range map[string]string{
		"f:1: the line lacks its heading": text[strings.Index(text, "\n")+1:],
		"wrapped or cut":                  strings.Replace(text, "Gbps ", "Gbps\n", 1),
		"f:4: \"1    1[  ] ==(":           text[:len(text)-12],
		"mixes the output":                text + "Switch 8 \"S-0000000000000099\"\n",
	} {
		if _, _, err := topo.Read(strings.NewReader(bad), "f"); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%v, want %q", err, want)
		}
	}
}
