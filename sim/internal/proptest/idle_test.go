package proptest_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/uverbs"
)

// An incast and a flap start every kind of timer. None may go on for ever, with the QPs still open.
func TestAnIdleFabricHasNoEvents(t *testing.T) {
	const senders, size = 4, 1 << 19
	for _, topology := range []string{"fattree:4", "roce-fattree:4"} {
		synctest.Test(t, func(t *testing.T) {
			f := newFabric(t, topology, 1, sim.RoCE{})
			sink := newMember(t, f.Host(0), senders)
			target := must(sink.pd.Register(make([]byte, size), uverbs.RemoteWrite))
			var members []*member
			for i, qp := range sink.qps {
				m := newMember(t, f.Host(2+3*i), 1)
				must(0, qp.Connect(m.qps[0].Endpoint(), uverbs.ConnectConfig{}))
				must(0, m.qps[0].Connect(qp.Endpoint(), uverbs.ConnectConfig{}))
				source := must(m.pd.Register(make([]byte, size), 0))
				must(0, m.qps[0].Write(0, 0, target.Remote(), source.Slice(0, size)))
				members = append(members, m)
			}
			must(f.Inject(sim.Cut(f.Host(2).Node().Port(1)).After(50 * time.Microsecond).For(time.Millisecond)))
			for _, m := range members {
				var done [1]uverbs.Completion
				must(m.cq.Wait(t.Context(), done[:]))
				must(0, done[0].Err())
			}
			time.Sleep(quiet)

			c := insides(f).Clock
			c.Lock()
			defer c.Unlock()
			before := c.Now()
			if c.Drive() || c.Now() != before {
				t.Errorf("%s still has events", topology)
			}
		})
	}
}
