package simrun

import (
	"io"
	"testing"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/sim/simtest"
	"github.com/doorbell-rdma/doorbell/tools/internal/cli"
	"github.com/doorbell-rdma/doorbell/umad/topo"
)

func TestDefaultHostsFitAProgram(t *testing.T) {
	for topology, want := range map[string]int{"star:16": 16, "star:17": 2, "rail:4x8": 4, "rail:5x8": 2} {
		graph, err := topo.Generate(topology)
		if err != nil {
			t.Fatal(err)
		}
		fabric := simtest.NewWith(t, sim.Config{Topology: graph, SubnetManager: sim.SubnetManager{Off: true}})
		if got := visible(&cli.Env{Stderr: io.Discard}, fabric.Hosts()); len(got) != want {
			t.Errorf("on %s a program gets %d hosts, want %d", topology, len(got), want)
		}
	}
}
