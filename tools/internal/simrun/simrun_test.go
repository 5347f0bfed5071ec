package simrun_test

import (
	"fmt"
	"os"
	"testing"

	"github.com/doorbell-rdma/doorbell/tools/internal/cli/clitest"
	"github.com/doorbell-rdma/doorbell/tools/internal/simrun"
)

func TestUsageErrors(t *testing.T) {
	clitest.Run(t, simrun.Command(), "run").Fails(2, "name the program")
	clitest.Run(t, simrun.Command(), "run", "--host", "0,host7", "--", os.Args[0]).Fails(2, "--host", "host7")
	clitest.Run(t, simrun.Command(), "run", "--host", "1, host1", "--", os.Args[0]).Fails(2, "host1 is named twice")
	clitest.Run(t, simrun.Command(), "run", "--topology", "star:40", "--host", hostList(33), os.Args[0]).Fails(1, "from 1 to 32")
}

func hostList(count int) (list string) {
	for i := range count {
		list += fmt.Sprint(i, ",")
	}
	return list
}
