package cluster

import (
	"context"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/tools/internal/cli"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// congestion is what Ethernet did during the pattern. What cannot be known is nil.
type congestion struct {
	Pauses *uint64 `json:"pauses"`
	Marks  *uint64 `json:"marks"`
	CNPs   *uint64 `json:"cnps"`
	Drops  *uint64 `json:"drops"`
}

func (c *congestion) counts() []**uint64 { return []**uint64{&c.Pauses, &c.Marks, &c.CNPs, &c.Drops} }

func (c *congestion) String() string {
	var known []string
	for i, noun := range []string{"pause", "ECN mark", "CNP", "drop"} {
		if n := *c.counts()[i]; n != nil {
			known = append(known, cli.Counted(int(*n), noun))
		}
	}
	return strings.Join(known, ", ")
}

// sample is the simulator's switches at one time.
type sample struct {
	at time.Time
	sim.Congestion
}

// watch calls run, and records the congestion meanwhile.
func (r *report) watch(ctx context.Context, run func() error) error {
	r.began = time.Now()
	if !slices.ContainsFunc(r.adapters, func(a *adapter) bool { return a.Layer == ib.Ethernet }) {
		return run()
	}
	before := r.count(ctx)
	if r.env.Simulated() && r.report != "" {
		defer r.sampleQueues()()
	}
	err := run()
	after := r.count(ctx)
	for i, n := range after.counts() {
		if earlier := *before.counts()[i]; earlier == nil || *n == nil || **n < *earlier { // a rank has been lost
			*n = nil
		} else {
			**n -= *earlier
			r.congestion = after
		}
	}
	return err
}

// The adapters' own view of congestion, under mlx5's names.
var congestionCounters = []*regexp.Regexp{
	regexp.MustCompile(`^[rt]x_prio\d_pause$`), regexp.MustCompile(`^np_ecn_marked_roce_packets$`), regexp.MustCompile(`^np_cnp_sent$`),
}

// count returns the totals so far. Outside the simulator they are the adapters', which see no drops.
func (r *report) count(ctx context.Context) *congestion {
	if r.env.Simulated() {
		c := r.env.Fabric.Congestion()
		return &congestion{&c.Pauses, &c.Marks, &c.CNPs, &c.Drops}
	}
	var members []*member
	ports := map[*member][]int{}
	for _, a := range r.adapters {
		if a.Layer != ib.Ethernet {
			continue
		}
		if ports[a.member] == nil {
			members = append(members, a.member)
		}
		ports[a.member] = append(ports[a.member], a.index)
	}
	c := new(congestion)
	err := r.ask(ctx, members, func(m *member) *order { return &order{Counters: ports[m]} }, func(_ *member, a answer) {
		for name, value := range a.Counters {
			if i := slices.IndexFunc(congestionCounters, func(re *regexp.Regexp) bool { return re.MatchString(name) }); i >= 0 {
				if sum := *c.counts()[i]; sum != nil {
					value += *sum
				}
				*c.counts()[i] = &value
			}
		}
	})
	if err != nil {
		return new(congestion)
	}
	return c
}

// sampleQueues reads the switches until stop is called. Nobody knows how long that
// will be, so it keeps every second sample, and slows down, whenever it has many.
func (r *report) sampleQueues() (stop func()) {
	const mostSamples = 400
	take := func() { r.samples = append(r.samples, sample{time.Now(), r.env.Fabric.Congestion()}) }
	quit, done := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(done)
		for pause := time.Microsecond; ; {
			if take(); len(r.samples) > mostSamples {
				for i := range mostSamples/2 + 1 {
					r.samples[i] = r.samples[2*i]
				}
				r.samples, pause = r.samples[:mostSamples/2+1], 2*pause
			}
			select {
			case <-time.After(pause):
			case <-quit:
				take()
				return
			}
		}
	}()
	return func() {
		close(quit)
		<-done
	}
}
