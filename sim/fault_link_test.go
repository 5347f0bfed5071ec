package sim_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/sim/simtest"
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

func TestACutLinkFailsItsQPsUntilItIsRestored(t *testing.T) {
	onBothLayers(t, func(t *testing.T, f bench) {
		a, b := f.rc(0, 1)
		cut, again := f.inject(sim.Cut(f.port(1))), f.inject(sim.Cut(f.port(1).Peer))
		b.hears(uverbs.EventPortError)
		_ = sendOver(a, b, 8, uverbs.RetryExceeded)
		cut.Stop()
		time.Sleep(sweepTime)
		f.stateIs(1, ib.PortDown)

		again.Stop()
		b.hears(uverbs.EventPortActive)
		time.Sleep(sweepTime)
		a, b = f.rc(0, 1)
		if check(t, sendOver(a, b, 8, uverbs.Success)); f.count(1, "counters/link_downed") != 1 {
			t.Errorf("link_downed is %d", f.count(1, "counters/link_downed"))
		}
	})
}

// pathOf returns the ports by which a message leaves.
func pathOf(f bench, a, b *peer) (path []*topo.Port) {
	defer f.Tap(func(c sim.Crossing) {
		if strings.Contains(c.Frame.String(), "RC SEND") {
			path = append(path, c.From)
		}
	})()
	check(f.t, sendOver(a, b, 8, uverbs.Success))
	return path
}

func TestATrapBringsRoutesAroundADeadLinkOrSwitch(t *testing.T) {
	for name, fault := range map[string]func(*topo.Port) sim.Fault{
		"link":   sim.Cut,
		"switch": func(p *topo.Port) sim.Fault { return sim.Kill(p.Node) },
	} {
		t.Run(name, func(t *testing.T) {
			onBench(t, "fattree:4", func(t *testing.T, f bench) {
				a, b := f.rc(0, 15)
				atCore, traps := pathOf(f, a, b)[3], 0
				f.Tap(func(c sim.Crossing) { traps += strings.Count(c.Frame.String(), "SubnTrap(") })
				f.inject(fault(atCore))
				check(t, sendOver(a, b, 8, uverbs.Success))
				if path := pathOf(f, a, b); traps == 0 || slices.Contains(path, atCore) {
					t.Errorf("after %d traps the path is %v", traps, path)
				}
				if n := f.count(0, "hw_counters/local_ack_timeout_err"); n != 1 {
					t.Errorf("%d timeouts, want one for the packet that was sent before the sweep", n)
				}
			})
		})
	}
}

func TestAFlappingLinkCountsAndRecovers(t *testing.T) {
	onBothLayers(t, func(t *testing.T, f bench) {
		a, b := f.rc(0, 1)
		flap := f.inject(sim.Flap(f.port(1), 3*time.Millisecond, sweepTime).Skip(1).Count(3))
		for range 100 {
			check(t, sendOver(a, b, 8, uverbs.Success))
			time.Sleep(time.Millisecond)
		}
		b.hears(slices.Repeat([]uverbs.EventType{uverbs.EventPortError, uverbs.EventPortActive}, 3)...)
		if downed := f.count(1, "counters/link_downed"); flap.Hits() != 3 || downed != 3 {
			t.Errorf("%d flaps, and link_downed is %d", flap.Hits(), downed)
		}
		f.inject(sim.Flap(f.port(1), time.Hour, time.Hour)).Stop()
		time.Sleep(sweepTime)
		f.stateIs(1, ib.PortActive)
	})
}

func TestAManagerStartsBesideALinkThatNeverRests(t *testing.T) {
	onBench(t, "fattree:8", func(t *testing.T, f bench) {
		defer f.inject(sim.Flap(f.port(1), 110*time.Microsecond, 110*time.Microsecond)).Stop()
		check(t, f.SetSubnetManager(sim.SubnetManager{}))
	})
}

func TestAFastFlapDoesNotKeepTheManagerFromAnotherLink(t *testing.T) {
	onBench(t, "fattree:4", func(t *testing.T, f bench) {
		a, b := f.rc(0, 15)
		atCore := pathOf(f, a, b)[3]
		defer f.inject(sim.Flap(f.port(4), 50*time.Microsecond, 50*time.Microsecond)).Stop()
		f.inject(sim.Cut(atCore))
		time.Sleep(sweepTime)
		check(t, sendOver(a, b, 8, uverbs.Success))
	})
}

func TestACutLosesWhatADelayHolds(t *testing.T) {
	onBothLayers(t, func(t *testing.T, f bench) {
		a, b := f.rc(0, 1)
		f.inject(sim.Delay(sim.Packets{Traffic: sim.DataTraffic}, time.Hour).Count(1))
		f.inject(sim.Cut(f.port(0)).After(time.Millisecond).For(time.Millisecond))
		check(t, sendOver(a, b, 8, uverbs.Success))
	})
}

func TestASlowLinkIsSlow(t *testing.T) {
	onBothLayers(t, func(t *testing.T, f bench) {
		const size, nanosecondsPerByte = 1 << 16, 4 // at the 2 Gb/s of data that 1x SDR carries
		a, b := f.rc(0, 1)
		timeOne := func() time.Duration {
			start := time.Now()
			check(t, sendOver(a, b, size, uverbs.Success))
			return time.Since(start)
		}
		rate, usual := f.portFile(1, "rate"), timeOne()
		narrow, slow := f.inject(sim.Slow(f.port(1), ib.Width1x, 0)), f.inject(sim.Slow(f.port(1).Peer, 0, ib.SDR))
		if took, now := timeOne(), f.portFile(1, "rate"); took < size*nanosecondsPerByte || now != "2.5 Gb/sec (1X SDR)" {
			t.Errorf("took %v at %s", took, now)
		}
		if narrow.Stop(); f.portFile(1, "rate") != "10 Gb/sec (4X SDR)" {
			t.Errorf("with one fault left the rate is %s", f.portFile(1, "rate"))
		}
		if slow.Stop(); f.portFile(1, "rate") != rate || timeOne() > usual+time.Microsecond {
			t.Errorf("the link did not return to %s", rate)
		}
	})
}

func TestJitterMovesPacketsButKeepsTheirOrder(t *testing.T) {
	took := map[time.Duration]bool{}
	simtest.Seeds(t, 4, sim.Config{}, func(t *testing.T, f *sim.Fabric) {
		if sizes := arrivals(t, f, 50); len(sizes) != 50 || !slices.IsSorted(sizes) {
			t.Errorf("%v arrived", sizes)
		}
		a, b := bench{f, t}.rc(0, 1)
		start := time.Now()
		check(t, sendOver(a, b, 8, uverbs.Success))
		took[time.Since(start)] = true
	})
	if len(took) != 4 {
		t.Errorf("four seeds took %v", took)
	}
	if _, err := sim.New(sim.Config{Jitter: time.Second}); err == nil {
		t.Error("a second of jitter was accepted")
	}
}
