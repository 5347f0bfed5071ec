package topo_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// endless repeats a text for ever.
type endless struct {
	text string
	read int
}

func (e *endless) Read(p []byte) (int, error) {
	n := copy(p, e.text[e.read%len(e.text):])
	e.read += n
	return n, nil
}

func TestAnEndlessFileIsRefused(t *testing.T) {
	zeros := &endless{text: strings.Repeat("\x00", 1<<16)}
	_, _, err := topo.Read(zeros, "f")
	if err == nil || err.Error() != "f is larger than the limit of 128 MiB" || zeros.read > 129<<20 {
		t.Errorf("got %v after %d bytes", err, zeros.read)
	}
}

func TestLimitsAreNamed(t *testing.T) {
	numbered := func(format string, n int) string {
		var text strings.Builder
		for i := range n {
			fmt.Fprintf(&text, format, i+1)
		}
		return text.String()
	}
	const start = `{"version": 1, `
	for _, c := range []struct{ text, want string }{
		{numbered("Ca 254 \"%d\"\n", 8000), "f:517: the fabric has more than the limit of 131072 adapter ports"},
		{numbered("Switch 254 \"%d\"\n", 8000), "f:1549: the fabric has more than the limit of 393216 ports"},
		{numbered("CA 1 254 0x%x00 4x ??? 'a'\n", 8000), "limit of 131072 adapter ports"},
		{start + `"nodes": [` + numbered(`{"type": "CA", "guid": "0x%x00", "num_ports": 254},`, 8000), "limit of 131072 adapter ports"},
		{start + `"links": [` + strings.Repeat("{},", 3<<17), "limit of 196608 links"},
		{start + `"nodes": [{"ports": [` + strings.Repeat("{},", 1<<19), "a JSON value is longer than the limit of 1 MiB"},
		{start + strings.Repeat(`"a": 0,`, 2000), "limit of 1000 fields"},
		{strings.Repeat("\n", 1<<21+1), "limit of 2097152 lines"},
		{strings.Repeat("y", 64<<10+1), "f:1: the line is longer than the limit of 64 KiB"},
		{strings.Repeat("y\n", 100_001), "limit of 100000 lines or 4 MiB"},
		{strings.Repeat("'"+strings.Repeat("y", 4000)+"\n", 1100), "limit of 100000 lines or 4 MiB"},
	} {
		if _, _, err := topo.Read(strings.NewReader(c.text), "f"); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%.60q gives %v, want %q", c.text, err, c.want)
		}
	}
}

func TestMadeUpGUIDsAvoidTheFiles(t *testing.T) {
	for _, text := range []string{
		readFile(t, "testdata/consecutive-guids.topo"),
		"Ca 2 \"a\"\nCa 1 \"H-0200000300000100\"\nCa 1 \"H-0200000300000201\"",
		"CA 1 2 0x10 4x ??? 'a'\nCA 2 1 0x11 4x ??? 'b'",
		`{"version": 1, "nodes": [{"type": "CA", "guid": "0x1", "num_ports": 2}, {"type": "CA", "guid": "0x2", "num_ports": 2}]}`,
	} {
		g, _ := read(t, text)
		owners := map[ib.GUID]*topo.Node{}
		for _, n := range g.Nodes {
			for _, p := range n.Ports { // port 0 has the node's own
				if other := owners[p.GUID]; p.GUID == 0 || other != nil && other != n {
					t.Errorf("%.60q: %v and %v have the GUID %v", text, other, n, p.GUID)
				}
				owners[p.GUID] = n
			}
		}
	}
	// Discovery cannot ask a port that has no cable, so AddNode's guess stays.
	var g topo.Graph
	g.AddNode(ib.CA, 0xb00005, "a", 2)
	b := g.AddNode(ib.CA, 0xb00006, "b", 2)
	if found, err := g.Find("0xb00006"); found != b {
		t.Errorf("b's GUID finds %v, %v", found, err)
	}
}
