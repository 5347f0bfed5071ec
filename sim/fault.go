package sim

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"time"

	"github.com/doorbell-rdma/doorbell/sim/internal/clock"
	"github.com/doorbell-rdma/doorbell/sim/internal/fault"
)

// longestFaultTime keeps sums of times far from overflow.
const longestFaultTime = 24 * time.Hour

// Fault is something that can go wrong, for [Fabric.Inject]. Functions such as
// [Drop], [Cut] and [Kill] make one, and its methods return a narrower copy:
//
//	sim.Drop(sim.Packets{}).Rate(0.02)
//	sim.Cut(port).After(time.Millisecond).For(time.Second)
//
// A fault that strikes packets, MADs or calls strikes all that it matches. Of
// those, Skip first spares some, Rate draws among the rest, and Count ends it.
type Fault struct {
	name string
	// prepare checks the fault against a fabric. It changes nothing.
	prepare  func(*Fabric) (fault.Effect, error)
	schedule fault.Schedule
	chosen   bool // by Rate, Skip or Count
	err      error
}

func newFault(name string, prepare func(*Fabric) (fault.Effect, error)) Fault {
	return Fault{name: name, prepare: prepare, schedule: fault.Schedule{Rate: 1, Count: math.MaxInt}}
}

func repeatingFault(name string, prepare func(*Fabric) (fault.Effect, error)) Fault {
	f := newFault(name, prepare)
	f.schedule.Repeats = true
	return f
}

// Rate strikes with a probability from 0 to 1, drawn from [Config.Seed].
func (f Fault) Rate(probability float64) Fault {
	f.schedule.Rate, f.chosen = probability, true
	return f.require(probability >= 0 && probability <= 1, "a rate is from 0 to 1, not %v", probability)
}

// Skip spares the first n that match.
func (f Fault) Skip(n int) Fault {
	f.schedule.Skip, f.chosen = n, true
	return f.require(n >= 0, "cannot skip %d", n)
}

// Count strikes n times at most.
func (f Fault) Count(n int) Fault {
	f.schedule.Count, f.chosen = n, true
	return f.require(n >= 0, "cannot strike %d times", n)
}

// Nth strikes only the n-th that matches, counting from 1.
func (f Fault) Nth(n int) Fault {
	return f.require(n >= 1, "the first is number 1, not %d", n).Skip(n - 1).Count(1)
}

// After begins the fault that long after it is injected.
func (f Fault) After(d time.Duration) Fault {
	f.schedule.After = d
	return f.require(d >= 0 && d <= longestFaultTime, "it can begin after 0s to %v, not %v", longestFaultTime, d)
}

// For ends the fault that long after it began, as [Injection.Stop] would.
func (f Fault) For(d time.Duration) Fault {
	f.schedule.Lasts = d
	return f.requireTime("its duration", d)
}

func (f Fault) requireTime(what string, d time.Duration) Fault {
	return f.require(d > 0 && d <= longestFaultTime, "%s must be above 0s and at most %v, not %v", what, longestFaultTime, d)
}

// require keeps the first complaint for Inject, so that calls can be chained.
func (f Fault) require(ok bool, format string, args ...any) Fault {
	if !ok && f.err == nil {
		f.err = fmt.Errorf(format, args...)
	}
	return f
}

// Injection is a fault at work in one fabric.
type Injection struct {
	clock   *clock.Clock
	running *fault.Injection
}

// Inject starts a fault. It lasts until it is stopped, and adds to any others.
func (f *Fabric) Inject(what Fault) (*Injection, error) {
	if what.prepare == nil {
		return nil, errors.New("sim: the fault is empty; make one with Drop, Cut or the like")
	}
	what = what.require(what.schedule.Repeats || !what.chosen, "it happens once, so it takes no rate, skip or count")
	f.clock.Lock()
	defer f.clock.Unlock()
	if f.clock.Closed() {
		return nil, fmt.Errorf("sim: %s: %w", what.name, fs.ErrClosed)
	}
	if what.err != nil {
		return nil, fmt.Errorf("sim: %s: %w", what.name, what.err)
	}
	effect, err := what.prepare(f)
	if err != nil {
		return nil, fmt.Errorf("sim: %s: %w", what.name, err)
	}
	return &Injection{f.clock, f.faults.Inject(effect, what.schedule)}, nil
}

// Hits returns how often the fault has struck. A test can check with it that
// it tested something.
func (in *Injection) Hits() int {
	in.clock.Lock()
	defer in.clock.Unlock()
	return in.running.Hits
}

// Stop ends the fault: a cut link is restored, and what was killed or removed
// comes back. Stopping twice does nothing.
func (in *Injection) Stop() {
	in.clock.Lock()
	defer in.clock.Unlock()
	in.running.Stop()
}
