package fabtest_test

import (
	"bytes"
	"encoding/xml"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/doorbell-rdma/doorbell/tools/internal/cli/clitest"
	_ "github.com/doorbell-rdma/doorbell/tools/internal/cli/onethread"
	"github.com/doorbell-rdma/doorbell/tools/internal/fabtest"
)

type report struct {
	Tests []struct {
		Name, Status, Reason string
		Results              []struct {
			Bytes, Iterations int

			MB      float64                          `json:"mb_per_sec"`
			Micros  float64                          `json:"usec_per_xfer"`
			Latency *struct{ P50, P99, Max float64 } `json:"latency_usec"`
		}
	}
	Passed, Failed, NotRun int
}

func run(t *testing.T, line string) clitest.Result {
	t.Helper()
	return clitest.Run(t, fabtest.Command(), strings.Fields(line)...)
}

func TestAll(t *testing.T) {
	runAll(t, map[string]int{
		"--sim":                                35,
		"--topology roce:1+1 -S 1 -E=3001":     32,
		"--sim -S 300 -o writedata -t counter": 34,
		"--sim -S 300 -c fd -p verbs;ofi_rxm -f ib-0xFE80000000000000": 27,
		"--topology efa:2,generation=1 -b -e rdm -S 300 -o read":       20,
	})
}

// runAll runs "all" with each line of flags, and checks how many tests apply and pass.
func runAll(t *testing.T, lines map[string]int) {
	const quick = "all --json -I 5 -w 1 -W 4 -v "
	for line, passes := range lines {
		t.Run(line, func(t *testing.T) {
			var r report
			run(t, quick+line).JSON(&r)
			if r.Passed != passes || r.Failed != 0 || r.NotRun != len(r.Tests)-passes {
				t.Errorf("%d passed, want %d: %+v", r.Passed, passes, r.Tests)
			}
		})
	}
}

func TestSimulatedAllIsBrief(t *testing.T) {
	var r report
	run(t, "all --sim --json -S 64 -e dgram").JSON(&r)
	iterations := map[string]int{}
	for _, test := range r.Tests {
		for _, result := range test.Results {
			iterations[test.Name] = result.Iterations
		}
	}
	run(t, "dgram_pingpong --sim --json -S 64").JSON(&r)
	if all, alone := iterations["dgram_pingpong"], r.Tests[0].Results[0].Iterations; all != 1000 || alone != 10000 {
		t.Errorf("%d iterations in all, and %d alone", all, alone)
	}
}

func TestBandwidthReachesTheLinksRate(t *testing.T) {
	const linkMBPerSec = 100e9 / 8 / 1e6 // 4x EDR
	for _, test := range []string{"msg_bw", "rma_bw", "rma_bw -o read"} {
		var r report
		run(t, test+" --sim --json -S 1m -I 32 -w 0").JSON(&r)
		if got := r.Tests[0].Results[0].MB; got < 0.95*linkMBPerSec || got > linkMBPerSec {
			t.Errorf("%s: %.0f MB/s on a link of %.0f", test, got, linkMBPerSec)
		}
	}
}

func TestForms(t *testing.T) {
	run(t, "fi_msg --sim").Prints("Sending message...\nSend completion received\n")
	run(t, "msg_bw --sim -I 2 -S 1.5KiB").Prints("\n1.5k    2 ")
	run(t, "msg_bw --sim -I 2 -S 1 -m -b=3001").Prints(" -b=3001 ")
	run(t, "all --sim -I 2 -S 1 -e dgram --percentiles").Prints("usec/xfer at 1 bytes, p50 ")
	run(t, "LIST").Prints("msg_pingpong", "rdm_tagged_bw", "notrun")
	run(t, "msg_pingpong --sim -I 10 -S 4K --percentiles").Prints("Mxfers/sec      p50", "\n4k      10      80k ")

	yaml := regexp.MustCompile(`^---\ndoorbell fabtest msg_bw -I 10 -S 64 -m :\n- \{ xfer_size: 64, iterations: 10, total: 640, time: [\d.]+, MB/sec: [\d.]+, usec/xfer: [\d.]+, Mxfers/sec: [\d.]+ \}\n$`)
	if out := run(t, "msg_bw --sim -I 10 -S 64 -m").OK(); !yaml.MatchString(out) {
		t.Errorf("-m printed %q", out)
	}

	var r report
	run(t, "dgram_pingpong --sim -I 10 --json").JSON(&r)
	if rows := r.Tests[0].Results; len(rows) != 4 || rows[3].Bytes != 4096 {
		t.Errorf("datagrams ran %+v, want the four sizes up to the MTU", rows)
	} else if l := rows[0].Latency; l.P50 < 0.9*rows[0].Micros || l.P50 > l.P99 || l.Max > 1.1*rows[0].Micros {
		t.Errorf("percentiles %+v do not fit the mean %v", l, rows[0].Micros)
	}
}

func TestOneSeedGivesOneCapture(t *testing.T) {
	for _, fabric := range []string{"roce:2", "pair --timeout 400ms"} { // the short timeout brings beats
		var first []byte
		for range 3 {
			path := filepath.Join(t.TempDir(), "all.pcap")
			clitest.Run(t, fabtest.Command(), append(strings.Fields("all -I 2 -w 0 -W 2 -S 300 --topology "+fabric+" --capture"), path)...).OK()
			capture, err := os.ReadFile(path)
			if first == nil {
				first = capture
			}
			if err != nil || !bytes.Equal(capture, first) {
				t.Fatalf("on %s the captures differ (%v)", fabric, err)
			}
		}
	}
}

func TestPlot(t *testing.T) {
	for test, label := range map[string]string{"msg_bw": "MB/sec", "rma_pingpong -S 0": "usec/xfer"} {
		path := filepath.Join(t.TempDir(), "plot.svg")
		clitest.Run(t, fabtest.Command(), append(strings.Fields(test+" --sim -I 2 -w 0 --plot"), path)...).OK()
		data, err := os.ReadFile(path)
		var svg struct{ XMLName xml.Name }
		if err != nil || xml.Unmarshal(data, &svg) != nil || svg.XMLName.Local != "svg" || !strings.Contains(string(data), label) {
			t.Errorf("%s: %v: %.200s", test, err, data)
		}
	}
}

func TestRefusals(t *testing.T) {
	for line, want := range map[string]struct {
		code int
		text string
	}{
		"nothing --sim":                       {2, `no test "nothing"`},
		"msg --sim -c sleep":                  {2, "spin sread waitset fd yield"},
		"msg --sim -e stream":                 {2, "msg dgram"},
		"msg --sim -t cq":                     {2, "queue counter"},
		"msg --sim -S 1t":                     {2, "-S"},
		"msg --sim -S 1.5":                    {2, "whole bytes"},
		"--sim":                               {2, "name a test"},
		"msg --sim --capture=":                {2, "--capture is empty"},
		"msg --sim --sm-config=":              {2, "--sm-config is empty"},
		"list msg":                            {2, "no argument"},
		"msg -b 3001":                         {2, "-b=3001"},
		"msg -E 3001 node1":                   {2, "-E=3001"},
		"msg node1 node2":                     {2, `"node2"`},
		"msg node1:9000":                      {2, "-P 9000"},
		"msg --sim -B 0":                      {2, "source-port"},
		"msg --sim -C 2":                      {2, "one client"},
		"msg_pingpong --sim -m --percentiles": {2, "--json"},
		"shared_ctx --sim -S 1g":              {61, "up to 64 MiB"},
		"all --sim -p efa":                    {61, "no test applies"},
		"msg --sim -b -f IB-0x1":              {61, "mlx5_0 is mlx5 on IB-0xfe80000000000000"},
		"msg --topology efa:2":                {95, "give both ends -b"},
		"msg --sim -p tcp":                    {2, "verbs ofi_rxm"},
		"msg --sim -M context":                {2, "mr_local"},
		"msg --topology efa:2 -b":             {61, "use -e rdm"},
		"rdm_rma_trigger":                     {61, "not run: verbs has no triggered operations"},
		"rdm --sim -e msg":                    {61, "needs an rdm endpoint"},
		"msg --sim -W 0":                      {2, "window"},
		"msg_bw --sim -v -S 1g":               {12, "lower -W"},
		"msg --sim -b -E":                     {2, "give one"},
		"msg --sim --source=":                 {2, "--source is empty"},
		"msg_bw --sim --plot=":                {2, "--plot is empty"},
		"msg --sim node1":                     {2, "--peer"},
		"msg --sim --plot a.svg":              {2, "benchmark"},
		"rma_bw --sim -o fetch":               {2, "no operation fetch"},
		"rma_bw --sim -e dgram":               {61, "needs a msg endpoint"},
		"dgram_pingpong --sim -S 1m":          {61, "maximum of 4096"},
		"cm_data --sim -b":                    {61, "connection manager"},
		"msg":                                 {19, "--sim"},
		"msg --sim -B 1000 -P 2000":           {111, "refused"},
		"msg --sim -b -d mlx5_7":              {19, "mlx5_7"},
		"msg --sim --no-sm -b":                {100, "no subnet manager"},
		"all --sim --no-sm -b -S 1 -I 1":      {100, "tests failed"},
	} {
		t.Run(line, func(t *testing.T) { run(t, line).Fails(want.code, want.text) })
	}
}
