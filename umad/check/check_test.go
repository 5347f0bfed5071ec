package check_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/umad"
	"github.com/doorbell-rdma/doorbell/umad/check"
	"github.com/doorbell-rdma/doorbell/umad/inspect"
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/umad/smconf"
	"github.com/doorbell-rdma/doorbell/umad/snapshot"
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

func Example() {
	fabric, _ := sim.New(sim.Config{})
	defer fabric.Close()
	_, _ = fabric.Inject(sim.Slow(fabric.Host(1).Node().Port(1), ib.Width1x, 0))
	port, err := umad.Open(fabric.Host(0), umad.Config{})
	if err != nil {
		panic(err)
	}
	defer port.Close()

	subnet, err := snapshot.Read(context.Background(), port, snapshot.Config{Interval: time.Millisecond})
	if err != nil {
		panic(err)
	}
	worst := check.Fabric(subnet, nil)[0]
	fmt.Println(worst.Severity, worst.Check, worst.Ports)
	// Output: warning slow-link ["switch0" port 2 "host1" port 1]
}

func routedBy(engine smconf.Engine, roots ...ib.GUID) sim.SubnetManager {
	return sim.SubnetManager{Settings: smconf.Config{Routing: smconf.Routing{Engines: []smconf.Engine{engine}, Roots: roots}}}
}

func TestHealthyFabricsGiveNoWarning(t *testing.T) {
	for _, spec := range []string{"pair", "star:1", "star:70", "fattree:2", "fattree:6", "rail:1x1", "rail:2x4", "rail:5x3"} {
		for _, manager := range []sim.SubnetManager{{}, {Settings: smconf.Config{LMC: 2, QoS: true}}, routedBy(smconf.UpDown), routedBy(smconf.FatTree)} {
			g := generate(spec)
			expect(t, check.Fabric(take(t, sim.Config{Topology: g, SubnetManager: manager}), planOf(g)))
		}
	}
}

func TestOneCauseGivesOneFinding(t *testing.T) {
	g := generate("fattree:4")
	at := func(name string) *topo.Port { return portAt(g, name) }
	core, host := at("core-1:0").Node, at("host-2-0-1:1")
	var slowCore []sim.Fault
	for p := range core.Linked() {
		slowCore = append(slowCore, sim.Slow(p, 0, ib.FDR))
	}
	for _, tc := range []struct {
		faults []sim.Fault
		want   []string
	}{
		{[]sim.Fault{sim.Kill(core)}, []string{`error: missing-node: The fabric lacks "core-1". ..."core-1" port 1 <-> "agg-0-0" port 4 (which is Polling)`}},
		{[]sim.Fault{sim.Kill(at("edge-2-1:0").Node)}, []string{`lacks "edge-2-1", and with that 2 nodes behind`}},
		{[]sim.Fault{sim.KillSubnetManager(), sim.Kill(core)}, []string{"no-manager", `lacks "core-1"`}},
		{[]sim.Fault{sim.Kill(core).After(500 * time.Millisecond)}, []string{`flapping-link: 4 links of "core-1" went down`}},
		{[]sim.Fault{sim.IgnoreMADs(core, sim.MADs{})}, []string{`silent-node: "core-1" behind ...route 0,1,3,4: no answer`}},
		{[]sim.Fault{sim.IgnoreMADs(at("edge-0-0:0").Node, sim.MADs{})}, []string{`silent-node: "edge-0-0" behind "host-0-0-0" port 1`}},
		{[]sim.Fault{sim.RefuseMADs(core, sim.MADs{Class: mad.ClassSubnet, Attribute: mad.AttrLinearForwardingTable}, mad.StatusBusy)}, []string{`silent-node: "core-1" failed a request`}},
		{slowCore, []string{`slow-link: ...runs at 4x FDR (56 Gb/s), but both ends support 4x EDR (100 Gb/s). All 4 links of "core-1"`}},
		{[]sim.Fault{sim.StuckInInit(at("agg-1-0:3"))}, []string{`stuck-link: ..."agg-1-0" port 3`}},
		{[]sim.Fault{sim.DuplicateGUID(at("core-1:1"), at("core-2:1"))}, []string{"duplicate-guid: The GUID 0x0200000200000002"}},
		{[]sim.Fault{sim.SwapCables(at("agg-1-0:3"), at("agg-1-0:4"))}, []string{`moved-link: The fabric has "core-0" port 2 <-> "agg-1-0" port 4`}},
		{[]sim.Fault{sim.Cut(at("host-0-0-0:1"))}, []string{`link-down: The local port, "host-0-0-0" port 1, is Polling`}},
		{[]sim.Fault{sim.Corrupt(sim.Packets{To: host}).After(500 * time.Millisecond).Count(1)}, []string{`error: link-errors: ...PortRcvErrors rose by ...at "host-2-0-1" port 1`}},
		{[]sim.Fault{sim.Drop(sim.Packets{Link: at("edge-1-0:3")})}, []string{`error: dead-link: The link "agg-1-0" port 1 <-> "edge-1-0" port 3`}},
		{[]sim.Fault{sim.Corrupt(sim.Packets{Link: at("edge-1-0:3")})}, []string{`error: dead-link: The link "agg-1-0" port 1 <-> "edge-1-0" port 3`}},
		{[]sim.Fault{sim.IgnoreMADs(at("edge-0-0:0").Node, sim.MADs{Class: mad.ClassSA})}, []string{`error: silent-sa: The subnet manager on "edge-0-0"`}},
		{[]sim.Fault{sim.Misroute(at("edge-1-0:0").Node, at("edge-0-0:1"), mad.NoPort)}, []string{`unreachable: No route leads to the subnet manager on "edge-0-0" from "host-1-0-0" port 1, "host-1-0-1" port 1,`}},
		{ // The waiting spreads back from the host, through its switch.
			[]sim.Fault{sim.RaiseCounter(host.Peer, inspect.XmitWait, 1.25e8), sim.RaiseCounter(at("agg-2-0:1"), inspect.XmitWait, 1e8)},
			[]string{`congestion: "host-2-0-1" receives more than it can take: "edge-2-0" port 2 waits 50% of the time`},
		},
		{[]sim.Fault{sim.RaiseCounter(host.Peer, inspect.XmitWait, 2e7)}, nil}, // 8% of the time
		{[]sim.Fault{sim.RaiseCounter(host, inspect.SymbolErrors, 1e6).For(5 * time.Millisecond)}, nil},
		{[]sim.Fault{sim.OldFirmware(core), sim.DuplicateLID(host, at("host-3-0-0:1"))}, []string{"error: duplicate-lid", `warning: mixed-firmware: ...20.31.1014 on "core-1"`}},
	} {
		expect(t, check.Fabric(take(t, sim.Config{Topology: g}, tc.faults...), planOf(g)), tc.want...)
	}
}

func TestABadCableIsNotBlamedOnTheNodesBehindIt(t *testing.T) {
	g := generate("fattree:4")
	lossy := sim.Corrupt(sim.Packets{Link: portAt(g, "edge-1-0:3")}).Rate(0.3)
	findings := check.Fabric(take(t, sim.Config{Topology: g}, lossy), planOf(g))
	if expect(t, findings, `error: link-errors: ..."edge-1-0" port 3`); !strings.Contains(show(findings), "info: silent-node") {
		t.Errorf("no request was lost:\n%s", show(findings))
	}
}

func TestWithoutAPlan(t *testing.T) {
	g := generate("fattree:4")
	kill := sim.Kill(portAt(g, "core-1:0").Node)
	expect(t, check.Fabric(take(t, sim.Config{Topology: g}, kill), nil), "warning: link-down: 4 ports once had a link")
	expect(t, check.Fabric(take(t, sim.Config{Topology: g}, sim.Cut(portAt(g, "edge-1-0:3"))), nil), `warning: link-down: ..."agg-1-0" port 1, "edge-1-0" port 3.`)
	expect(t, check.Fabric(take(t, sim.Config{Topology: g}, sim.Cut(portAt(g, "edge-1-0:3")).For(time.Millisecond)), nil))
	expect(t, check.Fabric(take(t, sim.Config{Topology: g}, sim.KillSubnetManager(), kill), nil), "no-manager", "unreachable: Routes lead to ...with no active link")
	expect(t, check.Fabric(take(t, sim.Config{Topology: g, SubnetManager: sim.SubnetManager{Off: true}}), nil), "no-manager: ...nobody activates 48 links")
}

func TestPlans(t *testing.T) {
	s := take(t, sim.Config{Topology: generate("star:3")})
	notes := func(plan *topo.Graph) string { return show(check.Fabric(s, planOf(plan))) }
	if got := notes(generate("star:2")); !strings.Contains(got, `info: new-node: The plan lacks 1 node: "host2"`) || strings.Contains(got, "error") {
		t.Error(got)
	}
	plan := generate("star:3")
	plan.Nodes[1].GUID += 0x100
	if got := notes(plan); strings.Contains(got, "host1") { // its port's GUID shows that it is the same
		t.Error(got)
	}
	plan.Nodes[1].Ports[1].GUID += 0x100
	if got := notes(plan); !strings.Contains(got, `another GUID for "host1"`) || strings.Contains(got, "error") {
		t.Error(got)
	}
	p := portAt(plan, "host2:1")
	p.Speed, p.Peer.Speed = ib.HDR, ib.HDR
	expect(t, check.Fabric(s, planOf(plan)), "warning: slower-link: ...runs at 4x EDR, but the plan has 4x HDR")
	expect(t, check.Fabric(s, planOf(torus(3, 1))), "Check that the plan is for this subnet")

	// Another subnet of the plan is not missing.
	plan = generate("star:3")
	plan.Nodes = append(plan.Nodes, torus(3, 1).Nodes...)
	expect(t, check.Fabric(s, planOf(plan)))

	rails := generate("rail:4x3")
	expect(t, check.Fabric(take(t, sim.Config{Topology: rails}, sim.Kill(must(rails.Find("gpu2 mlx5_0")))), planOf(rails)),
		`lacks "gpu2 mlx5_0", "gpu2 mlx5_1", "gpu2 mlx5_2"`)
}

func TestErrorsCountByRate(t *testing.T) {
	const day = 24 * time.Hour // in which 100 Gb/s may have 8,640 errors
	for errors, want := range map[uint64][]string{8000: nil, 9000: {"error: link-errors: ...since the plan was saved: SymbolErrorCounter rose by 9000 in 24h"}} {
		then, now := take(t, sim.Config{}), take(t, sim.Config{})
		p := now.Ports[portAt(now.Graph, "host1:1")]
		for _, reading := range []*inspect.Reading{p.Earlier, p.Counters} {
			reading.At, reading.Values[inspect.SymbolErrors].N = reading.At.Add(day), errors
		}
		expect(t, check.Fabric(now, nil))
		expect(t, check.Fabric(now, then), want...)
	}
}

// These need hardware or a manager that the simulator does not have, so the snapshot is edited.
func TestEditedSnapshots(t *testing.T) {
	type edit func(s *snapshot.Snapshot, port func(string) *snapshot.Port)
	standby := func(priority uint8) edit {
		return func(_ *snapshot.Snapshot, port func(string) *snapshot.Port) {
			port("edge-0-0:0").Manager.Priority = 5
			port("host-1-0-0:1").Manager = &mad.SMInfo{GUID: 1 << 63, Priority: priority, State: mad.SMStandby}
		}
	}
	for want, change := range map[string]edit{
		"":                 standby(5),
		"manager-priority": standby(6),
		"hung-manager": func(_ *snapshot.Snapshot, port func(string) *snapshot.Port) {
			port("host-1-0-0:1").Info.CapabilityMask |= mad.IsSM
		},
		`no-lid: ..."host-1-0-0"`: func(s *snapshot.Snapshot, _ func(string) *snapshot.Port) { portAt(s.Graph, "host-1-0-0:1").LID = 0 },
		`pkey: "host-1-0-0" port 1 has the P_Key 0x8002, which "edge-1-0" port 1 enforces and lacks`: func(_ *snapshot.Snapshot, port func(string) *snapshot.Port) {
			port("host-1-0-0:1").PKeys, port("edge-1-0:1").PKeys = []ib.PKey{0xffff, 0x8001, 0x8002}, []ib.PKey{0x7fff, 0x0001}
		},
		`unread: ...of "core-0".`: func(s *snapshot.Snapshot, _ func(string) *snapshot.Port) {
			s.Nodes[must(s.Graph.Find("core-0"))].Forwarding = nil
		},
		`unread: ...of "host-1-0-0".`: func(_ *snapshot.Snapshot, port func(string) *snapshot.Port) { port("host-1-0-0:1").Counters = nil },
		"slow-link: ...switched off": func(s *snapshot.Snapshot, port func(string) *snapshot.Port) {
			p := portAt(s.Graph, "host-1-0-0:1")
			p.Width, p.Peer.Width, port("edge-1-0:1").Enabled.Widths = ib.Width1x, ib.Width1x, mad.Widths(ib.Width1x)
		},
		`dropped-sl: ..."edge-1-0" port 1`: func(_ *snapshot.Snapshot, port func(string) *snapshot.Port) {
			port("edge-1-0:1").SLtoVL[2] = mad.SLtoVLMappingTable{VLs: [16]ib.VL{15}}
		},
		`unbalanced-routes: ..."edge-1-0" port 3 <-> "agg-1-0" port 1 carries 14 LIDs of hosts, and ...carries 0`: func(s *snapshot.Snapshot, _ func(string) *snapshot.Port) {
			table := s.Nodes[must(s.Graph.Find("edge-1-0"))].Forwarding
			for lid := slices.Index(table, 4); lid >= 0; lid = slices.Index(table, 4) {
				table[lid] = 3
			}
		},
		`unreachable: The table of "edge-1-0" has no route ...breaks 58 paths`: func(s *snapshot.Snapshot, _ func(string) *snapshot.Port) {
			s.Nodes[must(s.Graph.Find("edge-1-0"))].Forwarding = []ib.Port{}
		},
		`has no route to LID ...of "host-1-0-0" port 1. That breaks 15 paths`: func(s *snapshot.Snapshot, _ func(string) *snapshot.Port) {
			for n := range s.Graph.OfType(ib.Switch) {
				s.Nodes[n].Forwarding[portAt(s.Graph, "host-1-0-0:1").LID] = mad.NoPort
			}
		},
	} {
		s := take(t, sim.Config{Topology: generate("fattree:4")})
		change(s, func(name string) *snapshot.Port { return s.Ports[portAt(s.Graph, name)] })
		expect(t, check.Fabric(s, nil), slices.DeleteFunc([]string{want}, func(w string) bool { return w == "" })...)
	}
}

func TestALinkThatIblinkinfoCallsSlowIsSlow(t *testing.T) {
	const dump = `CA: a:
      0x0000000000000020      2    1[  ] ==( 1X 10.0 Gbps Active/  LinkUp)==>       1    1[  ] "leaf" (HINT)
Switch: 0x0000000000000010 leaf:
           1    1[  ] ==( 1X 10.0 Gbps Active/  LinkUp)==>       2    1[  ] "a" (HINT)
`
	for hint, best := range map[string]string{"Could be 4X ": "4x QDR", " Could be 53.125 Gbps": "1x HDR", "Could be 4X Could be 25.78125 Gbps": "4x EDR"} {
		g, _, err := topo.Read(strings.NewReader(strings.ReplaceAll(dump, "HINT", hint)), "dump")
		expect(t, check.Fabric(take(t, sim.Config{Topology: must(g, err)}), planOf(g)), "slow-link: ...runs at 1x QDR (10 Gb/s), but both ends support "+best)
	}
}

func TestTwoHostsThatTradedRailsAreOneFinding(t *testing.T) {
	g := generate("rail:4x2")
	swap := sim.SwapCables(portAt(g, "gpu1 mlx5_0:1"), portAt(g, "gpu2 mlx5_1:1"))
	expect(t, check.Fabric(take(t, sim.Config{Topology: g}, swap), nil), `wrong-rail: The hosts "gpu2", "gpu1" are`)
}

func TestAPartitionNeedsAFullMember(t *testing.T) {
	manager := sim.SubnetManager{Partitions: []sim.Partition{{Key: 0x7fff, Full: []string{"host0"}}, {Key: 1, Limited: []string{"host0", "host1"}}, {Key: 2, Full: []string{"host0"}, Limited: []string{"host1"}}}}
	expect(t, check.Fabric(take(t, sim.Config{SubnetManager: manager}), nil), "warning: pkey: Partition 0x0001 has only limited members")
}

func TestCreditLoops(t *testing.T) {
	ring := torus(5, 1)
	s := take(t, sim.Config{Topology: ring})
	findings := check.Fabric(s, nil)
	expect(t, findings, `error: credit-loop: ..."s0" port 2 VL 0 -> "s1" port 3 VL 0 -> "s2" port 3 VL 0 -> "s3" port 3 VL 0 -> "s4" port 3 VL 0 -> "s0" port 2 VL 0.`)
	expect(t, check.Fabric(take(t, sim.Config{Topology: ring, SubnetManager: routedBy(smconf.UpDown, portAt(ring, "s0:0").GUID)}), nil))

	// With the paths that pass through s0 on a lane of their own, the circle is open.
	for _, ends := range [][2]string{{"s4", "s1-host0:1"}, {"s1", "s4-host0:1"}} {
		levels := make([]ib.SL, 64)
		levels[portAt(s.Graph, ends[1]).LID] = 1
		s.Nodes[portAt(s.Graph, ends[0]+":0").Node].PathSLs = levels
	}
	expect(t, check.Fabric(s, nil))
	for _, p := range s.Ports {
		for in := range p.SLtoVL {
			p.SLtoVL[in] = mad.SLtoVLMappingTable{} // both SLs on VL 0
		}
	}
	expect(t, check.Fabric(s, nil), "credit-loop")
}
