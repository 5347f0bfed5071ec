package sim_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs"
)

// These tests hold the model to closed forms, and to Zhu et al., "Congestion Control for
// Large-Scale RDMA Deployments", SIGCOMM 2015. With -v they print the figures of docs/congestion.md.

// zhu has the settings of the paper's sections 4 and 5. Its thresholds of marking are our defaults.
func zhu(dcqcn bool) sim.RoCE {
	return sim.RoCE{Buffer: 12e6, PauseAt: 1, NoECN: !dcqcn, DCQCN: sim.DCQCN{
		CNPGap: 50 * time.Microsecond, G: 1.0 / 256, AlphaPeriod: 55 * time.Microsecond, CutGap: time.Nanosecond,
		Timer: 55 * time.Microsecond, Bytes: 10e6, FastSteps: 5, AdditiveMbps: 40, ClampTarget: true,
	}}
}

// zhuFabric is the paper's figure 2, with hosts on the named ToRs.
func zhuFabric(hosts ...string) *topo.Graph {
	var trunks [][2]string
	for i := range 4 {
		leaf := fmt.Sprint("L", i+1)
		for j := range 2 {
			trunks = append(trunks, [2]string{fmt.Sprint("T", i/2*2+j+1), leaf}, [2]string{leaf, fmt.Sprint("S", j+1)})
		}
	}
	return cabled(hosts, trunks...)
}

// onWire turns rates of payload at an MTU of 1024 into the link's, as the paper gives them.
func onWire(gbps []float64) []float64 {
	for i := range gbps {
		gbps[i] /= goodput(1024)
	}
	return gbps
}

// unfairness returns the rates of a host on each ToR that writes to one on the last.
// The first three go by the named leaves.
func unfairness(t *testing.T, config sim.Config, warmUp, window time.Duration, leaves ...string) (gbps []float64) {
	config.Topology = zhuFabric("T4", "T1", "T2", "T3", "T4")
	underLoad(t, config, func(l *loaded) {
		for i := range 4 {
			var path uverbs.ConnectConfig
			if i < len(leaves) {
				path = l.labelVia(i+1, 0, passing(leaves[i]))
			}
			l.start(i+1, 0, path)
		}
		l.Advance(warmUp)
		gbps = onWire(l.rates(window))
		l.lostNothing()
	})
	return gbps
}

// victim returns the rate from T1 to T2, while four hosts on T1 and some on T3 write to one on T4.
// Two of the four share the victim's uplink, as in the median of all hashings. The seed decides the other hops.
func victim(t *testing.T, config sim.Config, onT3 int, warmUp, window time.Duration) (gbps float64) {
	config.Topology = zhuFabric("T4", "T1", "T1", "T1", "T1", "T3", "T3", "T1", "T2")
	underLoad(t, config, func(l *loaded) {
		l.start(7, 8, l.labelVia(7, 8, passing("L1")))
		for i, leaf := range []string{"L1", "L1", "L2", "L2", "L3", "L4"}[:4+onT3] {
			l.start(i+1, 0, l.labelVia(i+1, 0, passing(leaf)))
		}
		l.Advance(warmUp)
		gbps = onWire(l.rates(window))[0]
		l.lostNothing()
	})
	return gbps
}

// PFC shares a link between input ports, however many flows each has.
func TestPFCAloneIsUnfair(t *testing.T) {
	quick := sim.Config{RoCE: pfcAlone}
	together := unfairness(t, quick, time.Millisecond, 3*time.Millisecond, "L3", "L3", "L3")
	isNear(t, "the near host's rate beside one busy uplink", together[3], 20, 0.05)
	apart := unfairness(t, quick, time.Millisecond, 3*time.Millisecond, "L3", "L3", "L4")
	isNear(t, "the near host's rate beside two", apart[3], 40.0/3, 0.05)
	isNear(t, "the rate of each that shares an uplink", apart[0], 40.0/6, 0.1)
	t.Logf("by one uplink %.1f, by two %.1f", together, apart)
}

func TestDCQCNCuresUnfairness(t *testing.T) {
	rates := unfairness(t, sim.Config{}, 20*time.Millisecond, 20*time.Millisecond, "L3", "L3", "L3")
	if t.Logf("with the default settings %.1f", rates); fairness(rates) < 0.98 || sum(rates) < 39 {
		t.Error("the shares are not equal, or do not fill the link")
	}
}

// The victim shares its uplink with two flows of 10 Gb/s, which leave it 20. Pauses hold it to their rate.
func TestPFCAloneHasAVictim(t *testing.T) {
	quick := sim.Config{RoCE: pfcAlone}
	alone, beside := victim(t, quick, 0, time.Millisecond, 3*time.Millisecond), victim(t, quick, 2, time.Millisecond, 3*time.Millisecond)
	if t.Logf("%.1f, and %.1f once T3 sends too", alone, beside); alone > 14 || beside > 0.75*alone {
		t.Error("pauses do not hold the victim back")
	}
}

func TestGoBackNUnderLoss(t *testing.T) {
	const packetTime = (1024 + 82) * 8 / 40.0 // in nanoseconds
	for _, c := range []struct {
		loss  float64
		delay time.Duration
	}{{1.0 / 256, 2300}, {1.0 / 64, 2300}, {1.0 / 64, 500}} {
		underLoad(t, sim.Config{Topology: cabled([]string{"S", "S"}), RoCE: sim.RoCE{Delay: c.delay}}, func(l *loaded) {
			got(l.Inject(sim.Drop(sim.Packets{From: l.Host(0).Node().Port(1)}).Rate(c.loss)))
			// A packet that is lost twice gets no second NAK. The closed form leaves that out, so it must cost little.
			l.start(0, 1, uverbs.ConnectConfig{Timeout: 16 * time.Microsecond})
			// The next packet shows the gap once both switch and receiver have all of it, and the sender ends the one that it is at.
			window := 3.5 + float64(4*c.delay+2*100)/packetTime
			share, want := onWire(l.rates(15 * time.Millisecond))[0]/40, (1-c.loss)/(1-c.loss+window*c.loss)
			l.t.Logf("loss 1/%.0f, %.0f packets in a round trip: %.3f of the link, closed form %.3f", 1/c.loss, window, share, want)
			l.near("the share of the link", share, want, 0.05)
		})
	}
}

func TestECMPUsesEveryCoreSwitch(t *testing.T) {
	underLoad(t, specified("roce-fattree:8", sim.RoCE{}), func(l *loaded) {
		const cores, rounds = 16, 200
		total, used := map[*topo.Node]int{}, 0
		for round := range rounds {
			taken := map[*topo.Node]bool{}
			for i := range cores {
				core := l.Route(l.Host(0), l.Host(127), uint32(1+round*cores+i))[3].Node
				total[core]++
				taken[core] = true
			}
			used += len(taken)
		}
		if len(total) != cores {
			l.t.Fatalf("flows between two hosts cross %d of %d core switches", len(total), cores)
		}
		for core, flows := range total {
			l.near(fmt.Sprint("the flows by ", core), float64(flows), rounds, 0.25)
		}
		share, want := float64(used)/cores/rounds, 1-math.Pow(1-1.0/cores, cores)
		l.t.Logf("%d flows use %.3f of %[1]d paths, closed form %.3[3]f", cores, share, want)
		l.near("the share of paths in use", share, want, 0.03)
	})
}

// permute calls each with the flows of a random permutation, and returns their routes.
func (l *loaded) permute(random *rand.Rand, each func(from, to int, label uint32)) (routes [][]*topo.Port) {
	for from, to := range random.Perm(len(l.Hosts())) {
		if label := 1 + random.Uint32N(1<<20-1); from != to {
			each(from, to, label)
			routes = append(routes, l.Route(l.Host(from), l.Host(to), label))
		}
	}
	return routes
}

// meanMaxMin returns the mean of the flows' max-min fair shares of a link.
func meanMaxMin(routes [][]*topo.Port) float64 {
	taken, sharers := map[*topo.Port]float64{}, map[*topo.Port]int{}
	for _, p := range slices.Concat(routes...) {
		sharers[p]++
	}
	total, left := 0.0, slices.Clone(routes)
	for len(left) > 0 {
		offer := func(p *topo.Port) float64 { return (1 - taken[p]) / float64(sharers[p]) }
		least := 1.0
		for _, p := range slices.Concat(left...) {
			least = min(least, offer(p))
		}
		left = slices.DeleteFunc(left, func(route []*topo.Port) bool {
			if !slices.ContainsFunc(route, func(p *topo.Port) bool { return offer(p) < least+1e-9 }) {
				return false
			}
			for _, p := range route {
				taken[p] += least
				sharers[p]--
			}
			total += least
			return true
		})
	}
	return total / float64(len(routes))
}

// collisionsCost checks the mean share that the hash leaves a permutation against that of paths drawn at random.
func collisionsCost(t *testing.T, k, permutations int, want float64) {
	underLoad(t, specified(fmt.Sprint("roce-fattree:", k), sim.RoCE{}), func(l *loaded) {
		random, mean := rand.New(rand.NewPCG(1, 0)), 0.0
		for range permutations {
			routes := l.permute(random, func(int, int, uint32) {})
			moving := float64(len(routes)) / float64(len(l.Hosts())) // a host that draws itself has its whole link
			mean += (moving*meanMaxMin(routes) + 1 - moving) / float64(permutations)
		}
		l.t.Logf("k = %d: the hash leaves %.3f of a link, random paths %.2f", k, mean, want)
		l.near("the mean share", mean, want, 0.04)
	})
}

func TestCollisionsCostAPermutationWhatChanceSays(t *testing.T) {
	collisionsCost(t, 4, 200, 0.64)
	collisionsCost(t, 8, 20, 0.48)
}
