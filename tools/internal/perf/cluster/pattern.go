package cluster

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/doorbell-rdma/doorbell/tools/internal/cli"
	"github.com/doorbell-rdma/doorbell/tools/internal/cli/budget"
)

// pattern is who sends to whom. It is a flag.
type pattern string

const (
	pairs       pattern = "pairs"
	permutation pattern = "permutation"
	incast      pattern = "incast"
	alltoall    pattern = "alltoall"
	ring        pattern = "ring"
)

// The leader keeps every flow, and each of a round has two QPs.
const mostFlows, mostAtOnce = 1 << 22, 1 << 17

func (p *pattern) String() string { return string(*p) }
func (*pattern) Type() string     { return "PATTERN" }

func (p *pattern) Set(text string) error {
	*p = pattern(strings.ToLower(strings.ReplaceAll(strings.TrimSpace(text), "-", "")))
	if !slices.Contains([]pattern{pairs, permutation, incast, alltoall, ring}, *p) {
		return errors.New("the patterns are pairs, permutation, incast, alltoall and ring")
	}
	return nil
}

// schedule returns the flows of each round. All rails run at once.
func (l *leader) schedule() (rounds [][]*flow, _ error) {
	if err := l.checkSchedule(); err != nil {
		return nil, err
	}
	random := rand.New(rand.NewPCG(l.seed, 0))
	for _, r := range l.rails {
		add := func(round, from, to int) {
			for round >= len(rounds) {
				rounds = append(rounds, nil)
			}
			rounds[round] = append(rounds[round], &flow{from: r.adapters[from], to: r.adapters[to], round: round})
		}
		switch n := len(r.adapters); l.pattern {
		case pairs:
			tournament(n, func(round, from, to int) {
				if add(round, from, to); l.both {
					add(round, to, from)
				}
			})
		case permutation:
			for from, to := range derangement(n, random) {
				add(0, from, to)
			}
		case incast:
			to := slices.IndexFunc(r.adapters, l.isTarget)
			for from := range n {
				if to >= 0 && from != to {
					add(0, from, to)
				}
			}
		case alltoall:
			for from := range n {
				for step := 1; step < n; step++ {
					add(0, from, (from+step)%n)
				}
			}
		case ring:
			for from := range n {
				add(0, from, (from+1)%n)
			}
		}
	}
	return rounds, nil
}

// isTarget reports whether an incast may go to an adapter. Unless told, it avoids one that is broken.
func (l *leader) isTarget(a *adapter) bool {
	if l.target == "" {
		return a.Trouble == ""
	}
	short, _, _ := strings.Cut(a.host, ".")
	return strings.EqualFold(a.host, l.target) || strings.EqualFold(short, l.target)
}

func (l *leader) checkSchedule() error {
	if l.target != "" && !slices.ContainsFunc(l.adapters, l.isTarget) {
		return cli.Usagef("--target: no host of this test is called %q", l.target)
	}
	var flows int64
	for _, r := range l.rails {
		flows += int64(len(r.adapters)) * int64(len(r.adapters)-1)
		qps := map[pattern]int{incast: 1, alltoall: 2}[l.pattern] * (len(r.adapters) - 1)
		if at := slices.IndexFunc(r.adapters, func(a *adapter) bool { return a.QPs > 0 && a.QPs < qps }); at >= 0 {
			return fmt.Errorf("%s needs %d QPs on an adapter, and %s can have %d; take fewer hosts", l.pattern, qps, r.adapters[at].name, r.adapters[at].QPs)
		}
	}
	if l.pattern == pairs && !l.both {
		flows /= 2
	}
	if most := map[pattern]int64{pairs: mostFlows, alltoall: mostAtOnce}[l.pattern]; most > 0 && flows > most {
		return fmt.Errorf("%s would be %d flows here, and the limit is %d; take fewer hosts or devices, or --pattern permutation", l.pattern, flows, most)
	}
	const simulatedFlow = 40 << 10 // bytes, as measured on a fat tree
	if l.pattern == alltoall && l.env.Simulated() && !budget.Fits(flows*simulatedFlow) {
		return fmt.Errorf("%d simulated flows at once need about %d MiB, which this process cannot have; take fewer hosts", flows, flows*simulatedFlow>>20)
	}
	return nil
}

// tournament has each of n players meet every other, and at most one in a round. That
// takes n-1 rounds, or n if n is odd. Each is first in about half of its meetings.
func tournament(n int, meet func(round, first, second int)) {
	circle := n - 1 + n%2 // all but one, who stands in the middle; with an odd n nobody does
	for round := range circle {
		for step := 0; step <= circle/2; step++ {
			a, b := (round+step)%circle, (round+circle-step)%circle
			if step == 0 {
				b = circle
			}
			if a, b = min(a, b), max(a, b); (a+b)%2 == 0 && b < n {
				meet(round, b, a)
			} else if b < n {
				meet(round, a, b)
			}
		}
	}
}

// derangement returns a permutation that leaves nothing in its place. About a third of all do.
func derangement(n int, random *rand.Rand) []int {
	for {
		order, fixed := random.Perm(n), false
		for i, to := range order {
			fixed = fixed || i == to
		}
		if !fixed {
			return order
		}
	}
}
