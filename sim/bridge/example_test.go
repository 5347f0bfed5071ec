package bridge_test

import (
	"context"
	"log"
	"os"
	"os/exec"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/sim/bridge"
)

// This runs rdma-core's ibv_devinfo on the two hosts of the default fabric.
func ExampleRun() {
	fabric, err := sim.New(sim.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer fabric.Close()

	cmd := exec.Command("ibv_devinfo")
	cmd.Stdout = os.Stdout
	if err := bridge.Run(context.Background(), cmd, bridge.Config{Hosts: fabric.Hosts()}); err != nil {
		log.Print(err)
	}
}
