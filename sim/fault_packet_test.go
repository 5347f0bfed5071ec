package sim_test

import (
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/sim/packet"
	"github.com/doorbell-rdma/doorbell/sim/simtest"
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

var everyPacket sim.Packets

func TestAFaultStrikesWhatItChooses(t *testing.T) {
	const firstQP, peersQP = 0x100, 0x800100
	all, none := []int{1, 2, 3, 4, 5}, []int(nil)
	dropping := func(which sim.Packets) func(bench) sim.Fault { return func(bench) sim.Fault { return sim.Drop(which) } }
	just := func(fault sim.Fault) func(bench) sim.Fault { return func(bench) sim.Fault { return fault } }
	for name, c := range map[string]struct {
		fault func(bench) sim.Fault
		want  []int
		hits  int
	}{
		"all":           {dropping(everyPacket), none, 5},
		"rate 0":        {just(sim.Drop(everyPacket).Rate(0)), all, 0},
		"count":         {just(sim.Drop(everyPacket).Skip(1).Count(2)), []int{1, 4, 5}, 2},
		"nth":           {just(sim.Corrupt(everyPacket).Nth(4)), []int{1, 2, 3, 5}, 1},
		"duplicate":     {just(sim.Duplicate(everyPacket).Nth(5)), []int{1, 2, 3, 4, 5, 5}, 1},
		"delay":         {just(sim.Delay(everyPacket, time.Millisecond).Nth(2)), all, 1},
		"reorder":       {just(sim.Reorder(everyPacket, time.Millisecond).Nth(2)), []int{1, 3, 4, 5, 2}, 1},
		"too late":      {just(sim.Drop(everyPacket).After(time.Millisecond)), all, 0},
		"over":          {just(sim.Drop(everyPacket).For(time.Nanosecond)), all, 0},
		"size":          {dropping(sim.Packets{MinSize: 2, MaxSize: 3}), []int{1, 4, 5}, 2},
		"opcode":        {dropping(sim.Packets{Opcodes: []packet.Opcode{packet.UD | packet.SendOnly}}), none, 5},
		"other opcode":  {dropping(sim.Packets{Opcodes: []packet.Opcode{packet.RC | packet.SendOnly}}), all, 0},
		"QPs":           {dropping(sim.Packets{SrcQP: firstQP, DestQP: peersQP, Traffic: sim.DataTraffic}), none, 5},
		"other source":  {dropping(sim.Packets{SrcQP: firstQP + 1}), all, 0},
		"other target":  {dropping(sim.Packets{DestQP: peersQP + 1}), all, 0},
		"management":    {dropping(sim.Packets{Traffic: sim.ManagementTraffic}), all, 0},
		"match":         {dropping(sim.Packets{MaxSize: 4, Match: func(c sim.Crossing) bool { return c.To.Node.Type == ib.Switch }}), []int{5}, 4},
		"no match":      {dropping(sim.Packets{Match: func(sim.Crossing) bool { return false }}), all, 0},
		"from":          {func(f bench) sim.Fault { return sim.Drop(sim.Packets{From: f.port(1).Peer}) }, none, 5},
		"from the peer": {func(f bench) sim.Fault { return sim.Drop(sim.Packets{From: f.port(1)}) }, all, 0},
		"to":            {func(f bench) sim.Fault { return sim.Drop(sim.Packets{To: f.port(1)}) }, none, 5},
		"to the sender": {func(f bench) sim.Fault { return sim.Drop(sim.Packets{To: f.port(0)}) }, all, 0},
		"link, in":      {func(f bench) sim.Fault { return sim.Drop(sim.Packets{Link: f.port(1)}) }, none, 5},
		"link, out":     {func(f bench) sim.Fault { return sim.Drop(sim.Packets{Link: f.port(0)}) }, none, 5},
	} {
		t.Run(name, func(t *testing.T) {
			onBothLayers(t, func(t *testing.T, f bench) {
				fault := f.inject(c.fault(f))
				if sizes := arrivals(t, f.Fabric, 5); !slices.Equal(sizes, c.want) || fault.Hits() != c.hits {
					t.Errorf("%v arrived after %d hits, want %v after %d", sizes, fault.Hits(), c.want, c.hits)
				}
			})
		})
	}
}

func TestARateIsEndToEndAndSeeded(t *testing.T) {
	survivors := func(seed uint64) (sizes []int) {
		synctest.Test(t, func(t *testing.T) {
			f := simtest.NewWith(t, sim.Config{Topology: got(topo.FatTree(4)), Seed: seed})
			simtest.Inject(t, f, sim.Drop(everyPacket).Rate(0.25))
			sizes = arrivals(t, f, 400)
		})
		return sizes
	}
	first := survivors(1)
	if n := len(first); n < 270 || n > 330 {
		t.Errorf("%d of 400 crossed six links, want about 300", n)
	}
	if !slices.Equal(first, survivors(1)) || slices.Equal(first, survivors(2)) {
		t.Error("the losses do not follow the seed")
	}
}

func TestADirectedSMPMeetsAFaultOnce(t *testing.T) {
	onBench(t, "fattree:4", func(t *testing.T, f bench) {
		fault := f.inject(sim.Delay(everyPacket, time.Microsecond))
		check(t, managementPort(t, f.Host(0)).Get(t.Context(), directedTo(1, 3, 3), new(mad.NodeInfo), 0))
		if fault.Hits() != 2 {
			t.Errorf("a request and its answer were struck %d times", fault.Hits())
		}
	})
}

func TestFaultsAddUpAndStop(t *testing.T) {
	onBench(t, "pair", func(t *testing.T, f bench) {
		small, second := f.inject(sim.Drop(sim.Packets{MaxSize: 1})), f.inject(sim.Drop(everyPacket).Nth(2))
		never := f.inject(sim.Drop(everyPacket).After(time.Nanosecond))
		never.Stop()
		if sizes := arrivals(t, f.Fabric, 3); !slices.Equal(sizes, []int{3}) {
			t.Errorf("%v arrived", sizes)
		}
		for range 2 {
			small.Stop()
			second.Stop()
		}
		if sizes := arrivals(t, f.Fabric, 3); len(sizes) != 3 {
			t.Errorf("%v arrived after the faults were stopped", sizes)
		}
	})
}

func TestRCRepairsEachPacketFault(t *testing.T) {
	last := sim.Packets{Opcodes: []packet.Opcode{packet.SendLast}}
	for name, c := range map[string]struct {
		fault   sim.Fault
		host    int
		counter string
	}{
		"gap":       {sim.Drop(everyPacket).Nth(2), 0, "packet_seq_err"},
		"tail":      {sim.Drop(last).Count(1), 0, "local_ack_timeout_err"},
		"ACK":       {sim.Drop(sim.Packets{Opcodes: []packet.Opcode{packet.Acknowledge}}).For(time.Millisecond), 1, "duplicate_request"},
		"corrupt":   {sim.Corrupt(everyPacket).Nth(2), 1, "out_of_sequence"},
		"duplicate": {sim.Duplicate(last), 1, "duplicate_request"},
		"reorder":   {sim.Reorder(everyPacket, time.Millisecond).Nth(2), 1, "out_of_sequence"},
		"delay":     {sim.Delay(last, 100*time.Millisecond).Count(1), 0, "local_ack_timeout_err"},
	} {
		t.Run(name, func(t *testing.T) {
			onBothLayers(t, func(t *testing.T, f bench) {
				a, b := f.rc(0, 1)
				f.inject(c.fault)
				check(t, sendOver(a, b, 16<<10, uverbs.Success))
				if time.Sleep(time.Millisecond); f.count(c.host, "hw_counters/"+c.counter) == 0 {
					t.Errorf("%s did not move", c.counter)
				}
			})
		})
	}
}

func TestCorruptionFailsTheCRCAtTheNextPort(t *testing.T) {
	onBothLayers(t, func(t *testing.T, f bench) {
		a, b := f.rc(0, 1)
		fault := f.inject(sim.Corrupt(sim.Packets{To: f.port(1)}))
		if sendOver(a, b, 100, uverbs.RetryExceeded) == nil || fault.Hits() != 8 {
			t.Errorf("%d tries were struck, want the first and 7 more", fault.Hits())
		}
		for _, name := range []string{"counters/port_rcv_errors", "counters/symbol_error"} {
			if near, far := f.count(0, name), f.count(1, name); near != 0 || far != 8 {
				t.Errorf("%s is %d at the sender and %d at the receiver", name, near, far)
			}
		}
		if slices.ContainsFunc(b.buf, func(b byte) bool { return b != 0 }) {
			t.Error("a damaged packet reached memory")
		}
	})
}

func TestADelayTakesItsTime(t *testing.T) {
	inBothTimes(t, func(t *testing.T) {
		const delay = 5 * time.Millisecond
		f := bench{simtest.New(t), t}
		a, b := f.rc(0, 1)
		f.inject(sim.Delay(everyPacket, delay))
		start := time.Now()
		if check(t, sendOver(a, b, 8, uverbs.Success)); time.Since(start) < 2*delay {
			t.Errorf("there and back took %v", time.Since(start))
		}
	})
}

func TestSenselessFaultsAreRefused(t *testing.T) {
	f, other := bench{simtest.New(t), t}, bench{simtest.New(t), t}
	node, drop := f.Host(0).Node(), sim.Drop(everyPacket)
	for want, fault := range map[string]sim.Fault{
		"the fault is empty":        {},
		"drop: a rate is from 0":    drop.Rate(1.5).Skip(-1),
		"cannot skip -1":            drop.Skip(-1),
		"cannot strike -1":          drop.Count(-1),
		"can begin after 0s":        drop.After(-1),
		"its duration must be":      drop.For(0),
		"takes no rate":             sim.Cut(f.port(0)).Count(1),
		"the port is nil":           sim.Cut(nil),
		"not in this fabric":        sim.Cut(other.port(0)),
		"both directions":           sim.Drop(sim.Packets{Link: f.port(0), To: f.port(0)}),
		"no traffic class 3":        sim.Drop(sim.Packets{Traffic: 3}),
		"has 24 bits":               sim.Drop(sim.Packets{SrcQP: 1 << 24}),
		"at most 4096 bytes":        sim.Drop(sim.Packets{MinSize: 8192}),
		"give a width or a speed":   sim.Slow(f.port(0), 0, 0),
		"is not a speed":            sim.Slow(f.port(0), 0, 3),
		"the node is nil":           sim.Kill(nil),
		"the host is nil":           sim.RemoveDevice(nil),
		"belongs to another fabric": sim.FailCalls(other.Host(0), syscall.EIO),
		"errno 0":                   sim.FailCalls(f.Host(0), 0),
		"status 0":                  sim.RefuseMADs(node, sim.MADs{}, 0),
		"needs its class":           sim.IgnoreMADs(node, sim.MADs{Attribute: mad.AttrPortInfo}),
	} {
		if _, err := f.Inject(fault); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	cut := f.inject(sim.Cut(f.port(0)))
	check(t, f.Close())
	cut.Stop()
	if _, err := f.Inject(drop); err == nil {
		t.Error("a closed fabric took a fault")
	}
}
