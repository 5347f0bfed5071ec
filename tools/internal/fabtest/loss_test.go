package fabtest_test

import (
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/sim/packet"
	"github.com/doorbell-rdma/doorbell/sim/simtest"
	"github.com/doorbell-rdma/doorbell/tools/internal/cli/clitest"
	"github.com/doorbell-rdma/doorbell/tools/internal/fabtest"
	"github.com/doorbell-rdma/doorbell/umad/topo"
)

// withLoss runs both ends while the nth of some packets is dropped. It returns
// how long they took, and whether there was an nth packet.
func withLoss(t *testing.T, topology, line string, which sim.Packets, nth int) (took time.Duration, lost bool) {
	synctest.Test(t, func(t *testing.T) {
		graph, err := topo.Generate(topology)
		if err != nil {
			t.Fatal(err)
		}
		fabric := simtest.NewWith(t, sim.Config{Topology: graph})
		drop := simtest.Inject(t, fabric, sim.Drop(which).Nth(nth))
		start := time.Now()
		var server clitest.Result
		var serving sync.WaitGroup
		serving.Go(func() {
			server = clitest.Process{Local: fabric.Host(1)}.Run(t, fabtest.Command(), strings.Fields(line)...)
		})
		synctest.Wait()
		client := clitest.Process{Local: fabric.Host(0)}.Run(t, fabtest.Command(), strings.Fields(line+" host1")...)
		serving.Wait()
		took, lost = time.Since(start), drop.Hits() > 0
		if client.Code != 0 || server.Code != 0 {
			t.Errorf("packet %d was lost:\nclient: %s\nserver: %s", nth, client.Stderr, server.Stderr)
		}
	})
	return took, lost
}

func TestAnyLostPacketStallsBriefly(t *testing.T) {
	const longest, never = 300 * time.Millisecond, 1 << 30
	// A lost datagram of the test's own is a failure, so those tests lose only MADs.
	mads := sim.Packets{DestQP: 1, Opcodes: []packet.Opcode{packet.UD | packet.SendOnly}}
	for _, c := range []struct {
		topology, line string
		which          sim.Packets
	}{
		{"pair", "msg_pingpong", sim.Packets{}},
		{"roce:2", "rma_bw -o read", sim.Packets{}},
		{"pair", "msg -b", sim.Packets{}},
		{"pair", "rdm_rma_simple -b", sim.Packets{}},
		{"pair", "cm_data", mads},
		{"pair", "mcast", mads},
	} {
		t.Run(c.topology+" "+c.line, func(t *testing.T) {
			line := c.line + " -I 1 -w 0 -W 1 -S 64 -c sread"
			usual, _ := withLoss(t, c.topology, line, c.which, never)
			var worst time.Duration
			for nth := 1; ; nth++ {
				took, lost := withLoss(t, c.topology, line, c.which, nth)
				if !lost {
					t.Logf("the longest stall of %d is %v", nth-1, worst)
					break
				}
				worst = max(worst, took-usual)
				if took-usual >= longest {
					t.Errorf("losing packet %d cost %v", nth, took-usual)
				}
			}
			if worst == 0 {
				t.Error("no loss had any effect")
			}
		})
	}
}
