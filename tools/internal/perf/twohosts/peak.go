package twohosts

import (
	"time"

	"github.com/doorbell-rdma/doorbell/tools/internal/traffic"
)

// peak finds perftest's peak: the best rate of any run of messages, from the post of its first to the
// completion of its last. It keeps a bounded number of marks, spread evenly over the test.
type peak struct {
	marks       []traffic.Mark
	seen, every int
}

// watchPeak starts to follow the loads that the lanes have been given.
func (e *end) watchPeak() *peak {
	const kept, often, rarely = 512, 128, 4096 // marks; and messages from one to the next
	p := &peak{marks: append(make([]traffic.Mark, 0, kept), traffic.Mark{At: time.Now()}), every: 1}
	watch := func(m traffic.Mark) {
		if p.seen++; p.seen%p.every != 0 {
			return
		}
		sum := traffic.Mark{At: m.At}
		for _, l := range e.lanes {
			posted, completed := l.out.Progress()
			sum.Posted, sum.Completed = sum.Posted+posted, sum.Completed+completed
		}
		p.add(sum)
	}
	for _, l := range e.lanes {
		l.out.Load.Watch, l.out.Load.Every = watch, min(max(l.out.Load.Count/kept, often), rarely)
		if e.timed() { // the edges of its window need the engine's finer steps
			l.out.Load.Every = 0
		}
	}
	return p
}

func (p *peak) add(m traffic.Mark) {
	if len(p.marks) == cap(p.marks) {
		half := len(p.marks) / 2
		for i := range half {
			p.marks[i] = p.marks[2*i]
		}
		p.marks, p.every = p.marks[:half], 2*p.every
	}
	p.marks = append(p.marks, m)
}

// rate returns the peak, in messages a second.
func (p *peak) rate() (best float64) {
	for i, from := range p.marks {
		for _, to := range p.marks[i+1:] {
			if took := to.At.Sub(from.At); took > 0 {
				best = max(best, float64(to.Completed-from.Posted)/took.Seconds())
			}
		}
	}
	return best
}
