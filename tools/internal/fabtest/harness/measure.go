package harness

import (
	"cmp"
	"encoding/binary"
	"time"

	"github.com/doorbell-rdma/doorbell/tools/internal/traffic"
	"github.com/doorbell-rdma/doorbell/uverbs"
)

// Result is the measurement of one size.
type Result struct {
	Size, Iterations int
	Transfers        int // in one iteration
	Elapsed          time.Duration
	Latency          *traffic.Latencies // of one iteration; nil for bandwidth
}

// iterations follows fabtests: fewer for larger messages, and twice as many for bandwidth.
func (t *T) iterations(size, factor int) int {
	n := 10000
	if size >= 1<<20 {
		n = 100
	} else if size >= 64<<10 {
		n = 1000
	}
	if t.Brief {
		n /= 10
	}
	return cmp.Or(t.Iterations, n*factor)
}

// Latency measures each size, one request at a time.
func (t *T) Latency(op uverbs.Op) {
	if op == uverbs.OpWrite && (t.Size() == 0 || !t.service.Ordered) {
		t.Skipf("a plain write shows its arrival by its last byte, so it needs one that comes last")
	}
	b := t.newBench(op, 1)
	b.rallying = true
	for _, size := range t.Sizes {
		r := Result{Size: size, Iterations: t.iterations(size, 1), Transfers: 2, Latency: traffic.NewLatencies()}
		if op == uverbs.OpRead { // it is a round trip by itself, which the server does not see
			r.Transfers = 1
			Fill(b.target(0), 0)
		}
		if b.begin(size); t.Client || op != uverbs.OpRead {
			b.rally(&r)
			t.report(r)
		}
		t.Barrier()
	}
}

func (b *bench) rally(r *Result) {
	t, last := b.t, time.Now()
	b.flow.Load = b.load(t.Warmup + r.Iterations)
	b.flow.Load.Signal = 1
	rally := traffic.Rally{Out: b.flow, In: b.flow, Answers: !t.Client, After: func(n int64) error {
		now, number := time.Now(), int(n)-t.Warmup
		if number >= 0 {
			r.Latency.Add(now.Sub(last))
			r.Elapsed += now.Sub(last)
		}
		last = now
		switch b.op {
		case uverbs.OpWrite:
			if t.Verify {
				t.end.Observe()
			}
			b.check(b.target(0)[:b.size-1], number)
		case uverbs.OpRead:
			b.check(b.fetched(0), min(number, 0))
		}
		return nil
	}}
	if b.op == uverbs.OpWrite {
		rally.Landing = b.target(0)
	}
	Must(t.end.Rally(t.Context, traffic.Plan{}, rally))(t)
}

// Bandwidth measures each size, in windows of requests from the client.
func (t *T) Bandwidth(op uverbs.Op) {
	b := t.newBench(op, t.Window)
	for _, size := range t.Sizes {
		r := Result{Size: size, Iterations: t.iterations(size, 2), Transfers: 1}
		b.begin(size)
		b.windows(t.Warmup)
		start := time.Now()
		b.windows(r.Iterations)
		r.Elapsed = time.Since(start)
		t.report(r)
		t.Barrier()
	}
}

func (b *bench) windows(total int) {
	for ; total > 0; total -= b.t.Window {
		n := min(total, b.t.Window)
		b.burst(n)
		b.number, b.added = b.number+n, b.added+uint64(n)
	}
	if b.usesReceive() {
		return
	}
	b.meet(func() {
		if got := binary.NativeEndian.Uint64(b.window.Ours[0].Bytes()); b.op.IsAtomic() && got != b.added {
			b.t.Failf("the word holds %d after %d additions", got, b.added)
		}
	})
}

// burst is one window. The server answers what it receives, and otherwise takes part only to verify.
func (b *bench) burst(n int) {
	t := b.t
	each := func(do func(i int)) func() {
		return func() {
			for i := range n {
				do(i)
			}
		}
	}
	if t.Verify && b.op == uverbs.OpRead {
		b.meet(each(func(i int) { Fill(b.target(i)[:b.size], max(b.number+i, 0)) }))
	}
	switch {
	case t.Client && b.usesReceive():
		load := b.load(n)
		load.Expect, load.Arrived = 1, nil
		b.run(load)
	case t.Client:
		b.run(b.load(n))
	case b.usesReceive():
		b.await(n)
		b.signal()
	}
	switch {
	case !t.Verify:
	case b.op == uverbs.OpWrite:
		b.meet(each(func(i int) { b.check(b.target(i)[:b.size], b.number+i) }))
	case b.op == uverbs.OpRead && t.Client:
		each(func(i int) { b.check(b.fetched(i), b.number+i) })()
	case b.op.IsAtomic() && t.Client && t.Operation != Base:
		each(func(i int) { t.ExpectOld(b.fetched(i), b.added+uint64(i), t.Operation) })()
	}
}

// ExpectOld fails the test unless an atomic has returned the value.
func (t *T) ExpectOld(returned []byte, want uint64, op Operation) {
	if old := binary.NativeEndian.Uint64(returned); old != want {
		t.Failf("Error at iteration=%d size=%d: %s returned %d, expected %d", want+1, AtomicSize, op, old, want)
	}
}
