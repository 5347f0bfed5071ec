package uverbs_test

import (
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/doorbell-rdma/doorbell/mlx"
	"github.com/doorbell-rdma/doorbell/uverbs"
)

// These do the work of hack/libmlx5/bench.h by its method: the result is the
// fastest window of 1024 operations, less an empty window. Completing what a
// window posted, or posting what it polls, is outside it.
const (
	window   = 1024
	maxBatch = 16
)

// workload is one line of the benchmark.
type workload struct {
	before, after func(*nullRig) // may be nil
	timed         func(r *nullRig, batch int)
}

var workloads = map[string]map[string]workload{
	"PostSend": {
		"send":     {timed: postSends, after: completeSends},
		"inline32": {timed: postInline, after: completeSends},
		"write":    {timed: postWrites, after: completeSends},
		"udsend":   {timed: postDatagrams, after: completeSends},
	},
	"PostRecv": {
		"recv": {timed: postRecvs, after: completeRecvs},
		"srq":  {timed: postSharedRecvs, after: completeRecvs},
	},
	"PollCQ": {
		"send":  {before: supplySends, timed: pollSends},
		"recv":  {before: supplyRecvs, timed: pollRecvs},
		"srq":   {before: supplyRecvs, timed: pollRecvs},
		"empty": {timed: pollEmpty},
	},
}

func BenchmarkPostSend(b *testing.B) { benchmark(b, "PostSend", "send", "inline32", "write", "udsend") }
func BenchmarkPostRecv(b *testing.B) { benchmark(b, "PostRecv", "recv", "srq") }
func BenchmarkPollCQ(b *testing.B)   { benchmark(b, "PollCQ", "send", "recv", "srq", "empty") }

func benchmark(b *testing.B, group string, ops ...string) {
	for _, op := range ops {
		for batch := 1; batch <= maxBatch && (op != "empty" || batch == 1); batch *= maxBatch {
			b.Run(fmt.Sprintf("op=%s/batch=%d/impl=doorbell", op, batch), func(b *testing.B) {
				r, w := newNullRig(b, op), workloads[group][op]
				w.report(b, r, batch)
			})
		}
	}
}

func (w workload) report(b *testing.B, r *nullRig, batch int) {
	best, empty := time.Duration(math.MaxInt64), time.Duration(math.MaxInt64)
	b.ReportAllocs()
	b.ResetTimer()
	for done := 0; done < b.N; done += window {
		idle, busy := w.run(r, batch)
		empty, best = min(empty, idle), min(best, busy)
	}
	b.ReportMetric(float64(best-empty)/window, "ns/op")
}

var epoch = time.Now()

func (w workload) run(r *nullRig, batch int) (empty, timed time.Duration) {
	if w.before != nil {
		w.before(r)
	}
	t0, t1 := time.Since(epoch), time.Since(epoch)
	w.timed(r, batch)
	t2 := time.Since(epoch)
	if w.after != nil {
		w.after(r)
	}
	return t1 - t0, t2 - t1
}

func TestDataPathAllocatesNothing(t *testing.T) {
	for group, ops := range workloads {
		for op, w := range ops {
			r := newNullRig(t, op)
			// The count covers the whole process, so the runs must outnumber what a new goroutine of the device allocates.
			if n := testing.AllocsPerRun(20, func() { w.run(r, 1); w.run(r, maxBatch) }); n != 0 {
				t.Errorf("%s/op=%s allocates %v times in two windows", group, op, n)
			}
		}
	}
}

// flagsAt signals and rings the last of each batch.
func flagsAt(i, batch int) uverbs.Flags {
	if (i+1)&(batch-1) == 0 {
		return 0
	}
	return uverbs.More | uverbs.Unsignaled
}

func payloadAt(i int) int { return i & 63 * 64 }

func bufferAt(first uverbs.Buffer, i int) uverbs.Buffer {
	first.Addr += uint64(payloadAt(i))
	return first
}

func postSends(r *nullRig, batch int) {
	first := r.mr.Slice(0, 64)
	for i := range window {
		if err := r.qp.Send(uint64(i), flagsAt(i, batch), bufferAt(first, i)); err != nil {
			r.tb.Fatal(err)
		}
	}
}

func postInline(r *nullRig, batch int) {
	payload := r.mr.Bytes()
	for i := range window {
		if err := r.qp.SendInline(uint64(i), flagsAt(i, batch), payload[payloadAt(i):][:32]); err != nil {
			r.tb.Fatal(err)
		}
	}
}

func postWrites(r *nullRig, batch int) {
	first := r.mr.Slice(0, 64)
	there := uverbs.Remote{Addr: 0x100000, Key: 0x2222}
	for i := range window {
		if err := r.qp.Write(uint64(i), flagsAt(i, batch), there, bufferAt(first, i)); err != nil {
			r.tb.Fatal(err)
		}
	}
}

func postDatagrams(r *nullRig, batch int) {
	first := r.mr.Slice(0, 64)
	for i := range window {
		if err := r.qp.SendTo(uint64(i), flagsAt(i, batch), r.to, bufferAt(first, i)); err != nil {
			r.tb.Fatal(err)
		}
	}
}

func postRecvs(r *nullRig, batch int) {
	if batch > 1 {
		postBatches(r, r.qp.RecvBatch)
		return
	}
	first := r.mr.Slice(0, 64)
	for i := range window {
		if err := r.qp.Recv(uint64(i), bufferAt(first, i)); err != nil {
			r.tb.Fatal(err)
		}
	}
}

func postSharedRecvs(r *nullRig, batch int) {
	if batch > 1 {
		postBatches(r, r.srq.RecvBatch)
		return
	}
	first := r.mr.Slice(0, 64)
	for i := range window {
		if err := r.srq.Recv(uint64(i), bufferAt(first, i)); err != nil {
			r.tb.Fatal(err)
		}
	}
}

func postBatches(r *nullRig, post func([]uverbs.Receive) (int, error)) {
	first := r.mr.Slice(0, 64)
	for j := range r.batch {
		r.batch[j].Buffer = first
	}
	for i := 0; i < window; i += maxBatch {
		for j := range r.batch {
			r.batch[j].ID, r.batch[j].Buffer.Addr = uint64(i+j), bufferAt(first, i+j).Addr
		}
		if _, err := post(r.batch[:]); err != nil {
			r.tb.Fatal(err)
		}
	}
}

func pollSends(r *nullRig, batch int) { poll(r, batch, uint64(uverbs.OpSend)) }
func pollRecvs(r *nullRig, batch int) { poll(r, batch, uint64(uverbs.OpRecv)+64) }

func poll(r *nullRig, batch int, each uint64) {
	out := r.out[:batch]
	var sum uint64
	for i := 0; i < window; i += batch {
		if n, err := r.cq.Poll(out); n != batch {
			r.tb.Fatal(n, err)
		}
		for j := range out {
			c := &out[j]
			sum += c.ID + uint64(c.Status) + uint64(c.Op) + uint64(c.Len)
		}
	}
	if sum != window*(window-1)/2+window*each {
		r.tb.Fatal("wrong completions")
	}
}

func pollEmpty(r *nullRig, _ int) {
	for range window {
		if n, err := r.cq.Poll(r.out[:1]); n != 0 || err != nil {
			r.tb.Fatal(n, err)
		}
	}
}

func completeSends(r *nullRig) {
	blocks := uint32(1)
	if r.qp.Type() == uverbs.UD {
		blocks = 2
	}
	r.putCQE(mlx.CQERequester, r.posted(1)-blocks, 0)
	r.drain(1)
}

func completeRecvs(r *nullRig) {
	for i := range uint32(window) {
		r.completeRecv(window - i)
	}
	r.drain(window)
}

func supplySends(r *nullRig) {
	for i := range uint64(window) {
		check(r.tb, r.qp.Send(i, 0))
		r.putCQE(mlx.CQERequester, r.posted(1)-1, 0)
	}
}

func supplyRecvs(r *nullRig) {
	for i := range uint64(window) {
		if r.srq != nil {
			check(r.tb, r.srq.Recv(i, r.mr.Slice(0, 64)))
		} else {
			check(r.tb, r.qp.Recv(i, r.mr.Slice(0, 64)))
		}
		r.completeRecv(1)
	}
}
