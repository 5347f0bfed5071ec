package simrun_test

import (
	"os"
	"testing"

	"github.com/doorbell-rdma/doorbell/tools/internal/cli/clitest"
	"github.com/doorbell-rdma/doorbell/tools/internal/simrun"
)

func TestUsageErrors(t *testing.T) {
	clitest.Run(t, simrun.Command(), "run").Fails(2, "name the program")
	clitest.Run(t, simrun.Command(), "run", "--host", "0,host7", "--", os.Args[0]).Fails(2, "--host", "host7")
	clitest.Run(t, simrun.Command(), "run", "--host", "1, host1", "--", os.Args[0]).Fails(2, "host1 is named twice")
	clitest.Run(t, simrun.Command(), "on", "host1", "--").Fails(2, "name a host and a program")
	clitest.Run(t, simrun.Command(), "fault").Fails(2, "name one fault")
	clitest.Run(t, simrun.Command(), "fault", "cute=1").Fails(2, "cute")
	clitest.Run(t, simrun.Command(), "pci").Fails(2, "name a socket")
	clitest.Run(t, simrun.Command(), "pci", "--socket", "a", "b", "c").Fails(2, "star:3")
	clitest.Run(t, simrun.Command(), "pci", "--host", "1", "--socket", "a", "b").Fails(2, "name 1 and 2")
	clitest.Run(t, simrun.Command(), "pci", "--socket", os.Args[0]).Fails(1, "--socket")
}
