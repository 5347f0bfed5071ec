//go:build judge && linux

package subnet

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// simRun runs a script on a simulated fabric, in a new folder that holds the given files.
func simRun(t *testing.T, files map[string]string, flags, script string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	dir := t.TempDir()
	for name, text := range files {
		must(0, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	cmd := exec.CommandContext(ctx, os.Getenv("DOORBELL"), slices.Concat([]string{"sim", "run"}, strings.Fields(flags), []string{"--", "sh", "-ec", script})...)
	var errs bytes.Buffer
	cmd.Dir, cmd.Stderr = dir, &errs
	cmd.Env = append(os.Environ(), "OSM_TMP_DIR="+dir, "OSM_CACHE_DIR="+dir, "PATH="+os.Getenv("PATH")+":/usr/sbin")
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%v\n%s%s", err, out, &errs)
	}
	return string(out)
}

var (
	engineUsed = regexp.MustCompile(`(\w+) tables configured on all switches`)
	tableLine  = regexp.MustCompile(`of switch Lid \d+ guid (0x\w+)|(?m:^)0x\w+ (\d+) # Channel Adapter portguid (0x\w+)`)
)

// OpenSM must end up with the same engine, and with routes of the same lengths.
func TestJudgeEnginesAgreeWithOpenSM(t *testing.T) {
	var torus [][2]int
	for i := range 12 {
		torus = append(torus, [2]int{i, i/4*4 + (i+1)%4}, [2]int{i, (i + 4) % 12})
	}
	damaged := withoutTrunk("fattree:4")
	var cores []ib.GUID
	for _, n := range damaged.Nodes {
		if strings.HasPrefix(n.Description, "core") {
			cores = append(cores, n.GUID)
		}
	}
	for name, tc := range map[string]struct {
		graph   *topo.Graph
		engines string
		roots   []ib.GUID
	}{
		"ring with a root":        {ring(7), "updn", []ib.GUID{firstSwitch + 2}},
		"ring":                    {ring(5), "ftree updn", nil},
		"torus with a root":       {cabled(12, torus...), "ftree updn", []ib.GUID{firstSwitch + 5}},
		"tree with guessed roots": {must(topo.Generate("fattree:4")), "updn", nil},
		"tree":                    {must(topo.Generate("fattree:4")), "ftree", nil},
		"rails":                   {must(topo.Generate("rail:4x2")), "ftree", nil},
		"damaged tree":            {damaged, "ftree updn", nil},
		"damaged tree with roots": {damaged, "ftree", cores},
	} {
		t.Run(name, func(t *testing.T) {
			var fabric strings.Builder
			must(0, tc.graph.WriteRecords(&fabric))
			files := map[string]string{"fabric": fabric.String(), "conf": "routing_engine " + tc.engines + "\n"}
			for _, root := range tc.roots {
				files["roots"] += root.String() + "\n"
			}
			if tc.roots != nil {
				files["conf"] += "root_guid_file roots\n"
			}
			out := simRun(t, files, "--no-sm --topology fabric", "opensm -o -F conf -D 0x43 -f log --dump_files_dir . >&2; grep 'tables configured' log; cat opensm-lfts.dump")

			r := routed(t, tc.graph, tc.engines, tc.roots...)
			if ours := strings.Fields(tc.engines + " minhop")[len(r.warnings)]; ours != engineUsed.FindStringSubmatch(out)[1] {
				t.Fatalf("we use %s (%q), but OpenSM logs %q", ours, r.warnings, engineUsed.FindString(out))
			}
			tables, at := map[[2]ib.GUID]ib.Port{}, ib.GUID(0)
			for _, m := range tableLine.FindAllStringSubmatch(out, -1) {
				if m[1] != "" {
					at = must(ib.ParseGUID(m[1]))
				} else {
					tables[[2]ib.GUID{at, must(ib.ParseGUID(m[3]))}] = ib.Port(must(strconv.Atoi(m[2])))
				}
			}
			for _, from := range r.adapters() {
				for _, to := range r.adapters() {
					hops := 1
					for n := from.Peer.Node; n != to.Node; hops++ {
						n = n.Port(tables[[2]ib.GUID{n.GUID, to.GUID()}]).Peer.Node
					}
					if ours := len(path(from, to.LID)); ours != hops {
						t.Errorf("%v to %v: %d hops, and OpenSM has %d", from, to, ours, hops)
					}
				}
			}
		})
	}
}

// The ports' P_Key tables must be the same slot for slot, and so must the groups.
func TestJudgePartitionsAgreeWithOpenSM(t *testing.T) {
	text := string(must(os.ReadFile("../../../umad/smconf/testdata/partitions.conf")))
	for i, host := range must(topo.Generate("star:4")).Hosts() {
		text = strings.ReplaceAll(text, fmt.Sprint("PORT", i), host.Adapters[0].Node.Ports[1].GUID.String())
	}
	files := map[string]string{"p": text, "conf": "qos TRUE\nsubnet_prefix 0xfec0000000000001\npartition_config_file p\n"}
	const show = `for port in 2 3 4; do smpquery -D pkeys 0,1,$port | head -1; smpquery -D portinfo 0,1,$port | grep GidPrefix; done
		saquery MCMR | grep -E 'MGID|qkey|mtu|TClass|pkey|rate|SL|HopLimit|Scope' | paste - - - - - - - - - | sort`
	ours := simRun(t, files, "--topology star:4 --sm-config conf", show)
	theirs := simRun(t, files, "--topology star:4 --no-sm", `opensm -F conf -e -d 2 -f log >&2 &
		trap "kill $!" EXIT
		until grep -qs 'SUBNET UP' log; do sleep 0.1; done
		`+show)
	if ours != theirs || strings.Count(ours, "MGID") != 5 || !strings.Contains(ours, "0x8030") {
		t.Errorf("we have\n%s\nOpenSM has\n%s", ours, theirs)
	}
}
