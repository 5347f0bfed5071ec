package umad_test

import (
	"context"
	"fmt"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/umad"
	"github.com/doorbell-rdma/doorbell/umad/mad"
)

func Example() {
	fabric, _ := sim.New(sim.Config{})
	defer fabric.Close()
	port, err := umad.Open(fabric.Host(0), umad.Config{}) // or host.Local()
	if err != nil {
		panic(err)
	}
	defer port.Close()

	var name mad.NodeDescription
	neighbour := umad.Target{Route: mad.Route{port.Number()}}
	if err := port.Get(context.Background(), neighbour, &name, 0); err != nil {
		panic(err)
	}
	fmt.Printf("%v is cabled to %q\n", port, name.Description)
	// Output: mlx5_0 port 1 is cabled to "switch0"
}
