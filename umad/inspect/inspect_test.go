package inspect_test

import (
	"context"
	"fmt"
	"slices"
	"testing"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/sim/simtest"
	"github.com/doorbell-rdma/doorbell/umad"
	"github.com/doorbell-rdma/doorbell/umad/inspect"
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/umad/smconf"
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func open(t *testing.T, config sim.Config) *umad.Port {
	port := must(umad.Open(simtest.NewWith(t, config).Host(0), umad.Config{}))
	t.Cleanup(func() { port.Close() })
	return port
}

var firstSwitch = umad.Target{Route: mad.Route{1}}

func Example() {
	fabric, _ := sim.New(sim.Config{})
	defer fabric.Close()
	port, err := umad.Open(fabric.Host(0), umad.Config{})
	if err != nil {
		panic(err)
	}
	defer port.Close()

	hops, err := inspect.Trace(context.Background(), port, umad.Target{LID: 2}, 3, nil)
	for _, hop := range hops {
		fmt.Println(hop.From, "to", hop.To, "at", hop.Rate().Gbps(), "Gb/s")
	}
	fmt.Println(err)
	// Output:
	// "host0" (LID 2) port 1 to "switch0" (LID 1) port 1 at 100 Gb/s
	// "switch0" (LID 1) port 2 to "host1" (LID 3) port 1 at 100 Gb/s
	// <nil>
}

func TestLinkRateIsTheSameFromBothEnds(t *testing.T) {
	x4 := func(speed ib.Speed) inspect.Rate { return inspect.Rate{Width: ib.Width4x, Speed: speed} }
	for _, tc := range [][3]inspect.Rate{
		{x4(ib.QDR), x4(ib.FDR10), x4(ib.FDR10)},
		{x4(ib.QDR), x4(ib.EDR), x4(ib.QDR)},
		{x4(ib.DDR), x4(ib.FDR10), x4(ib.DDR)},
		{{}, x4(ib.XDR), x4(ib.XDR)},
		{{Width: ib.Width2x, Speed: ib.HDR}, x4(ib.HDR), {Width: ib.Width2x, Speed: ib.HDR}},
	} {
		if one, other := inspect.LinkRate(tc[0], tc[1]), inspect.LinkRate(tc[1], tc[0]); one != tc[2] || other != tc[2] {
			t.Errorf("%v and %v give %v, and %v the other way; want %v", tc[0], tc[1], one, other, tc[2])
		}
	}
}

func TestForwardingSpansBlocks(t *testing.T) {
	port := open(t, sim.Config{Topology: must(topo.Star(70))})
	table := must(must(inspect.ReadNode(t.Context(), port, firstSwitch)).ReadForwarding(t.Context()))
	graph, _, err := topo.Discover(t.Context(), port, topo.DiscoverConfig{})
	if err != nil || len(table) != 72 || table[0] != mad.NoPort {
		t.Fatalf("the table is %v, %v", table, err)
	}
	for p := range graph.Nodes[1].Linked() {
		if table[p.Peer.LID] != p.Number {
			t.Errorf("LID %d goes to port %d, and its cable is in port %d", p.Peer.LID, table[p.Peer.LID], p.Number)
		}
	}
}

func TestPKeys(t *testing.T) {
	port := open(t, sim.Config{})
	second := mad.PKeyTable{PKeys: [32]ib.PKey{3: 0x8042}}
	if err := port.Set(t.Context(), umad.Target{}, &second, mad.PKeyModifier(0, 1)); err != nil {
		t.Fatal(err)
	}
	read := func(at umad.Target, number ib.Port) []ib.PKey {
		return must(must(must(inspect.ReadNode(t.Context(), port, at)).ReadPorts(t.Context(), number))[0].ReadPKeys(t.Context()))
	}
	if keys := read(umad.Target{}, 1); len(keys) != 128 || keys[0] != ib.DefaultPKey || keys[35] != 0x8042 {
		t.Errorf("the adapter has %v", keys)
	}
	if keys := read(firstSwitch, 0); len(keys) != 8 || keys[0] != ib.DefaultPKey {
		t.Errorf("the switch has %v", keys)
	}
}

func TestQoS(t *testing.T) {
	low := []mad.VLArbEntry{{VL: 0, Weight: 8}, {VL: 1, Weight: 0}}
	port := open(t, sim.Config{SubnetManager: sim.SubnetManager{Settings: smconf.Config{
		QoS: true, MaxOpVLs: 3, All: smconf.Options{SLToVL: []ib.VL{0, 1, 2, 15}, High: []mad.VLArbEntry{{VL: 2, Weight: 1}}, Low: low},
	}}})
	out := must(must(inspect.ReadNode(t.Context(), port, firstSwitch)).ReadPorts(t.Context(), 2))[0]
	q := must(out.ReadQoS(t.Context()))
	if len(q.SLtoVL) != int(out.Node.Info.NumPorts)+1 || len(q.Low) != 8 || !slices.Equal(q.Low[:2], low) || q.SLtoVL[1].VLs[3] != 15 {
		t.Errorf("got %+v", q)
	}
	for vl, want := range map[ib.VL]inspect.Obstacle{0: inspect.NoObstacle, 1: inspect.NoWeight, 2: inspect.NoObstacle, 4: inspect.NotOperational, 15: inspect.Dropped} {
		if got := q.Obstacle(vl); got != want {
			t.Errorf("VL%d %q, want %q", vl, got, want)
		}
	}
}

func TestAPortThatCannotBeReadCostsOnlyItself(t *testing.T) {
	meter := inspect.Meter{Port: open(t, sim.Config{})}
	places := []inspect.Place{{LID: 1, Port: 99}, {}, {LID: 1, Port: 1}}
	before := must(meter.Read(t.Context(), places))
	if before[0].Err == nil || before[1].Err == nil || before[2].Err != nil {
		t.Fatalf("the errors are %v, %v and %v", before[0].Err, before[1].Err, before[2].Err)
	}
	// The only traffic is the two requests of a reading.
	moved := must(meter.Read(t.Context(), places[2:]))[0].Since(before[2])
	if moved.Values[inspect.RcvPackets].N != 2 || moved.Values[inspect.QP1Dropped].Kept {
		t.Errorf("got %+v", moved.Values)
	}
}
