package pingpong_test

import (
	"testing"
	"testing/synctest"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/sim/simtest"
	"github.com/doorbell-rdma/doorbell/tools/internal/cli/clitest"
	"github.com/doorbell-rdma/doorbell/tools/internal/pingpong"
)

func TestVirtualFunctionsNeedNoGIDFlag(t *testing.T) {
	function := sim.HostKind{VirtualFunction: true}
	for name, kinds := range map[string]map[int]sim.HostKind{"client": {0: function}, "server": {1: function}, "both": {0: function, 1: function}} {
		for _, variant := range []string{"rc", "ud", "srq"} {
			t.Run(name+" "+variant, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					fabric := simtest.NewWith(t, sim.Config{KindOf: kinds})
					served := make(chan clitest.Result, 1)
					go func() {
						served <- clitest.Process{Local: fabric.Host(1)}.Run(t, pingpong.Command(), variant, "-e", "-c", "-n", "20")
					}()
					synctest.Wait()
					client := clitest.Process{Local: fabric.Host(0)}.Run(t, pingpong.Command(), variant, "-e", "-c", "-n", "20", "host1")
					(<-served).Prints("20 iters in")
					client.Prints("20 iters in")
				})
			})
		}
	}
}
