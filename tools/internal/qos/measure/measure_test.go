package measure

import (
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/doorbell-rdma/doorbell/tools/internal/cli/clitest"
	_ "github.com/doorbell-rdma/doorbell/tools/internal/cli/onethread"
	"github.com/doorbell-rdma/doorbell/tools/internal/manage/managetest"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

func withQoS(t *testing.T, options string) string {
	path := filepath.Join(t.TempDir(), "opensm.conf")
	if err := os.WriteFile(path, []byte("qos TRUE\n"+options), 0o600); err != nil {
		t.Fatal(err)
	}
	return "--sm-config=" + path
}

// A full packet of 4096 bytes takes 65 units of weight, and one of 256 takes 5.
func TestSharesMatchACalculationByHand(t *testing.T) {
	const highVL0 = "qos_vlarb_high 0:65\nqos_vlarb_low 1:65,2:195\nqos_high_limit "
	for name, tc := range map[string]struct {
		options, flags string
		packets        []float64 // of each SL, in one full cycle
	}{
		"whole packets":    {"qos_vlarb_high 0:0\nqos_vlarb_low 0:65,1:130,2:195", "--sl 0,1,2", []float64{1, 2, 3}},
		"weight 0":         {"qos_vlarb_high 0:0\nqos_vlarb_low 0:65,1:0,2:195", "--sl 0,1,2", []float64{1, 0, 3}},
		"high limit 0":     {highVL0 + "0", "--sl 0,1,2", []float64{4, 1, 3}},
		"high limit 1":     {highVL0 + "1", "--sl 0,1,2", []float64{4, 1, 3}},
		"high limit 4":     {highVL0 + "4", "--sl 0,1,2", []float64{16, 1, 3}},
		"high limit 16":    {highVL0 + "16", "--sl 0,1,2", []float64{64, 1, 3}},
		"no high limit":    {highVL0 + "255", "--sl 0,1,2", []float64{1, 0, 0}},
		"SLs share a VL":   {"qos_sl2vl 1,1,2", "--sl 0,1,2", []float64{1, 1, 2}},
		"dropped SL":       {"qos_swe_sl2vl 0,1,15", "--sl 0,1,2", []float64{1, 1, 0}},
		"one VL":           {"max_op_vls 1", "--sl 0,5", []float64{1, 1}},
		"small MTU":        {"qos_vlarb_low 0:1,1:2,2:4,3:8,4:0,5:32", "--sl 3,4,5 --mtu 256", []float64{2, 0, 7}},
		"across five hops": {"qos_vlarb_low 1:65,2:130", "--sl 1,2 --topology fattree:4", []float64{1, 2}},
		"slow last link": {
			"qos_ca_vlarb_low 1:65,2:65\nqos_swe_vlarb_low 1:65,2:195",
			"--sl 1,2 --topology ../../../../umad/topo/testdata/reference.topo --peer host5", []float64{1, 3},
		},
	} {
		t.Run(name, func(t *testing.T) {
			args := append(strings.Fields(tc.flags), "--sim", "--json", "--duration=1ms", withQoS(t, tc.options))
			var r report
			clitest.Run(t, Command(), args...).JSON(&r)
			var cycle float64
			for _, packets := range tc.packets {
				cycle += packets
			}
			for i, packets := range tc.packets {
				f, want := r.Flows[i], packets/cycle
				if math.Abs(f.Share-want) > 0.02 || math.Abs(*f.Predicted-want) > 1e-9 || packets == 0 && f.Gbps != 0 {
					t.Errorf("SL %d has %.3f and is predicted %.3f, want %.3f", f.SL, f.Share, *f.Predicted, want)
				}
			}
		})
	}
}

func TestRoCESharesFollowThePriorities(t *testing.T) {
	for flags, want := range map[string]struct {
		dscps  []int
		shares []float64
	}{
		"--sl 0,3 --roce weights=1:1:1:4:1:1:strict:1":       {[]int{0, 24}, []float64{0.2, 0.8}},
		"--dscp 0,26,24 --roce weights=1:1:1:4:1:1:strict:1": {[]int{0, 26, 24}, []float64{0.2, 0.4, 0.4}},
		"--sl 1,2,7":            {[]int{8, 16, 56}, []float64{1. / 3, 1. / 3, 1. / 3}},
		"--sl 6,7":              {[]int{48, 56}, []float64{1, 0}},
		"--sl 0,6 --tclass 104": {[]int{26, 26}, []float64{0.5, 0.5}},
	} {
		var r report
		clitest.Run(t, Command(), strings.Fields("--topology roce:2 --json --duration 500us "+flags)...).JSON(&r)
		for i, f := range r.Flows {
			if *f.DSCP != want.dscps[i] || *f.Priority != want.dscps[i]/8 || math.Abs(f.Share-want.shares[i]) > 0.02 || math.Abs(*f.Predicted-want.shares[i]) > 1e-9 {
				t.Errorf("%s: DSCP %d has priority %d and %.3f, and is predicted %.3f", flags, *f.DSCP, *f.Priority, f.Share, *f.Predicted)
			}
		}
	}
}

func TestOneFlowFillsTheLink(t *testing.T) {
	var r report
	clitest.Run(t, Command(), "--sim", "--sl=9", "--json").JSON(&r)
	if f := r.Flows[0]; f.Gbps < 95 || f.Gbps > 100 || f.Share != 1 || *f.VL != ib.VL(1) || !r.Modelled {
		t.Errorf("on a link of 100 Gb/s: %+v", f)
	}
}

func TestFlowsAddUpToWhatTheLinkCarries(t *testing.T) {
	const payloadGbps = 100.0 * 4096 / (4096 + packetOverhead)
	for _, duration := range []string{"300us", "450us", "1ms"} {
		var r report
		clitest.Run(t, Command(), "--sim", "--sl=0,1,2,3,4,5,6,7", "--json", "--duration", duration).JSON(&r)
		if r.Gbps > payloadGbps || r.Gbps < payloadGbps-0.5 {
			t.Errorf("%.2f Gb/s in %s, on a link that carries %.2f", r.Gbps, duration, payloadGbps)
		}
	}
}

func TestTellsFDR10FromQDR(t *testing.T) {
	clitest.Run(t, Command(), managetest.Topology(t, managetest.FDR10), "--duration=200us").Prints(" of 40 Gb/s")
}

func TestHighPriorityWaitsLess(t *testing.T) {
	var r report
	clitest.Run(t, Command(), "--sim", "--sl=0,1", "--json", "--duration=500us", withQoS(t, "qos_high_limit 8")).JSON(&r)
	if high, low := r.Flows[0].Latency, r.Flows[1].Latency; high.P99*2 > low.Median {
		t.Errorf("high %+v, low %+v", high, low)
	}
}

func TestTableIsTheSameOnEveryRun(t *testing.T) {
	config := withQoS(t, "qos_vlarb_low 1:65,2:0")
	run := func() clitest.Result {
		return clitest.Run(t, Command(), "--sim", "-l", "0, 1 ,2", "--duration=200us", config)
	}
	first := run()
	first.Prints("(modelled)", "at host0 port 1", "predicted", "50.0%", "████")
	if second := run(); first.Stdout != second.Stdout || !strings.Contains(first.Stderr, "SL 2 moves no data: host0 port 1 maps it to VL2, which has no weight") {
		t.Errorf("%s%s\nand then\n%s", first.Stdout, first.Stderr, second.Stdout)
	}
}

func TestRefusals(t *testing.T) {
	for args, want := range map[string]string{
		"--sl 16":         "SL 16 is not from 0 to 15",
		"--sl 1,1":        "SL 1 is given twice",
		"--sl 0-3":        "not a list of numbers",
		"--sl=":           "no SL is given",
		"--dscp 64":       "DSCP 64 is not from 0 to 63",
		"--dscp 8,8":      "DSCP 8 is given twice",
		"--dscp 8 --sl 1": "give one",
		"--port 0":        "from 1 to 65535",
		"--mtu 1500":      "MTU",
		"--duration -1s":  "number of seconds",
		"-D 90000":        "above 24h",
		"server":          "--peer",
		"server:18516":    "its port as -p 18516",
	} {
		clitest.Run(t, Command(), append(strings.Fields(args), "--sim")...).Fails(2, want)
	}
	clitest.Run(t, Command(), "").Fails(2, "the server's name is empty")
	clitest.Run(t, Command(), "--sim", "--dscp=8").Fails(1, "--dscp is for RoCE")
	clitest.Run(t, Command(), "--sim", "--no-sm").Fails(1, "no subnet manager")
	clitest.Run(t, Command(), "--sim", "--duration=1ns").Fails(1, "--duration is too short")
	// That the tables block one SL does not explain the silence of another.
	clitest.Run(t, Command(), "--sim", "--sl=0,1", withQoS(t, "qos_sl2vl 15,1"), "--fault=drop,traffic=data").Fails(1, "no write completed")
}
