package transfer

import "time"

// pace keeps a slow lane from holding more than it can deliver by the time that the
// fast ones are done. Lanes take slices as others land, so the shares follow the rates.
type pace struct {
	weight float64 // its rate against the fastest lane's, up to 1
	window int     // the most bytes in flight

	since time.Time // the start of the busy time that is not yet counted
	bytes float64   // landed lately
	busy  float64   // the seconds that those took
	age   int       // ticks since the last measurement
}

const (
	maxWindow   = 4 << 20 // 80 µs at 400 Gb/s, which covers the wait for an interrupt
	minWindow   = 2 * sliceSize
	firstWindow = 8 * sliceSize
	history     = 1e-3 // seconds of work by which a lane is judged
	headroom    = 1.1  // lets a lane that its window holds back show that it is faster
	maxAge      = 10
)

var freshPace = pace{weight: 1, window: firstWindow}

func (p *pace) rate() float64 {
	if p.busy == 0 {
		return 0
	}
	return p.bytes / p.busy
}

// growOlder lets a lane that was judged too slow for any work have another try.
func (p *pace) growOlder() {
	if p.age++; p.age == maxAge {
		p.weight, p.bytes, p.busy = 1, 0, 0
	}
}

// measure is called after bytes have landed.
func (l *lane) measure(landed int, now time.Time) {
	took := now.Sub(l.since).Seconds()
	l.since = now
	if l.inFlight+landed < sliceSize { // that was the latency, and not the rate
		return
	}
	l.bytes, l.busy, l.age = l.bytes+float64(landed), l.busy+took, 0
	if l.busy > history {
		l.bytes, l.busy = l.bytes*history/l.busy, history
	}
	rate := l.rate()
	best := rate
	for _, r := range l.routes {
		for _, other := range r.lanes {
			best = max(best, other.rate())
		}
	}
	if best > 0 {
		l.weight = min(headroom*rate/best, 1)
	}
	l.window = max(min(int(l.weight*maxWindow), l.window+landed), minWindow)
}
