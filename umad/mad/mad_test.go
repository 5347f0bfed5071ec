package mad

import (
	"bytes"
	"encoding/json"
	"errors"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
	"unicode"

	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

var allLayouts = append(slices.Clone(attributes), &layoutHeader, &layoutSMP, &layoutRMPPHeader, &layoutSAHeader, &layoutVendorHeader,
	&layoutGIDDetails, &layoutSwitchDetails, &layoutPortDetails, &layoutChangeDetails, &layoutKeyDetails)

// The generated codecs must agree with the bit offsets that Layout states.
func TestRandomBytesRoundTrip(t *testing.T) {
	random := rand.NewChaCha8([32]byte{})
	for _, l := range allLayouts {
		for range 20 {
			b, a, again := make([]byte, l.Size), l.New(), l.New()
			_, _ = random.Read(b)
			if err := errors.Join(a.Decode(b), again.Decode(encode(a))); err != nil || !reflect.DeepEqual(a, again) {
				t.Fatalf("%s: %+v comes back as %+v, %v", l.Name, a, again, err)
			}
			for _, f := range l.Fields {
				v, want := f.of(a), f.Uint(b)
				if v.CanUint() && v.Uint() != want || v.Kind() == reflect.Bool && v.Bool() != (want == 1) {
					t.Fatalf("%s.%s decodes as %v, but its bits are %#x", l.Name, f.Name, v, want)
				}
			}
		}
		if err := l.New().Decode(make([]byte, l.Size-1)); !errors.Is(err, ErrShort) {
			t.Errorf("%s cut short gives %v", l.Name, err)
		}
	}
}

func TestJSONRoundTrips(t *testing.T) {
	for _, e := range recorded(t) {
		parts, _ := Dissect(e.Response.Message)
		for _, part := range parts {
			if part.Decoded == nil {
				continue
			}
			text, err := json.Marshal(part.Decoded)
			again := part.Decoded.Layout().New()
			if err = errors.Join(err, json.Unmarshal(text, again)); err != nil || !reflect.DeepEqual(again, part.Decoded) {
				t.Fatalf("#%d: %s comes back as %+v, %v", e.N, text, again, err)
			}
		}
	}
}

func TestCodecsDoNotAllocate(t *testing.T) {
	b := make([]byte, Size)
	for _, l := range allLayouts {
		a := l.New()
		if n := testing.AllocsPerRun(5, func() { a.Encode(b); _ = a.Decode(b) }); n != 0 {
			t.Errorf("%s allocates %v times", l.Name, n)
		}
	}
}

// The bit numbers are those of OpenSM's ib_types.h. Any slip before one of
// these fields would move it.
func TestComponentMasks(t *testing.T) {
	for l, bits := range map[*Layout]map[string]int{
		&layoutNodeRecord:       {"BaseVersion": 2, "PortGUID": 8, "Description": 14},
		&layoutPortInfoRecord:   {"CapabilityMask": 7, "LMC": 20, "SubnetTimeout": 45, "LinkRoundTripLatency": 52, "LinkSpeedExtEnabled": 57},
		&layoutPathRecord:       {"DGID": 2, "FlowLabel": 8, "NumPaths": 12, "SL": 15, "PacketLife": 21},
		&layoutMCMemberRecord:   {"PKey": 7, "SL": 12, "JoinState": 16, "ProxyJoin": 17},
		&layoutLinkRecord:       {"ToPort": 2, "ToLID": 3},
		&layoutVLArbRecord:      {"Block": 2},
		&layoutSLtoVLRecord:     {"OutPort": 2},
		&layoutPKeyTableRecord:  {"Block": 1, "Port": 2},
		&layoutMFTRecord:        {"Position": 1, "Block": 3},
		&layoutSMInfoRecord:     {"State": 6},
		&layoutServiceRecord:    {"Name": 6},
		&layoutInformInfoRecord: {"GID": 3, "QPN": 11, "ProducerType": 15},
	} {
		for name, bit := range bits {
			if got := l.Mask(name); got != 1<<bit {
				t.Errorf("%s.%s has mask %v, want bit %d", l.Name, name, got, bit)
			}
		}
	}
	if id, guids, data := layoutPathRecord.Mask("service_id"), layoutGUIDInfoRecord.Mask("GUIDs"), layoutServiceRecord.Mask("Data64"); id != 3 || guids != 0xff<<4 || data != 3<<35 {
		t.Errorf("fields with several bits have masks %v, %v and %v", id, guids, data)
	}
}

// The byte offsets are those of Linux's ibta_vol1_c12.h.
func TestCMOffsets(t *testing.T) {
	for l, offsets := range map[*Layout]map[string]int{
		&layoutConnectRequest:    {"LocalQPN": 32, "StartingPSN": 44, "PathMTU": 50, "PrimaryLocalLID": 52, "PrimaryACKTimeout": 95, "AlternateSL": 138, "PrivateData": 140},
		&layoutConnectReply:      {"StartingPSN": 20, "RNRRetryCount": 27, "LocalCAGUID": 28, "PrivateData": 36},
		&layoutConnectReject:     {"InfoLength": 9, "Reason": 10, "PrivateData": 84},
		&layoutMessageReceiptAck: {"ServiceTimeout": 9, "PrivateData": 10},
		&layoutDisconnectRequest: {"RemoteQPN": 8, "PrivateData": 12},
		&layoutSIDRRequest:       {"ServiceID": 8, "PrivateData": 16},
		&layoutSIDRReply:         {"QPN": 8, "QKey": 20, "PrivateData": 96},
	} {
		for name, offset := range offsets {
			if f, _ := l.Field(name); f.Offset != 8*offset {
				t.Errorf("%s.%s is at bit %d, want byte %d", l.Name, name, f.Offset, offset)
			}
		}
	}
}

func TestMatch(t *testing.T) {
	l := &layoutPathRecord
	query, record := encode(&PathRecord{DLID: 4, SL: 2}), encode(&PathRecord{DLID: 4, SL: 2, QoSClass: 1})
	if mask := l.Nonzero(query); mask != l.Mask("DLID", "SL") || !l.Match(query, record, mask) || l.Match(query, record, l.Mask("QoSClass")) {
		t.Errorf("the query's mask is %v", mask)
	}
	var guids GUIDInfoRecord
	guids.GUIDInfo.GUIDs[2] = 1
	if mask := layoutGUIDInfoRecord.Nonzero(encode(&guids)); mask != 1<<6 {
		t.Errorf("the third GUID has mask %v", mask)
	}
	if !GreaterThan.Accepts(2, 1) || GreaterThan.Accepts(1, 1) || LessThan.Accepts(2, 1) || Exactly.Accepts(2, 1) || !Best.Accepts(0, 1) {
		t.Error("a selector compares the wrong way")
	}
}

func TestSpeeds(t *testing.T) {
	for speed := ib.SDR; speed <= ib.XDR; speed *= 2 {
		var info PortInfo
		info.SetSpeed(speed)
		if err := info.Decode(encode(&info)); err != nil || info.Speed() != speed && (speed != ib.FDR10 || info.Speed() != ib.QDR) {
			t.Errorf("%v reads back as %v, %v", speed, info.Speed(), err)
		}
	}
}

// A node refused an SL-to-VL table; the bytes are from OpenSM's log of it.
func TestRefusedDirectedSMP(t *testing.T) {
	m := make(Message, Size)
	copy(m, "\x01\x81\x01\x81\x80\x1c\x00\x02\x00\x00\x00\x00\x00\x00\x18\xef\x00\x17")
	copy(m[32:], "\xff\xff\xff\xff")
	copy(m[64:], "\x01\x23\x45\x67\x01\x23\x45\x6f")
	copy(m[128:], "\x00\x01\x1f")
	copy(m[192:], "\x00\x16\x01")
	parts, err := Dissect(m)
	if err != nil {
		t.Fatal(err)
	}
	got := map[string]string{}
	for _, part := range parts {
		for _, v := range part.Values {
			got[v.Name] = v.Text
		}
	}
	for name, want := range map[string]string{
		"Class": "0x81 directed-route subnet management", "Method": "GetResp", "Returning": "true",
		"Status": "0x001c invalid attribute or modifier value", "HopPointer": "0", "HopCount": "2", "TID": "0x00000000000018ef",
		"AttributeID": "0x0017 SLtoVLMappingTable", "DrSLID": "0xffff permissive", "InitialPath": "0,1,31", "ReturnPath": "0,22,1",
		"VLs": "SL0→VL0 SL1→VL1 SL2→VL2 SL3→VL3 SL4→VL4 SL5→VL5 SL6→VL6 SL7→VL7 SL8→VL0 SL9→VL1 SL10→VL2 SL11→VL3 SL12→VL4 SL13→VL5 SL14→VL6 SL15→VL15 (dropped)",
	} {
		if got[name] != want {
			t.Errorf("%s is %q, want %q", name, got[name], want)
		}
	}
}

func TestDissectTables(t *testing.T) {
	table := func(size int, rmpp RMPPHeader) Message {
		m := append(New(ClassSA, GetTableResponse, &NodeRecord{LID: 1}, 0), make([]byte, Size)...)
		rmpp.Encode(m[RMPPOffset:])
		(&SAHeader{AttributeOffset: 14}).Encode(m[ClassHeaderOffset:])
		return m[:size]
	}
	const first = RMPPActive | RMPPFirst
	for name, tc := range map[string]struct {
		m       Message
		records int
		short   bool
	}{
		"reassembled":   {table(56+3*112, RMPPHeader{Flags: first, Segment: 1}), 3, false},
		"cut short":     {table(56+112+50, RMPPHeader{Flags: first, Segment: 1}), 1, true},
		"first segment": {table(Size, RMPPHeader{Flags: first, Segment: 1}), 1, false},
		"only segment":  {table(Size, RMPPHeader{Flags: first | RMPPLast, Segment: 1, Length: 20}), 0, false},
		"later segment": {table(Size, RMPPHeader{Flags: RMPPActive, Segment: 2}), 0, false},
	} {
		parts, err := Dissect(tc.m)
		if records := slices.DeleteFunc(parts, func(p Part) bool { return p.Name != "NodeRecord" }); len(records) != tc.records || errors.Is(err, ErrShort) != tc.short {
			t.Errorf("%s: %d records and %v", name, len(records), err)
		}
	}
}

func TestParseRoute(t *testing.T) {
	if r, err := ParseRoute(" 0, 1 ,31"); err != nil || r.String() != "0,1,31" {
		t.Errorf("got %v, %v", r, err)
	}
	for _, bad := range []string{"", "1,2", "0,", "0,256", "0" + strings.Repeat(",1", MaxHops+1)} {
		if _, err := ParseRoute(bad); err == nil {
			t.Errorf("%q was accepted", bad)
		}
	}
}

func TestFieldSet(t *testing.T) {
	var path PathRecord
	set := func(name, text string) error {
		f, _ := layoutPathRecord.Field(name)
		return f.Set(&path, text)
	}
	err := errors.Join(set("dlid", "0x10"), set("dgid", "fe80::1"), set("reversible", "1"), set("mtu", "2048"))
	if want := (PathRecord{DLID: 16, DGID: ib.MakeGID(ib.DefaultPrefix, 1), Reversible: true, MTU: ib.MTU2048}); err != nil || path != want {
		t.Errorf("got %+v, %v", path, err)
	}
	for name, text := range map[string]string{"sl": "16", "mtu": "unknown(64)", "mtu_selector": "4", "rate_selector": "about"} {
		if err := set(name, text); err == nil {
			t.Errorf("%s=%s was accepted", name, text)
		}
	}
	for _, text := range []string{"less than", " Less_Than ", "1"} {
		if path.MTUSelector = Best; set("mtu_selector", text) != nil || path.MTUSelector != LessThan {
			t.Errorf("%q gives %v", text, path.MTUSelector)
		}
	}
}

// The code 4 stands for eight VLs, which a number in JSON would hide.
func TestCodesAreWordsInJSON(t *testing.T) {
	text, err := json.Marshal([]any{VLs(4), Exactly, SMMaster})
	if want := `["VL0-7","exactly","master"]`; err != nil || string(text) != want {
		t.Errorf("got %s, %v; want %s", text, err, want)
	}
}

func FuzzDissect(f *testing.F) {
	seen := map[string]bool{}
	for _, e := range recorded(f) {
		if m := e.Response.Message; m != nil && !seen[m.AttributeID().Name(m.Class())] {
			seen[m.AttributeID().Name(m.Class())] = true
			f.Add([]byte(m))
		}
	}
	f.Fuzz(func(t *testing.T, b []byte) {
		before := bytes.Clone(b)
		parts, _ := Dissect(b)
		for _, part := range parts {
			for _, v := range part.Values {
				if v.Offset+v.Bits > 8*len(b) || strings.ContainsFunc(v.Text, unicode.IsControl) {
					t.Errorf("%v: %+v", Message(b), v)
				}
			}
		}
		if Message(b).String() == "" || !bytes.Equal(b, before) {
			t.Error("the summary is empty, or the bytes were changed")
		}
	})
}

func BenchmarkPortInfo(b *testing.B) {
	var info PortInfo
	m := make(Message, Size)
	for b.Loop() {
		m.Init(ClassDirected, Set, AttrPortInfo, 1)
		info.Encode(m.Data())
		_ = info.Decode(m.Data())
	}
}
