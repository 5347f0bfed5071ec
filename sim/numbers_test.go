package sim_test

import (
	"testing"
	"testing/synctest"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/sim/simtest"
	"github.com/doorbell-rdma/doorbell/uverbs"
)

// Both ends are set up alike, so equal numbers would let each mistake pass.
func TestOwnNumbersDoNotServeForThePeers(t *testing.T) {
	for name, c := range map[string]struct {
		mistake func(a *peer, to *uverbs.Endpoint, at *uverbs.Remote)
		status  uverbs.Status
		cause   sim.Cause
	}{
		"key": {
			func(a *peer, _ *uverbs.Endpoint, at *uverbs.Remote) { at.Key = a.mr.Remote().Key },
			uverbs.RemoteAccessError, sim.CauseUnknownKey,
		},
		"address": {
			func(a *peer, _ *uverbs.Endpoint, at *uverbs.Remote) { at.Addr = a.mr.Remote().Addr },
			uverbs.RemoteAccessError, sim.CauseOutOfRange,
		},
		"QP number": {
			func(a *peer, to *uverbs.Endpoint, _ *uverbs.Remote) { to.QPN = a.qp.Number() },
			uverbs.RetryExceeded, sim.CauseNoSuchQP,
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				const size = 64 << 10 // so that both regions start on a page
				f := simtest.New(t)
				a, b := newPeer(t, f.Host(0), uverbs.QPConfig{}, size), newPeer(t, f.Host(1), uverbs.QPConfig{}, size)
				to, at := b.qp.Endpoint(), b.mr.Remote()
				c.mistake(a, &to, &at)
				check(t, a.qp.Connect(to, uverbs.ConnectConfig{}))
				check(t, b.qp.Connect(a.qp.Endpoint(), uverbs.ConnectConfig{}))
				check(t, a.qp.Write(1, 0, at, a.mr.Slice(0, 8)))
				a.next(c.status)
				blames(t, f, c.cause, "on host0")
			})
		})
	}
}
