package proptest_test

import (
	"flag"
	"runtime/debug"
	"slices"
	"testing"
	"testing/synctest"

	"pgregory.net/rapid"

	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// A plain run checks the same few cases each time. -rapid.seed and -rapid.checks choose others.
func TestMain(m *testing.M) {
	must(0, flag.Set("rapid.seed", "1"))
	must(0, flag.Set("rapid.checks", "30"))
	must(0, flag.Set("rapid.nofailfile", "true"))
	debug.SetGCPercent(400) // each case leaves a whole fabric behind
	m.Run()
}

func seed() uint64 { return flag.Lookup("rapid.seed").Value.(flag.Getter).Get().(uint64) }

// onBothLinkLayers runs a test with the topologies of each.
func onBothLinkLayers(t *testing.T, test func(t *testing.T, topologies []string, total *tally)) {
	for name, topologies := range map[string][]string{
		"InfiniBand": {"pair", "star:4", "fattree:4"},
		"RoCE":       {"roce:2", "roce:4", "roce:2+2"},
	} {
		t.Run(name, func(t *testing.T) { test(t, topologies, newTally(t)) })
	}
}

func TestTransportsFollowTheModel(t *testing.T) {
	onBothLinkLayers(t, func(t *testing.T, topologies []string, total *tally) {
		rapid.Check(t, func(t *rapid.T) {
			p := drawPlan(t, topologies)
			rapid.SyncTest(t, func(t *rapid.T) { run(t, p, total) })
		})
		reached := map[string]int{
			"a PSN that wrapped": total.psnWraps, "a retry from before a PSN wrapped": total.retriesAcrossWrap,
			"an atomic that was sent twice": total.repeatedAtomics, "a lost UC or UD message": total.lost,
		}
		for _, status := range []uverbs.Status{
			uverbs.Success, uverbs.Flushed, uverbs.RetryExceeded, uverbs.RNRRetryExceeded,
			uverbs.RemoteAccessError, uverbs.RemoteInvalidRequest, uverbs.LocalProtectionError,
		} {
			reached["the status "+status.String()] = total.statuses[status]
		}
		requireSome(t, reached)
	})
}

func TestTransportsFollowTheModelUnderCongestion(t *testing.T) {
	total := newTally(t)
	rapid.Check(t, func(t *rapid.T) {
		p := drawCongested(t)
		rapid.SyncTest(t, func(t *rapid.T) { run(t, p, total) })
	})
	requireSome(t, map[string]int{"a pause": total.pauses, "a CNP": total.cnps, "a full buffer": total.overflows})
}

// Rings are indexed by counters of 16 bits. These plans take every kind of ring
// past that, with too few faults in a round for a connection to fail.
func TestRingCountersWrap(t *testing.T) {
	wrapRings(t, []string{"pair", "roce:2"}[seed()/2%2], seed()%2 == 0)
}

func wrapRings(t *testing.T, topology string, shared bool) {
	const wrap, rounds = 1 << 16, 32
	// One fills a block of the send ring and the other two, so WQEs straddle its end.
	sends := []step{{Op: uverbs.OpSend, Length: 9, Pieces: 1, Flags: uverbs.Unsignaled | uverbs.More}, {Op: uverbs.OpSendImm, Length: 70}}
	r := round{
		Bursts: []burst{{Steps: sends, Repeat: wrap/rounds/len(sends) + 8}},
		Faults: []faultPlan{{Kind: drop, Percent: 1, Count: 3}, {Kind: drop, Flow: 1, Percent: 1, Count: 2}, {Kind: reorder, Percent: 1, Count: 2}},
	}
	c := connectionPlan{
		Type: uverbs.RC, Shared: shared, MTU: ib.MTU256, Sends: 7, Recvs: 8, Reads: 1,
		BeforeWrap: wrap / 2, Retries: 7, RNRRetries: uverbs.RetryForever,
	}
	total := newTally(t)
	synctest.Test(t, func(t *testing.T) {
		f := run(t, plan{Topology: topology, Seed: seed(), Connections: []connectionPlan{c}, Rounds: slices.Repeat([]round{r}, rounds)}, total).flows[0]
		if f.total <= wrap || f.to.inbox.taken <= wrap {
			t.Errorf("%d sends and %d receives did not wrap the counters", f.total, f.to.inbox.taken)
		}
	})
	requireSome(t, map[string]int{"a retransmission": total.retransmissions, "a PSN that wrapped": total.psnWraps})
}
