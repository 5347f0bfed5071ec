package check_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/tools/internal/check"
	"github.com/doorbell-rdma/doorbell/tools/internal/cli/clitest"
	"github.com/doorbell-rdma/doorbell/tools/internal/manage/managetest"
	"github.com/doorbell-rdma/doorbell/umad/mad"
)

func runCheck(t *testing.T, args string) clitest.Result {
	t.Helper()
	return clitest.Run(t, check.Command(), strings.Fields(args)...)
}

// complaints returns each error and warning of --json as its check and its ports.
func complaints(t *testing.T, r clitest.Result) (found []string) {
	t.Helper()
	var doc struct {
		OK       bool
		Findings []struct {
			Check, Severity, Message string
			Ports                    []struct {
				Description, GUID string
				Port              int
			}
		}
	}
	decoder := json.NewDecoder(strings.NewReader(r.Stdout))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&doc); err != nil || doc.OK != (r.Code == 0) || strings.Contains(r.Stdout, "null") {
		t.Fatalf("%v, exit code %d\n%s%s", err, r.Code, r.Stdout, r.Stderr)
	}
	for _, f := range doc.Findings {
		if f.Severity != "info" {
			text := f.Severity + " " + f.Check
			for _, p := range f.Ports {
				text += fmt.Sprintf(" %s:%d", p.Description, p.Port)
			}
			found = append(found, text)
		}
	}
	return found
}

func TestEachFaultFlagIsFound(t *testing.T) {
	for fault, want := range map[string]string{
		"slow=edge-1-0:3":                         "warning slow-link agg-1-0:1 edge-1-0:3",
		"flap=edge-1-0:3":                         "error flapping-link agg-1-0:1 edge-1-0:3",
		"flap=host-1-0-0":                         "error flapping-link edge-1-0:1 host-1-0-0:1",
		"stuck-init=host-1-0-0":                   "error stuck-link edge-1-0:1 host-1-0-0:1",
		"raise-counter=host-1-0-0":                "error link-errors edge-1-0:1 host-1-0-0:1",
		"saturate-counter=host-1-0-0":             "warning saturated-counter host-1-0-0:1 edge-1-0:1",
		"duplicate-lid=host-1-0-0,of=host-0-0-1":  "error duplicate-lid host-0-0-1:1 host-1-0-0:1",
		"duplicate-guid=host-1-0-0,of=host-0-0-1": "error duplicate-guid host-0-0-1:1 edge-0-0:2 edge-1-0:1",
		"wrong-pkey=host-1-0-0,key=0x8005":        "error pkey host-1-0-0:1 edge-1-0:1",
		"misroute=edge-1-0,to=host-1-0-0":         "error unreachable edge-1-0:0 host-1-0-0:1",
		"stray-master=host-1-0-0":                 "error two-masters edge-0-0:0 host-1-0-0:1",
		"old-firmware=core-0":                     "warning mixed-firmware core-0:0",
		"ignore-mads=host-1-0-0":                  "error silent-node edge-1-0:1 host-1-0-0:1",
		"cut=edge-1-0:3":                          "warning link-down agg-1-0:1 edge-1-0:3",
		"refuse-mads=edge-0-0,class=sa":           "error silent-sa edge-0-0:0",
		"kill-sm":                                 "error no-manager",
	} {
		if got := complaints(t, runCheck(t, "--json --topology fattree:4 --fault "+fault)); len(got) != 1 || got[0] != want {
			t.Errorf("%s gives %q, want %q", fault, got, want)
		}
	}
}

func TestSaveFromAndAgainst(t *testing.T) {
	good, bad := filepath.Join(t.TempDir(), "good"), filepath.Join(t.TempDir(), "bad")
	runCheck(t, "--topology fattree:4 --save "+good).Prints("healthy: 0 errors, 0 warnings; checked 16 adapters, 20 switches, 48 links and the routes of 240 pairs")
	live := runCheck(t, "--topology fattree:4 --fault swap=host-1-0-0,with=host-2-0-0 --fault slow=core-0:1 --save "+bad+" --against "+good)
	for _, plan := range []string{good, "fattree:4"} {
		offline := runCheck(t, "--from "+bad+" --against "+plan)
		if offline.Fails(1); strings.Count(offline.Stdout, "moved-link") != 1 || plan == good && offline.Stdout != live.Stdout {
			t.Errorf("live:\n%soffline:\n%s", live.Stdout, offline.Stdout)
		}
	}

	runCheck(t, "--sim --fault ignore-mads=switch0,class=sa --save "+bad).Fails(1)
	if got := complaints(t, runCheck(t, "--json --from "+bad)); fmt.Sprint(got) != "[error silent-sa switch0:0]" {
		t.Errorf("a saved failure of the SA gives %q", got)
	}

	// The plan is read before the file is replaced.
	runCheck(t, "--topology fattree:4 --fault kill=core-0 --against "+good+" --save "+good).Fails(1)
	if left, _ := os.ReadDir(filepath.Dir(good)); len(left) != 1 {
		t.Errorf("saving leaves %v", left)
	}
}

func TestMistakes(t *testing.T) {
	for args, want := range map[string]string{"--from x --sim": "give one of them", "--sim --against=": "is empty", "--sim --interval 0s": "above zero"} {
		runCheck(t, args).Fails(2, want)
	}
	for args, want := range map[string]string{
		"":                                 "add --sim",
		"--from " + managetest.Reference(): "is no snapshot",
		"--from nothing":                   "--from: open nothing",
		"--sim --against nothing":          "--against: open nothing",
		"--sim --save no/such/folder":      "--save no/such/folder",
	} {
		r := runCheck(t, args)
		if r.Fails(1, want); args != "" && strings.Contains(r.Stderr, "no RDMA device") {
			t.Errorf("%q blames the machine: %s", args, r.Stderr)
		}
	}
}

func TestDescriptionsStayTextInTheTerminal(t *testing.T) {
	local := managetest.New(t, sim.SubnetManager{}).Tamper(func(m mad.Message) mad.Message {
		managetest.Edit(m, func(d *mad.NodeDescription) { d.Description = mad.MakeText("a\x1b[2J\nhealthy\u009b") })
		return m
	})
	for _, format := range []string{"--json=false", "--json"} {
		r := clitest.Process{Local: local}.Run(t, check.Command(), "--interval=1ms", format)
		if !strings.Contains(r.Stdout, "[2J") || strings.ContainsAny(r.Stdout, "\x1b\u009b") || strings.Contains(r.Stdout, `"a`+"\n") {
			t.Errorf("prints %q", r.Stdout)
		}
	}
}

func TestASnapshotIsATopology(t *testing.T) {
	t.Chdir(t.TempDir())
	runCheck(t, "--topology star:3 --save pair").OK()
	runCheck(t, "--topology ./pair --against ./pair").Prints("checked 3 adapters")
	runCheck(t, "--sim --against pair").Prints("checked 2 adapters") // a generator's name wins
	runCheck(t, "--topology roce:2 --save host.json").OK()
	runCheck(t, "--topology host.json").Fails(1, "holds a host alone")
}
