package route_test

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/tools/internal/cli/clitest"
	"github.com/doorbell-rdma/doorbell/tools/internal/manage/managetest"
	"github.com/doorbell-rdma/doorbell/tools/internal/route"
	"github.com/doorbell-rdma/doorbell/umad"
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/umad/smconf"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// hops returns a path such as "host1:1 1:leaf1 leaf1:2 1:host2".
func hops(t *testing.T, fabric *managetest.Fabric, args ...string) string {
	t.Helper()
	type end struct {
		Description string
		Port        int
	}
	var doc struct{ Hops []struct{ From, To end } }
	clitest.Process{Local: fabric.Host(0)}.Run(t, route.Command(), append(args, "--json")...).JSON(&doc)
	var words []string
	for _, h := range doc.Hops {
		words = append(words, fmt.Sprintf("%s:%d %d:%s", h.From.Description, h.From.Port, h.To.Port, h.To.Description))
	}
	return strings.Join(words, " ")
}

func TestPaths(t *testing.T) {
	fabric := managetest.New(t, sim.SubnetManager{Settings: smconf.Config{LMC: 1}})
	for args, want := range map[string]string{
		"host2":        `host1:1 1:leaf1 leaf1:2 1:host2`,
		"host2 host1":  `host2:1 2:leaf1 leaf1:1 1:host1`,
		"spine2 leaf2": `spine2:2 8:leaf2`,
		"host6 0,1,2":  `host6:1 3:leaf2 leaf2:[78] 2:spine. spine.:1 [78]:leaf1 leaf1:2 1:host2`,
		"host1":        ``,

		"0x0200000000000301 0x0200000000000302": `host3:1 3:leaf1 leaf1:[78] 1:spine. spine.:2 [78]:leaf2 leaf2:4 2:host3`,
	} {
		if got := hops(t, fabric, strings.Fields(args)...); !regexp.MustCompile("^" + want + "$").MatchString(got) {
			t.Errorf("route %s is %q, want %q", args, got, want)
		}
	}
	base := fabric.LID(managetest.Host4)
	if first, second := hops(t, fabric, fmt.Sprint(base)), hops(t, fabric, fmt.Sprint(base+1)); first == second || !strings.HasSuffix(second, "host4") {
		t.Errorf("the two LIDs of host4 take %q and %q", first, second)
	}
}

func TestBrokenPaths(t *testing.T) {
	for want, ports := range map[string][2]ib.Port{ // by which leaf1 and spine1 send to host4
		"has no route to LID":          {7, mad.NoPort},
		"to port 5, which is Down":     {7, 5},
		`in a loop through "leaf1"`:    {7, 1},
		`ends at "host2" (LID 3), whi`: {2, 2},
	} {
		fabric := managetest.New(t, sim.SubnetManager{})
		lid := fabric.LID(managetest.Host4)
		for i, node := range []umad.Target{managetest.Leaf1, managetest.Spine1} {
			var table mad.LinearForwardingTable
			fabric.Alter(node, &table, 0, func() { table.Ports[lid] = ports[i] })
		}
		r := clitest.Process{Local: fabric.Host(0)}.Run(t, route.Command(), fmt.Sprint(lid))
		if r.Fails(1, want); strings.Count(r.Stdout, "\n") < 3 {
			t.Errorf("the hops up to the break are missing from\n%s", r.Stdout)
		}
	}
}

func TestShowsTheVLOfEachHop(t *testing.T) {
	fabric := managetest.New(t, sim.SubnetManager{})
	var table mad.SLtoVLMappingTable
	fabric.Alter(managetest.Leaf1, &table, mad.SLtoVLModifier(2, 1), func() { table.VLs[3], table.VLs[4] = 6, 15 })
	process := clitest.Process{Local: fabric.Host(0)}
	process.Run(t, route.Command(), "host2", "host1", "--sl", "3").Prints("4xEDR  3 ", "4xEDR  6 ")
	process.Run(t, route.Command(), "host2", "host1", "--sl", "4").Fails(1, `"leaf1" (LID 1) port 1 maps SL 4 to VL15`)

	var weights mad.VLArbitrationTable
	for _, block := range []uint8{mad.VLArbLowBlock, mad.VLArbHighBlock} {
		fabric.Alter(managetest.Leaf1, &weights, mad.VLArbModifier(1, block), func() { weights.Entries = [32]mad.VLArbEntry{{Weight: 1}} })
	}
	process.Run(t, route.Command(), "host2", "host1", "--sl", "3").Fails(1, "maps SL 3 to VL6, which has no weight")
}

func TestOnASickFabric(t *testing.T) {
	run := func(args string) clitest.Result {
		return clitest.Run(t, route.Command(), strings.Fields("--topology star:3 --fault "+args)...)
	}
	run("misroute=switch0,to=host1 host1 host2").Prints(`"host1"`, `"host2"`) // although no route leads to host1
	run("ignore-mads=host1 3").Fails(1, `the node behind "switch0" (LID 1) port 2: `)
	run("cut=host1 host1").Fails(1, `"host1" among the 3 that mlx5_0 port 1 reaches`)
}

func TestRefusals(t *testing.T) {
	clitest.Run(t, route.Command(), "--sim", "--sl", "16", "1").Fails(2, "0 to 15")
	clitest.Run(t, route.Command(), "--sim", "0xc000").Fails(2, "neither a LID")
	clitest.Run(t, route.Command(), "--sim", "--no-sm", "1").Fails(1, "no subnet manager")
	clitest.Run(t, route.Command(), "--sim", "99", "1").Fails(1, "on the way from here to LID 99")
	r := clitest.Run(t, route.Command(), "--sim", "99", "--json")
	if r.Fails(1); !regexp.MustCompile(`(?s)"to_lid": 99,.*"reached": false,\s+"error": ".*no route to LID 99"`).MatchString(r.Stdout) {
		t.Error(r.Stdout)
	}
}

func TestTellsFDR10FromQDR(t *testing.T) {
	if output := clitest.Run(t, route.Command(), managetest.Topology(t, managetest.FDR10), "b").OK(); strings.Count(output, "4xFDR10") != 2 {
		t.Error(output)
	}
}
