package counters_test

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/tools/internal/cli/clitest"
	"github.com/doorbell-rdma/doorbell/tools/internal/counters"
	"github.com/doorbell-rdma/doorbell/tools/internal/manage/managetest"
	"github.com/doorbell-rdma/doorbell/umad"
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
)

type report struct {
	Seconds float64
	Ports   []struct {
		Description string
		Port        int
		Counters    map[string]uint64
		Saturated   []string
	}
}

func read(t *testing.T, local host.Host, args ...string) (r report) {
	t.Helper()
	clitest.Process{Local: local}.Run(t, counters.Command(), append(args, "--json")...).JSON(&r)
	return r
}

func TestChoosesPorts(t *testing.T) {
	local := managetest.New(t, sim.SubnetManager{}).Host(0)
	for args, want := range map[string]string{
		"": "1 from host1:1", "leaf2": "8 from leaf2:1", "0,1 7": "1 from leaf1:7", "host3 2": "1 from host3:2", "--all": "22 from host1:1",
	} {
		ports := read(t, local, strings.Fields(args)...).Ports
		if got := fmt.Sprintf("%d from %s:%d", len(ports), ports[0].Description, ports[0].Port); got != want {
			t.Errorf("%q reads %s, want %s", args, got, want)
		}
	}
}

func TestTrafficMovesThemAndResetClearsThem(t *testing.T) {
	fabric := managetest.New(t, sim.SubnetManager{})
	sent := func(flags ...string) uint64 { // by leaf1 to host2
		return read(t, fabric.Host(0), append(flags, "0,1", "2")...).Ports[0].Counters["port_xmit_pkts"]
	}
	before := sent()
	for range 10 {
		fabric.LID(managetest.Host2)
	}
	if during, after := sent("--reset"), sent(); during != before+10 || after != 0 {
		t.Errorf("ten packets take the counter from %d to %d, and a reset to %d", before, during, after)
	}
}

func TestListsOnlyPortsWithErrors(t *testing.T) {
	fabric := managetest.New(t, sim.SubnetManager{})
	process := clitest.Process{Local: fabric.Host(0)}
	agent, err := fabric.Port.Register(umad.AgentConfig{Class: mad.ClassPerformance})
	if err == nil { // leaf1 has no route for it
		err = agent.Send(umad.Address{LID: 99}, mad.New(mad.ClassPerformance, mad.Get, new(mad.PortCounters), 0))
	}
	if err != nil {
		t.Fatal(err)
	}
	r := process.Run(t, counters.Command(), "--errors", "--reset")
	if r.Fails(1, "1 of 39 ports"); strings.Count(r.Stdout, "\n") != 2 || !regexp.MustCompile(`"leaf1".*PortRcvSwitchRelayErrors=1\n`).MatchString(r.Stdout) {
		t.Errorf("got\n%s%s", r.Stdout, r.Stderr)
	}
	if left := read(t, fabric.Host(0), "--errors").Ports; left == nil || len(left) != 0 {
		t.Errorf("after the reset: %v", left)
	}
}

func TestASaturatedCounterIsNeverClean(t *testing.T) {
	for args, want := range map[string]string{"": "SymbolErrorCounter=65535(max)", "-w 1s -n 1": "SymbolErrorCounter=unknown(max)"} {
		r := clitest.Run(t, counters.Command(), append(strings.Fields(args), "--sim", "--errors", "--fault=saturate-counter=host1")...)
		if r.Fails(1); !strings.Contains(r.Stdout, want) {
			t.Errorf("%q prints\n%s", args, r.Stdout)
		}
	}
	clitest.Run(t, counters.Command(), "--sim", "--errors", "--fault=saturate-counter=host1,counter=xmit-wait").Fails(1, "1 of ")
	clitest.Run(t, counters.Command(), "--sim", "host1", "-w", "1s", "-n", "1", "--fault=saturate-counter=host1,counter=xmit-wait").Prints("unknown(max)")
}

func TestTakesWhatTheAgentKeeps(t *testing.T) {
	fabric := managetest.New(t, sim.SubnetManager{})
	for _, tc := range []struct {
		agent mad.ClassPortInfo
		want  string
	}{
		{mad.ClassPortInfo{}, "16 counters, data 4294967295, errors 65535, saturated [port_xmit_data symbol_error_counter]"},
		{mad.ClassPortInfo{CapabilityMask: mad.PerfExtendedTraffic | mad.PerfXmitWait}, "17 counters, data 1099511627776, errors 65535, saturated [symbol_error_counter]"},
		{mad.ClassPortInfo{CapabilityMask: mad.PerfExtended | mad.PerfQP1Dropped, CapabilityMask2: mad.PerfExtendedErrors}, "21 counters, data 1099511627776, errors 70000, saturated []"},
	} {
		p := read(t, fabric.Tamper(func(m mad.Message) mad.Message {
			managetest.Edit(m, func(a *mad.ClassPortInfo) { *a = tc.agent })
			managetest.Edit(m, func(a *mad.PortCounters) { a.PortXmitData, a.SymbolErrorCounter = 1<<32-1, 1<<16-1 })
			managetest.Edit(m, func(a *mad.PortCountersExtended) { a.PortXmitData, a.SymbolErrorCounter = 1<<40, 70000 })
			return m
		})).Ports[0]
		got := fmt.Sprintf("%d counters, data %d, errors %d, saturated %v", len(p.Counters), p.Counters["port_xmit_data"], p.Counters["symbol_error_counter"], p.Saturated)
		if got != tc.want {
			t.Errorf("got  %s\nwant %s", got, tc.want)
		}
	}
}

func TestASilentPortCostsOnlyItself(t *testing.T) {
	local := managetest.New(t, sim.SubnetManager{}).Tamper(func(m mad.Message) mad.Message {
		if m.Class() == mad.ClassPerformance && m.AttributeID() == mad.AttrPortCounters && m.Data()[1] == 3 {
			return nil
		}
		return m
	})
	r := clitest.Process{Local: local}.Run(t, counters.Command(), "leaf1")
	if r.Fails(1, `"leaf1" port 3: PerfGet(PortCounters) to LID 1: no answer`); strings.Count(r.Stdout, `"leaf1"`) != 7 {
		t.Error(r.Stdout)
	}
}

func TestWatchShowsWhatIsNew(t *testing.T) {
	lines := strings.Split(strings.TrimSpace(clitest.Run(t, counters.Command(), "--sim", "switch0", "1", "--watch", "10s", "-n", "3", "--json").OK()), "\n")
	var last report
	if err := json.Unmarshal([]byte(lines[len(lines)-1]), &last); err != nil {
		t.Fatal(err)
	}
	// The only traffic is the two requests of each reading.
	if got := last.Ports[0].Counters["port_rcv_pkts"]; len(lines) != 3 || int(last.Seconds) != 30 || got != 2 {
		t.Errorf("%d readings, the last after %v s with %d new packets", len(lines), last.Seconds, got)
	}
	clitest.Run(t, counters.Command(), "--sim", "switch0", "1", "--watch", "1s").Prints("# after 5.0 s", "4.61 kb/s")
}

func TestAWatchOutlastsASilence(t *testing.T) {
	r := clitest.Run(t, counters.Command(), "--sim", "1", "2", "-w", "10s", "-n", "3", "--fault=ignore-mads=switch0,after=15s,for=10s")
	if r.Fails(1, "no answer"); strings.Count(r.Stdout, "# after") != 3 || strings.Count(r.Stdout, `"switch0"`) != 2 {
		t.Error(r.Stdout)
	}
	r = clitest.Run(t, counters.Command(), "--sim", "1", "2", "-w", "10s", "-n", "3", "--fault=remove-device=host0,after=15s")
	if r.Fails(1, "has failed or was removed"); strings.Count(r.Stdout, "# after") != 1 {
		t.Error(r.Stdout)
	}
}

func TestAFabricIsNotCleanIfANodeIsSilent(t *testing.T) {
	clitest.Run(t, counters.Command(), "--sim", "--errors", "--fault=ignore-mads=host1").Fails(1, "some ports may not have been read")
}

func TestRefusals(t *testing.T) {
	clitest.Run(t, counters.Command(), "--sim", "host1", "0").Fails(1, "has no port 0")
	for args, want := range map[string]string{
		"--all 1": "takes no node", "-n 2": "needs --watch", "-w 1s -r": "leave out --reset", "1 x": "not a number", "--tries 0": "above zero",
		"--tries 1001": "at most",
	} {
		clitest.Run(t, counters.Command(), append(strings.Fields(args), "--sim")...).Fails(2, want)
	}
	clitest.Run(t, counters.Command(), "--sim", "switch0", "9").Fails(1, "no port 9")
	clitest.Run(t, counters.Command(), "--sim", "--no-sm").Fails(1, "no subnet manager")
}
