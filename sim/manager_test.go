package sim_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/sim/packet"
	"github.com/doorbell-rdma/doorbell/sim/simtest"
	"github.com/doorbell-rdma/doorbell/umad"
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/umad/sa"
	"github.com/doorbell-rdma/doorbell/umad/smconf"
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

func managementPort(t *testing.T, h *sim.Host) *umad.Port {
	port := got(umad.Open(h, umad.Config{}))
	t.Cleanup(func() { port.Close() })
	return port
}

// writeBetween writes to another host, and checks how that ends.
func writeBetween(t *testing.T, from, to *sim.Host, qp uverbs.QPConfig, path uverbs.ConnectConfig, want uverbs.Status) (target *peer) {
	t.Helper()
	a, b := newPeer(t, from, qp, 8), newPeer(t, to, qp, 8)
	connect(t, a.qp, b.qp, path)
	check(t, a.qp.Write(1, 0, b.mr.Remote(), a.mr.Slice(0, 8)))
	a.next(want)
	return b
}

func TestPartitionsDecideWhoTalks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := got(topo.Star(4))
		f := simtest.NewWith(t, sim.Config{Topology: g, SubnetManager: sim.SubnetManager{Partitions: []sim.Partition{
			{Key: 1, Full: []string{"host0", "host1"}, Limited: []string{"HOST1", g.Nodes[2].Port(1).GUID.String()}},
			{Key: ib.DefaultPKey},
		}}})
		for i, want := range [][]ib.PKey{{0x7fff, 0x8001}, {0x7fff, 0x8001}, {0x7fff, 0x0001}, {0x7fff, 0}} {
			if keys := got(newPeer(t, f.Host(i), uverbs.QPConfig{}, 8).dev.PKeys(1)); !slices.Equal(keys[:2], want) {
				t.Errorf("host%d has the keys %v, want %v", i, keys[:2], want)
			}
		}
		writeBetween(t, f.Host(0), f.Host(1), uverbs.QPConfig{}, uverbs.ConnectConfig{}, uverbs.Success)
		writeBetween(t, f.Host(0), f.Host(2), uverbs.QPConfig{PKey: 1}, uverbs.ConnectConfig{}, uverbs.Success)
		writeBetween(t, f.Host(2), f.Host(0), uverbs.QPConfig{PKey: 1}, uverbs.ConnectConfig{}, uverbs.Success)
		b := writeBetween(t, f.Host(0), f.Host(1), uverbs.QPConfig{PKey: 0x7fff}, uverbs.ConnectConfig{}, uverbs.RetryExceeded)
		if n := got(b.dev.Port(1)).PKeyViolations; n != 8 {
			t.Errorf("8 packets between limited members made %d violations", n)
		}
		blames(t, f, sim.CausePKey, "host1", "both ends are limited members", "0x7fff")

		client := &sa.Client{Port: managementPort(t, f.Host(0))}
		lid := func(i int) ib.LID { return got(managementPort(t, f.Host(i)).Status()).LID }
		if path := got(client.Path(t.Context(), mad.PathRecord{DLID: lid(2)})); path.PKey != 0x8001 {
			t.Errorf("the path to host2 has P_Key %v", path.PKey)
		}
		if _, err := client.Path(t.Context(), mad.PathRecord{DLID: lid(3)}); !errors.Is(err, mad.StatusNoRecords) {
			t.Errorf("the path to host3: %v", err)
		}
	})
}

func TestBadManagerSettingsAreRefused(t *testing.T) {
	var many []sim.Partition
	for key := range ib.PKey(128) {
		many = append(many, sim.Partition{Key: key + 1, Limited: []string{"ALL"}})
	}
	for want, manager := range map[string]sim.SubnetManager{
		"LMC 8":          {Settings: smconf.Config{LMC: 8}},
		"MaxOpVLs 8":     {Settings: smconf.Config{MaxOpVLs: 8}},
		"maps to VL 16":  {Settings: smconf.Config{CA: smconf.Options{SLToVL: []ib.VL{16}}}},
		`"nobody"`:       {Node: "nobody"},
		`"stranger"`:     {Partitions: []sim.Partition{{Key: 1, Full: []string{"stranger"}}}},
		"cannot be zero": {Partitions: []sim.Partition{{Key: 0x8000}}},
		"given twice":    {Partitions: []sim.Partition{{Key: 1}, {Key: 0x8001}}},
		"129 partitions": {Partitions: many},
	} {
		if _, err := sim.New(sim.Config{SubnetManager: manager}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%v, want %q", err, want)
		}
	}
}

func TestManagerCanStartLateAndStop(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := simtest.NewWith(t, sim.Config{Topology: got(topo.FatTree(4)), SubnetManager: sim.SubnetManager{Off: true}})
		first, last := f.Host(0), f.Host(15)
		port := managementPort(t, first)
		if _, err := port.Active(); !errors.Is(err, umad.ErrNoSubnetManager) {
			t.Errorf("with none running: %v", err)
		}
		if found := blames(t, f, sim.CauseNoSubnetManager, "INIT", "no subnet manager"); found.Outcome != sim.Stuck {
			t.Errorf("the port is %v", found.Outcome)
		}
		var phases []string
		check(t, f.SetSubnetManager(sim.SubnetManager{Node: last.Name(), Progress: func(phase string, done, total int) {
			if done == total {
				phases = append(phases, fmt.Sprint(phase, " ", total))
			}
		}}))
		if want := []string{"routing 20", "programming tables 36", "arming links 36", "activating links 36"}; !slices.Equal(phases, want) {
			t.Errorf("phases %q, want %q", phases, want)
		}
		nothingIsWrong(t, f)
		before := got(port.Active())
		if home := got(managementPort(t, last).Active()); before.SMLID != home.LID {
			t.Errorf("the manager is at LID %d, and its node at %d", before.SMLID, home.LID)
		}

		check(t, f.SetSubnetManager(sim.SubnetManager{Off: true}))
		writeBetween(t, first, last, uverbs.QPConfig{}, uverbs.ConnectConfig{}, uverbs.Success)
		if _, err := sa.Table(t.Context(), &sa.Client{Port: port}, mad.NodeRecord{}); err == nil {
			t.Error("the SA outlives its manager")
		}
		check(t, f.SetSubnetManager(sim.SubnetManager{}))
		if nodes := got(sa.Table(t.Context(), &sa.Client{Port: port}, mad.NodeRecord{})); len(nodes) != 36 || got(port.Active()).LID != before.LID {
			t.Errorf("a new manager knows %d nodes, or changed a LID", len(nodes))
		}
	})
}

func TestEachHopMapsTheSL(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := simtest.NewWith(t, sim.Config{SubnetManager: sim.SubnetManager{Settings: smconf.Config{
			QoS: true, CA: smconf.Options{SLToVL: []ib.VL{0, 0, 1, 1}}, SwitchExternal: smconf.Options{SLToVL: []ib.VL{0, 0, 5, 15}},
		}}})
		var hops []string
		stop := f.Tap(func(c sim.Crossing) {
			lrh := c.Decode().Layer(packet.LayerTypeLRH).(*packet.LRH)
			hops = append(hops, fmt.Sprintf("SL%d VL%d", lrh.SL, lrh.VL))
		})
		writeBetween(t, f.Host(0), f.Host(1), uverbs.QPConfig{}, uverbs.ConnectConfig{SL: 2}, uverbs.Success)
		if stop(); !slices.Equal(hops, []string{"SL2 VL1", "SL2 VL5", "SL2 VL1", "SL2 VL5"}) {
			t.Errorf("a write and its ACK crossed links as %q", hops)
		}

		writeBetween(t, f.Host(0), f.Host(1), uverbs.QPConfig{}, uverbs.ConnectConfig{SL: 3}, uverbs.RetryExceeded)
		blames(t, f, sim.CauseSLToVL, `"switch0" port 2`, "maps SL 3 to VL15")
		counters := mad.PortCounters{PortSelect: 2}
		port := managementPort(t, f.Host(0))
		if check(t, port.Get(t.Context(), umad.Target{LID: got(port.Status()).SMLID}, &counters, 0)); counters.PortXmitDiscards != 8 {
			t.Errorf("the switch discarded %d packets on VL15, want 8", counters.PortXmitDiscards)
		}
	})
}

// Min-hop routes round a ring wait for each other's credits.
func TestCreditLoopEndsInAnError(t *testing.T) {
	const size = 5
	var ring topo.Graph
	for i := range ib.GUID(size) {
		ring.AddNode(ib.CA, 0x100+2*i, fmt.Sprint("host", uint64(i)), 1)
	}
	for i := range size {
		check(t, topo.Connect(ring.AddNode(ib.Switch, 0x200+ib.GUID(i), "", 3).Port(1), ring.Nodes[i].Port(1), ib.Width4x, ib.EDR))
	}
	for i := range size {
		check(t, topo.Connect(ring.Nodes[size+i].Port(2), ring.Nodes[size+(i+1)%size].Port(3), ib.Width4x, ib.EDR))
	}
	synctest.Test(t, func(t *testing.T) {
		f := simtest.NewWith(t, sim.Config{Topology: &ring})
		var senders, targets []*peer
		for i := range size {
			a, b := newPeer(t, f.Host(i), uverbs.QPConfig{}, 1<<20), newPeer(t, f.Host((i+2)%size), uverbs.QPConfig{}, 1<<20)
			connect(t, a.qp, b.qp, uverbs.ConnectConfig{Timeout: 2 * time.Second, Retries: new(0)})
			senders, targets = append(senders, a), append(targets, b)
		}
		for i, a := range senders {
			check(t, a.qp.Write(1, 0, targets[i].mr.Remote(), a.mr.Slice(0, 1<<20)))
		}
		time.Sleep(time.Millisecond)
		blames(t, f, sim.CauseNoCredit, "is waiting", "credit loop")
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		failed := 0
		for _, a := range senders {
			var out [1]uverbs.Completion
			if got(a.cq.Wait(ctx, out[:])); out[0].Status == uverbs.RetryExceeded {
				failed++
			}
		}
		blames(t, f, sim.CauseNoCredit, "retry counter exceeded", "head-of-queue lifetime")
		var discards, waits uint64
		for i := range size {
			port := managementPort(t, f.Host(i))
			var hub mad.PortInfo
			check(t, port.Get(ctx, umad.Target{Route: mad.Route{1}}, &hub, 0))
			counters := mad.PortCounters{PortSelect: 2}
			check(t, port.Get(ctx, umad.Target{LID: hub.LID}, &counters, 0))
			discards, waits = discards+uint64(counters.PortXmitDiscards), waits+uint64(counters.PortXmitWait)
		}
		if failed == 0 || discards == 0 || waits == 0 {
			t.Errorf("%d writes failed, after %d discards and %d ticks of waiting", failed, discards, waits)
		}
	})
}

func ExampleSubnetManager() {
	fabric, err := sim.New(sim.Config{SubnetManager: sim.SubnetManager{
		Settings:   smconf.Config{LMC: 1},
		Partitions: []sim.Partition{{Key: 0x10, Full: []string{"host0"}, Limited: []string{"host1"}}},
	}})
	if err != nil {
		panic(err)
	}
	defer fabric.Close()
	for _, host := range fabric.Hosts() {
		dev := got(uverbs.Open(host, ""))
		port := got(dev.Port(1))
		fmt.Println(host.Name(), port.State, "LID", port.LID, got(dev.PKeys(1))[:2])
		dev.Close()
	}
	// Output:
	// host0 Active LID 2 [0xffff 0x8010]
	// host1 Active LID 4 [0xffff 0x0010]
}
