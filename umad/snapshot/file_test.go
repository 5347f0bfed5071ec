package snapshot_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/doorbell-rdma/doorbell/umad"
	"github.com/doorbell-rdma/doorbell/umad/check"
	"github.com/doorbell-rdma/doorbell/umad/snapshot"
)

// stored was saved by the first program that wrote version 1. Never write it anew.
const stored = "testdata/version1.json"

func text(s *snapshot.Snapshot) string {
	var out strings.Builder
	must(0, s.Write(&out))
	return out.String()
}

func unsealed(text string) string {
	return regexp.MustCompile(`, "crc32": \d+`).ReplaceAllString(text, "")
}

func TestRoundTrip(t *testing.T) {
	s := read(t, firstHost(t, "fattree:4"), umad.Config{})
	again := must(snapshot.Decode(strings.NewReader(text(s)), "saved"))
	if text(again) != text(s) || again.Local.Node.GUID != s.Local.Node.GUID {
		t.Error("saving and loading changes the snapshot")
	}
	for i, n := range s.Graph.Nodes {
		for j := range n.Ports {
			if a, b := s.Ports[&n.Ports[j]], again.Ports[&again.Graph.Nodes[i].Ports[j]]; a != nil &&
				fmt.Sprint(a.Info, a.Supported, a.Enabled, a.PKeys, a.SLtoVL, a.Manager) != fmt.Sprint(b.Info, b.Supported, b.Enabled, b.PKeys, b.SLtoVL, b.Manager) {
				t.Errorf("%v comes back as %+v, not %+v", &n.Ports[j], b, a)
			}
		}
	}
}

func TestVersion1OpensHoweverItWasKept(t *testing.T) {
	original := must(os.ReadFile(stored))
	var indented bytes.Buffer
	must(0, json.Indent(&indented, original, "", "\t"))
	for name, content := range map[string][]byte{
		"as saved": original, "indented": indented.Bytes(), "CRLF": bytes.ReplaceAll(original, []byte("\n"), []byte("\r\n")),
		"UTF-16":        must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().Bytes(original)),
		"a title":       append([]byte("$ cat good.json\r\n\r\n"), original...),
		"a later field": bytes.Replace(original, []byte(`"taken"`), []byte(`"later": [{}], "taken"`), 1),
	} {
		path := filepath.Join(t.TempDir(), "snapshot")
		must(0, os.WriteFile(path, content, 0o600))
		s, _, err := snapshot.Load(path)
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		got := fmt.Sprint(s.Graph.Size(), ":")
		for _, f := range check.Fabric(s, nil) {
			got += fmt.Sprint(" ", f.Check, f.Ports)
		}
		const want = `5 adapters, 5 switches, 10 links: silent-node["s4" port 4 "host5" port 1] pkey["host4" port 1 "s4" port 1] ` +
			`credit-loop["s0" port 2 "s1" port 3 "s1" port 2 "s2" port 3 "s2" port 2 "s3" port 3 "s3" port 2 "s4" port 3 "s4" port 2 "s0" port 3] ` +
			`link-errors["s0" port 2 "s1" port 3] slow-link["s1" port 1 "host1" port 1] saturated-counter["host2" port 1 "s2" port 1] ` +
			`congestion["s3" port 1 "host3" port 1] mixed-firmware["s2"] no-standby["s0"]`
		if got != want {
			t.Errorf("%s:\ngot  %s\nwant %s", name, got, want)
		}
	}
}

func TestLoadTakesATopology(t *testing.T) {
	for name, nodes := range map[string]int{"star:3": 4, "../topo/testdata/reference.topo": 10} {
		if s, _, err := snapshot.Load(name); err != nil || s.Local != nil || len(s.Graph.Nodes) != nodes {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestBadFilesGetClearErrors(t *testing.T) {
	good := string(must(os.ReadFile(stored)))
	edit := func(from, to string) io.Reader {
		return strings.NewReader(unsealed(strings.Replace(good, from, to, 1)))
	}
	var switches strings.Builder
	for i := range 2100 {
		fmt.Fprintf(&switches, `{"type":"Switch","guid":"%#016x","num_ports":254},`, i+1)
	}
	for want, file := range map[string]io.Reader{
		"version 2, which is newer than this program's 1; upgrade": edit(`"version": 1`, `"version": 2`),
		"is cut short, after":                    strings.NewReader(good[:len(good)/2]),
		"f is no snapshot":                       strings.NewReader(""),
		`do not match its "crc32"`:               strings.NewReader(strings.Replace(good, "host1", "host7", 1)),
		"more text follows":                      strings.NewReader(good + good),
		"is no snapshot":                         strings.NewReader(string(must(os.ReadFile("../topo/testdata/reference.topo")))),
		"which does not say so":                  edit(`"width":"4x"`, `"width":"8x"`),
		"not a known width and speed":            strings.NewReader(unsealed(strings.ReplaceAll(good, `"width":"4x"`, `"width":"unknown(3)"`))),
		`no port is "local"`:                     edit(`"local":true`, `"local":false`),
		"node 1: port 9: the node has no such":   edit(`"port":1`, `"port":9`),
		"cut short: PortInfo has 3 of its 64":    edit(`"port_info":"`, `"port_info":"AAAA","x":"`),
		"longer than the limit of 4 MiB":         edit("host1", strings.Repeat("x", 5<<20)),
		"past the limit of 49151 nodes, 8192 sw": edit(`"nodes": [`, `"nodes": [`+switches.String()),
	} {
		if _, err := snapshot.Decode(file, "f"); err == nil || !strings.HasPrefix(err.Error(), "f") || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

// Whatever loads can be checked, and saved again.
func FuzzDecode(f *testing.F) {
	original := unsealed(string(must(os.ReadFile(stored))))
	plan := must(snapshot.Decode(strings.NewReader(original), "stored"))
	f.Add(original)
	f.Add(`{"format":"doorbell snapshot","version":1,"nodes":[{"type":"Switch","guid":"0x1","num_ports":2,"forwarding":"AAEC","ports":[{"port":0,"local":true,"flaws":[{"kind":"left-out"}]},` +
		`{"port":1,"link":{"node":"0x1","port":2}},{"port":2,"link":{"node":"0x1","port":1}}]}]}`)
	f.Fuzz(func(t *testing.T, content string) {
		s, err := snapshot.Decode(strings.NewReader(content), "fuzz")
		if err != nil {
			return
		}
		check.Fabric(s, plan)
		check.Fabric(plan, s)
		var saved bytes.Buffer
		if s.Write(&saved) == nil {
			if _, err := snapshot.Decode(&saved, "saved"); err != nil {
				t.Fatal(err)
			}
		}
	})
}
