package harness

import (
	"cmp"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"
)

// Result is the measurement of one size.
type Result struct {
	Size, Iterations int
	Transfers        int // in one iteration
	Elapsed          time.Duration
	Latency          *hdrhistogram.Histogram // of one transfer, in nanoseconds; nil for bandwidth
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

// Latency measures each size, timing every call of round, which makes that many
// transfers. An end that takes no part in them has nothing to report.
func (t *T) Latency(e *Endpoint, transfers int, takesPart bool, round func(size int)) {
	for _, size := range t.Sizes {
		r := Result{Size: size, Iterations: t.iterations(size, 1), Transfers: transfers, Latency: hdrhistogram.New(1, int64(time.Hour), 3)}
		e.Sync()
		for range t.Warmup {
			round(size)
		}
		e.Patterned = t.Verify
		start := time.Now()
		for range r.Iterations {
			round(size)
			now := time.Since(start)
			t.Check(r.Latency.RecordValue(int64(min(now-r.Elapsed, time.Hour)) / int64(transfers)))
			r.Elapsed = now
		}
		e.Patterned = false
		if takesPart {
			t.report(r)
		}
	}
	e.Finish()
}

// Bandwidth measures each size, with calls of burst that make up to a window of
// transfers. If end is not nil, it is called before the clock stops.
func (t *T) Bandwidth(e *Endpoint, burst func(size, n int), end func()) {
	run := func(size, total int) {
		for ; total > 0; total -= t.Window {
			burst(size, min(total, t.Window))
		}
		if end != nil {
			end()
		}
	}
	for _, size := range t.Sizes {
		r := Result{Size: size, Iterations: t.iterations(size, 2), Transfers: 1}
		e.Sync()
		run(size, t.Warmup)
		e.Patterned = t.Verify
		start := time.Now()
		run(size, r.Iterations)
		r.Elapsed = time.Since(start)
		e.Patterned = false
		t.report(r)
	}
	e.Finish()
}

// Signal sends the four bytes that end a window, outside the pattern.
func (e *Endpoint) Signal() { e.SendText("ack\x00") }

// AwaitSignal waits for the peer's Signal.
func (e *Endpoint) AwaitSignal() {
	if m := e.Inbox.Next(); string(m.Data) != "ack\x00" {
		e.t.Failf("expected the end of a window, and received %d other bytes", len(m.Data))
	}
}
