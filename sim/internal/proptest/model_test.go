package proptest_test

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/uverbs"
)

// flow is what one QP asks of its peer, and the model of what must come of it.
type flow struct {
	*world
	connectionPlan
	number      int
	from, to    *end
	back        *flow
	destination uverbs.Destination

	target  *region    // at the peer; no other flow touches it
	private *uverbs.MR // the same memory, with no remote rights
	window  *uverbs.MW // bound and invalidated in turn, which works only if each happens once
	bound   bool
	total   int // requests since the ring was new

	progress
}

// progress is the part of a flow that starts afresh in each round.
type progress struct {
	requests, messages []*request // messages need a receive
	local              *region
	localSize, written int

	posted, completed, succeeded int // of requests
	signaled                     int // posted, after the last signalled one
	delivered, arrivals          int // of messages

	faults   []*sim.Injection
	lossy    bool // a fault may lose packets, or put them out of sequence
	shuffled bool // a fault may duplicate or reorder them
}

func (f *flow) failf(format string, args ...any) {
	f.t.Helper()
	f.t.Fatalf("round %d, %v flow %d: %s", f.rounds, f.Type, f.number, fmt.Sprintf(format, args...))
}

func (f *flow) datagramSize() int { return min(f.MTU, f.from.mtu).Bytes() }

// post posts requests until the queue is full.
func (f *flow) post() {
	for ; f.posted < len(f.requests); f.posted++ {
		r := f.requests[f.posted]
		if f.posted == len(f.requests)-1 || f.posted+1-f.signaled >= f.Sends {
			r.Flags &^= uverbs.Unsignaled | uverbs.More
		}
		work := r.Work
		if r.Op == uverbs.OpBind && f.bound {
			work.Op, work.Key = uverbs.OpInvalidate, f.window.Remote().Key
		} else if r.Op == uverbs.OpBind {
			work.Window, work.Access, work.Buffers = f.window, uverbs.RemoteRead, []uverbs.Buffer{f.back.target.mr.Slice(0, 1)}
		}
		err := f.from.qp.Post(&work)
		if errors.Is(err, uverbs.ErrQueueFull) {
			return
		}
		f.check(err)
		f.bound = f.bound != (r.Op == uverbs.OpBind)
		if r.Flags&uverbs.Unsignaled == 0 {
			f.signaled = f.posted + 1
		}
	}
}

// complete checks a request's completion, which also stands for the unsignalled ones before it.
func (f *flow) complete(c uverbs.Completion) {
	n, failedBefore := int(c.ID), f.succeeded < f.completed
	switch {
	case n < f.completed || n >= f.posted:
		f.failf("request %d completed, and %d to %d are outstanding", n, f.completed, f.posted)
	case failedBefore && (n != f.completed || c.Status != uverbs.Flushed):
		f.failf("request %d ended with %q, when %d was to be flushed", n, c.Status, f.completed)
	case c.Status == uverbs.Success && f.requests[n].Flags&uverbs.Unsignaled != 0:
		f.failf("unsignalled request %d completed", n)
	}
	for ; f.completed < n; f.completed++ {
		if f.requests[f.completed].Flags&uverbs.Unsignaled == 0 {
			f.failf("request %d completed before %d", n, f.completed)
		}
		f.succeed()
	}
	if c.Status == uverbs.Success {
		f.succeed()
	} else if !failedBefore && !f.mayFail(f.requests[n], c.Status) {
		f.failf("request %d (%v) ended with %q after %d faults", n, f.requests[n].Op, c.Status, f.hits())
	}
	f.completed++
	f.tally.statuses[c.Status]++
}

// succeed moves the model past the next request, and checks what that fetched.
func (f *flow) succeed() {
	r := f.requests[f.succeeded]
	if r.mistake != noMistake {
		f.failf("request %d (%v) succeeded with mistake %d", r.ID, r.Op, r.mistake)
	}
	f.succeeded++
	if f.Type != uverbs.RC {
		return
	}
	if want := r.apply(f.target.want); r.fetches() {
		if !bytes.Equal(r.local.gather(f.local.have, r.length), want) {
			f.failf("request %d (%v of %d bytes at %d) fetched the wrong bytes", r.ID, r.Op, r.length, r.offset)
		}
		r.local.fill(f.local.want, want)
	}
}

// hits counts the faults that have struck the connection in this round, and the full buffers that may have.
func (f *flow) hits() (n int) {
	n = f.congestionLosses()
	for _, fault := range slices.Concat(f.faults, f.back.faults) {
		n += fault.Hits()
	}
	return n
}

// congestionLosses is zero on a lossless priority, whatever the others lose.
func (f *flow) congestionLosses() int {
	if roce := f.fabric.RoCE(); slices.Contains(roce.Lossy, roce.Priority(f.TrafficClass)) {
		return f.overflows()
	}
	return 0
}

func (f *flow) firstMistake() mistake {
	if i := slices.IndexFunc(f.requests[:f.posted], func(r *request) bool { return r.mistake != noMistake }); i >= 0 {
		return f.requests[i].mistake
	}
	return noMistake
}

// refuses reports whether one of the flow's requests may have made the peer fail.
func (f *flow) refuses() bool {
	return slices.ContainsFunc(f.requests[:f.posted], func(r *request) bool { return r.mistake.isRemote() })
}

// mayFail reports whether a request that is the first to fail has a reason for its status.
func (f *flow) mayFail(r *request, status uverbs.Status) bool {
	if f.Type != uverbs.RC {
		return false
	}
	switch in := f.to.inbox; status {
	case uverbs.Flushed:
		return f.back.refuses()
	case uverbs.RNRRetryExceeded:
		return r.needsReceive() && f.RNRRetries != uverbs.RetryForever && in.expected > len(in.slots)
	case uverbs.RetryExceeded:
		// Each retry takes a fault. A peer that has failed is silent, but has said why if it could.
		silent := f.to.failed() && (f.hits() > 0 || len(f.back.requests) > 0)
		return f.hits() > f.Retries || f.round.Outage > 0 || silent
	}
	return status == r.mistake.status()
}

// verify checks what a round has left, once the fabric is at rest.
func (f *flow) verify() {
	if f.Type == uverbs.RC {
		f.verifyReliable()
	} else {
		f.verifyUnreliable()
	}
	for name, r := range map[string]*region{"target": f.target, "requester's memory": f.local} {
		if !r.intact() {
			f.failf("the %s differs from the model at byte %d of %d", name, r.firstDifference(), len(r.have))
		}
	}
}

// verifyReliable requires that the peer has carried out every request that
// succeeded. Of the rest it may have carried out some, in order, and the start
// of one more.
func (f *flow) verifyReliable() {
	delivered, rest := 0, f.requests[f.succeeded:]
	for _, r := range f.requests[:f.succeeded] {
		if r.needsReceive() {
			delivered++
		}
	}
	for _, r := range rest {
		if r.fetches() {
			f.local.excuse(r.local)
		}
	}
	for _, r := range rest {
		// A bad buffer for the response is found only when that arrives.
		if r.mistake != noMistake && (r.mistake.isRemote() || !r.fetches()) {
			break
		}
		if delivered == f.delivered && f.holdsStartOf(r) {
			return
		}
		if r.apply(f.target.want); r.needsReceive() {
			delivered++
		}
	}
	if delivered != f.delivered {
		f.failf("%d messages arrived, which fits no prefix of the requests that has the target's bytes", f.delivered)
	}
}

// holdsStartOf reports whether the target is as modelled, but for the start of a write.
func (f *flow) holdsStartOf(r *request) bool {
	before := slices.Clone(f.target.want)
	if r.isWrite() {
		f.acceptStartOf(r)
	}
	if f.target.intact() {
		return true
	}
	copy(f.target.want, before)
	return false
}

// acceptStartOf lets the model have as much of a write's start as the target has.
func (f *flow) acceptStartOf(r *request) (whole bool) {
	n := 0
	for n < r.length && f.target.have[r.offset+n] == r.data[n] {
		n++
	}
	copy(f.target.want[r.offset:], r.data[:n])
	return n == r.length
}

// verifyUnreliable requires that nothing is lost without a fault, and that a
// write whose immediate arrived is whole.
func (f *flow) verifyUnreliable() {
	mayLose := f.lossy && f.hits() > 0 || f.round.Outage > 0 || f.congestionLosses() > 0
	for _, r := range f.requests {
		if r.isWrite() && !f.acceptStartOf(r) && (r.arrived || !mayLose) {
			f.failf("write %d is not whole", r.ID)
		}
	}
	if !mayLose && f.arrivals != len(f.messages) {
		f.failf("%d of %d messages arrived, with no fault", f.arrivals, len(f.messages))
	}
	f.tally.lost += max(0, len(f.messages)-f.arrivals)
}
