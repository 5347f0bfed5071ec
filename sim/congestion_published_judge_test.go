//go:build judge

package sim_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/uverbs"
)

// The judge here is the paper that congestion_published_test.go names. Each seed hashes flows another way.
const hashings = 5

func overHashings(measure func(seed uint64) float64) (sorted []float64) {
	for seed := range uint64(hashings) {
		sorted = append(sorted, measure(seed))
	}
	slices.Sort(sorted)
	return sorted
}

func TestJudgeZhuUnfairness(t *testing.T) {
	for third, want := range map[string]float64{"L3": 20, "L4": 40.0 / 3} {
		rates := func(dcqcn bool) []float64 {
			return unfairness(t, sim.Config{RoCE: zhu(dcqcn)}, 20*time.Millisecond, 30*time.Millisecond, "L3", "L3", third)
		}
		alone, cured := rates(false), rates(true)
		t.Logf("H3 by %s: PFC alone %.1f, DCQCN %.1f", third, alone, cured)
		if isNear(t, "H4's rate with PFC alone", alone[3], want, 0.03); fairness(cured) < 0.98 || sum(cured) < 39 {
			t.Error("DCQCN's shares are not equal, or do not fill the link")
		}
	}
}

func TestJudgeZhuVictim(t *testing.T) {
	median := func(dcqcn bool, onT3 int) float64 {
		rates := overHashings(func(seed uint64) float64 {
			return victim(t, sim.Config{Seed: seed, RoCE: zhu(dcqcn)}, onT3, 20*time.Millisecond, 10*time.Millisecond)
		})
		t.Logf("DCQCN %v, %d senders on T3: median %.1f of %.1f", dcqcn, onT3, rates[hashings/2], rates)
		return rates[hashings/2]
	}
	if alone, beside := median(false, 0), median(false, 2); alone > 14 || beside > 0.75*alone {
		t.Error("pauses do not hold the victim back")
	}
	if alone, beside := median(true, 0), median(true, 2); alone < 18 || beside < 18 {
		t.Error("DCQCN does not free the victim")
	}
}

func TestJudgeZhuIncast(t *testing.T) {
	for _, settings := range []struct {
		name string
		roce sim.RoCE
	}{{"the paper's", zhu(true)}, {"ConnectX's", sim.RoCE{}}} {
		for _, senders := range []int{2, 8, 19} {
			underLoad(t, sim.Config{Topology: cabled(slices.Repeat([]string{"S"}, senders+1)), RoCE: settings.roce}, func(l *loaded) {
				l.incast(senders)
				l.Advance(30 * time.Millisecond)
				pauses := l.Congestion().Pauses
				rates, queues := l.ratesAndQueues(30 * time.Millisecond)
				onWire(rates)
				l.t.Logf("%s settings, %d senders: total %.1f, fairness %.3f, queue %d KB at the 95th percentile and %d at most",
					settings.name, senders, sum(rates), fairness(rates), queues[len(queues)*95/100]/1e3, slices.Max(queues)/1e3)
				if l.lostNothing(); sum(rates) < 39 || fairness(rates) < 0.97 || slices.Max(queues) > 300e3 || l.Congestion().Pauses > pauses {
					l.t.Error("the incast has not settled")
				}
			})
		}
	}
}

func TestJudgeZhuSlowTimerIsUnfair(t *testing.T) {
	shares := func(timer time.Duration, bytes int) (rates []float64) {
		roce := zhu(true)
		roce.MarkFrom, roce.MarkAll, roce.DCQCN.G, roce.DCQCN.Timer, roce.DCQCN.Bytes = 40e3, 40e3, 1.0/16, timer, bytes
		underLoad(t, sim.Config{Topology: cabled([]string{"S", "S", "S", "S"}), RoCE: roce}, func(l *loaded) {
			l.start(1, 0, uverbs.ConnectConfig{})
			l.start(2, 0, uverbs.ConnectConfig{})
			l.Advance(10 * time.Millisecond)
			l.start(3, 0, uverbs.ConnectConfig{})
			l.Advance(30 * time.Millisecond)
			rates = onWire(l.rates(30 * time.Millisecond))
		})
		t.Logf("timer %v: %.1f", timer, rates)
		return rates
	}
	if slow, quick := fairness(shares(1500*time.Microsecond, 150e3)), fairness(shares(55*time.Microsecond, 10e6)); slow > 0.92 || quick < 0.97 {
		t.Errorf("the fairness is %.3f with the slow timer and %.3f with the quick one", slow, quick)
	}
}

func TestJudgePermutation(t *testing.T) {
	collisionsCost(t, 16, 3, 0.43)
	for _, roce := range []sim.RoCE{{}, {NoECN: true, Buffer: 2 << 20}} {
		var measured, ideal float64
		const permutations = 3
		for seed := range uint64(permutations) {
			underLoad(t, specified("roce-fattree:4,rate=40", roce), func(l *loaded) {
				ideal += meanMaxMin(l.permute(rand.New(rand.NewPCG(seed, 0)), func(from, to int, label uint32) {
					l.start(from, to, uverbs.ConnectConfig{FlowLabel: label})
				})) / permutations
				l.Advance(10 * time.Millisecond)
				measured += sum(l.rates(10*time.Millisecond)) / float64(len(l.flows)) / 40 / goodput(4096) / permutations
				l.lostNothing()
			})
		}
		t.Logf("k = 4, ECN %v: packets get %.3f of a link, max-min shares of the same routes %.3f", !roce.NoECN, measured, ideal)
		isNear(t, fmt.Sprint("the mean share with ECN ", !roce.NoECN), measured, ideal, 0.1)
	}
}
