package twohosts_test

import (
	"encoding/json"
	"encoding/xml"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/doorbell-rdma/doorbell/tools/internal/cli/clitest"
	_ "github.com/doorbell-rdma/doorbell/tools/internal/cli/onethread"
	"github.com/doorbell-rdma/doorbell/tools/internal/perf/twohosts"
)

type report struct {
	Connection string
	Verified   bool
	Modelled   bool
	MTU        int
	Share      float64 `json:"share_of_link"`
	Limit      struct{ Name, Text string }
	Results    []struct {
		Bytes, Iterations, Lost int
		Gbits, Seconds          float64
		Peak                    float64                               `json:"peak_gbits"`
		Latency                 struct{ Min, Mean, P50, Max float64 } `json:"latency_usec"`
	}
}

func command() *cobra.Command {
	cmd := &cobra.Command{Use: "perf"}
	cmd.AddCommand(twohosts.Commands()...)
	return cmd
}

func run(t *testing.T, line string, more ...string) clitest.Result {
	t.Helper()
	return clitest.Run(t, command(), append(strings.Fields(line), more...)...)
}

func measure(t *testing.T, line string) (r report) {
	t.Helper()
	run(t, line+" --json").JSON(&r)
	return r
}

func TestEveryTestOnEveryTransport(t *testing.T) {
	for flags, verbs := range map[string]string{
		"--sim": "send write read atomic", "--topology roce:2 -R": "send write read atomic", "--sim -c XRC -z": "send write read atomic",
		"--sim -c UC -x 0": "send write", "--topology roce:2 -c ud": "send", "--topology efa:2": "send write read", "--topology efa:2 -c UD": "send",
	} {
		for verb := range strings.FieldsSeq(verbs) {
			for test, messages := range map[string]int{"lat": 20, "lat --verify": 20, "bw -q 2": 40, "bw -q 2 -b --verify": 40} {
				line := verb + " " + test + " -n 20 " + flags
				if verb != "atomic" {
					line += " -s 3000"
				}
				t.Run(line, func(t *testing.T) {
					r := measure(t, line)
					if got := r.Results[0]; len(r.Results) != 1 || got.Iterations != messages || got.Gbits+got.Latency.Min <= 0 || got.Lost != 0 {
						t.Errorf("%+v", r)
					}
				})
			}
		}
	}
}

func TestOneFlowFillsTheLink(t *testing.T) {
	for _, test := range []string{"write bw", "send bw", "read bw", "write bw -b", "write bw -D 2ms", "send bw -D 2ms -q 3 -Q 4 -l 4"} {
		r := measure(t, test+" --sim -n 300")
		if got := r.Results[0]; r.Share < 0.99 || r.Share > 0.994 || r.Limit.Name != "" || got.Peak < got.Gbits || got.Peak > 1.01*got.Gbits {
			t.Errorf("%s: %+v", test, r)
		}
	}
}

// A write is watched for, and a send completes, but the model takes both the same way.
func TestLatenciesAgree(t *testing.T) {
	send, write, read := measure(t, "send lat --sim -n 30").Results[0].Latency, measure(t, "write lat --sim -n 30").Results[0].Latency, measure(t, "read lat --sim -D 200us").Results[0].Latency
	if math.Abs(write.Mean/send.Mean-1) > 0.02 || write.Max > 1.02*write.Min || read.P50 < 1.2*send.P50 || read.P50 > 2.1*send.P50 {
		t.Errorf("send %+v, write %+v, read %+v", send, write, read)
	}
}

func TestAllSizes(t *testing.T) {
	for line, sizes := range map[string]int{"write bw --sim": 23, "send lat --sim -c UD -m 1024 --verify": 10, "send bw --topology efa:2 --verify": 13, "write lat --topology efa:2 --verify": 23} {
		if r := measure(t, line+" -a -n 5"); len(r.Results) != sizes || r.Results[sizes-1].Bytes != 1<<sizes {
			t.Errorf("%s: %+v", line, r)
		}
	}
}

func TestLikelyLimit(t *testing.T) {
	const slowPath = "--topology fattree:4 --fault slow=edge-0-0:3,width=1x --fault slow=edge-0-0:4,width=1x"
	for flags, want := range map[string]string{
		"--sim -m 256":                                    "mtu",
		"--topology roce:2 -m 1024":                       "mtu",
		"--sim --fault drop=0.05,traffic=data":            "retransmissions",
		"--topology star:2 --fault slow=host1:1,width=1x": "peer-link",
		"--sim -s 64":                                     "size",
		"--sim -s 4k -t 1":                                "depth",
		slowPath:                                          "one-qp",
		slowPath + " -q 2":                                "path",
		slowPath + " --fault slow-slot=0,lanes=2":         "pcie",
	} {
		if r := measure(t, "write bw -n 100 "+flags); r.Limit.Name != want {
			t.Errorf("%s: %.3f of the link, limited by %+v, want %s", flags, r.Share, r.Limit, want)
		}
	}
}

func TestFlagsThatTheConnectionManagerOverridesGetAWarning(t *testing.T) {
	const line = "read bw --sim -n 5 -m 1024 -o 2"
	if said := run(t, line+" -R").Stderr; !strings.Contains(said, "for -m 1024, use -z") || !strings.Contains(said, "for -o 2, use -z") {
		t.Errorf("with -R: %s", said)
	}
	run(t, line+" -z").Prints("Mtu             : 1024[B]", "Outstand reads  : 2")
}

func TestLostDatagramsAreCounted(t *testing.T) {
	const lossy = "send bw --sim -c UD -n 200 --fault drop=0.1,traffic=data"
	for _, line := range []string{lossy, lossy + " -b"} {
		if r := measure(t, line).Results[0]; r.Lost < 5 || r.Lost > 80 {
			t.Errorf("%s: %+v", line, r)
		}
	}
	run(t, lossy+" --verify").Fails(1, "--verify")
	run(t, "write bw --sim -c UC -n 20 --verify --fault drop=0.1,traffic=data").Fails(1, "--verify: byte ")
}

func TestOutputIsPerftests(t *testing.T) {
	for line, want := range map[string]string{
		"write bw -n 100 --report_gbit -F":  `(?s)RDMA_Write BW Test\n.* Mtu             : 4096\[B\]\n.*BW average\[Gb/sec\]   MsgRate\[Mpps\]\n 65536      100              9\d\.\d\d              9\d\.\d\d  \t\t     0\.\d{6}\n-{87}\n$`,
		"read bw -n 100 -o 4":               `(?s)Outstand reads  : 4\n.*\[MiB/sec\].*\n 65536 +100 +11\d\d\d\.\d\d +11\d\d\d\.\d\d`,
		"atomic lat -n 5 -A cmp_and_swap":   `(?s)Atomic CMP_AND_SWAP Latency Test.*99.9% percentile\[usec\] \n 8 +5(\s+\d+\.\d\d){7} *\n-`,
		"send lat -D 100us":                 `t_avg\[usec\]    tps average\n 2 +\d+ +\d\.\d\d +\d{6,7}\.\d\d\n`,
		"send bw -n 100 --output=bandwidth": `^11\d\d\d\.\d{6}\n$`,
	} {
		if out := run(t, line+" --sim").OK(); !regexp.MustCompile(want).MatchString(out) {
			t.Errorf("%s printed\n%s", line, out)
		}
	}
}

func TestFiles(t *testing.T) {
	plot, file := filepath.Join(t.TempDir(), "plot.svg"), filepath.Join(t.TempDir(), "out.json")
	run(t, "send lat --sim -c UD -a -n 5 --out_json --plot", plot, "--out_json_file", file).OK()
	var svg struct{ XMLName xml.Name }
	if data, err := os.ReadFile(plot); err != nil || xml.Unmarshal(data, &svg) != nil || !strings.Contains(string(data), "99th percentile") {
		t.Errorf("%v: %.200s", err, data)
	}
	var out struct {
		Info    map[string]any `json:"test_info"`
		Results map[string]float64
	}
	data, _ := os.ReadFile(file)
	if err := json.Unmarshal(data, &out); err != nil || out.Info["Connection_type"] != "UD" || out.Results["MsgSize"] != 4096 || out.Results["percentile_99.9"] <= 0 {
		t.Errorf("%v: %s", err, data)
	}
}

func TestRefusals(t *testing.T) {
	for line, want := range map[string]string{
		"write bw -c DC": "-c takes", "read bw -c UC": "UC carries only", "atomic bw -s 16": "always 8 bytes", "write bw --use_cuda=0": "--use_cuda of perftest",
		"write bw -a -D 1": "-a counts", "write bw -D 2 -f 1": "-f leaves nothing", "send lat -q 2": "for the bw tests", "send bw -n 0": "--iters 0",
		"send bw -m 1000": "--mtu", "send bw node1:9": "-p 9", "send bw -R -c UD": "-R connects only RC", "write bw -l 200": "--post_list 200",
		"send bw --re": "unknown flag", "send bw --sim node1": "--peer", "send bw -D soon": "number of seconds",
	} {
		run(t, line).Fails(2, want)
	}
	for line, want := range map[string]string{
		"send bw": "add --sim", "send bw --sim --no-sm": "no subnet manager", "send bw --sim -c SRD": "use RC", "send bw --topology efa:2 -c RC": "use SRD",
		"atomic bw --topology efa:2": "has no", "send bw --topology efa:2 -s 1m": "-s 1048576 is above", "write bw --sim -s 1g": "--budget",
		"write bw --sim --pkey_index 9": "no P_Key at index 9",
	} {
		run(t, line).Fails(1, want)
	}
}
