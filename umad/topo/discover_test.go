package topo_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/umad"
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

func load(t testing.TB, source string) *topo.Graph {
	t.Helper()
	g, _, err := topo.Load(source)
	if err != nil {
		t.Fatal(err)
	}
	return g
}

func parse(t *testing.T, text string) *topo.Graph {
	t.Helper()
	g, warnings, err := topo.Read(strings.NewReader(text), "printed")
	if err != nil || warnings != nil {
		t.Fatal(warnings, err)
	}
	return g
}

// shape lists all of a graph but its order and what a subnet manager decides.
func shape(g *topo.Graph) (lines []string) {
	for _, n := range g.Nodes {
		lines = append(lines, fmt.Sprintf("%v %v %v, system %v, %d ports, chip %x:%x, enhanced %v",
			n.GUID, n.Type, n, n.SystemGUID, n.NumPorts(), n.VendorID, n.DeviceID, n.EnhancedPort0))
		for p := range n.Linked() {
			lines = append(lines, fmt.Sprint(n.GUID, " port ", p.Number, " ", p.GUID, " to ", p.Peer.Node.GUID, " ", p.Peer.Number, " ", p.Width, p.Speed))
		}
	}
	slices.Sort(lines)
	return lines
}

func firstPort(t testing.TB, g *topo.Graph) *umad.Port {
	t.Helper()
	fabric, err := sim.New(sim.Config{Topology: g})
	if err != nil {
		t.Fatal(err)
	}
	port, err := umad.Open(fabric.Host(0), umad.Config{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { port.Close(); fabric.Close() })
	return port
}

func checkRoundTrip(t *testing.T, g *topo.Graph) {
	t.Helper()
	found, warnings, err := topo.Discover(t.Context(), firstPort(t, g), topo.DiscoverConfig{})
	if err != nil || warnings != nil {
		t.Fatal(warnings, err)
	}
	var printed strings.Builder
	if err := found.WriteRecords(&printed); err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(shape(g), shape(parse(t, printed.String()))); diff != "" {
		t.Errorf("loading, discovering, printing and loading changes the graph:\n%.3000s", diff)
	}
}

func TestDiscoveryRoundTrips(t *testing.T) {
	for _, source := range []string{"pair", "star:254", "fattree:6", "testdata/reference.topo", "testdata/untidy.topo"} {
		t.Run(source, func(t *testing.T) { checkRoundTrip(t, load(t, source)) })
	}
	t.Run("back to back", func(t *testing.T) {
		checkRoundTrip(t, parse(t, "Hca 2 \"a\"\n[2] \"b\"[1]\nHca 1 \"b\"\n[1] \"a\"[2]"))
	})
	t.Run("every rate", func(t *testing.T) {
		g, widths := load(t, "star:9"), []ib.Width{ib.Width1x, ib.Width2x, ib.Width4x, ib.Width8x, ib.Width12x}
		for i, l := range slices.Collect(g.Links()) {
			l.A.Width, l.A.Speed = widths[i%len(widths)], ib.SDR<<i
			l.B.Width, l.B.Speed = l.A.Width, l.A.Speed
		}
		checkRoundTrip(t, g)
	})
}

func TestDiscoveryIgnoresItsWindow(t *testing.T) {
	port := firstPort(t, load(t, "fattree:4"))
	var printed [2]strings.Builder
	for i, window := range []int{1, 64} {
		g, _, err := topo.Discover(t.Context(), port, topo.DiscoverConfig{Window: window})
		if err != nil || g.WriteJSON(&printed[i]) != nil {
			t.Fatal(err)
		}
	}
	if diff := cmp.Diff(printed[0].String(), printed[1].String()); diff != "" {
		t.Error(diff)
	}
}

func TestDiscoveryStopsAtTheLongestRoute(t *testing.T) {
	var g topo.Graph
	last := g.AddNode(ib.CA, 0x100, "host", 1).Port(1)
	for i := range 65 {
		next := g.AddNode(ib.Switch, 0x1000+ib.GUID(i), fmt.Sprint("switch", i), 2)
		if err := topo.Connect(last, next.Port(1), ib.Width4x, ib.EDR); err != nil {
			t.Fatal(err)
		}
		last = next.Port(2)
	}
	found, warnings, err := topo.Discover(t.Context(), firstPort(t, &g), topo.DiscoverConfig{})
	if err != nil || found.Size().Switches != 63 || len(warnings) != 1 || !strings.Contains(warnings[0].Text, "more than 63 hops") {
		t.Errorf("got %v, %v", warnings, err)
	}
}

func TestDiscoveryCanBeCancelled(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	stopAtFive := func(nodes int) {
		if nodes == 5 {
			cancel()
		}
	}
	if _, _, err := topo.Discover(ctx, firstPort(t, load(t, "fattree:4")), topo.DiscoverConfig{Progress: stopAtFive}); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func BenchmarkDiscover(b *testing.B) {
	port := firstPort(b, load(b, "fattree:24"))
	for b.Loop() {
		if _, _, err := topo.Discover(b.Context(), port, topo.DiscoverConfig{}); err != nil {
			b.Fatal(err)
		}
	}
}
