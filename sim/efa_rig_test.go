package sim_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/sim/simtest"
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/abi/efaio"
)

// efaPair is two hosts whose queue pairs have an address handle for each other.
type efaPair struct {
	*sim.Fabric
	a, b     *peer
	toA, toB uverbs.Destination
}

func newEFAPair(t testing.TB, spec string, seed uint64, config uverbs.QPConfig, size int) *efaPair {
	t.Helper()
	p := &efaPair{Fabric: simtest.NewWith(t, sim.Config{Topology: got(topo.Generate(spec)), Seed: seed})}
	p.a, p.b = newPeer(t, p.Host(0), config, size), newPeer(t, p.Host(1), config, size)
	p.toA, p.toB = p.b.destination(p.a), p.a.destination(p.b)
	return p
}

func (p *peer) destination(other *peer) uverbs.Destination {
	return got(p.qp.Destination(other.qp.Endpoint(), uverbs.ConnectConfig{}))
}

var srd = uverbs.QPConfig{Type: uverbs.SRD}

// onEFA runs a test in virtual time, on efa:2.
func onEFA(t *testing.T, config uverbs.QPConfig, test func(*testing.T, *efaPair)) {
	synctest.Test(t, func(t *testing.T) { test(t, newEFAPair(t, "efa:2", 0, config, 1<<20)) })
}

// ends waits for one completion, which must have that status of the card's.
func (p *peer) ends(want efaio.Status) uverbs.Completion {
	p.t.Helper()
	c := p.next(want.Verbs())
	if efaio.Status(c.Vendor) != want {
		p.t.Fatalf("request %d ended with %v, want %v", c.ID, efaio.Status(c.Vendor), want)
	}
	return c
}

func (p *peer) staysEmpty(wait time.Duration) {
	p.t.Helper()
	ctx, cancel := context.WithTimeout(p.t.Context(), wait)
	defer cancel()
	var out [1]uverbs.Completion
	if n, _ := p.cq.Wait(ctx, out[:]); n > 0 {
		p.t.Fatalf("unexpected completion: %+v", out[0])
	}
}

// works checks that a message still gets from a to b.
func (p *efaPair) works() {
	p.a.t.Helper()
	check(p.a.t, p.b.qp.Recv(0, p.b.mr.Slice(0, 100)))
	check(p.a.t, p.a.qp.SendTo(0, 0, p.toB, p.a.mr.Slice(0, 8)))
	p.a.ends(efaio.StatusOK)
	p.b.ends(efaio.StatusOK)
}
