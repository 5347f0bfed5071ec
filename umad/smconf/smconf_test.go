package smconf

import (
	"errors"
	"fmt"
	"os"
	"reflect"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

var commonPort = mad.PortInfo{OperationalVLs: 4, VLArbHighCap: 8, VLArbLowCap: 8}

func reference(t testing.TB) string {
	text, err := os.ReadFile("testdata/reference.conf")
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func parse(t *testing.T, text string) (Config, string) {
	t.Helper()
	config, warnings, err := Read(strings.NewReader(text), "f")
	if err != nil {
		t.Fatal(err)
	}
	return config, fmt.Sprint(warnings)
}

// The tables are those that OpenSM 3.3.23 wrote for this file.
func TestReferenceTables(t *testing.T) {
	config, _ := parse(t, reference(t))
	for _, tc := range []struct {
		node ib.NodeType
		port ib.Port
		want string
	}{
		{ib.CA, 1, "{4 [1:32 2:16 0:0 0:0 0:0 0:0 0:0 0:0] [0:64 3:128 4:8 5:8 6:0 7:255 0:0 0:0] {[0 1 2 3 4 5 6 7 7 6 5 4 3 1 15 0]}}"},
		{ib.Switch, 7, "{6 [1:48 2:24 1:12 0:0 0:0 0:0 0:0 0:0] [0:96 3:192 4:16 5:16 6:4 7:1 0:32 1:7] {[0 1 2 3 4 5 6 7 0 1 2 3 4 5 15 7]}}"},
		{ib.Switch, 0, "{1 [0:8 0:0 0:0 0:0 0:0 0:0 0:0 0:0] [0:1 1:2 2:3 3:4 0:0 0:0 0:0 0:0] {[0 1 2 3 0 1 2 3 0 1 2 3 0 1 2 3]}}"},
	} {
		if got := fmt.Sprint(config.Tables(tc.node, tc.port, &commonPort)); got != tc.want {
			t.Errorf("%v port %d:\n got %s\nwant %s", tc.node, tc.port, got, tc.want)
		}
	}
	if config.LMC != 1 || !config.QoS {
		t.Errorf("LMC %d, QoS %v", config.LMC, config.QoS)
	}
}

func TestUnsetOptionsFallBack(t *testing.T) {
	config, warnings := parse(t, "qos FALSE\nqos_max_vls 0\nqos_high_limit -1\nqos_ca_vlarb_low (null)\nqos_sl2vl (null)\nqos_policy_file (null)\nsm_key 0x1")
	want := "{0 [0:4 1:0 2:0 3:0 4:0 5:0 6:0 7:0] [0:0 1:4 2:4 3:4 4:4 5:4 6:4 7:4] {[0 1 2 3 4 5 6 7 0 1 2 3 4 5 6 7]}}"
	if got := fmt.Sprint(config.Tables(ib.Router, 1, &commonPort)); got != want || warnings != "[]" {
		t.Errorf("tables %s, warnings %s", got, warnings)
	}
}

func TestLongTablesFillBothBlocks(t *testing.T) {
	config, _ := parse(t, "qos_vlarb_high "+strings.Repeat("1:1,", 32)+"2:9")
	tables := config.Tables(ib.CA, 1, &mad.PortInfo{OperationalVLs: 5, VLArbHighCap: 64, VLArbLowCap: 8})
	if first, second := tables.Block(3), tables.Block(4); first.Entries[31].VL != 1 || second.Entries[0].Weight != 9 || tables.Block(2) != tables.Block(0) {
		t.Errorf("blocks %v and %v", first, second)
	}
}

func TestWarningsGiveTheLine(t *testing.T) {
	for line, want := range map[string]string{
		"lmc 8":                     "lmc: 8 is not from 0 to 7",
		"max_op_vls 0":              "max_op_vls: 0 is not from 1 to 5",
		"qos true":                  "qos: OpenSM takes anything but TRUE",
		"QOS TRUE":                  "qos: OpenSM reads an option only in lower case",
		"lmc = 1":                   "lmc: OpenSM reads an option only in lower case and without an equals sign",
		"qos_high_limit 256":        "qos_high_limit: 256 is above 255",
		"qos_high_limit 010":        "qos_high_limit: 010 is octal, and so means 8",
		"qos_max_vls 4":             "qos_max_vls: limits nothing",
		"qos_swe_vlarb_high 0:300":  "qos_swe_vlarb_high: weight 300 is not from 0 to 255, and becomes 44",
		"qos_vlarb_high 15:1":       "qos_vlarb_high: VL 15 is not from 0 to 14, and becomes 0",
		"qos_vlarb_high 0:1 ,1:1":   "qos_vlarb_high: OpenSM misreads",
		"qos_vlarb_high 9:1":        "qos_vlarb_high: on a link with VL0-7, VL9 becomes VL1",
		"qos_sl2vl 0,1":             "qos_sl2vl: has 2 of 16 entries",
		"qos_sl2vl 3\nmax_op_vls 2": "qos_sl2vl: on a link with VL0-1, VL3 becomes VL1",
		"qos_sl2vl 0\nqos FALSE":    `qos_sl2vl: no qos_ option has any effect without the line "qos TRUE"`,
		"qos_sw_sl2vl 0":            `"qos_sw_sl2vl": no such option`,
		"qos TRUE":                  "qos: replaces line 1",

		"qos_vlarb_low 0:1,1:2,2:4,3:8,4:0,5:32,6:1,7:1": "qos_vlarb_low: no weight in either table, so nothing is sent on VL4 (SL 4)",
		"qos_vlarb_high " + strings.Repeat("0:1,", 9):    "qos_vlarb_high: has 9 entries; a port whose table holds 8",
		"qos_vlarb_high " + strings.Repeat("0:0,", 65):   "qos_vlarb_high: has 65 entries, and only the first 64",
	} {
		if _, warnings := parse(t, "qos TRUE\n\n"+line); strings.Count(warnings, "f:3: "+want) != 1 {
			t.Errorf("%q warns %s, want %q once", line, warnings, want)
		}
	}
}

func TestOtherFilesAreNoConfig(t *testing.T) {
	for _, text := range []string{"", "# none\n", "qos-levels\nend-qos-levels\n", "Default=0x7fff : ALL=full;", "The OpenSM\ndaemon runs\nhere", "max_size 3"} {
		if _, _, err := Read(strings.NewReader(text), "f"); !errors.Is(err, ErrNotConfig) {
			t.Errorf("%q: %v", text, err)
		}
	}
}

func TestErrorsNameTheCause(t *testing.T) {
	for text, want := range map[string]string{
		"\nlmc one":                        `f:2: lmc: "one" is not a 32-bit number`,
		"lmc":                              "f:1: lmc: the value is missing",
		"qos yes":                          `"yes" is neither TRUE nor FALSE`,
		"qos_vlarb_low 0:1,2":              `"2" is not VL:weight`,
		"qos_sl2vl 0;1":                    `"0;1" is not a 32-bit number`,
		"> qos TRUE":                       "f:1: qos: other text comes before",
		"opensm.conf:7:qos_ca_sl2vl 0,1":   "f:1: qos_ca_sl2vl: other text comes before",
		"qos_vlarb_low 0:1,\n1:4,2:8":      "f:2: qos_vlarb_low: a list cannot go on",
		"\x00\x01":                         "binary data",
		strings.Repeat("#", maxFileSize+1): "too large",
	} {
		if _, _, err := Read(strings.NewReader(text), "f"); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40q: %v, want %q", text, err, want)
		}
	}
}

func TestSavedOtherwiseReadsAlike(t *testing.T) {
	clean := reference(t)
	want, _ := parse(t, clean)
	wide, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	for name, text := range map[string]string{
		"CRLF":   strings.ReplaceAll(clean, "\n", "\r\n"),
		"CR":     strings.ReplaceAll(clean, "\n", "\r"),
		"BOM":    "\ufefflmc 1\n" + strings.Replace(clean, "lmc 1", "", 1),
		"UTF-16": wide,
		"upper":  strings.ToUpper(clean),
		"blanks": strings.NewReplacer(" ", " \t\u00a0", ",", ", ", "\n", " \n\n  ").Replace(clean),
		"prompt": "$ cat /etc/opensm/opensm.conf\n" + clean,
		"quotes": strings.Replace(clean, "0:8", `"0:8" # why`, 1),
	} {
		if got, _ := parse(t, text); !reflect.DeepEqual(got, want) {
			t.Errorf("%s: %+v", name, got)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add(reference(f))
	f.Add("\xff\xfeq\x00")
	f.Add("QOS = true\r\n> qos_sl2vl 010,-1,0x1f\nqos_rtr_vlarb_low (null)\nmax_op_vls 1")
	f.Fuzz(func(t *testing.T, text string) {
		config, warnings, err := Read(strings.NewReader(text), "f")
		if said := fmt.Sprint(warnings, err); strings.ContainsAny(said, "\x1b\n") {
			t.Errorf("a message holds control characters: %q", said)
		}
		if err := config.Check(); err != nil {
			t.Error(err)
		}
		config.Tables(ib.CA, 1, &commonPort).Block(1)
	})
}
