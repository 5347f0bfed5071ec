package ethernet

import (
	"math"
	"testing"
	"time"

	"github.com/doorbell-rdma/doorbell/sim/internal/clock"
)

// The rates follow section 3.1 of Zhu et al., worked out by hand for a link of 40 Gb/s.
func TestDCQCNCutsAndRecovers(t *testing.T) {
	const us = time.Microsecond
	n := &Network{clock: clock.New(0)}
	n.DCQCN = DCQCN{G: 0.5, AlphaPeriod: 50 * us, CutGap: 4 * us, Timer: 100 * us, Bytes: 1000, FastSteps: 2, AdditiveMbps: 1000, HyperMbps: 4000, MinMbps: 1}
	nic, f := &Interface{network: n, port: &port{byteTime: 8e6 / 40}}, new(Flow)
	n.clock.Lock()
	defer n.clock.Unlock()
	defer n.clock.Close()

	cnp, nothing, send := func() { nic.Congested(f) }, func() {}, func() { nic.Sent(f, 1000) }
	for _, step := range []struct {
		what         string
		after        time.Duration
		do           func()
		rate, target float64
	}{
		{"the first CNP halves the rate", 0, cnp, 20, 40},
		{"one within the gap waits", us, cnp, 20, 40},
		{"and cuts at its end, keeping the target", 3 * us, nothing, 10, 40},
		{"the timer goes halfway back", 100 * us, nothing, 25, 40},
		{"two periods leave alpha at 1/4 + 1/2, and the cut sets the target", 0, cnp, 15.625, 25},
		{"two fast steps", 200 * us, nothing, 22.65625, 25},
		{"an additive step", 100 * us, nothing, 24.328125, 26},
		{"the byte counter steps too", 0, send, 25.6640625, 27},
		{"again", 0, send, 26.83203125, 28},
		{"and again", 0, send, 27.916015625, 29},
		{"both counts have passed the fast steps", 0, send, 30.4580078125, 33},
		{"six periods leave alpha at 3/256 + 1/2", 0, cnp, 22.665040969848633, 30.4580078125},
		{"a fast step by the byte counter alone", 10 * us, send, 26.561524391174316, 30.4580078125},
		{"lets the next cut set the target too", 0, cnp, 19.7655093614012, 26.561524391174316},
	} {
		n.clock.After(&clock.Event{Fire: step.do}, step.after)
		n.clock.Settle(func() bool { return false })
		if nic.Wait(f); math.Abs(f.rate-step.rate) > 1e-9 || f.target != step.target {
			t.Fatalf("%s: the rate is %v and its target %v, want %v and %v", step.what, f.rate, f.target, step.rate, step.target)
		}
	}
	n.clock.After(&clock.Event{Fire: nothing}, time.Hour)
	n.clock.Settle(func() bool { return false })
	if nic.Wait(f) > 0 || f.Limited() {
		t.Errorf("after an hour's rest the flow is held to %v", f.rate)
	}
}
