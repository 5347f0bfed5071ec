package subnet

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/doorbell-rdma/doorbell/sim/internal/sm"
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/umad/smconf"
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// exchange is a request that was recorded on OpenSM and ibsim, and its answer.
type exchange struct {
	N                 int
	Label, Sender     string
	LID               ib.LID
	Request, Response string
}

func recording(t testing.TB) (exchanges []exchange) {
	for line := range bytes.Lines(must(os.ReadFile("../../../umad/mad/testdata/mads.jsonl"))) {
		var e exchange
		if err := json.Unmarshal(line, &e); err != nil {
			t.Fatal(err)
		}
		exchanges = append(exchanges, e)
	}
	return exchanges
}

var referenceFiles = sync.OnceValues(func() (*topo.Graph, smconf.Config) {
	g, _, topoErr := topo.Load("../../../umad/topo/testdata/reference.topo")
	config, _, configErr := smconf.Load("../../../umad/smconf/testdata/reference.conf")
	return must(g, topoErr), must(config, configErr)
})

// reference returns the fabric of the recording, managed from the same port.
func reference(t testing.TB) *rig {
	g, config := referenceFiles()
	r := build(t, g)
	lids := map[ib.GUID]ib.LID{r.node("host3").Port(2).GUID(): 18}
	for name, lid := range map[string]ib.LID{"host1": 2, "leaf1": 4, "leaf2": 5, "spine1": 6, "spine2": 7, "host2": 8, "host3": 10, "host4": 12, "host5": 14, "host6": 16} {
		lids[r.port(name).GUID()] = lid
	}
	config.Partitions = []smconf.Partition{smconf.DefaultPartition(), {
		Key: 0x10, Members: []smconf.Member{{Port: r.port("host2").GUID(), Full: true}, {Port: r.port("host4").GUID()}},
	}}
	r.manager = must(Manage(r.port("host1"), sm.Config{Config: config, LIDs: lids}))
	return r
}

// Where we answer otherwise on purpose.
var otherStatus = map[int]mad.Status{
	57:  mad.StatusInvalidValue,         // our switches enforce no partitions
	84:  mad.StatusOK,                   // ibsim refuses GUIDInfo Sets
	85:  mad.StatusUnsupportedAttribute, // the method is known; only not with this attribute
	139: mad.StatusUnsupportedAttribute, // OpenSM is silent
	143: mad.StatusUnsupportedAttribute,
	170: mad.StatusInvalidValue,
	171: mad.StatusNoRecords, // OpenSM invents a record
}

// sameFields says which fields must agree, for attributes in which the rest
// describe ibsim's hardware, or a free choice such as a route. Of any other
// attribute, all must.
var sameFields = map[string]string{
	"NodeInfo":                 "NodeType NumPorts SystemGUID NodeGUID PortGUID DeviceID LocalPort VendorID",
	"NodeRecord":               "LID NodeType NumPorts SystemGUID NodeGUID PortGUID DeviceID LocalPort VendorID Description",
	"PortInfo":                 "GIDPrefix LID SMLID State PhysState LMC LinkWidthActive VLCap OperationalVLs",
	"PortInfoRecord":           "EndportLID Port GIDPrefix LID SMLID State LMC LinkWidthActive OperationalVLs",
	"SwitchInfo":               "LinearFDBTop LifeTime PortStateChange EnhancedPort0",
	"SwitchInfoRecord":         "LID LinearFDBTop LifeTime EnhancedPort0",
	"SMInfo":                   "GUID State",
	"SMInfoRecord":             "LID GUID SMKey State",
	"ClassPortInfo":            "BaseVersion ClassVersion",
	"LinearForwardingTable":    "",
	"MulticastForwardingTable": "",
	"LFTRecord":                "LID Block",
	"MFTRecord":                "LID Position Block",
	"PortCounters":             "PortSelect CounterSelect",
	"PortCountersExtended":     "PortSelect CounterSelect",
	// ibsim's MTU is 2048, and OpenSM answers a leave with the request's own values.
	"PathRecord":     "ServiceID DGID SGID DLID SLID Reversible NumPaths PKey SL MTUSelector RateSelector Rate PacketLifeSelector PacketLife Preference",
	"MCMemberRecord": "MGID PortGID MLID PKey SL Scope JoinState",
}

// unreliable names recorded fields that are no standard to meet.
var unreliable = map[int]string{
	44:  "LocalPort",                     // ibsim says 0 for whatever is routed to a switch by LID
	99:  "FromLID FromPort ToPort ToLID", // one of the 22 records is all zeros
	157: "MLID",                          // zero, from the request
}

// describe returns one line for each record of an answer, sorted.
func describe(m mad.Message, leftOut string) (lines []string) {
	layout := mad.LayoutOf(m.Class(), m.AttributeID())
	records := [][]byte{m.Data()}
	if m.Class() == mad.ClassSA {
		records = slices.Collect(m.Records())
	}
	names, limited := sameFields[layout.Name]
	for _, record := range records {
		record = append(slices.Clone(record), make([]byte, mad.Size)...)
		line := ""
		for _, f := range layout.Fields {
			switch {
			case limited && !slices.Contains(strings.Fields(names), f.Name), slices.Contains(strings.Fields(leftOut), f.Name):
			case f.Bits <= 64:
				line += fmt.Sprintf("%s=%#x ", f.Name, f.Uint(record))
			default:
				line += fmt.Sprintf("%s=%x ", f.Name, record[f.Offset/8:][:f.Bits/8])
			}
		}
		lines = append(lines, line)
	}
	slices.Sort(lines)
	return lines
}

func TestAnswersAgreeWithOpenSMAndIbsim(t *testing.T) {
	r, compared := reference(t), 0
	for _, e := range recording(t) {
		host, program, _ := strings.Cut(e.Sender, ": ")
		if program == "opensm" || !strings.HasPrefix(host, "host") {
			continue
		}
		request, want := mad.Message(must(hex.DecodeString(e.Request))), mad.Message(must(hex.DecodeString(e.Response)))
		if request.Class() == mad.ClassDirected {
			e.LID = ib.PermissiveLID
		}
		got := r.ask(r.port(host), e.LID, request)
		status, other := otherStatus[e.N]
		if !other && len(want) > 0 {
			status = want.Status()
		}
		switch {
		case len(want) == 0 && !other:
			if got != nil {
				t.Errorf("#%d %s: answered by %v, want silence", e.N, e.Label, got)
			}
		case got == nil || got.Status() != status || got.Method() != request.Method().Response():
			t.Errorf("#%d %s: answered by %v, want status %#04x", e.N, e.Label, got, uint16(status))
		case status == mad.StatusOK && !other:
			compared++
			if g, w := describe(got, unreliable[e.N]), describe(want, unreliable[e.N]); !slices.Equal(g, w) {
				t.Errorf("#%d %s:\n got %s\nwant %s", e.N, e.Label, strings.Join(g, "\n     "), strings.Join(w, "\n     "))
			}
			if got.Method() == mad.GetTableResponse && (len(got) != len(want) || got.SAHeader() != want.SAHeader()) {
				t.Errorf("#%d %s: %d bytes with %+v, want %d with %+v", e.N, e.Label, len(got), got.SAHeader(), len(want), want.SAHeader())
			}
		}
	}
	if compared < 90 {
		t.Errorf("only %d answers were compared", compared)
	}
}

// fuzzRequests sends one request after another from host2, seeded with the
// recorded ones of some classes. Whatever they do, the fabric must fall idle,
// and the local agent must still answer.
func fuzzRequests(f *testing.F, classes ...mad.Class) {
	for i, e := range recording(f) {
		if m := mad.Message(must(hex.DecodeString(e.Request))); slices.Contains(classes, m.Class()) && (i%4 == 0 || m.Method() != mad.Get) {
			f.Add(uint8(e.LID), []byte(m))
		}
	}
	f.Fuzz(func(t *testing.T, lid uint8, requests []byte) {
		r := reference(t)
		for bytes := range slices.Chunk(requests[:min(len(requests), 8*mad.Size)], mad.Size) {
			m := make(mad.Message, mad.Size)
			if copy(m, bytes); !slices.Contains(classes, m.Class()) {
				m[1] = byte(classes[0])
			}
			to := ib.LID(lid)
			if lid == 0 {
				to = ib.PermissiveLID
			}
			if answer := r.ask(r.port("host2"), to, m); answer != nil && !answer.Method().IsResponse() && !m.Method().IsResponse() {
				t.Errorf("%v is answered by %v", m, answer)
			}
		}
		local := r.ask(r.port("host5"), ib.PermissiveLID, mad.New(mad.ClassDirected, mad.Get, &mad.NodeInfo{}, 0))
		if local == nil && !bytes.Contains(requests, []byte{0, byte(mad.AttrPortInfo)}) { // which can set an M_Key
			t.Error("the local agent has fallen silent")
		}
	})
}

func FuzzAgents(f *testing.F) {
	fuzzRequests(f, mad.ClassSubnet, mad.ClassDirected, mad.ClassPerformance)
}

func FuzzSA(f *testing.F) { fuzzRequests(f, mad.ClassSA) }
