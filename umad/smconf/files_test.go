package smconf

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

func sample(t testing.TB, name string) string {
	text, err := os.ReadFile("testdata/" + name)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// load writes files, given as names and texts, and loads the first.
func load(t *testing.T, files ...string) (Config, string, error) {
	dir := t.TempDir()
	for i := 0; i < len(files); i += 2 {
		if err := os.WriteFile(filepath.Join(dir, files[i]), []byte(files[i+1]), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	config, warnings, err := Load(filepath.Join(dir, files[0]))
	return config, strings.ReplaceAll(fmt.Sprint(warnings), dir+string(filepath.Separator), ""), err
}

func TestStockFileGivesNoWarning(t *testing.T) {
	// The files that it names would count if this machine had them.
	defer func(files []string) { stockFiles = files }(stockFiles)
	stockFiles = []string{"/absent/qos-policy.conf", "/absent/prefix-routes.conf"}
	text := strings.NewReplacer("/etc/opensm/qos", "/absent/qos", "/etc/opensm/prefix", "/absent/prefix").Replace(sample(t, "defaults.conf"))
	if config, warnings := parse(t, text); warnings != "[]" || config.SubnetPrefix != ib.DefaultPrefix || config.Routing.Engines != nil {
		t.Errorf("%+v, warnings %s", config, warnings)
	}
}

func TestOptionsThatAreNotModelledAreNamed(t *testing.T) {
	for line, want := range map[string]string{
		"routing_engine dfsssp":         `routing_engine: "dfsssp" is not modelled; the simulator routes with minhop`,
		"routing_engine ar_ftree, updn": `routing_engine: "ar_ftree" is not modelled; the simulator routes with ftree, or else updn, or else minhop`,
		"m_key 0x12":                    `m_key: "0x12" is not modelled; in the simulator no node asks for an M_Key`,
		"qos_policy_file /site/policy":  `qos_policy_file: "/site/policy" is not modelled`,
		"routing_engin updn\nar_mode 3": `"routing_engin", "ar_mode": not in OpenSM 3.3`,
		"partition_config_file /site/p": `partition_config_file: "/site/p" is not read`,
	} {
		_, warnings, err := Read(strings.NewReader("lmc 0\nlog_flags 0xff\n"+line), "f")
		if err != nil || len(warnings) != 1 || !warnings[0].NotModelled || !strings.HasPrefix(warnings[0].String(), "f:3: "+want) {
			t.Errorf("%q: %v, error %v", line, warnings, err)
		}
	}
}

func TestLoadFollowsTheFilesThatAreNamed(t *testing.T) {
	config, warnings, err := load(t, "c", "routing_engine updn\nroot_guid_file roots\npartition_config_file /absent/p",
		"roots", "# spines\r\n0x10 spine1\r\n\r\n17\r\n", "p", "blue=1:ALL;")
	if err != nil || fmt.Sprint(config.Routing.Roots) != fmt.Sprint([]ib.GUID{16, 17}) || len(config.Partitions) != 2 ||
		!strings.Contains(warnings, `c:3: partition_config_file: "/absent/p" does not exist, so`) {
		t.Errorf("%+v, warnings %s, error %v", config, warnings, err)
	}
	config, warnings, _ = load(t, "c", "routing_engine updn\nroot_guid_file absent\npartition_config_file absent")
	if config.Routing.Roots != nil || config.Partitions != nil || !strings.Contains(warnings, "guesses the roots") || !strings.Contains(warnings, "every port is a full member") {
		t.Errorf("%+v, warnings %s", config, warnings)
	}
	if _, _, err := load(t, "c", "routing_engine ftree\nroot_guid_file roots", "roots", "\nspine1"); err == nil || !strings.Contains(err.Error(), "roots:2: a line must start with a switch's GUID") {
		t.Error(err)
	}
	if _, warnings, err := load(t, "c", "# nothing\n"); err != nil || !strings.Contains(warnings, "the defaults apply") {
		t.Error(warnings, err)
	}
}

func partitionsSample(t testing.TB) string {
	return strings.ReplaceAll(sample(t, "partitions.conf"), "PORT", "0x")
}

func TestReadPartitions(t *testing.T) {
	text := partitionsSample(t)
	partitions, warnings, err := ReadPartitions(strings.NewReader(text), "f")
	if err != nil || warnings != nil {
		t.Fatal(warnings, err)
	}
	var got []string
	for _, p := range partitions {
		got = append(got, fmt.Sprint(p.Name, " ", p.Key, " ", len(p.Members)))
		for _, g := range p.Groups {
			got = append(got, fmt.Sprintf("%v %#x %d %g %d", g.MGID, uint32(g.QKey), g.MTU.Bytes(), g.Rate.Gbps(), g.SL))
		}
	}
	want := []string{
		"Default 0x7fff 5", "ff12:401b:ffff::ffff:ffff 0xb1b 4096 40 0",
		"blue 0x0100 2", "ff12:401b:8100::ffff:ffff 0xb1b 2048 10 2", "ff12:401b:8100::16 0xb1b 2048 10 2",
		"ff15::1 0xdeadbeef 512 10 2", "ff18::1 0xdeadbeef 512 10 2",
		"invented 0x0001 2", "green 0x0002 3", "first 0x0030 2",
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %q", got)
	}
	for _, saved := range []string{"\ufeff" + strings.ReplaceAll(text, "\n", " \r\n\r\n"), "$ cat partitions.conf\n" + text, strings.ReplaceAll(text, "=", "\t= ")} {
		if again, warnings, err := ReadPartitions(strings.NewReader(saved), "f"); !reflect.DeepEqual(again, partitions) || warnings != nil {
			t.Errorf("%.40q reads otherwise: %v, %v", saved, warnings, err)
		}
	}
}

func TestPartitionMistakesAreNamed(t *testing.T) {
	var many strings.Builder
	for key := range maxPartitions {
		fmt.Fprintf(&many, "=%d:;", key+1)
	}
	for text, want := range map[string]string{
		"a=1 : ALL\nb=2 : ALL;":          `f:2: "b=2 : ALL" is no member; does the rule of line 1 lack its semicolon?`,
		"a=1 ALL;":                       "starts no rule",
		"a=0x18001 : ALL;":               "is not a 16-bit number",
		"a=1 : node7;":                   `"node7" is no member`,
		"a=1 : 0x1=full 0x2=full;":       "a comma is missing",
		"a=1, mtu=4096 : ALL;":           "5 means 4096",
		"a=1 : mgid=fe80::1;":            "not a multicast GID",
		"a=1 : ALL=ful1;":                "counts as limited",
		"a=1 : all=FULL;":                `OpenSM knows "all" only when it is written ALL`,
		"a=1, ipob : ALL;":               `"ipob" is no flag`,
		"a=1 : mgid=ff12:401b::1,mtu=5;": "is not made",
		"a=1 : ALL, 0x12":                "cut short",
		"# none":                         "has no rule",
		many.String():                    "limit of 4096 partitions",
	} {
		if _, warnings, err := ReadPartitions(strings.NewReader(text), "f"); !strings.Contains(fmt.Sprint(warnings, err), want) {
			t.Errorf("%.40q: %v, %v; want %q", text, warnings, err, want)
		}
	}
}

func FuzzPartitions(f *testing.F) {
	f.Add(partitionsSample(f))
	f.Add("0x10 # a root\n17")
	f.Fuzz(func(t *testing.T, text string) {
		partitions, warnings, err := ReadPartitions(strings.NewReader(text), "f")
		_, rootsErr := parseRoots(text, "f")
		if said := fmt.Sprint(warnings, err, rootsErr); strings.ContainsAny(said, "\x1b\n") {
			t.Errorf("a message holds control characters: %q", said)
		}
		if err := checkPartitions(partitions); err != nil {
			t.Error(err)
		}
	})
}
