package sim_test

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// pfcAlone has a buffer that fills in microseconds.
var pfcAlone = sim.RoCE{NoECN: true, Buffer: 1 << 20}

func oneSwitch(hosts int, roce sim.RoCE) sim.Config {
	return sim.Config{Topology: cabled(slices.Repeat([]string{"S"}, hosts)), RoCE: roce}
}

func TestIncastIsMarkedAndSlowed(t *testing.T) {
	underLoad(t, oneSwitch(5, sim.RoCE{}), func(l *loaded) {
		l.incast(4)
		l.Advance(10 * time.Millisecond)
		rates := onWire(l.rates(5 * time.Millisecond))
		c := l.Congestion()
		if l.lostNothing(); sum(rates) < 38 || fairness(rates) < 0.98 || c.Pauses > 0 || c.CNPs == 0 {
			l.t.Errorf("the flows got %.1f, with %+v", rates, c)
		}
		l.blamesOnly()

		for _, f := range l.flows {
			check(l.t, f.from.qp.Flush())
		}
		l.Advance(time.Millisecond)
		var answered uint64
		for host := 1; host <= 4; host++ {
			answered += l.counter(host, "rp_cnp_handled") + l.counter(host, "rp_cnp_ignored")
		}
		c = l.Congestion()
		if marked, sent := l.counter(0, "np_ecn_marked_roce_packets"), l.counter(0, "np_cnp_sent"); marked != c.Marks || sent != c.CNPs || answered != sent {
			l.t.Errorf("the adapters count %d marks, %d CNPs sent and %d received; the fabric %+v", marked, sent, answered, c)
		}
		text := got(fs.ReadFile(l.Host(0).Sysfs(), "class/infiniband/mlx5_0/ports/1/hw_counters/np_cnp_sent"))
		if string(text) != fmt.Sprintln(c.CNPs) {
			l.t.Errorf("sysfs has %q CNPs, want %d", text, c.CNPs)
		}
	})
}

func TestATrafficClassIsNoMark(t *testing.T) {
	for _, noECN := range []bool{false, true} {
		underLoad(t, oneSwitch(2, sim.RoCE{NoECN: noECN}), func(l *loaded) {
			l.start(1, 0, uverbs.ConnectConfig{TrafficClass: 26<<2 | 3})
			l.near("a lone flow's rate", onWire(l.rates(time.Millisecond))[0], 40, 0.02)
			if c := l.Congestion(); c.CNPs > 0 {
				l.t.Errorf("with NoECN %v: %+v", noECN, c)
			}
		})
	}
}

func TestSendersCanIgnoreCNPs(t *testing.T) {
	underLoad(t, oneSwitch(3, sim.RoCE{Buffer: 1 << 20, DCQCN: sim.DCQCN{Off: true}}), func(l *loaded) {
		l.incast(2)
		l.near("the total", sum(onWire(l.rates(2*time.Millisecond))), 40, 0.02)
		if l.counter(1, "rp_cnp_ignored") == 0 || l.counter(1, "rp_cnp_handled") > 0 {
			l.t.Error("the sender obeyed CNPs, or got none")
		}
	})
}

func TestAFlowRecoversItsRate(t *testing.T) {
	underLoad(t, oneSwitch(3, zhu(true)), func(l *loaded) {
		l.incast(2)
		l.Advance(2 * time.Millisecond)
		check(l.t, l.flows[1].from.qp.Flush())
		l.Advance(50 * time.Millisecond)
		l.near("the rate of the flow that is left", onWire(l.rates(2 * time.Millisecond))[0], 40, 0.02)
	})
}

func TestPausesShareALinkAndAreCounted(t *testing.T) {
	underLoad(t, oneSwitch(5, pfcAlone), func(l *loaded) {
		const window = 4 * time.Millisecond
		for host := 1; host <= 4; host++ {
			l.start(host, 0, uverbs.ConnectConfig{TrafficClass: 26 << 2})
		}
		for _, rate := range onWire(l.rates(window)) {
			l.near("a flow's rate", rate, 10, 0.05)
		}
		l.lostNothing()
		l.blamesOnly()
		l.near("the microseconds that a sender was paused", float64(l.counter(1, "rx_prio3_pause_duration")), 0.75*float64(window.Microseconds()), 0.05)
		if c := l.Congestion(); l.counter(1, "rx_prio3_pause") == 0 || l.counter(1, "rx_prio0_pause")+l.counter(1, "tx_prio3_pause")+c.Marks > 0 {
			l.t.Errorf("the pauses are counted in the wrong place: %+v", c)
		}
	})
}

// N full queues under a dynamic threshold a each hold aB/(1+Na) of a buffer B.
func TestFullQueuesShareTheBuffer(t *testing.T) {
	const buffer, dropAt = 1 << 20, 0.5
	for _, full := range []int{1, 3} {
		underLoad(t, oneSwitch(3*full, sim.RoCE{NoPFC: true, NoECN: true, Buffer: buffer, DropAt: dropAt}), func(l *loaded) {
			for i := range full {
				l.start(3*i+1, 3*i, uverbs.ConnectConfig{})
				l.start(3*i+2, 3*i, uverbs.ConnectConfig{})
			}
			l.Advance(200 * time.Microsecond)
			l.near("a queue at its first drop", float64(l.blames(sim.CauseBufferFull, "PFC is off", "priority 0").Got), dropAt*buffer/(1+dropAt*float64(full)), 0.02)
			if c := l.Congestion(); c.Drops == 0 || c.Pauses > 0 {
				l.t.Errorf("without PFC: %+v", c)
			}
			l.blamesOnly(sim.CauseBufferFull)
		})
	}
}

// Retries that came back in step would starve a sender until it gave up.
func TestALossyIncastEnds(t *testing.T) {
	const senders, size = 8, 512 << 10
	underLoad(t, specified("roce:9", sim.RoCE{NoPFC: true, NoECN: true, Buffer: 64 << 10}), func(l *loaded) {
		var from, to [senders]*peer
		for i := range senders {
			from[i], to[i] = newPeer(l.t, l.Host(i+1), uverbs.QPConfig{}, size), newPeer(l.t, l.Host(0), uverbs.QPConfig{}, size)
			connect(l.t, from[i].qp, to[i].qp, uverbs.ConnectConfig{Retries: new(2)})
			check(l.t, from[i].qp.Write(1, 0, to[i].mr.Remote(), from[i].mr.Slice(0, size)))
		}
		for i := range senders {
			if from[i].next(uverbs.Success); !slices.Equal(from[i].buf, to[i].buf) {
				l.t.Errorf("sender %d's bytes arrived changed", i)
			}
		}
		l.blamesOnly(sim.CauseBufferFull)
	})
}

func TestPrioritiesShareByWeight(t *testing.T) {
	roce := pfcAlone
	roce.Weights, roce.PriorityOf = [8]int{1: 3}, map[int]int{63: 1}
	underLoad(t, oneSwitch(4, roce), func(l *loaded) {
		l.start(1, 0, uverbs.ConnectConfig{})
		l.start(2, 0, uverbs.ConnectConfig{TrafficClass: 63 << 2})
		rates := onWire(l.rates(4 * time.Millisecond))
		l.near("the rate at weight 1", rates[0], 10, 0.03)
		l.near("the rate at weight 3", rates[1], 30, 0.03)
		l.start(3, 0, uverbs.ConnectConfig{TrafficClass: 6 << 5})
		l.near("the rate of a strict priority", onWire(l.rates(2 * time.Millisecond))[2], 40, 0.02)
	})
}

func TestHeadroomMustCoverTheCable(t *testing.T) {
	for headroom, enough := range map[int]bool{0: true, 10 << 10: false} {
		underLoad(t, oneSwitch(5, sim.RoCE{NoECN: true, Buffer: 2 << 20, Delay: 10 * time.Microsecond, Headroom: headroom}), func(l *loaded) {
			l.incast(4)
			if l.Advance(time.Millisecond); enough {
				l.lostNothing()
			} else {
				l.blames(sim.CauseBufferFull, "after its pause", "headroom is 10240")
			}
		})
	}
}

func TestASwitchWithoutPFCLoses(t *testing.T) {
	config := sim.Config{Topology: cabled([]string{"far", "near", "near"}, [2]string{"near", "far"}), RoCE: pfcAlone}
	underLoad(t, config, func(l *loaded) {
		off := got(l.Inject(sim.PFCOff(l.node("near"))))
		l.incast(2)
		l.Advance(time.Millisecond)
		if f := l.blames(sim.CauseBufferFull, "PFC is off"); f.Port.Node != l.node("near") || f.Outcome != sim.Slowed {
			l.t.Errorf("%v, a packet is %s at %v", f, f.Outcome, f.Port)
		}
		l.blamesOnly(sim.CauseBufferFull)
		off.Stop()
		l.Advance(time.Millisecond)
		drops := l.Congestion().Drops
		if l.Advance(time.Millisecond); l.Congestion().Drops > drops {
			l.t.Error("the switch still drops packets")
		}
	})
	config.Topology = cabled([]string{"far", "near", "far"}, [2]string{"near", "far"})
	underLoad(t, config, func(l *loaded) {
		got(l.Inject(sim.PFCOff(l.node("near"))))
		l.incast(2)
		l.Advance(time.Millisecond)
		l.blames(sim.CauseBufferFull, `"far" port 3 dropped`, `PFC is off at "near" port 2`)
	})
}

func TestAPauseStormSpreadsUntilTheWatchdogActs(t *testing.T) {
	const watchdog = 5 * time.Millisecond
	roce := sim.RoCE{Buffer: 1 << 20, NoECN: true, Watchdog: watchdog}
	underLoad(t, sim.Config{Topology: cabled([]string{"far", "far", "near", "near"}, [2]string{"near", "far"}), RoCE: roce}, func(l *loaded) {
		storm := got(l.Inject(sim.PauseStorm(l.Host(0))))
		l.start(2, 0, uverbs.ConnectConfig{Timeout: 8 * time.Millisecond})
		l.start(3, 1, uverbs.ConnectConfig{})
		l.Advance(time.Millisecond)
		if rates := l.rates(time.Millisecond); sum(rates) > 0 {
			l.t.Errorf("in a storm the flows got %.1f", rates)
		}
		if f := l.blames(sim.CausePauseStorm, "host3: ", "is waiting"); f.Port != l.Host(0).Node().Port(1) || f.Outcome != sim.Stuck {
			l.t.Errorf("the bystander is %s by %v", f.Outcome, f.Port)
		}
		// A pause lasts for 65,535 × 512 bits, and is renewed halfway.
		l.near("the pauses that were sent", float64(l.counter(0, "tx_prio0_pause")), math.Ceil(2e6/(65535*512/40/2)), 0)

		l.Advance(watchdog)
		l.blames(sim.CausePauseStorm, `"host0" port 1 keeps priority 0 paused`, `after 5ms the watchdog of "far" port 1`)
		l.blames(sim.CausePauseStorm, "host2: ", "dropped its packet", "watchdog", "priority 0")
		l.blamesOnly(sim.CausePauseStorm)
		if rates := l.rates(time.Millisecond); rates[0] > 0 || rates[1] < 18 {
			l.t.Errorf("after the watchdog the flows got %.1f", rates)
		}

		storm.Stop()
		l.Advance(2*watchdog + 10*time.Millisecond)
		if rates := l.rates(time.Millisecond); slices.Min(rates) < 15 {
			l.t.Errorf("after the storm the flows got %.1f", rates)
		}
	})
}

// On a ring of five, flows that each go two hops clockwise make every link wait for the next.
func TestADeadlockIsToldWithItsCycle(t *testing.T) {
	ring := []string{"A", "B", "C", "D", "E"}
	var trunks [][2]string
	for i := range ring {
		trunks = append(trunks, [2]string{ring[i], ring[(i+1)%len(ring)]})
	}
	for _, watchdog := range []bool{false, true} {
		roce := sim.RoCE{Buffer: 1 << 20, NoECN: true, Watchdog: 5 * time.Millisecond, NoWatchdog: !watchdog}
		underLoad(t, sim.Config{Topology: cabled(ring, trunks...), RoCE: roce}, func(l *loaded) {
			for i := range ring {
				l.start(i, (i+2)%len(ring), uverbs.ConnectConfig{})
			}
			l.Advance(3 * time.Millisecond)
			if rates := l.rates(time.Millisecond); sum(rates) > 0 {
				l.t.Fatalf("the flows got %.1f", rates)
			}
			var switches []string
			cycle := l.blames(sim.CausePFCDeadlock, "is waiting", `"A" port 2, "B" port 3`).Cycle()
			for i, p := range cycle {
				if switches = append(switches, p.Node.Description); p.Peer.Node != cycle[(i+1)%len(cycle)].Node {
					l.t.Errorf("%v does not lead to the next port of %v", p, cycle)
				}
			}
			if !slices.Equal(switches, ring) {
				l.t.Errorf("the cycle is %v", cycle)
			}
			l.Advance(3 * time.Millisecond)
			c := l.Congestion()
			if stuck := slices.ContainsFunc(c.Ports, func(p sim.PortLoad) bool { return p.Queued > 0 }); stuck == watchdog || (c.Drops > 0) != watchdog {
				l.t.Errorf("with watchdog %v: %+v", watchdog, c)
			}
			l.blamesOnly(sim.CausePFCDeadlock)
		})
	}
}

func TestACollisionIsToldFromAnIncast(t *testing.T) {
	for _, c := range []struct {
		name, via string
		to        int
		total     float64
		blamed    []sim.Cause
	}{
		{"collision", "L1", 3, 40, []sim.Cause{sim.CauseECMPCollision}},
		{"apart", "L2", 3, 80, nil},
		{"incast", "L1", 2, 40, nil},
	} {
		underLoad(t, sim.Config{Topology: zhuFabric("T1", "T1", "T2", "T2"), RoCE: pfcAlone}, func(l *loaded) {
			l.start(0, 2, l.labelVia(0, 2, passing("L1")))
			l.start(1, c.to, l.labelVia(1, c.to, passing(c.via)))
			l.near(c.name, sum(onWire(l.rates(2*time.Millisecond))), c.total, 0.03)
			if l.blamesOnly(c.blamed...); c.blamed != nil {
				l.blames(sim.CauseECMPCollision, `2 flows queue at "T1" port 3`, `"T1" port 4, of equal cost, is idle`, "10.0.0.1 to 10.0.0.3")
			}
		})
	}
}

func TestRoutesFollowTheLinks(t *testing.T) {
	underLoad(t, sim.Config{Topology: zhuFabric("T1", "T2")}, func(l *loaded) {
		l.start(0, 1, uverbs.ConnectConfig{FlowLabel: l.labelVia(0, 1, passing("L1")).FlowLabel, Timeout: 100 * time.Microsecond})
		hops := func() int { return len(l.Route(l.Host(0), l.Host(1), 1)) }
		near := got(l.Inject(sim.Cut(l.node("T1").Port(2)).After(100 * time.Microsecond)))
		got(l.Inject(sim.Cut(l.node("T2").Port(3))))
		l.Advance(time.Millisecond)
		if l.near("the rate by a spine", onWire(l.rates(time.Millisecond))[0], 40, 0.03); hops() != 6 {
			l.t.Errorf("the way round has %d links, want 6", hops())
		}
		if near.Stop(); hops() != 4 {
			l.t.Errorf("the way has %d links again, want 4", hops())
		}
	})
}

// Routes are mended where a link changes, and must come out as if they were worked out afresh.
func TestMendedRoutesAreThoseOfAFreshFabric(t *testing.T) {
	config := specified("roce-fattree:4", sim.RoCE{})
	links, random := slices.Collect(config.Topology.Links()), rand.New(rand.NewPCG(1, 0))
	mended, cuts := got(sim.New(config)), map[*topo.Port]*sim.Injection{}
	defer mended.Close()
	for step := range 60 {
		if port := links[random.IntN(len(links))].A; cuts[port] == nil {
			cuts[port] = got(mended.Inject(sim.Cut(port)))
		} else {
			cuts[port].Stop()
			delete(cuts, port)
		}
		fresh := got(sim.New(config))
		for port := range cuts {
			got(fresh.Inject(sim.Cut(port)))
		}
		for pair := range 16 * 16 {
			route := func(f *sim.Fabric) []*topo.Port { return f.Route(f.Host(pair/16), f.Host(pair%16), uint32(1+step)) }
			if !slices.Equal(route(mended), route(fresh)) {
				t.Fatalf("after %d changes a route is %v, want %v", step+1, route(mended), route(fresh))
			}
		}
		check(t, fresh.Close())
	}
}

func TestOneSeedGivesOneCongestion(t *testing.T) {
	config := specified("roce-fattree:4", sim.RoCE{Buffer: 256 << 10})
	run := func(seed uint64) (c sim.Congestion) {
		config.Seed = seed
		underLoad(t, config, func(l *loaded) {
			l.incast(15)
			l.Advance(500 * time.Microsecond)
			c = l.Congestion()
		})
		return c
	}
	if first := run(1); first.Marks == 0 || first.Pauses == 0 || !reflect.DeepEqual(first, run(1)) || reflect.DeepEqual(first, run(2)) {
		t.Errorf("seed 1 gives %d marks and %d pauses, and not again, or seed 2 does too", first.Marks, first.Pauses)
	}
}

func TestSettingsThatCannotWorkAreRefused(t *testing.T) {
	for want, roce := range map[string]sim.RoCE{
		"a buffer of 1048576 bytes is too small for switch0: PFC's headroom takes 4194304 (2 ports of up to 2097152 bytes)": {Buffer: 1 << 20, Headroom: 2 << 20},
		"a buffer of 65536 bytes is too small for switch0: PFC's headroom takes":                                            {Buffer: 64 << 10, Delay: 5 * time.Microsecond},
		"a buffer of 4096 bytes is too small for switch0: two frames take":                                                  {Buffer: 4096, NoPFC: true},
		"start at 9000 bytes, above the 8000":                                                                               {MarkFrom: 9000, MarkAll: 8000},
		"start at 200000 bytes, and no queue of switch0 can hold more than 100000":                                          {MarkFrom: 200e3, Buffer: 100e3, NoPFC: true},

		"the buffer is -1;":                    {Buffer: -1},
		"the probability of a mark is NaN;":    {MarkProbability: math.NaN()},
		"a lossy priority is 8;":               {Lossy: []int{8}},
		"a DSCP is 64;":                        {PriorityOf: map[int]int{64: 0}},
		"the priority of DSCP 26 is 8;":        {PriorityOf: map[int]int{26: 8}},
		"the weight of priority 2 is 101;":     {Weights: [8]int{2: 101}},
		"DCQCN's timer is 1ns; it must be fro": {DCQCN: sim.DCQCN{Timer: 1}},
	} {
		_, err := sim.New(specified("roce:2", roce))
		if !errors.Is(err, sim.ErrRoCESettings) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestPauseFaultsNeedPFC(t *testing.T) {
	refused := func(f *sim.Fabric, fault sim.Fault, want string) {
		t.Helper()
		if _, err := f.Inject(fault); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	for _, c := range []struct{ spec, storm, off string }{{"pair", "no pause frames", "not an Ethernet switch"}, {"roce:2", "PFC is off", "PFC is off"}} {
		f := got(sim.New(specified(c.spec, sim.RoCE{NoPFC: true})))
		refused(f, sim.PauseStorm(f.Host(0)), c.storm)
		refused(f, sim.PFCOff(slices.Collect(f.Topology().OfType(ib.Switch))[0]), c.off)
		refused(f, sim.PFCOff(f.Host(0).Node()), "not an Ethernet switch")
		check(t, f.Close())
	}
}
