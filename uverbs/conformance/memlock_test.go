package conformance_test

import (
	"errors"
	"syscall"
	"testing"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/uverbs"
)

// This is outside the table, since only a simulated host's limit can be set for one test.
func TestMemlockIsNamed(t *testing.T) {
	const limit = 256 << 10
	b := newBench(t, backend{places: simulated(sim.Config{Limits: sim.Limits{Memlock: limit}})})
	s := b.near
	pinned := s.dev.Host().Limits().Pinned
	_, region := s.pd.Register(make([]byte, limit), 0)
	_, cq := s.dev.CreateCQ(uverbs.CQConfig{Depth: 4096})
	_, qp := s.pd.CreateQP(uverbs.QPConfig{SendCQ: s.cq, Sends: 4096})
	for _, err := range []error{region, cq, qp} {
		b.refused(err, syscall.ENOMEM, "RLIMIT_MEMLOCK", "262144", "ulimit -l", "LimitMEMLOCK=", "--ulimit memlock=-1", "CAP_IPC_LOCK")
		if e, ok := errors.AsType[*uverbs.MemlockError](err); !ok || e.Limit != limit || e.Pinned != pinned || e.Request < limit {
			t.Errorf("%v: want the limit, %d bytes pinned and the request", err, pinned)
		}
	}
}
