package uverbs_test

import (
	"encoding/binary"
	"math"
	"testing"
	"time"

	"github.com/doorbell-rdma/doorbell/mlx"
	"github.com/doorbell-rdma/doorbell/uverbs"
)

// This does the work of hack/libmlx5/cold.h.
const (
	coldQPs   = 10_000
	coldStep  = 7919 // a prime, so that the QPs are visited in an order that no prefetcher follows
	coldDepth = 16
	coldSweep = 128 << 20 // more than the caches hold
)

// coldRig has many QPs on one CQ, in the order of their visits.
type coldRig struct {
	nullRig
	qps   [coldQPs]*uverbs.QP
	users [coldQPs]uint32
	lines []byte
	pass  uint32
}

func newColdRig(tb testing.TB) *coldRig {
	dev := try(uverbs.Open(nullHost{}, ""))(tb)
	tb.Cleanup(func() { check(tb, dev.Close()) })
	pd := try(dev.AllocPD())(tb)
	r := &coldRig{lines: make([]byte, coldSweep)}
	r.tb, r.cq = tb, try(dev.CreateCQ(uverbs.CQConfig{Depth: coldQPs}))(tb)
	r.mr = try(pd.Register(make([]byte, 4096), uverbs.LocalWrite))(tb)
	for i := range uint32(coldQPs) {
		r.qp = try(pd.CreateQP(uverbs.QPConfig{SendCQ: r.cq, Sends: coldDepth, Recvs: coldDepth, Inline: 32}))(tb)
		check(tb, r.qp.Connect(uverbs.Endpoint{LID: 2, QPN: 0x48}, uverbs.ConnectConfig{}))
		r.qps[i*coldStep%coldQPs], r.users[i*coldStep%coldQPs] = r.qp, i
	}
	return r
}

// timeCold sweeps the caches, and times one pass.
func (r *coldRig) timeCold(pass func()) time.Duration {
	for i := 0; i < len(r.lines); i += 64 {
		r.lines[i]++
	}
	start := time.Now()
	pass()
	return time.Since(start)
}

func (r *coldRig) post() {
	here, there := r.mr.Slice(0, 64), uverbs.Remote{Addr: 0x100000, Key: 0x2222}
	for i, qp := range &r.qps {
		check(r.tb, qp.Write(uint64(i), 0, there, here))
	}
}

func (r *coldRig) complete() {
	for _, user := range &r.users {
		binary.BigEndian.PutUint32(r.putCQE(mlx.CQERequester, r.pass, 0)[32:], user)
	}
	r.pass++
}

func (r *coldRig) poll() {
	for i := 0; i < coldQPs; i += maxBatch {
		if n, err := r.cq.Poll(r.out[:]); n != maxBatch {
			r.tb.Fatal(n, err)
		}
		for j := range r.out {
			if c := &r.out[j]; c.ID != uint64(i+j) || c.Status != uverbs.Success {
				r.tb.Fatalf("completion %d is %v", i+j, c)
			}
		}
	}
}

// BenchmarkCold takes b.N as the number of passes, and reports the fastest for one QP.
func BenchmarkCold(b *testing.B) {
	r := newColdRig(b)
	for _, op := range []string{"post", "poll"} {
		b.Run("op="+op+"/impl=doorbell", func(b *testing.B) {
			best := time.Duration(math.MaxInt64)
			for b.Loop() {
				took := map[string]time.Duration{"post": r.timeCold(r.post)}
				r.complete()
				took["poll"] = r.timeCold(r.poll)
				best = min(best, took[op])
			}
			b.ReportMetric(float64(best)/coldQPs, "ns/op")
		})
	}
}
