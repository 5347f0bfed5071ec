package topo

import (
	"errors"
	"strings"
	"testing"

	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

func generate(t testing.TB, spec string) *Graph {
	t.Helper()
	g, err := Generate(spec)
	if err != nil {
		t.Fatal(err)
	}
	return g
}

func TestGeneratorSizes(t *testing.T) {
	for spec, want := range map[string]Size{
		"pair":          {Adapters: 2, Switches: 1, Links: 2},
		"Star: 254":     {Adapters: 254, Switches: 1, Links: 254},
		"roce:3":        {Adapters: 3, Switches: 1, Links: 3},
		"roce:1+ 2+250": {Adapters: 253, Switches: 3, Routers: 1, Links: 256},
		"fattree:2":     {Adapters: 2, Switches: 5, Links: 6},
		"fattree:24":    {Adapters: 3456, Switches: 720, Links: 3 * 3456},
	} {
		g := generate(t, spec)
		links := 0
		for l := range g.Links() {
			if l.A.Peer != l.B || l.B.Peer != l.A {
				t.Fatalf("%s: %v and %v do not point at each other", spec, l.A, l.B)
			}
			links++
		}
		if got := g.Size(); got != want || links != want.Links {
			t.Errorf("%s has %+v and yields %d links, want %+v", spec, got, links, want)
		}
	}
}

func TestBadSpecs(t *testing.T) {
	for spec, want := range map[string]string{
		"star": "needs a size", "star:x": "needs a size", "star:0": "1 to 254", "roce:255": "1 to 254",
		"roce:1+": "each subnet", "roce:0+1": "at least 1", "roce:200+54": "253 in all",
		"fattree:5": "even", "fattree:58": "LIDs", "fattree:9999999999": "LIDs",
	} {
		if _, err := Generate(spec); err == nil || !strings.Contains(err.Error(), want) || errors.Is(err, ErrNotSpec) {
			t.Errorf("Generate(%q) = %v, want an error with %q", spec, err, want)
		}
	}
	if _, err := Generate(`C:\fabric.topo`); !errors.Is(err, ErrNotSpec) {
		t.Errorf("a file name gives %v, want ErrNotSpec", err)
	}
}

func TestRoCEAddresses(t *testing.T) {
	p := generate(t, "roce:2").Nodes[1].Port(1)
	if p.Layer != ib.Ethernet || p.Peer.Layer != ib.Ethernet || p.Address.String() != "10.0.0.2/24" {
		t.Errorf("host1 is %v at %v, its switch %v", p.Layer, p.Address, p.Peer.Layer)
	}
}

func TestFind(t *testing.T) {
	var g Graph
	g.AddNode(ib.CA, 0x100, "alpha mlx5_0", 1)
	g.AddNode(ib.CA, 0x200, "alpha mlx5_1", 2)
	g.AddNode(ib.CA, 0x300, " beta HCA-1 ", 1)
	for name, want := range map[string]ib.GUID{
		"alpha mlx5_1": 0x200, "beta": 0x300, "BETA hca-1": 0x300, "0x100": 0x100, "202": 0x200, "H-0000000000000300": 0x300,
		"alpha": 0, "gamma": 0,
	} {
		if n, err := g.Find(name); (err != nil) != (want == 0) || err == nil && n.GUID != want {
			t.Errorf("Find(%q) = %v, %v; want %v", name, n, err, want)
		}
	}
}

func TestConnectRefusesBadEnds(t *testing.T) {
	hub := Pair().Nodes[2]
	for _, ends := range [][2]ib.Port{{0, 3}, {3, 1}, {3, 3}} {
		if Connect(hub.Port(ends[0]), hub.Port(ends[1]), ib.Width4x, ib.EDR) == nil {
			t.Errorf("ports %v were linked", ends)
		}
	}
}
