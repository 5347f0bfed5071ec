package topo_test

import (
	"fmt"
	"maps"
	"strings"
	"testing"

	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

const nameMap = `# rack 4
0x0002c90200493108 "leaf 1 (rack 4)"
  0X0002C90200493109	spine1   # no quotes
17 "cut # here"
0002:c902:0049:310a "grouped"
0x0002c90200493108 "second"
0x99
`

func TestReadNames(t *testing.T) {
	want := topo.Names{0x0002c90200493108: "leaf 1 (rack 4)", 0x0002c90200493109: "spine1", 17: "cut", 0x0002c9020049310a: "grouped"}
	for _, text := range []string{nameMap, "\ufeff" + strings.ReplaceAll(nameMap, "\n", "\r\n")} {
		got, warnings, err := topo.ReadNames(strings.NewReader(text), "f")
		if err != nil || !maps.Equal(got, want) || len(warnings) != 1 || warnings[0].Line != 6 {
			t.Errorf("%v, warnings %v, error %v", got, warnings, err)
		}
	}
	if _, warnings, _ := topo.ReadNames(strings.NewReader(""), "f"); fmt.Sprint(warnings) != "[f:1: the file names no node]" {
		t.Errorf("an empty file warns %v", warnings)
	}
	for want, text := range map[string]string{
		`f:2: "leaf1 0x1" is not a GUID and a name`: "\nleaf1 0x1", "limit of 256 bytes": "0x1 " + strings.Repeat("x", 257),
	} {
		if _, _, err := topo.ReadNames(strings.NewReader(text), "f"); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%v, want %q", err, want)
		}
	}
}

func TestSelect(t *testing.T) {
	g := &topo.Graph{}
	for i, description := range []string{"node10 mlx5_10", "node10 HCA-3", "node21 mlx5_0", "MT4123 ConnectX6", "MF0;leaf-a:MQM8700/U1", "Quantum"} {
		kind := ib.CA
		if i >= 4 {
			kind = ib.Switch
		}
		g.AddNode(kind, ib.GUID(i+1)<<32, description, 1)
	}
	topo.Names{4 << 32: "storage mlx5_1", 6 << 32: "spine-a"}.Apply(g)
	for name, want := range map[string]string{
		"NODE10":        `["node10 HCA-3" "node10 mlx5_10"]`,
		"node10 mlx5_2": `["node10 HCA-3"]`,
		"LEAF":          `["MF0;leaf-a:MQM8700/U1"]`,
		"spine":         `["spine-a"]`,
		"Quantum":       `["spine-a"]`,
		"storage":       `["storage mlx5_1"]`,
		"de21":          `["node21 mlx5_0"]`,
		"node1":         "no node has",
		"21":            "no node has",
		"node":          `3 nodes are called "node", such as "node10 mlx5_10" and "node10 HCA-3"`,
		"-a":            "2 nodes are called",
	} {
		if got := fmt.Sprint(g.Select(name)); !strings.Contains(got, want) {
			t.Errorf("%s: %s, want %s", name, got, want)
		}
	}
	if hosts := g.Hosts(); hosts[2].Name != "storage" || hosts[2].Adapters[0].Device != "mlx5_1" {
		t.Errorf("an adapter whose description names no host is in %+v", hosts[2])
	}
}

func FuzzReadNames(f *testing.F) {
	f.Add(nameMap)
	f.Fuzz(func(t *testing.T, text string) {
		names, warnings, err := topo.ReadNames(strings.NewReader(text), "f")
		if said := fmt.Sprint(warnings, err); strings.ContainsAny(said, "\x1b\n") {
			t.Errorf("a message holds control characters: %q", said)
		}
		for guid, name := range names {
			if name == "" || len(name) > 256 {
				t.Errorf("%v is called %q", guid, name)
			}
		}
	})
}
