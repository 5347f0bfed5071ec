package cluster

import (
	"encoding/json"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/doorbell-rdma/doorbell/tools/internal/cli/clitest"
	_ "github.com/doorbell-rdma/doorbell/tools/internal/cli/onethread"
)

// simulate runs the command with --json, and checks that its exit code fits its verdict.
func simulate(t *testing.T, flags string, more ...string) (d document) {
	t.Helper()
	r := clitest.Run(t, Command(), slices.Concat(strings.Fields("--json --topology "+flags), more)...)
	if err := json.Unmarshal([]byte(r.Stdout), &d); err != nil {
		t.Fatalf("%s: %v\n%s%s", flags, err, r.Stdout, r.Stderr)
	}
	if d.OK != (r.Code == 0) || d.OK != (len(d.Suspects) == 0) || r.Code > 1 || !d.Modelled {
		t.Fatalf("%s: exit code %d, ok %v, modelled %v, suspects %v", flags, r.Code, d.OK, d.Modelled, d.Suspects)
	}
	return d
}

func names(d document) string {
	var all []string
	for _, s := range d.Suspects {
		all = append(all, s.Name)
	}
	return strings.Join(all, ", ")
}

func TestTournamentMeetsEachPairOnce(t *testing.T) {
	for n := 2; n < 40; n++ {
		met, busy, firsts, rounds := map[[2]int]bool{}, map[[2]int]bool{}, make([]int, n), 0
		tournament(n, func(round, a, b int) {
			pair := [2]int{min(a, b), max(a, b)}
			if a == b || met[pair] || busy[[2]int{round, a}] || busy[[2]int{round, b}] {
				t.Fatalf("of %d, %d meets %d in round %d", n, a, b, round)
			}
			met[pair], busy[[2]int{round, a}], busy[[2]int{round, b}] = true, true, true
			firsts[a], rounds = firsts[a]+1, max(rounds, round+1)
		})
		if len(met) != n*(n-1)/2 || rounds != n-1+n%2 || slices.Max(firsts)-slices.Min(firsts) > 1 {
			t.Errorf("%d players: %d meetings in %d rounds, and first in %v", n, len(met), rounds, firsts)
		}
	}
}

// On one switch, each flow's share follows from how many use its two links.
func TestPatternsGetTheirFairShare(t *testing.T) {
	const payload = 99.37 // of 100 Gb/s
	for flags, want := range map[string]struct {
		flows, rounds, senders, receivers int
		gbps                              float64
	}{
		"pairs":                 {10, 5, 5, 5, payload},
		"pairs -b":              {20, 5, 5, 5, payload},
		"permutation":           {5, 1, 5, 5, payload},
		"ring":                  {5, 1, 5, 5, payload},
		"incast --target HOST3": {4, 1, 4, 1, payload / 4},
		"all-to-all":            {20, 1, 5, 5, payload / 4},
	} {
		d := simulate(t, "star:5 -s 32K -n 30 --pattern "+flags)
		senders, receivers := map[string]bool{}, map[string]bool{}
		for _, f := range d.Flows {
			senders[f.From], receivers[f.To] = true, true
			if f.From == f.To || math.Abs(f.Gbits/want.gbps-1) > 0.05 || math.Abs(f.Gbits*f.Seconds*1e9/8-30*32768) > 1 {
				t.Errorf("%s: %+v, want %.1f Gb/s", flags, f, want.gbps)
			}
		}
		if !d.OK || len(d.Flows) != want.flows || d.Rounds != want.rounds || len(senders) != want.senders || len(receivers) != want.receivers || !receivers["host3"] {
			t.Errorf("%s: %+v", flags, d)
		}
	}
}

func TestFlowsStayOnTheirRail(t *testing.T) {
	d := simulate(t, "rail:4x3 -n 2")
	for _, f := range d.Flows {
		if _, device, _ := strings.Cut(f.From, " "); device == "" || !strings.HasSuffix(f.To, " "+device) {
			t.Errorf("%+v", f)
		}
	}
	if len(d.Flows) != 18 || d.Rounds != 3 {
		t.Errorf("%d flows in %d rounds", len(d.Flows), d.Rounds)
	}
	if d = simulate(t, "rail:4x3 -n 2 -d mlx5_1 --host gpu3,gpu1"); len(d.Flows) != 1 || d.Flows[0].From != "gpu3 mlx5_1" || d.Flows[0].To != "gpu1 mlx5_1" {
		t.Errorf("%+v", d.Flows)
	}
}

func TestRingReportsBusBandwidth(t *testing.T) {
	// Two rails of 12.4 GB/s, and an all-reduce among four sends 1.5 times its size.
	if d := simulate(t, "rail:4x2 --pattern ring"); math.Abs(*d.BusBW-24.6) > 0.3 || math.Abs(*d.BusBW / *d.AlgBW - 1.5) > 1e-9 {
		t.Errorf("busbw %v, algbw %v", *d.BusBW, *d.AlgBW)
	}
	if d := simulate(t, "star:4 --pattern ring --fault slow=host1"); math.Abs(*d.BusBW-3.1) > 0.05 {
		t.Errorf("with one link of 25 Gb/s, busbw is %v", *d.BusBW)
	}
}

// Each table of verdicts has small fabrics for the plain tests, and fat trees for the judges.
func small(spec string) bool { return !strings.Contains(spec, "fattree") }

func TestAHealthyClusterHasNoSuspect(t *testing.T) { clearHealthyClusters(t, small) }

func clearHealthyClusters(t *testing.T, chosen func(string) bool) {
	const odd = "../../commands/testdata/"
	for _, flags := range []string{
		"fattree:4 -n 2", "fattree:4,rate=800 -s 64 -n 1", "fattree:4,oversubscription=2 -n 1 --pattern alltoall",
		"roce-fattree:4 --pattern permutation", "roce-fattree:4,oversubscription=2 --pattern ring --roce delay=10us", "roce-rail:3x2,rate=400 --pattern incast",
		"roce:3+3,oversubscription=10 -n 4", "roce:2+1,oversubscription=4 -n 2 --roce pfc=off,ecn=off,buffer=128K", // a lone flow floods the router's link
		"roce:2+2", "roce:4 --pattern incast --roce pfc=off,ecn=off,buffer=256K", "../../../../umad/topo/testdata/reference.topo -n 2",
		odd + "ring.topo", odd + "islands.topo", odd + "mixed-ports.topo", odd + "two-adapters-one-host.topo", odd + "aggregation-node.topo",
		"fattree:4 --host 0,1 --fault slow=agg-3-0:3", // which none of its flows takes
	} {
		if !chosen(flags) {
			continue
		}
		if d := simulate(t, flags); !d.OK || len(d.Flows) == 0 {
			t.Errorf("%s: %d flows, and suspects %v", flags, len(d.Flows), d.Suspects)
		}
	}
}

func TestSuspects(t *testing.T) { nameSuspects(t, small) }

func nameSuspects(t *testing.T, chosen func(string) bool) {
	const tree, cable = "fattree:4 -n 2 --fault ", "agg-1-0 port 3 <-> core-0 port 2"
	for flags, want := range map[string][2]string{
		"pair --fault slow=host1":                                   {"host1", "runs at 25 Gb/s, and not at 100"},
		"pair --fault drop,traffic=data":                            {"host0, host1", "no flow tells it from host1"},
		"pair --no-sm":                                              {"host0, host1", "no subnet manager"},
		"star:4 --fault cut=host0 --pattern incast":                 {"host0", "is down"},
		"star:4 --fault wrong-pkey=host2":                           {"host2", "fails"},
		"star:4 --fault fail-calls=host3":                           {"host3", "cannot allocate memory"},
		"star:5 --fault slow=host1 --fault cut=host3":               {"host1, host3", "25 Gb/s"},
		"star:6 --fault kill=host2,after=300us":                     {"host2", "failed or was removed"},
		"star:5 --fault drop,from=host4 --pattern ring":             {"host4", "retry counter exceeded"},
		"star:6 --fault flap=host1,after=20us,count=1":              {"host1, host4", "as when packets are lost"},
		"star:4 --fault misroute=switch0,to=host2":                  {"switch0", "lacks a route"},
		"roce:2+2 -n 2 --fault kill=router0":                        {"router0", "none of its 2 links"},
		tree + "cut=edge-0-0:3 --fault cut=edge-0-0:4":              {"edge-0-0", "none of its 2 links"},
		tree + "cut=edge-1-0:3 --fault cut=edge-1-0:4 --host 0,4":   {"edge-1-0", "none of its 2 links"},
		tree + "duplicate-lid=host-3-0-0,of=host-1-0-0":             {"host-3-0-0", "also that of host-1-0-0"},
		"rail:3x2 --fault kill=gpu2":                                {"gpu2", "all its 2 adapters"},
		"rail:3x2 --fault remove-device=4":                          {"gpu1 mlx5_1", "no device mlx5_1"},
		tree + "cut=agg-1-0:3 --fault kill-sm":                      {cable, "Down"},
		tree + "delay=200us,link=agg-1-0:3,traffic=data":            {cable, "even alone"},
		tree + "kill=core-1 --pattern ring":                         {"core-1", "none of its 4 links"},
		tree + "misroute=agg-0-0,to=host-3-0-0":                     {"agg-0-0", "fails"},
		"roce-fattree:4 --fault drop=0.02,link=host-1-0-1 --seed 2": {"host-1-0-1", "a flow through it"},
		"roce-" + tree + "cut=agg-1-0:3 --pattern ring":             {cable, "down"},
	} {
		if !chosen(flags) {
			continue
		}
		if d := simulate(t, flags); names(d) != want[0] || !strings.Contains(d.Suspects[0].Reason, want[1]) {
			t.Errorf("%s: got %v, want %q", flags, d.Suspects, want)
		}
	}
}

func TestALinkThatIsSlowByDesignIsPointedOut(t *testing.T) {
	const note = "has a link of"
	if r := clitest.Run(t, Command(), "--topology", "../../../../umad/topo/testdata/reference.topo", "-n", "1"); !strings.Contains(r.Stderr, "host6 "+note+" 2 Gb/s") {
		t.Errorf("with a link of 1xSDR: %q", r.Stderr)
	}
	if r := clitest.Run(t, Command(), "--topology", "star:3", "--fault", "slow=host1", "-n", "1"); strings.Contains(r.Stderr, note) {
		t.Errorf("with a fault: %q", r.Stderr)
	}
}

func TestEFA(t *testing.T) {
	for _, flags := range []string{"efa:3x2", "efa:3x2,generation=1"} {
		d := simulate(t, flags)
		if !d.OK || len(d.Flows) != 6 || d.Flows[0].From != "host1 efa_0" || slices.ContainsFunc(d.Flows, func(f flowEntry) bool { return f.Gbits < 80 }) {
			t.Errorf("%s: %+v", flags, d)
		}
	}
	for _, fault := range []string{"cut", "slow"} {
		if d := simulate(t, "efa:4 --pattern ring --fault "+fault+"=host2"); names(d) != "host2" {
			t.Errorf("%s: %v", fault, d.Suspects)
		}
	}
}

func TestCongestionIsCounted(t *testing.T) {
	for settings, want := range map[string][4]bool{
		"pfc=on":                      {false, true, true, false},
		"ecn=off,buffer=1M":           {true, false, false, false},
		"ecn=off,pfc=off,buffer=256K": {false, false, false, true},
	} {
		c := simulate(t, "roce:4 --pattern incast --roce "+settings).Congestion
		if got := [4]bool{*c.Pauses > 0, *c.Marks > 0, *c.CNPs > 0, *c.Drops > 0}; got != want {
			t.Errorf("%s: %v", settings, c)
		}
	}
	if c := simulate(t, "pair").Congestion; c != nil {
		t.Errorf("on InfiniBand: %v", c)
	}
}

func TestOneSeedGivesOneResult(t *testing.T) {
	run := func(seed int) string {
		return fmt.Sprint(simulate(t, fmt.Sprint("roce-fattree:4 --pattern permutation -n 4 --seed ", seed)).Flows)
	}
	if first := run(1); run(1) != first || run(2) == first {
		t.Error("the seed does not decide the flows and their rates")
	}
}

func TestTerminalShowsAMatrix(t *testing.T) {
	r := clitest.Run(t, Command(), "--topology", "star:3", "--fault", "cut=host2")
	r.Fails(1)
	for _, want := range []string{"(modelled)", "  0 host0    . 98.2    X\n", "  2 host2    X    X    .\n", "2 flows failed", "1 suspect:\n  host2: "} {
		if !strings.Contains(r.Stdout, want) {
			t.Errorf("%q is missing from\n%s", want, r.Stdout)
		}
	}
	clitest.Run(t, Command(), "--topology", "star:66", "--pattern", "ring", "-n", "1").Prints("of 2 by 2 hosts", "  2 host2  .██....")
}

func TestPageHoldsMapAndPlots(t *testing.T) {
	file := filepath.Join(t.TempDir(), "page.html")
	with, without := simulate(t, "roce:4 --pattern incast --roce buffer=1M", "--report", file), simulate(t, "roce:4 --pattern incast --roce buffer=1M")
	text, _ := os.ReadFile(file)
	for _, want := range []string{fmt.Sprintf("<title>host3 to host0: %.2f Gb/s</title>", with.Flows[2].Gbits), "Rate of each flow", "Queue depth", "Pauses", "switch0 port 1"} {
		if !strings.Contains(string(text), want) {
			t.Errorf("the page lacks %q", want)
		}
	}
	if !slices.Equal(with.Flows, without.Flows) {
		t.Errorf("the page changes the flows from %v to %v", without.Flows, with.Flows)
	}
}

func TestRefusals(t *testing.T) {
	for flags, want := range map[string]string{
		"":                                   "with srun or mpirun",
		"--rank 1":                           "go together",
		"--rank 2 --ranks 2":                 "the ranks are 0 to 1",
		"--rank 0 --ranks 2":                 "--leader",
		"--sim --pattern star":               "the patterns are",
		"--sim -s 0":                         "at least 1",
		"--sim -n 0":                         "--iters",
		"--sim -b --pattern ring":            "for --pattern pairs",
		"--sim --pattern incast --target x":  `called "x"`,
		"--sim -d mlx5_0:x":                  "not a device",
		"--sim --sl 16":                      "0 to 15",
		"--sim --tolerance NaN":              "--tolerance",
		"--sim --report .":                   "is a folder",
		"--sim --leader host0":               "several processes",
		"--sim --against a.x --report ./a.x": "would overwrite",
	} {
		clitest.Run(t, command(&options{getenv: func(string) string { return "" }}), strings.Fields(flags)...).Fails(2, want)
	}
	for flags, want := range map[string]string{
		"--sim -s 1G":                              "the limit is 256 MiB",
		"--sim --tclass 4":                         "is for RoCE",
		"--sim --report no/such/page.html":         "--report",
		"--sim --against no-such-file":             "--against",
		"--topology star:1":                        "nothing to measure",
		"--topology rail:130x8 --pattern alltoall": "the limit is 131072",
	} {
		clitest.Run(t, Command(), strings.Fields(flags)...).Fails(1, want)
	}
}
