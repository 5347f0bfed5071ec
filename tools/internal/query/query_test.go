package query_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/tools/internal/cli/clitest"
	"github.com/doorbell-rdma/doorbell/tools/internal/manage/managetest"
	"github.com/doorbell-rdma/doorbell/tools/internal/query"
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/umad/sa"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

func TestPrintsEachAttributeAndRecord(t *testing.T) {
	fabric := managetest.New(t, sim.SubnetManager{})
	client := sa.Client{Port: fabric.Port}
	if _, err := client.Join(t.Context(), mad.MCMemberRecord{MGID: ib.GID{0xff, 0x12, 15: 1}, QKey: 5, PKey: ib.DefaultPKey}); err != nil {
		t.Fatal(err)
	}
	for _, tc := range []struct {
		args    string
		results int
		prints  string
	}{
		{"nodeinfo", 1, "NodeGUID 0x0200000000000100"},
		{"Node-Description 0,1,7", 1, `Description "spine1"`},
		{"nd 0x0200000000000302", 1, `Description "host3"`},
		{"portinfo leaf2 3", 1, "LinkWidthActive 1x"},
		{"portinfo 0x0200000000000302", 1, "# PortInfo port=2"},
		{"switchinfo 0,1", 1, "EnhancedPort0 true"},
		{"lft leaf1", 1, "LID 1 port 0"},
		{"mft leaf1 0", 1, "LID 0xc001 ports 1"},
		{"pkeys host2 block=0", 1, "PKeys 0xffff 0x0000 (×31)"},
		{"guids host2 0", 1, "GUIDs 0x0200000000000201"},
		{"sl2vl leaf1 7", 9, "# SLtoVLMappingTable port=7 in=8"},
		{"vlarb leaf1 PORT=7", 2, "# VLArbitrationTable port=7 block=3"},
		{"sl2vl spine1 in=0x2", 8, "# SLtoVLMappingTable port=8 in=2"},
		{"vlarb spine1", 16, "# VLArbitrationTable port=8 block=3"},
		{"sminfo", 1, "State master"},
		{"smir state=master", 1, "State master"},
		{"sminfo leaf1", 1, "State master"},
		{"mepi", 1, "LinkSpeedActive 0x00"},
		{"portcounters 0,1 2", 1, "PortSelect 2"},
		{"portcountersextended host2", 1, "PortUnicastRcvPkts"},
		{"cpi", 1, "CapabilityMask 0x1200"},
		{"nodes", 11, `Description "host6"`},
		{"nodes node_type=switch", 4, `Description "spine2"`},
		{"nodes Description=host3", 2, "LocalPort 2"},
		{"pir leaf1 port=0", 1, "Port 0"},
		{"links spine1", 2, "ToPort 7"},
		{"path host6", 1, "Rate 2.5 Gb/s"},
		{"path host4 mtu=1024", 1, "MTU 1024"},
		{"sl2vlrecord leaf1 out_port=7", 9, "InPort 8"},
		{"vlar host2", 4, "Block 4"},
		{"groups mgid=ff12::1", 1, "QKey 0x00000005"},
		{"lftr leaf1", 1, "switch 1: LID 1 port 0"},
		{"pktr host2 block=0 --sm-key 1", 1, "PKeys 0xffff"},
		{"nodes 999", 0, ""},
	} {
		t.Run(tc.args, func(t *testing.T) {
			process, args := clitest.Process{Local: fabric.Host(0)}, strings.Fields(tc.args)
			if text := process.Run(t, query.Command(), args...).OK(); !strings.Contains(strings.Join(strings.Fields(text), " "), tc.prints) {
				t.Errorf("%q is missing from\n%s", tc.prints, text)
			}
			var doc struct {
				Results []struct{ Fields map[string]json.RawMessage }
			}
			if process.Run(t, query.Command(), append(args, "--json")...).JSON(&doc); len(doc.Results) != tc.results || doc.Results == nil {
				t.Errorf("%d results, want %d", len(doc.Results), tc.results)
			}
		})
	}
}

func TestRefusals(t *testing.T) {
	for _, tc := range []struct {
		args  string
		code  int
		cause string
	}{
		{"colour", 2, "no attribute or record"},
		{"nodeinfo 49152", 2, "neither a LID"},
		{"nodeinfo 1,2", 2, "must start with 0"},
		{"nodeinfo 1 2", 2, "no parts to select"},
		{"vlarb 1 block=5", 2, "from 1 to 4"},
		{"vlarb 1 block=0", 2, "from 1 to 4"},
		{"portinfo 1 1 port=2", 2, "port is given twice"},
		{"nodes lid=1 LID=2", 2, "LID is given twice"},
		{"path host1 dlid=1", 2, "DLID is given twice"},
		{"portinfo 1 in=1", 2, "takes port="},
		{"nodes colour=red", 2, "NodeGUID"},
		{"path sl=16", 2, "SL"},
		{"nodeinfo nobody", 1, `no node has the description or GUID "nobody"`},
		{"nodeinfo 99", 1, "to LID 99: no answer"},
		{"portinfo switch0 9", 1, "no port 9"},
		{"lft host1", 1, "only a switch"},
		{"vlarb 0 block=2", 1, "invalid attribute or modifier value"},
		{"pktr", 1, "--sm-key"},
		{"nodes --no-sm", 1, "no subnet manager"},
		{"nodeinfo 1 --no-sm", 1, "no subnet manager"},
	} {
		t.Run(tc.args, func(t *testing.T) {
			clitest.Run(t, query.Command(), append(strings.Fields(tc.args), "--sim")...).Fails(tc.code, tc.cause)
		})
	}
	clitest.Run(t, query.Command(), "portinfo", "0,1,2", "--sim", "--no-sm").Prints("Init")
}

func TestDescriptionsStayText(t *testing.T) {
	local := managetest.New(t, sim.SubnetManager{}).Tamper(func(m mad.Message) mad.Message {
		managetest.Edit(m, func(d *mad.NodeDescription) { d.Description = mad.MakeText("a\x1b[2J\nb") })
		return m
	})
	clitest.Process{Local: local}.Run(t, query.Command(), "nodedesc").Prints(`"a\x1b[2J\nb"`)
}

func TestShowsTheNamesOfAMap(t *testing.T) {
	names := filepath.Join(t.TempDir(), "names")
	if err := os.WriteFile(names, []byte(`0x0200000200000000 "rack4"`), 0o600); err != nil {
		t.Fatal(err)
	}
	for args, want := range map[string]string{"nodedesc 1": `# NodeDescription of "rack4"`, "nodes": `# NodeRecord of "rack4"`, "portinfo rack4 --json": `"name": "rack4"`} {
		clitest.Run(t, query.Command(), append(strings.Fields(args), "--sim", "--node-name-map", names)...).Prints(want)
	}
}
