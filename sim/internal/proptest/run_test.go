package proptest_test

import (
	"slices"
	"time"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/uverbs"
)

const (
	// quiet is long enough for a straggler to arrive, and for a cut link to be active again.
	quiet = 5 * time.Second
	// patience is how long a round may go without a completion.
	patience = 3 * time.Second
)

// run carries out a plan. One goroutine does it all, so the plan decides everything.
func run(t reporter, p plan, total *tally) *world {
	w := newWorld(t, p, total)
	for w.rounds, w.round = range p.Rounds {
		w.prepare()
		faults, before := w.inject(), *total
		w.work()
		time.Sleep(quiet)
		for _, n := range w.nodes {
			for w.poll(n) {
			}
		}
		w.verify()
		w.verifyBuffers()
		total.faults += w.overflows()
		for _, fault := range faults {
			total.faults += fault.Hits()
			fault.Stop()
		}
		if n := total.retransmissions - before.retransmissions; n > 0 && total.faults == before.faults && w.isSmooth() {
			t.Fatalf("round %d: %d packets were sent again for no reason", w.rounds, n)
		}
		w.repair()
		w.verifyInboxes()
	}
	requireNoMisuse(t, w.fabric)
	total.add(w.fabric.Congestion())
	total.cases++
	return w
}

// isSmooth reports whether the round has no mistake, and a receive ready for every message.
func (w *world) isSmooth() bool {
	return !slices.ContainsFunc(w.flows, func(f *flow) bool {
		return f.firstMistake() != noMistake || f.to.inbox.expected > len(f.to.inbox.slots)
	})
}

func (w *world) prepare() {
	clear(w.wire.overtaken)
	w.dropsBefore = w.fabric.Congestion().Drops
	for _, in := range w.inboxes {
		in.expected = 0
		in.refill(w)
	}
	for _, f := range w.flows {
		f.progress = progress{localSize: 1}
	}
	for _, b := range w.round.Bursts {
		f, steps := w.flows[b.Flow%len(w.flows)], slices.Repeat(b.Steps, b.Repeat)
		if f.Type != uverbs.RC {
			steps = steps[:min(len(steps), unreliableSlots-len(f.requests))]
		}
		for i, s := range steps {
			m := noMistake
			if i == len(steps)-1 {
				m = b.Mistake
			}
			f.requests = append(f.requests, f.shape(s, m))
		}
	}
	for _, f := range w.flows {
		f.furnish()
		f.total += len(f.requests)
		w.tally.operations += len(f.requests)
	}
}

func (w *world) inject() (all []*sim.Injection) {
	stragglers := 0
	for _, p := range w.round.Faults {
		if p.Kind == straggle {
			if stragglers++; stragglers > 2 {
				continue
			}
		}
		f := w.flows[p.Flow%len(w.flows)]
		fault := must(w.fabric.Inject(p.fault(sim.Packets{From: f.from.host.Node().Port(1), SrcQP: f.from.qp.Number()})))
		f.faults, all = append(f.faults, fault), append(all, fault)
		f.lossy = f.lossy || p.Kind != delay
		f.shuffled = f.shuffled || p.Kind >= duplicate
	}
	if w.round.Outage > 0 {
		links := slices.Collect(w.fabric.Topology().Links())
		cut := sim.Cut(links[w.round.OutageLink%len(links)].A).After(3 * time.Microsecond).For(w.round.Outage)
		all = append(all, must(w.fabric.Inject(cut)))
	}
	if w.round.Storm > 0 {
		storm := sim.PauseStorm(w.nodes[w.round.StormHost%len(w.nodes)].host).After(time.Microsecond).For(w.round.Storm)
		must(w.fabric.Inject(storm)) // it is not among the faults, since it must cost no packet
	}
	return all
}

// work posts and polls until every request has completed.
func (w *world) work() {
	for last := time.Now(); ; {
		var busy []*node // an empty poll sleeps, so idle hosts are left alone
		for _, f := range w.flows {
			if f.post(); f.completed < len(f.requests) {
				if time.Since(last) > patience {
					f.failf("request %d of %d never completes", f.completed, len(f.requests))
				}
				busy = append(busy, f.from.node, f.to.node)
			}
		}
		if busy == nil {
			return
		}
		for _, n := range w.nodes {
			if slices.Contains(busy, n) && w.poll(n) {
				last = time.Now()
			}
		}
		for _, f := range w.flows {
			// A QP that has failed would flush its receives for ever.
			if in := f.to.inbox; f.Type == uverbs.RC && len(in.idle) > 0 && !time.Now().Before(in.due) && (in.shared || !in.flushed) {
				in.refill(w)
			}
		}
	}
}

func (w *world) poll(n *node) (found bool) {
	var batch [32]uverbs.Completion
	count, err := n.cq.Poll(batch[:])
	w.check(err)
	for _, c := range batch[:count] {
		if f := n.sending[c.QPN]; c.ID&receiveBit != 0 {
			f.back.received(c)
		} else {
			f.complete(c)
		}
	}
	return count > 0
}

func (w *world) verify() {
	for _, f := range w.flows {
		f.verify()
		w.check(f.local.mr.Close())
	}
}

// verifyBuffers requires that switches at rest are empty and pause nobody, and that PFC has lost nothing.
func (w *world) verifyBuffers() {
	before := w.fabric.Congestion()
	time.Sleep(time.Millisecond)
	for i, p := range w.fabric.Congestion().Ports {
		if p.Queued > 0 || p != before.Ports[i] {
			w.t.Fatalf("round %d: %v is not at rest: %+v", w.rounds, p.Port, p)
		}
	}
	if w.overflows() > 0 && len(w.fabric.RoCE().Lossy) == 0 {
		w.t.Fatalf("round %d: a lossless network dropped %d packets:\n%v", w.rounds, w.overflows(), w.fabric.Diagnose())
	}
}

func (w *world) verifyInboxes() {
	for _, f := range w.flows {
		if in := f.to.inbox; f.Type == uverbs.UC && len(in.posted) > 0 {
			in.memory.excuse(in.slots[in.posted[0]]) // it may hold the start of a lost message
		}
		if r := f.to.inbox.memory; !r.intact() {
			f.failf("the receive buffers differ from the model at byte %d of %d", r.firstDifference(), len(r.have))
		}
	}
}

// repair resets and connects again each pair of QPs of which one has failed.
func (w *world) repair() {
	for pair := range slices.Chunk(w.flows, 2) {
		there, back := pair[0], pair[1]
		if !there.from.failed() && !back.from.failed() {
			continue
		}
		if there.succeeded == len(there.requests) && back.succeeded == len(back.requests) {
			there.failf("a QP has failed, and no request did")
		}
		for _, f := range pair {
			// This gives back the receive of a message that was cut short, which RESET would forget.
			w.check(f.from.qp.Flush())
			for w.poll(f.from.node) {
			}
		}
		there.connect()
		back.connect()
	}
}
