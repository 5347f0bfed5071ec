package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/tools/internal/cli"
	"github.com/doorbell-rdma/doorbell/tools/internal/perf/cluster/job"
	"github.com/doorbell-rdma/doorbell/tools/internal/traffic"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
)

// leader runs the test and reports it.
type leader struct {
	*options
	env       *cli.Env
	members   []*member
	near      []host.Host // the hosts that this process can use
	job       *job.Job    // nil on the simulator
	simulated []*sim.Host // by rank; nil elsewhere

	adapters []*adapter
	hosts    map[string][]*adapter
	rails    []*rail
	seed     uint64
	flows    []*flow // of the pattern, as far as it has run
	rounds   int
}

// member is a rank as its leader sees it.
type member struct {
	number int
	host   string
	obey   func(context.Context, *order) (answer, error)
	lost   string // why it takes no part, or no longer
}

// flow is one stream of writes.
type flow struct {
	from, to *adapter
	round    int
	plot     bool

	start   time.Time // of its round
	marks   []mark    // kept for a plot
	elapsed time.Duration
	gbps    float64
	steady  float64 // Gb/s from the first completion on
	failure string
	stalled bool // it took longer than sharing can explain
}

func (l *leader) lead(ctx context.Context) error {
	plan, err := l.loadPlan()
	if err != nil {
		return err
	}
	if err := l.checkReport(); err != nil {
		return err
	}
	if err := l.enrol(ctx); err != nil {
		return err
	}
	l.seed = l.near[0].Seed()
	rounds, err := l.schedule()
	if err != nil {
		return err
	}
	r := &report{leader: l, load: l.load()}
	q := newInquiry(l)
	err = r.watch(ctx, func() error { return l.measure(ctx, rounds, r.load) })
	if err == nil {
		q.read(ctx, plan)
		q.noDrops = r.congestion != nil && r.congestion.Drops != nil && *r.congestion.Drops == 0
		err = q.investigate(ctx, r.load)
	}
	if err != nil && l.flows == nil {
		return err
	}
	r.cutShort, r.suspects, r.inquiry = err != nil, q.suspects(), q
	if l.flows == nil && r.suspects == nil {
		return errors.New("there is nothing to measure, since no two adapters share a rail; the test needs two hosts, or two adapters of one")
	}
	if err = cmp.Or(r.write(), err); err == nil && r.suspects != nil {
		return cli.Exit(1, nil)
	}
	return err
}

// emulated reports whether some adapter is played by that.
func (l *leader) emulated(by emulation) bool {
	return slices.ContainsFunc(l.adapters, func(a *adapter) bool { return a.Emulated == by })
}

// timed reports whether rates say something about the fabric, and not about a processor that plays it.
func (l *leader) timed() bool {
	return l.env.Simulated() || !l.emulated(bySimulator) && !l.emulated(byKernel)
}

func (l *leader) onHardware() bool { return l.timed() && !l.env.Simulated() }

// load returns what each flow of the pattern sends.
func (l *leader) load() load {
	const perftestIterations = 5000
	bytes := int64(1 << 20)
	if l.onHardware() {
		bytes = 1 << 30
	}
	return load{l.size, cmp.Or(l.count, min(max(bytes/int64(l.size), 1), perftestIterations)), l.pulls()}
}

func (l *leader) pulls() bool {
	return slices.ContainsFunc(l.adapters, func(a *adapter) bool { return a.ReadsOnly })
}

func (l *leader) measure(ctx context.Context, rounds [][]*flow, each load) error {
	all := slices.Concat(rounds...)
	if l.report != "" {
		for i := range min(len(all), mostPlotted) {
			all[i*len(all)/min(len(all), mostPlotted)].plot = true
		}
	}
	progress, done := l.env.Progress("measuring", len(all)), 0
	defer progress.Done()
	for _, round := range rounds {
		if err := l.play(ctx, round, each, func() { done++; progress.Set(done) }); err != nil {
			return err
		}
		l.rounds++
		l.flows = all[:len(l.flows)+len(round)]
	}
	return nil
}

// ask gives each member that is not lost an order, all at once, and calls take with one answer at a time.
func (l *leader) ask(ctx context.Context, members []*member, orderFor func(*member) *order, take func(*member, answer)) error {
	var asking sync.WaitGroup
	var taking sync.Mutex
	orders := make([]*order, len(members)) // first, since answers change what they are made from
	for i, m := range members {
		if m.lost == "" {
			orders[i] = orderFor(m)
		}
	}
	for i, o := range orders {
		if o == nil {
			continue
		}
		m := members[i]
		asking.Go(func() {
			a, err := l.order(ctx, m, o)
			taking.Lock()
			defer taking.Unlock()
			if err == nil {
				take(m, a)
			} else if ctx.Err() == nil {
				m.lost = fmt.Sprintf("rank %d %v", m.number, err)
			}
		})
	}
	asking.Wait()
	return ctx.Err()
}

// order waits for an answer. A rank that is stuck in its kernel still sends heartbeats, so that has a limit too.
func (l *leader) order(ctx context.Context, m *member, o *order) (answer, error) {
	const perFlow = 20 * time.Millisecond
	if o.Run != nil || l.job == nil {
		return m.obey(ctx, o)
	}
	limit := 2*l.timeout + perFlow*time.Duration(len(o.Open)+len(o.Connect))
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	a, err := m.obey(ctx, o)
	if errors.Is(err, context.DeadlineExceeded) {
		err = fmt.Errorf("is stuck: it gave no answer in %v", limit)
	}
	return a, err
}

// side is one end of a flow during its round.
type side struct {
	*flow
	adapter *adapter
	other   *side
	offer   *traffic.Offer
	posts   bool // it is the end that writes, or reads
}

// blame notes an end's error. If both have one that of the end that posts counts, whichever answers first.
func (s *side) blame(text string) {
	if text != "" && s.posts {
		s.failure = text
	} else if text != "" && s.failure == "" {
		s.failure = "at " + s.adapter.name + ": " + text
	}
}

// play runs flows at once, and calls finished for each that has sent.
func (l *leader) play(ctx context.Context, flows []*flow, each load, finished func()) error {
	sides := map[*member][]*side{}
	var members []*member
	for _, f := range flows {
		out := &side{flow: f, adapter: f.from, posts: !each.Pull}
		out.other = &side{flow: f, adapter: f.to, other: out, posts: each.Pull}
		for _, s := range []*side{out, out.other} {
			m := s.adapter.member
			if sides[m] == nil {
				members = append(members, m)
			}
			sides[m] = append(sides[m], s)
		}
	}
	step := func(orderFor func([]*side) *order, take func(*side, outcome)) error {
		return l.ask(ctx, members, func(m *member) *order { return orderFor(sides[m]) }, func(m *member, a answer) {
			if len(a.Ends) != len(sides[m]) {
				m.lost = fmt.Sprintf("rank %d gave an answer that makes no sense", m.number)
				return
			}
			for i, s := range sides[m] {
				s.blame(a.Ends[i].Error)
				take(s, a.Ends[i])
			}
		})
	}
	err := step(each.openOrder, func(s *side, o outcome) {
		s.offer, s.adapter.fault = o.Offer, cmp.Or(s.adapter.fault, o.Error)
	})
	if err == nil {
		err = step(l.connectOrder, func(*side, outcome) {})
	}
	if start := time.Now(); err == nil {
		err = step(each.runOrder, func(s *side, o outcome) {
			if s.posts {
				s.record(start, o.Marks, each)
				finished()
			}
		})
	}
	for _, f := range flows {
		if f.gbps == 0 {
			f.failure = cmp.Or(f.from.member.lost, f.to.member.lost, f.failure, "it did not finish")
		}
	}
	return err
}

func (l load) openOrder(sides []*side) *order {
	o := &order{Open: make([]opening, len(sides))}
	for i, s := range sides {
		if o.Open[i].Port = s.adapter.index; s.posts {
			o.Open[i].Depth, o.Open[i].Plot = l.depth(), s.plot
		}
	}
	return o
}

func (l *leader) connectOrder(sides []*side) *order {
	o := &order{Connect: make([]joining, len(sides))}
	for i, s := range sides {
		o.Connect[i] = joining{s.other.offer, l.label(s.from, s.to)}
	}
	return o
}

func (l load) runOrder(sides []*side) *order {
	o := &order{Run: &l}
	for i, s := range sides {
		if s.failure != "" || s.other.adapter.member.lost != "" {
			o.Skip = append(o.Skip, i)
		}
	}
	return o
}

// label returns the flow label of a pair. Ethernet switches choose the path by it,
// so a flow that is repeated takes the same one.
func (l *leader) label(from, to *adapter) uint32 {
	const labels = 1<<20 - 1
	return uint32(rand.NewPCG(l.seed, uint64(from.number)<<32|uint64(to.number)).Uint64()%labels) + 1
}

func (f *flow) record(start time.Time, marks []mark, l load) {
	if f.start = start; f.plot {
		f.marks = marks
	}
	if len(marks) == 0 || f.failure != "" {
		return
	}
	first, last := marks[0], marks[len(marks)-1]
	f.elapsed = max(last.After, 1)
	f.gbps = l.gbps(mark{}, mark{f.elapsed, l.Count})
	if f.steady = f.gbps; last.After > first.After {
		f.steady = l.gbps(first, last)
	}
}

func (l load) gbps(from, to mark) float64 {
	return float64(to.Completed-from.Completed) * float64(l.Size) * 8 / float64(max(to.After-from.After, 1))
}
