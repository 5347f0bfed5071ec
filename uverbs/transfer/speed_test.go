package transfer_test

import (
	"flag"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
	"github.com/doorbell-rdma/doorbell/uverbs/transfer"
)

var modelledMiB = flag.Int("mib", 64, "the size of each transfer of TestShareOfLinks")

// The times are modelled, so the machine's load does not matter. A larger transfer only gains.
func TestShareOfLinks(t *testing.T) {
	const page = 32 << 10
	size := *modelledMiB << 20
	here, there := make([]byte, size), make([]byte, size)
	whole := []transfer.Range{{Len: size}}
	var pages []transfer.Range
	for i, at := range rand.New(rand.NewPCG(1, 2)).Perm(size / page) {
		pages = append(pages, transfer.Range{Local: i * page, Remote: at * page, Len: page})
	}
	for _, c := range []struct {
		name, topology string
		read, slow     bool
		ranges         []transfer.Range
		want           float64
	}{
		{"write", "rail:2x8", false, false, whole, 0.95},
		{"read", "rail:2x8", true, false, whole, 0.95},
		{"pages", "rail:2x8", false, false, pages, 0.90},
		{"slow rail", "rail:2x8", false, true, whole, 0.90},
		{"EFA write", "efa:2x4", false, false, whole, 0.90},
		{"EFA read", "efa:2x4", true, false, whole, 0.90},
	} {
		t.Run(c.name, func(t *testing.T) {
			connected(t, c.topology, func(r *rig) {
				r.fabric.SetChecks(sim.CheckLeaks)
				local, remote := try(r.client.Register(here))(r), try(r.server.Register(there))(r)
				var gbps float64
				for _, rail := range r.client.Rails() {
					gbps += rail.Gbps
				}
				if c.slow { // which neither host is told of
					r.inject(sim.Slow(port(r.far, 3), ib.Width1x, ib.EDR))
					gbps -= 75
				}
				start := time.Now()
				if c.read {
					check(r, r.peer.ReadBatch(r.Context(), local, remote.Descriptor(), c.ranges))
				} else {
					check(r, r.peer.WriteBatch(r.Context(), remote.Descriptor(), local, c.ranges))
				}
				share := float64(size) * 8 / time.Since(start).Seconds() / 1e9 / gbps
				if r.Logf("%.1f%% of %v Gb/s", 100*share, gbps); share < c.want {
					r.Errorf("want %v%%", 100*c.want)
				}
			})
		})
	}
}
