package mad

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

type printed = map[string]json.RawMessage

type exchange struct {
	N                                            int
	Label, Method, Modifier, Path, Status, Class string
	Request, Response                            hexMessage
	ComponentMask                                ComponentMask `json:"component_mask"`
	RequestFields                                printed       `json:"request_fields"`
	Fields                                       []printed
}

type hexMessage struct{ Message }

func (m *hexMessage) UnmarshalText(text []byte) (err error) {
	m.Message, err = hex.AppendDecode(nil, text)
	return err
}

func recorded(t testing.TB) (exchanges []exchange) {
	t.Helper()
	text, err := os.ReadFile("testdata/mads.jsonl")
	if err != nil {
		t.Fatal(err)
	}
	for line := range bytes.Lines(text) {
		var e exchange
		if err := json.Unmarshal(line, &e); err != nil {
			t.Fatal(err)
		}
		exchanges = append(exchanges, e)
	}
	return exchanges
}

func TestRecordedHeaders(t *testing.T) {
	for _, e := range recorded(t) {
		m := e.Request.Message
		got := fmt.Sprintf("%#02x %v %#08x", uint8(m.Class()), m.Method(), m.Modifier())
		if want := fmt.Sprint(e.Class, " ", e.Method, " ", e.Modifier); got != want {
			t.Errorf("#%d is %s, want %s", e.N, got, want)
		}
		if e.Path != "" && m.Route().String() != e.Path {
			t.Errorf("#%d takes route %v, want %s", e.N, m.Route(), e.Path)
		}
		if m.Class() == ClassSA && m.SAHeader().ComponentMask != e.ComponentMask {
			t.Errorf("#%d has mask %v, want %v", e.N, m.SAHeader().ComponentMask, e.ComponentMask)
		}
		answer := e.Response.Message
		if answer != nil && (fmt.Sprintf("%#04x", uint16(answer.Status())) != e.Status || answer.Method() != m.Method().Response()) {
			t.Errorf("#%d is answered by %v, want status %s", e.N, answer, e.Status)
		}
	}
}

func TestRecordedMADsEncodeBack(t *testing.T) {
	for _, e := range recorded(t) {
		for _, m := range []Message{e.Request.Message, e.Response.Message} {
			if m == nil {
				continue
			}
			parts, err := Dissect(m)
			if err != nil {
				t.Errorf("#%d %v: %v", e.N, m, err)
			}
			for _, part := range parts {
				if part.Decoded == nil {
					t.Errorf("#%d %v has unknown data at byte %d", e.N, m, part.Offset)
					continue
				}
				if got, want := encode(part.Decoded), m[part.Offset:]; !bytes.HasPrefix(want, got) {
					t.Errorf("#%d %v: %s encodes as\n%x, want\n%x", e.N, m, part.Name, got, want[:len(got)])
				}
			}
		}
	}
}

func encode(a Attribute) []byte {
	b := bytes.Repeat([]byte{0xa5}, a.Layout().Size)
	a.Encode(b)
	return b
}

func TestRecordedFields(t *testing.T) {
	checked := 0
	for _, e := range recorded(t) {
		check := func(m Message, data []byte, fields printed) {
			a := LayoutOf(m.Class(), m.AttributeID()).New()
			if err := a.Decode(data); err != nil {
				t.Fatalf("#%d: %v", e.N, err)
			}
			for name, want := range fields {
				if err := checkPrinted(m, a, name, want); err != nil {
					t.Errorf("#%d %v: %s: %v", e.N, m, name, err)
				}
				checked++
			}
		}
		if e.RequestFields != nil {
			check(e.Request.Message, e.Request.Data(), e.RequestFields)
		}
		if e.Status != "0x0000" {
			continue
		}
		records := [][]byte{e.Response.Data()}
		if e.Response.Class() == ClassSA {
			records = slices.Collect(e.Response.Records())
		}
		if len(records) != len(e.Fields) {
			t.Errorf("#%d has %d records, want %d", e.N, len(records), len(e.Fields))
			continue
		}
		for i, record := range records {
			check(e.Response.Message, record, e.Fields[i])
		}
	}
	if checked < 3341 {
		t.Errorf("only %d fields were checked", checked)
	}
}

// ourNames gives the field that the stock tools call otherwise. Two names are
// the first and last of fields that they print as one number.
var ourNames = map[string]string{
	"basevers": "BaseVersion", "classvers": "ClassVersion", "sysguid": "SystemGUID", "NodeInfo.guid": "NodeGUID",
	"partcap": "PartitionCap", "devid": "DeviceID", "NodeRecord.portnum": "LocalPort", "portnum": "Port",
	"nodedescription": "Description", "capmask": "CapabilityMask", "linkstate": "State", "physlinkstate": "PhysState",
	"linkdowndefstate": "LinkDownDefaultState", "protectbits": "MKeyProtectBits", "initreply": "InitTypeReply",
	"opervls": "OperationalVLs", "partenforceinb": "PartitionEnforcementInbound", "partenforceoutb": "PartitionEnforcementOutbound",
	"filterrawinb": "FilterRawInbound", "filterrawoutb": "FilterRawOutbound", "resptimeval": "ResponseTime",
	"mcastpkeytrapsuppressionenabled": "MulticastPKeyTrapSuppression", "localphyserr": "LocalPhysErrors",
	"overrunerr": "OverrunErrors", "roundtrip": "LinkRoundTripLatency",
	"mcastfdbcap": "MulticastFDBCap", "defport": "DefaultPort", "defmcastprimport": "DefaultMulticastPrimaryPort",
	"defmcastnotprimport": "DefaultMulticastNotPrimaryPort", "statechange": "PortStateChange", "optsltovlmapping": "OptimizedSLtoVL",
	"partenforcecap": "PartitionEnforcementCap", "inboundpartenf": "InboundEnforcementCap", "outboundpartenf": "OutboundEnforcementCap",
	"filterrawinbound": "FilterRawInboundCap", "filterrawoutbound": "FilterRawOutboundCap",
	"lifetimevalue/portstatechange/opsl2vl": "LifeTime OptimizedSLtoVL", "flags": "InboundEnforcementCap EnhancedPort0 +3",
	"smguid": "GUID", "actcount": "ActivityCount", "smstate": "State", "responsetimevalue": "ResponseTime",
	"redirecttc/sl/fl": "RedirectTC RedirectFL", "traptc/sl/fl": "TrapTC TrapFL", "traphl/qp": "TrapHopLimit TrapQP",
	"hopflowraw": "RawTraffic HopLimit", "tclass": "TrafficClass", "numpathrevers": "Reversible NumPaths",
	"mtu": "MTUSelector MTU", "rate": "RateSelector Rate", "pktlife": "PacketLifeSelector PacketLife", "generic": "IsGeneric",
}

var ourWords = strings.NewReplacer("Channel Adapter", "CA", "Initialize", "Init", "undefined (255)", "0xe0",
	"2.5 Gbps", "SDR", "5.0 Gbps", "DDR", "10.0 Gbps", "QDR", "14.0625 Gbps", "FDR", "25.78125 Gbps", "EDR", "53.125 Gbps", "HDR",
	"106.25 Gbps", "NDR", "undefined (31)", "0x10", "?(0)?", "0", "No Extended Speed", "none", "No state change", "0", "NoChange", "0")

var numbers = regexp.MustCompile(`0x[0-9a-fA-F]+|\d+`)

func checkPrinted(m Message, a Attribute, name string, raw json.RawMessage) error {
	layout, want := a.Layout(), strings.Trim(string(raw), `"`)
	key := strings.ToLower(strings.NewReplacer(" ", "", "_", "").Replace(name))
	switch index, err := strconv.ParseUint(strings.TrimPrefix(key, "guid"), 0, 16); {
	case key == "reserved", key == "resv2", key == "capmasknames", want == "<not displayed>":
		return nil
	case key == "qp1dropped" && layout == &layoutPortCounters: // libibmad 44 prints VL15Dropped here
		return nil
	case key == "table":
		return checkTable(a, want)
	case err == nil:
		return checkEntry(a, int(index), want)
	}
	for _, alias := range []string{ourNames[layout.Name+"."+key], ourNames[key], key} {
		words := strings.Fields(alias)
		if len(words) == 0 {
			continue
		}
		f, ok := layout.Field(words[0])
		if !ok {
			continue
		}
		if len(words) > 1 {
			last, _ := layout.Field(words[1])
			f.Bits = last.Offset + last.Bits - f.Offset + 3*(len(words)-2)
		}
		text := f.format(f.of(a))
		if n, err := strconv.ParseUint(want, 0, 64); err == nil && n == f.Uint(encode(a)) || strings.EqualFold(strings.Trim(text, `"`), ourWords.Replace(want)) {
			return nil
		}
		return fmt.Errorf("%s is %s, want %s", f.Name, text, want)
	}
	return fmt.Errorf("no such field in %v", m)
}

// table returns the last field of a, which is the table if it has one.
func table(a Attribute) reflect.Value {
	fields := a.Layout().Fields
	return fields[len(fields)-1].of(a)
}

func parseNumbers(text string) (values []uint64) {
	for _, word := range numbers.FindAllString(text, -1) {
		base := 10
		if strings.HasPrefix(word, "0x") {
			base = 0
		}
		n, _ := strconv.ParseUint(word, base, 64)
		values = append(values, n)
	}
	return values
}

func checkEntry(a Attribute, index int, want string) error {
	got, values := table(a).Index(index%table(a).Len()).Uint(), parseNumbers(want)
	value := values[0]
	if want[0] == '[' { // the ports of a multicast group
		value = 0
		for _, port := range values {
			value |= 1 << port
		}
	}
	if got != value {
		return fmt.Errorf("got %#x, want %s", got, want)
	}
	return nil
}

func checkTable(a Attribute, printed string) error {
	var rows []string
	if err := json.Unmarshal([]byte(printed), &rows); err != nil {
		return err
	}
	var got, want []uint64
	switch entries := table(a).Interface().(type) {
	case [32]VLArbEntry:
		for i := 0; i < len(rows); i += 2 {
			weights := parseNumbers(rows[i+1])
			for j, vl := range parseNumbers(rows[i]) {
				entry := entries[len(got)/2]
				got, want = append(got, uint64(entry.VL), uint64(entry.Weight)), append(want, vl, weights[j])
			}
		}
	case [16]ib.VL:
		rows = rows[len(rows)-1:]
	}
	if got == nil {
		for _, entry := range table(a).Seq2() {
			got = append(got, entry.Uint())
		}
		want = parseNumbers(strings.Join(rows, " "))
	}
	if !slices.Equal(got, want) {
		return fmt.Errorf("got %v, want %v", got, want)
	}
	return nil
}
