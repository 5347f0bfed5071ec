package sim_test

import (
	"context"
	"io"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/sim/simtest"
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/cm"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// anyFault returns a fault that is over within 20 ms.
func anyFault(f *sim.Fabric, r *rand.Rand) sim.Fault {
	nodes, links := f.Topology().Nodes, slices.Collect(f.Topology().Links())
	node, port, h := nodes[r.IntN(len(nodes))], links[r.IntN(len(links))].A, f.Host(r.IntN(2))
	soon := func() time.Duration { return time.Microsecond << r.IntN(14) }
	faults := []sim.Fault{
		sim.Drop(everyPacket).Rate(0.1), sim.Corrupt(everyPacket).Rate(0.1), sim.Duplicate(everyPacket).Rate(0.5),
		sim.Delay(everyPacket, soon()).Rate(0.1), sim.Reorder(everyPacket, soon()).Rate(0.1),
		sim.Cut(port), sim.Flap(port, soon(), 200*time.Microsecond), sim.Slow(port, ib.Width1x, 0),
		sim.Kill(node), sim.Kill(h.Node()), sim.RemoveDevice(h), sim.FatalEvent(h),
		sim.IgnoreMADs(node, sim.MADs{}), sim.RefuseMADs(node, sim.MADs{}, mad.StatusBusy).Rate(0.5),
	}
	if port.Layer == ib.InfiniBand {
		faults = append(faults, sim.KillSubnetManager())
	}
	return faults[r.IntN(len(faults))].After(soon()).For(soon())
}

// chatter streams between the first two hosts for a while. Any of it may fail, but none may hang or leak.
func chatter(ctx context.Context, f *sim.Fabric) {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	deadline, _ := ctx.Deadline()
	listener, err := cm.ListenStream(ctx, f.Host(1), ":6", cm.StreamConfig{})
	if err != nil {
		return
	}
	var server sync.WaitGroup
	defer server.Wait()
	defer listener.Close()
	server.Go(func() {
		if conn, err := listener.Accept(); err == nil {
			defer conn.Close()
			_ = conn.SetDeadline(deadline)
			_, _ = io.Copy(io.Discard, conn)
		}
	})
	conn, err := cm.DialStream(ctx, f.Host(0), f.Host(1).Name()+":6", cm.StreamConfig{})
	if err != nil {
		return
	}
	defer conn.Close()
	for err = conn.SetDeadline(deadline); err == nil && time.Until(deadline) > 980*time.Millisecond; time.Sleep(time.Millisecond) {
		_, err = conn.Write(make([]byte, 10_000))
	}
}

func TestAFabricRecoversFromAnyMixOfFaults(t *testing.T) {
	for spec, seeds := range map[string]int{"pair": 20, "fattree:4": 10, "roce:1+1": 10} {
		t.Run(spec, func(t *testing.T) {
			simtest.Seeds(t, seeds, sim.Config{Topology: got(topo.Generate(spec))}, func(t *testing.T, fabric *sim.Fabric) {
				f, r := bench{fabric, t}, rand.New(rand.NewPCG(fabric.Host(0).Seed(), 0))
				for range 6 {
					f.inject(anyFault(fabric, r))
				}
				chatter(t.Context(), fabric)
				time.Sleep(time.Minute)
				for i := 1; i < len(f.Hosts()); i++ {
					a, b := f.rc(i, (i+5)%len(f.Hosts()))
					check(t, sendOver(a, b, 8, uverbs.Success))
				}
				f.worksAgain()
			})
		})
	}
}
