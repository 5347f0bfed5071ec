package topo_test

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

func generate(t testing.TB, spec string) *topo.Graph {
	t.Helper()
	g, err := topo.Generate(spec)
	if err != nil {
		t.Fatal(err)
	}
	return g
}

func TestGeneratorSizes(t *testing.T) {
	for spec, want := range map[string]topo.Size{
		"pair":                                   {Adapters: 2, Switches: 1, Links: 2},
		"Star: 254":                              {Adapters: 254, Switches: 1, Links: 254},
		"roce:3":                                 {Adapters: 3, Switches: 1, Links: 3},
		"roce:1+ 2+250":                          {Adapters: 253, Switches: 3, Routers: 1, Links: 256},
		"roce-fattree:4":                         {Adapters: 16, Switches: 20, Links: 48},
		"RoCE-Rail:4x2, Oversubscription = 4:1,": {Adapters: 8, Switches: 3, Links: 10},
		"fattree:12,oversubscription=1.5":        {Adapters: 432, Switches: 72 + 48 + 24, Links: 432 + 2*288},
		"efa:3":                                  {Adapters: 3, Switches: 1, Links: 3},
		"EFA:2x4,generation=3":                   {Adapters: 8, Switches: 1, Links: 8},
		"efa:64x4":                               {Adapters: 256, Switches: 8 + 32, Links: 512},
		"fattree:2":                              {Adapters: 2, Switches: 5, Links: 6},
		"fattree:24":                             {Adapters: 3456, Switches: 720, Links: 3 * 3456},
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
		"pair,rate=7": "10, 14", "pair,rate=nan": "10, 14", "pair,speed=1": "takes rate", "pair,rate=100,rate=200": "twice", "pair,rate": "KEY=VALUE",
		"star:4,oversubscription=2": "no uplinks", "fattree:8,oversubscription=3": "4:1, 4:2, 4:3", "fattree:8,oversubscription=0.5": "at least 1",
		"roce:3+3,oversubscription=7": "42.86 Gb/s", "fattree:4,mtu=4200": "InfiniBand", "roce:2,mtu=0": "bytes", "roce-fattree": "as in roce-fattree:4",
		"efa": "as in efa:4", "efa:0": "1 to", "efa:2x33": "1 to 32", "efa:1x2x3": "as in efa:2x4", "efa:2,mtu=1500": "fixed",
		"efa:2,generation=5": "1 to 4", "pair,generation=1": "for EFA",
		"fattree:5": "even", "fattree:58": "LIDs", "fattree:9999999999": "LIDs",
	} {
		if _, err := topo.Generate(spec); err == nil || !strings.Contains(err.Error(), want) || errors.Is(err, topo.ErrNotSpec) {
			t.Errorf("Generate(%q) = %v, want an error with %q", spec, err, want)
		}
	}
	if _, err := topo.Generate(`C:\fabric.topo`); !errors.Is(err, topo.ErrNotSpec) {
		t.Errorf("a file name gives %v, want ErrNotSpec", err)
	}
}

func TestRoCEAddresses(t *testing.T) {
	p := generate(t, "roce:2").Nodes[1].Port(1)
	if p.Layer != ib.Ethernet || p.Peer.Layer != ib.Ethernet || p.Address.String() != "10.0.0.2/24" {
		t.Errorf("host1 is %v at %v, its switch %v", p.Layer, p.Address, p.Peer.Layer)
	}
}

func TestGeneratorOptions(t *testing.T) {
	for spec, want := range map[string][2]float64{ // the rates of the first and the last link
		"pair,rate=400": {400, 400}, "star:3,rate=25G": {25, 25}, "fattree:4,rate=40 Gb/s": {40, 40}, "rail:2x2,rate=2xNDR": {200, 200},
		"roce-rail:2x2,rate=hdr": {200, 200}, "roce:2,rate=56": {56, 56}, "roce:4+4,rate=50,oversubscription=2": {50, 100},
	} {
		links := slices.Collect(generate(t, spec).Links())
		for i, l := range []topo.Link{links[0], links[len(links)-1]} {
			if got := l.B.Speed.Gbps() * float64(l.B.Width.Lanes()); got != want[i] {
				t.Errorf("%s: %v runs at %v Gb/s, want %v", spec, l.B, got, want[i])
			}
		}
	}
}

func TestRoCEClustersAreNamedLikeTheirTwins(t *testing.T) {
	for _, spec := range []string{"fattree:12", "rail:40x8"} {
		twin, g := generate(t, spec), generate(t, "roce-"+spec)
		for i, n := range g.Nodes {
			if n.Description != twin.Nodes[i].Description || n.Ports[1].Layer != ib.Ethernet {
				t.Fatalf("node %d of roce-%s is %v on %v; its twin is %v", i, spec, n, n.Ports[1].Layer, twin.Nodes[i])
			}
		}
		if p := g.Nodes[300].Ports[1]; p.Address.String() != "10.0.1.45/16" || p.MTU != 4200 {
			t.Errorf("adapter 300 of roce-%s has %v and MTU %d", spec, p.Address, p.MTU)
		}
	}
}

func TestFind(t *testing.T) {
	var g topo.Graph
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
	hub := topo.Pair().Nodes[2]
	for _, ends := range [][2]ib.Port{{0, 3}, {3, 1}, {3, 3}} {
		if topo.Connect(hub.Port(ends[0]), hub.Port(ends[1]), ib.Width4x, ib.EDR) == nil {
			t.Errorf("ports %v were linked", ends)
		}
	}
}
