package sim_test

import (
	"testing"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/sim/simtest"
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// XDR does not fit the old field, so the kernel gives it in active_speed_ex alone.
func TestVerbsSeeAnXDRLink(t *testing.T) {
	graph, err := topo.Star(2)
	if err != nil {
		t.Fatal(err)
	}
	for _, node := range graph.Nodes {
		for port := range node.Linked() {
			port.Speed = ib.XDR
		}
	}
	dev, err := uverbs.Open(simtest.NewWith(t, sim.Config{Topology: graph}).Host(0), "")
	if err != nil {
		t.Fatal(err)
	}
	defer dev.Close()
	if port, err := dev.Port(1); err != nil || port.Speed != ib.XDR {
		t.Errorf("the port's speed is %v (%v)", port.Speed, err)
	}
}
