package cluster

import (
	"cmp"
	"context"
	"math"
	"slices"
	"time"

	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// inquiry finds out why flows were slow or failed.
//
// Flows of a pattern compete, so a slow one proves nothing. A fast one does: it clears
// every lane on its path. The inquiry therefore sends probes, which have their paths
// to themselves, over the lanes that no flow has cleared. The work grows with the
// number of lanes, and not of flows.
type inquiry struct {
	wiring
	// best is the largest share of a path's rate that a flow has reached.
	best map[ib.LinkLayer]float64
	// cleared is the last round in which a fast flow took a lane, plus one. A part may
	// break at any time, so it clears the lane only for flows up to that round.
	cleared map[lane]int
	probed  map[[2]*adapter]bool
	bad     []*flow // failed flows, and slow probes
	probes  int
	each    load // of a probe
	noDrops bool // no Ethernet switch has run out of buffer
	// settled has, for each bad flow that was narrowed down, the parts that are left.
	settled    [][]*part
	unfinished bool // there were too many to narrow all down
}

const (
	probeSize  = 64 << 10
	probeRound = math.MaxInt - 1
	// A probe is slow only if it is so in all of its tries. All but the first run alone.
	probeTries = 3
	// Without routes the slowest flows are repeated in any case, since a part that is not known may slow them.
	slowestRepeated = 32
	mostNarrowed    = 64
)

func newInquiry(l *leader) *inquiry {
	return &inquiry{
		wiring: wiring{leader: l, parts: map[portID]*part{}, planned: map[portID]*topo.Port{}, seen: map[portID]seenPort{}},
		best:   map[ib.LinkLayer]float64{}, cleared: map[lane]int{}, probed: map[[2]*adapter]bool{},
	}
}

func (q *inquiry) investigate(ctx context.Context, pattern load) error {
	if q.flows == nil {
		return nil
	}
	q.each = q.probeLoad()
	if err := q.calibrate(ctx); err != nil {
		return err
	}
	q.findStalls(pattern)
	if err := q.probe(ctx, q.doubtful()); err != nil {
		return err
	}
	for i, narrowed := 0, 0; i < len(q.bad); i++ {
		f := q.bad[i]
		open := partsOf(q.open(f))
		if open == nil || q.accountedFor(f) || slices.ContainsFunc(q.settled, func(left []*part) bool { return within(left, open) }) {
			continue
		}
		if narrowed++; narrowed > mostNarrowed {
			q.unfinished = true
			break
		}
		if err := q.probe(ctx, q.narrow(f)); err != nil {
			return err
		}
		if left := partsOf(q.open(f)); left != nil {
			q.settled = append(q.settled, left)
		}
	}
	return nil
}

func within(some, all []*part) bool {
	return !slices.ContainsFunc(some, func(p *part) bool { return !slices.Contains(all, p) })
}

// findStalls marks the flows that must have waited for a timeout. Where sharing a link loses
// no packet, none takes much longer than all of its round would, one after another.
func (q *inquiry) findStalls(each load) {
	const margin, shortestTimeout = 10, 50 * time.Millisecond
	inTurn := make([]float64, q.rounds) // in ns
	for _, f := range q.flows {
		inTurn[f.round] += float64(each.Count) * float64(each.Size) * 8 / q.usual(f)
	}
	for _, f := range q.flows {
		lossless := f.from.Layer == ib.InfiniBand || f.from.Layer == ib.Ethernet && q.noDrops
		f.stalled = lossless && f.elapsed > shortestTimeout && float64(f.elapsed) > margin*inTurn[f.round]
	}
}

// doubtful weighs the pattern, and returns enough of its slow flows to take every lane that may explain them.
func (q *inquiry) doubtful() (repeats []*flow) {
	var slow []*flow
	for _, f := range q.flows {
		if q.weigh(f) && f.failure == "" && !q.accountedFor(f) {
			slow = append(slow, f)
		}
	}
	slices.SortStableFunc(slow, func(a, b *flow) int { return cmp.Compare(a.gbps, b.gbps) })
	covered := map[lane]bool{}
	for i, f := range slow {
		open := q.open(f)
		if i < slowestRepeated && !q.routed(f) || i == 0 || slices.ContainsFunc(open, func(l lane) bool { return !covered[l] }) {
			repeats = append(repeats, f)
			for _, l := range open {
				covered[l] = true
			}
		}
	}
	return repeats
}

// calibrate learns what a sound path reaches, from flows that no one bad adapter can all slow.
func (q *inquiry) calibrate(ctx context.Context) error {
	if !q.timed() {
		return nil
	}
	samples := slices.Clone(q.flows)
	for _, r := range q.rails {
		sound := slices.DeleteFunc(slices.Clone(r.adapters), func(a *adapter) bool { return a.fault+a.member.lost != "" })
		for i, n := 0, len(sound); i < min(n, 4) && n > 1; i++ {
			at := i * n / min(n, 4)
			f := &flow{from: sound[at], to: sound[(at+1)%n], round: probeRound}
			if err := q.play(ctx, []*flow{f}, q.each, func() {}); err != nil {
				return err
			}
			samples = append(samples, f)
		}
	}
	for _, f := range samples {
		if !q.accountedFor(f) {
			q.best[f.from.Layer] = max(q.best[f.from.Layer], min(f.rate()/q.capacity(f), 1))
		}
	}
	return nil
}

func (q *inquiry) probeLoad() load {
	if q.onHardware() {
		return load{probeSize, q.probeCount, q.pulls()}
	}
	count := 8.0
	if q.env.Simulated() { // long cables must not look slow
		const cablesInATrip = 12
		fastest := slices.MaxFunc(q.adapters, func(a, b *adapter) int { return cmp.Compare(a.Gbps, b.Gbps) }).Gbps
		count += 2 * cablesInATrip * float64(q.env.Fabric.RoCE().Delay) * fastest / 8 / probeSize
	}
	return load{probeSize, int64(count), q.pulls()}
}

// rate is what a flow is judged by. A probe is not blamed for a long path, within reason.
func (f *flow) rate() float64 {
	if f.round == probeRound {
		return min(f.steady, 2*f.gbps)
	}
	return f.gbps
}

// capacity returns the Gb/s of the narrowest part on a flow's path, were all sound. It is huge if unknown.
func (q *inquiry) capacity(f *flow) float64 {
	least := float64(math.MaxInt32)
	for _, l := range q.path(f, false) {
		least = min(least, cmp.Or(l.want, least))
	}
	return least
}

// usual returns the Gb/s that a flow should reach alone.
func (q *inquiry) usual(f *flow) float64 { return q.best[f.from.Layer] * q.capacity(f) }

func (q *inquiry) slow(f *flow) bool {
	return f.rate() < q.usual(f)*(1-q.tolerance/100) && !q.floods(f)
}

// floods reports whether a flow congests its path even alone. Where Ethernet narrows by design,
// a switch marks or drops what the sender has too much, and the rate then says little about any part.
func (q *inquiry) floods(f *flow) bool {
	return f.from.Layer == ib.Ethernet && f.from.want > q.capacity(f)
}

// weigh takes a flow as evidence, and reports whether it was slow or failed.
func (q *inquiry) weigh(f *flow) bool {
	if f.failure == "" && !q.slow(f) {
		// One that is nearly slow may have met a fault, and been lucky.
		if f.rate() >= q.usual(f)*(1-q.tolerance/200) {
			for _, l := range q.path(f, false) {
				q.cleared[l] = max(q.cleared[l], f.round+1)
			}
		}
		return false
	}
	if f.failure != "" || f.round == probeRound {
		q.bad = append(q.bad, f)
	}
	return true
}

// touched returns the lanes that can have spoilt a flow. Acknowledgements need little room, but they must arrive.
func (q *inquiry) touched(f *flow) []lane {
	if f.failure == "" && !f.stalled && f.round != probeRound {
		return q.path(f, false)
	}
	return append(q.path(f, false), q.path(f, true)...)
}

// accountedFor reports whether a flow meets a part that is known to be at fault.
func (q *inquiry) accountedFor(f *flow) bool {
	return f.from.member.lost+f.to.member.lost != "" || slices.ContainsFunc(q.touched(f), func(l lane) bool { return l.fault != "" })
}

// open returns the lanes that are left to explain a flow.
func (q *inquiry) open(f *flow) []lane {
	return slices.DeleteFunc(q.touched(f), func(l lane) bool { return q.cleared[l] > f.round })
}

// narrow returns flows that tell apart the lanes which may explain a bad one. Each has one of
// its ends, and takes some of those lanes. Few take the same ones, and neighbours come first.
func (q *inquiry) narrow(f *flow) (others []*flow) {
	alike := 2 // in case one meets another fault
	if !q.routed(f) {
		alike = 6 // any of them may meet the very same one
	}
	open, kinds := q.open(f), map[uint64]int{}
	for _, end := range []*adapter{f.from, f.to} {
		distance := func(a *adapter) int { return max(a.number-end.number, end.number-a.number) }
		thirds := slices.SortedStableFunc(slices.Values(end.rail.adapters), func(a, b *adapter) int { return distance(a) - distance(b) })
		for _, third := range thirds[1:] {
			for _, other := range []*flow{{from: end, to: third}, {from: third, to: end}} {
				if q.probed[[2]*adapter{other.from, other.to}] || q.accountedFor(other) {
					continue
				}
				var kind uint64
				for _, l := range q.path(other, false) {
					if at := slices.Index(open, l); at >= 0 {
						kind |= 1 << at
					}
				}
				if kinds[kind]++; kind != 0 && kinds[kind] <= alike {
					others = append(others, other)
				}
			}
		}
	}
	return others
}

// probe repeats flows with their paths to themselves, and weighs the results.
func (q *inquiry) probe(ctx context.Context, like []*flow) error {
	var waiting []*flow
	for _, f := range like {
		if ends := [2]*adapter{f.from, f.to}; !q.probed[ends] {
			q.probed[ends], waiting = true, append(waiting, &flow{from: f.from, to: f.to, round: probeRound})
		}
	}
	progress, done := q.env.Progress("repeating doubtful flows", len(waiting)), 0
	defer progress.Done()
	for len(waiting) > 0 {
		var batch []*flow
		batch, waiting = q.disjoint(waiting)
		if err := q.play(ctx, batch, q.each, func() {}); err != nil {
			return err
		}
		for _, f := range batch {
			tries := probeTries
			if q.env.Simulated() { // nothing disturbs one that runs alone
				tries = min(len(batch), 2)
			}
			for try := 1; try < tries && f.failure == "" && q.slow(f); try++ {
				again := &flow{from: f.from, to: f.to, round: probeRound}
				if err := q.play(ctx, []*flow{again}, q.each, func() {}); err != nil {
					return err
				}
				if again.failure != "" || again.rate() > f.rate() {
					f = again
				}
			}
			q.weigh(f)
			q.probes, done = q.probes+1, done+1
			progress.Set(done)
		}
	}
	return nil
}

// disjoint splits off flows that share no part.
func (q *inquiry) disjoint(flows []*flow) (batch, rest []*flow) {
	taken := map[*part]bool{}
	for _, f := range flows {
		if taken[f.from.part] || taken[f.to.part] {
			rest = append(rest, f)
			continue
		}
		path := q.path(f, false)
		if slices.ContainsFunc(path, func(l lane) bool { return taken[l.part] }) {
			rest = append(rest, f)
			continue
		}
		for _, l := range path {
			taken[l.part] = true
		}
		batch = append(batch, f)
	}
	return batch, rest
}
