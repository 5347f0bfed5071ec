package topo_test

import (
	"context"
	"fmt"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/umad"
	"github.com/doorbell-rdma/doorbell/umad/topo"
)

func ExampleLoad() {
	g, _, err := topo.Load("fattree:4") // or the name of a file
	if err != nil {
		panic(err)
	}
	uplink := g.Nodes[0].Port(1)
	fmt.Println(g.Size())
	fmt.Println(uplink, "is linked to", uplink.Peer)
	// Output:
	// 16 adapters, 20 switches, 48 links
	// "host-0-0-0" port 1 is linked to "edge-0-0" port 1
}

func ExampleDiscover() {
	fabric, _ := sim.New(sim.Config{})
	defer fabric.Close()
	port, err := umad.Open(fabric.Host(1), umad.Config{})
	if err != nil {
		panic(err)
	}
	defer port.Close()

	g, _, err := topo.Discover(context.Background(), port, topo.DiscoverConfig{})
	if err != nil {
		panic(err)
	}
	for link := range g.Links() {
		fmt.Println(link.A, "to", link.B, "at", link.A.Width, link.A.Speed)
	}
	// Output:
	// "host1" port 1 to "switch0" port 2 at 4x EDR
	// "switch0" port 1 to "host0" port 1 at 4x EDR
}
