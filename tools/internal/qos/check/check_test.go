package check_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/tools/internal/cli/clitest"
	"github.com/doorbell-rdma/doorbell/tools/internal/manage/managetest"
	"github.com/doorbell-rdma/doorbell/tools/internal/qos/check"
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/umad/smconf"
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

const conf = "testdata/opensm.conf"

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func configured(t *testing.T) *managetest.Fabric {
	settings, _, err := smconf.Load(conf)
	if err != nil {
		t.Fatal(err)
	}
	return managetest.New(t, sim.SubnetManager{Settings: settings})
}

func writeConf(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "opensm.conf")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

var lidLine = regexp.MustCompile(`(?m)^lid +(0x\w+)$`)

// records splits a qos.txt, and puts each port's GUID in place of its LID.
func records(path string, guids map[string]ib.GUID) []string {
	text := lidLine.ReplaceAllStringFunc(string(must(os.ReadFile(path))), func(line string) string {
		return strings.Replace(line, "0x", guids[strings.Fields(line)[1]].String()+" ", 1)[:24+18]
	})
	return strings.SplitAfter(text, "END\n\n")
}

func TestRecordsEqualOsmtests(t *testing.T) {
	fabric, out := configured(t), filepath.Join(t.TempDir(), "qos.txt")
	clitest.Process{Local: fabric.Host(0)}.Run(t, check.Command(), "--out", out, "--expect", conf).Prints(
		"24 ports are up; the SA has 172 VLArb and 331 SLtoVL records", "ok    a non-base LID finds its port",
		"ok    a Get with several matches is refused", "ok    a port that does not exist is refused", "ok    a GetTable without a match is empty",
		"ok    the ports agree with the SA", "ok    the ports agree with "+conf)

	g, _, err := topo.Discover(t.Context(), fabric.Port, topo.DiscoverConfig{})
	if err != nil {
		t.Fatal(err)
	}
	ourGUIDs, theirGUIDs := map[string]ib.GUID{}, map[string]ib.GUID{}
	for l := range g.Links() {
		for _, p := range []*topo.Port{l.A, l.B} {
			ourGUIDs[fmt.Sprintf("0x%X", p.Addressed().LID)] = p.GUID
		}
	}
	for lid, guid := range map[int]ib.GUID{2: 0x101, 4: 0x1000, 5: 0x2000, 6: 0x3000, 7: 0x4000, 8: 0x201, 10: 0x301, 12: 0x401, 14: 0x501, 16: 0x601, 18: 0x302} {
		theirGUIDs[fmt.Sprintf("0x%X", lid)] = 0x0200000000000000 + guid
	}
	ours, theirs := records(out, ourGUIDs), records("testdata/qos.txt", theirGUIDs)
	if len(theirs) != 172+267+1 {
		t.Fatalf("osmtest's file has %d records", len(theirs)-1)
	}
	for _, record := range theirs {
		if !slices.Contains(ours, record) {
			t.Fatalf("we lack this record of osmtest's:\n%s", record)
		}
	}
}

func TestAnAlteredTableFails(t *testing.T) {
	fabric := configured(t)
	var (
		arbitration mad.VLArbitrationTable
		mapping     mad.SLtoVLMappingTable
		info        mad.PortInfo
	)
	fabric.Alter(managetest.Leaf1, &arbitration, mad.VLArbModifier(7, mad.VLArbHighBlock), func() { arbitration.Entries[1].Weight = 1 })
	for _, in := range []ib.Port{1, 2, 3, 8} {
		fabric.Alter(managetest.Spine2, &mapping, mad.SLtoVLModifier(in, 2), func() { mapping.VLs[5] = 0 })
	}
	fabric.Alter(managetest.Host2, &info, 1, func() { info = info.Unchanged(); info.VLHighLimit = 9 })

	process := clitest.Process{Local: fabric.Host(0)}
	r := process.Run(t, check.Command())
	r.Fails(1, "differences: 2")
	for _, want := range []string{
		fmt.Sprintf(`"leaf1" (LID %d) port 7, VLArb high entry 1: the port has VL2 weight 1, the SA has VL2 weight 24`, fabric.LID(managetest.Leaf1)),
		fmt.Sprintf(`"spine2" (LID %d) port 2, SLtoVL SL 5 from in-port 1-3,8: the port has VL0, the SA has VL5`, fabric.LID(managetest.Spine2)),
	} {
		if !strings.Contains(r.Stdout, "FAIL  "+want) {
			t.Errorf("%s is missing from\n%s", want, r.Stdout)
		}
	}
	r = process.Run(t, check.Command(), "--expect", conf, "--json")
	if r.Fails(1, "differences: 5"); !strings.Contains(r.Stdout, `"ok": false`) || !strings.Contains(r.Stdout, `"entry": "VLHighLimit"`) || !strings.Contains(r.Stdout, `"description": "host2"`) {
		t.Error(r.Stdout)
	}
}

func TestExpectingAnotherConfigurationFails(t *testing.T) {
	process, text := clitest.Process{Local: configured(t).Host(0)}, string(must(os.ReadFile(conf)))
	for _, tc := range []struct{ old, new, want string }{
		{"3:128", "3:127", "port 1, VLArb low entry 1: the port has VL3 weight 128, CONF has VL3 weight 127"},
		{"qos_sl2vl 0", "qos_sl2vl 1", "port 0, SLtoVL SL 0 from in-port 0-8: the port has VL0, CONF has VL1"},
		{"lmc 1", "lmc 2", "PortInfo LMC: the port has 1, CONF has 2"},
		{"sm_priority 5", "max_op_vls 3", "PortInfo OperationalVLs: the port has VL0-7, CONF has at most VL0-3"},
	} {
		path := writeConf(t, strings.Replace(text, tc.old, tc.new, 1))
		r := process.Run(t, check.Command(), "--expect", path)
		if r.Fails(1); !strings.Contains(strings.ReplaceAll(r.Stdout, path, "CONF"), tc.want) {
			t.Errorf("%s is missing from\n%s", tc.want, r.Stdout)
		}
	}
}

func TestWarnsOfStarvedAndDroppedSLs(t *testing.T) {
	var doc struct{ Warnings []string }
	clitest.Process{Local: configured(t).Host(0)}.Run(t, check.Command(), "--json").JSON(&doc)
	want := []string{
		`SL 6 maps to VL6, which has no weight on "host1" port 1 and 6 more`,
		`SL 9 maps to VL6, which has no weight on "host1" port 1 and 6 more`,
		`SL 14 is dropped: it maps to VL15 on "leaf1" port 1 and 21 more`,
	}
	if !slices.Equal(doc.Warnings, want) {
		t.Errorf("got %q", doc.Warnings)
	}
}

func TestWithQoSOff(t *testing.T) {
	r := clitest.Run(t, check.Command(), "--sim")
	if r.OK(); !strings.Contains(r.Stderr, "has QoS off") || strings.Contains(r.Stdout, "agree with the SA") {
		t.Errorf("got\n%s%s", r.Stdout, r.Stderr)
	}
	plain, forgotten := writeConf(t, "lmc 1\n"), writeConf(t, "qos_vlarb_low 0:1,1:9\n")
	r = clitest.Run(t, check.Command(), "--sim", "--sm-config", plain, "--expect", plain)
	r.Prints("agree with " + plain)
	r.Fails(0, "only its lmc and max_op_vls are compared")
	clitest.Run(t, check.Command(), "--sim", "--sm-config", forgotten, "--expect", forgotten).Fails(1, "qos TRUE")
}

func TestAFaultySAFails(t *testing.T) {
	fabric := configured(t)
	turn := func(from, to mad.Status) func(mad.Message) mad.Message {
		return func(m mad.Message) mad.Message {
			if m.Status() == from {
				m.Answer(to)
			}
			return m
		}
	}
	for want, change := range map[string]func(mad.Message) mad.Message{
		"FAIL  a Get with several matches is refused": turn(mad.StatusTooManyRecords, mad.StatusOK),
		"FAIL  a port that does not exist is refused": turn(mad.StatusNoRecords, mad.StatusInvalidRequest),
		"FAIL  a GetTable without a match is empty": func(m mad.Message) mad.Message {
			if len(m.Data()) == 0 {
				m.Answer(mad.StatusNoRecords)
			}
			return m
		},
		"FAIL  a non-base LID finds its port": func(m mad.Message) mad.Message {
			if m.Method() == mad.GetResponse {
				managetest.Edit(m, func(r *mad.VLArbRecord) { r.LID |= 1 })
			}
			return m
		},
		"VLArb high block 3: the port has a table, the SA has no record": func(m mad.Message) mad.Message {
			if m.AttributeID() == mad.AttrVLArbRecord && len(m.Data()) == 4*72 {
				return m[:len(m)-2*72]
			}
			return m
		},
		"the SA has stopped answering": func(mad.Message) mad.Message { return nil },
	} {
		local := fabric.Tamper(func(m mad.Message) mad.Message {
			if m.Class() == mad.ClassSA {
				return change(m)
			}
			return m
		})
		r := clitest.Process{Local: local}.Run(t, check.Command())
		if r.Fails(1); !strings.Contains(r.Stdout+r.Stderr, want) {
			t.Errorf("%s is missing from\n%s%s", want, r.Stdout, r.Stderr)
		}
	}
}

func TestARefusingNodeCostsOnlyItself(t *testing.T) {
	local := configured(t).Tamper(func(m mad.Message) mad.Message {
		if m.Class() == mad.ClassSubnet && m.AttributeID() == mad.AttrSLtoVLMappingTable && m.Modifier() == mad.SLtoVLModifier(0, 4) {
			m.Answer(mad.StatusInvalidValue) // only leaf2 has a port 4 that is up
		}
		return m
	})
	r := clitest.Process{Local: local}.Run(t, check.Command())
	if r.Fails(1, "differences: 0, errors: 1"); !strings.Contains(r.Stdout, "17 ports are up") || !strings.Contains(r.Stdout, `FAIL  "leaf2": SubnGet(SLtoVLMappingTable)`) {
		t.Error(r.Stdout)
	}
}

func TestRefusals(t *testing.T) {
	clitest.Run(t, check.Command(), "--sim", "--no-sm").Fails(1, "no subnet manager")
	clitest.Run(t, check.Command(), "--sim", "--expect", "missing.conf").Fails(1, "missing.conf")
	clitest.Run(t, check.Command(), "--sim", "--expect=").Fails(2, "--expect is empty")
	clitest.Run(t, check.Command(), "--sim", "--out", t.TempDir()).Fails(1, "--out ")
	clitest.Run(t, check.Command(), "--sim", "--expect", "a.conf", "--out", "./a.conf").Fails(2, "would overwrite the file of --expect")
}
