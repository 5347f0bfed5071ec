package discover_test

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"unicode"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/tools/internal/cli/clitest"
	"github.com/doorbell-rdma/doorbell/tools/internal/discover"
	"github.com/doorbell-rdma/doorbell/tools/internal/manage/managetest"
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/umad/topo"
)

func size(t *testing.T, output string) topo.Size {
	t.Helper()
	g, warnings, err := topo.Read(strings.NewReader(output), "output")
	if err != nil || warnings != nil {
		t.Fatal(warnings, err)
	}
	return g.Size()
}

func TestFormats(t *testing.T) {
	for _, flags := range [][]string{nil, {"--format", "ports"}, {"--format", "JSON"}, {"--json"}} {
		output := clitest.Run(t, discover.Command(), append(flags, "--topology", managetest.Reference())...).OK()
		if got := size(t, output); got != (topo.Size{Adapters: 6, Switches: 4, Links: 11}) {
			t.Errorf("%v prints %v", flags, got)
		}
	}
	clitest.Run(t, discover.Command(), "--sim", "--format", "dot").Prints("graph fabric {", `"H-0200000100000000" -- "S-0200000200000000"`)
	clitest.Run(t, discover.Command(), "--sim", "--format", "xml").Fails(2, "none of ibnetdiscover")
	clitest.Run(t, discover.Command(), "--sim", "--format", "dot", "--json").Fails(2, "different things")
}

func TestStartsFromTheChosenPort(t *testing.T) {
	for port, leaf := range map[string]string{"1": "leaf1", "2": "leaf2"} {
		var doc struct {
			Nodes []struct{ Description string }
		}
		clitest.Run(t, discover.Command(), "--topology", managetest.Reference(), "--host", "host3", "-i", port, "--json").JSON(&doc)
		if len(doc.Nodes) != 10 || doc.Nodes[0].Description != "host3" || doc.Nodes[1].Description != leaf {
			t.Errorf("port %s finds %v", port, doc.Nodes)
		}
	}
	clitest.Run(t, discover.Command(), "--sim", "-i", "2").Fails(1, "no management port on any device port 2", "mlx5_0 port 1")
}

func TestNeedsNoSubnetManager(t *testing.T) {
	r := clitest.Run(t, discover.Command(), "--topology", "fattree:4", "--no-sm")
	if r.Prints(`"core-0" base port 0 lid 0`, `"edge-3-1"`); size(t, r.Stdout).Switches != 20 || !strings.Contains(r.Stderr, "no subnet manager") {
		t.Errorf("stderr is %q", r.Stderr)
	}
}

func TestSaysWhyItCannotRun(t *testing.T) {
	clitest.Run(t, discover.Command()).Fails(1, "--sim")
	clitest.Run(t, discover.Command(), "--topology", "roce:2").Fails(1, "link layer Ethernet")
}

func TestABadNodeCostsOneWarning(t *testing.T) {
	fabric := managetest.New(t, sim.SubnetManager{})
	node := func(change func(*mad.NodeInfo)) func(mad.Message) mad.Message {
		return func(m mad.Message) mad.Message { managetest.Edit(m, change); return m }
	}
	afterNodeInfo := func(change func(mad.Message) mad.Message) func(mad.Message) mad.Message {
		return func(m mad.Message) mad.Message {
			if m.AttributeID() == mad.AttrNodeInfo {
				return m
			}
			return change(m)
		}
	}
	const leftOut = `"leaf1" port 2: the node behind it is left out: `
	for name, tc := range map[string]struct {
		change   func(mad.Message) mad.Message
		adapters int
		warning  string
	}{
		"silent":          {func(mad.Message) mad.Message { return nil }, 5, leftOut + "SubnGet(NodeInfo) route 0,1,2: no answer"},
		"cut short":       {func(m mad.Message) mad.Message { return m[:70] }, 5, leftOut + "SubnGet(NodeInfo) route 0,1,2: malformed answer"},
		"other attribute": {func(m mad.Message) mad.Message { m[17]++; return m }, 5, "malformed answer: it is SubnGetResp(SwitchInfo)"},
		"no such type":    {node(func(n *mad.NodeInfo) { n.NodeType = 9 }), 5, leftOut + "route 0,1,2: malformed NodeInfo"},
		"no such port":    {node(func(n *mad.NodeInfo) { n.LocalPort = 2 }), 5, "reached on port 2 of 1"},
		"a twin port":     {node(func(n *mad.NodeInfo) { n.PortGUID -= 0x100 }), 5, "a second port has the GUID 0x0200000000000101"},
		"a twin":          {node(func(n *mad.NodeInfo) { n.NodeGUID -= 0x100 }), 5, "two nodes may share the GUID 0x0200000000000100"},
		"refusing":        {afterNodeInfo(func(m mad.Message) mad.Message { m.Answer(mad.StatusBusy); return m }), 6, "0x0200000000000200: SubnGet(NodeDescription) route 0,1,2: status 0x0001 busy"},
	} {
		local := fabric.Tamper(func(m mad.Message) mad.Message {
			if slices.Equal(m.Route(), managetest.Host2.Route) {
				return tc.change(m)
			}
			return m
		})
		r := clitest.Process{Local: local}.Run(t, discover.Command())
		r.Fails(1)
		if got := size(t, r.Stdout); got.Adapters != tc.adapters || got.Switches != 4 || strings.Count(r.Stderr, "\n") != 1 || !strings.Contains(r.Stderr, tc.warning) {
			t.Errorf("%s: found %v, with\n%s", name, got, r.Stderr)
		}
	}
}

// Whatever nodes answer, discovery ends, and prints something that loads.
func TestSurvivesNoise(t *testing.T) {
	fabric := managetest.New(t, sim.SubnetManager{})
	for seed := range uint64(100) {
		random := rand.New(rand.NewPCG(seed, 0))
		local := fabric.Tamper(func(m mad.Message) mad.Message {
			if len(m.Route()) > 0 && random.IntN(6) == 0 {
				m.Data()[random.IntN(40)] = byte(random.IntN(12))
			}
			return m
		})
		r := clitest.Process{Local: local}.Run(t, discover.Command(), "--timeout", "1ms", "--tries", "1")
		if size(t, r.Stdout); (r.Code == 1) != strings.Contains(r.Stderr, "warning") {
			t.Errorf("seed %d exits with %d, after\n%s", seed, r.Code, r.Stderr)
		}
	}
}

func TestDescriptionsStayTextInEveryFormat(t *testing.T) {
	const name = "é\"\x1b[2J\u009b\x7f\u202e\U000e0001"
	process := clitest.Process{Local: managetest.New(t, sim.SubnetManager{}).Tamper(func(m mad.Message) mad.Message {
		managetest.Edit(m, func(d *mad.NodeDescription) { d.Description = mad.MakeText(name) })
		return m
	})}
	for _, format := range []string{"ibnetdiscover", "ports", "json", "dot"} {
		output := process.Run(t, discover.Command(), "--format", format).OK()
		if strings.ContainsFunc(output, func(r rune) bool { return !unicode.IsGraphic(r) && r != '\n' && r != '\t' }) {
			t.Errorf("%s prints %q", format, output)
		}
	}
	var doc struct {
		Nodes []struct{ Description string }
	}
	if process.Run(t, discover.Command(), "--json").JSON(&doc); doc.Nodes[0].Description != name {
		t.Errorf("JSON turns %q into %q", name, doc.Nodes[0].Description)
	}
}

func TestTellsFDR10FromQDR(t *testing.T) {
	if output := clitest.Run(t, discover.Command(), managetest.Topology(t, managetest.FDR10)).OK(); strings.Count(output, "4xFDR10") != 4 {
		t.Error(output)
	}
}

func TestSaysThatATopologyHasIslands(t *testing.T) {
	islands := managetest.Topology(t, "CA 1 1 0x10 4x EDR - SW 2 1 0x20 ( 'a' - 'b' )\nCA 3 1 0x30 4x EDR - SW 4 1 0x40 ( 'c' - 'd' )\n")
	clitest.Run(t, discover.Command(), islands).Fails(0, "reaches 2 of the topology's 4 nodes")
}
