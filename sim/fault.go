package sim

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/doorbell-rdma/doorbell/sim/internal/clock"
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
	prepare func(*Injection) (effect, error)
	repeats bool // it strikes one thing after another

	chosen       bool // by Rate, Skip or Count
	rate         float64
	skip, count  int
	after, lasts time.Duration
	err          error
}

// effect begins a fault, and returns what ends it. Both run under the lock.
type effect func() (end func())

func newFault(name string, prepare func(*Injection) (effect, error)) Fault {
	return Fault{name: name, prepare: prepare, rate: 1, count: math.MaxInt}
}

func repeatingFault(name string, prepare func(*Injection) (effect, error)) Fault {
	f := newFault(name, prepare)
	f.repeats = true
	return f
}

// Rate strikes with a probability from 0 to 1, drawn from [Config.Seed].
func (f Fault) Rate(probability float64) Fault {
	f.rate, f.chosen = probability, true
	return f.require(probability >= 0 && probability <= 1, "a rate is from 0 to 1, not %v", probability)
}

// Skip spares the first n that match.
func (f Fault) Skip(n int) Fault {
	f.skip, f.chosen = n, true
	return f.require(n >= 0, "cannot skip %d", n)
}

// Count strikes n times at most.
func (f Fault) Count(n int) Fault {
	f.count, f.chosen = n, true
	return f.require(n >= 0, "cannot strike %d times", n)
}

// Nth strikes only the n-th that matches, counting from 1.
func (f Fault) Nth(n int) Fault {
	return f.require(n >= 1, "the first is number 1, not %d", n).Skip(n - 1).Count(1)
}

// After begins the fault that long after it is injected.
func (f Fault) After(d time.Duration) Fault {
	f.after = d
	return f.require(d >= 0 && d <= longestFaultTime, "it can begin after 0s to %v, not %v", longestFaultTime, d)
}

// For ends the fault that long after it began, as [Injection.Stop] would.
func (f Fault) For(d time.Duration) Fault {
	f.lasts = d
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
	fabric *Fabric
	fault  Fault
	rand   *rand.Rand // its own, so that one fault does not change another's draws
	timer  clock.Event
	end    func() // nil unless the fault is in force

	matched, hits int
}

// Inject starts a fault. It lasts until it is stopped, and adds to any others.
func (f *Fabric) Inject(fault Fault) (*Injection, error) {
	if fault.prepare == nil {
		return nil, errors.New("sim: the fault is empty; make one with Drop, Cut or the like")
	}
	fault = fault.require(fault.repeats || !fault.chosen, "it happens once, so it takes no rate, skip or count")
	f.clock.Lock()
	defer f.clock.Unlock()
	if f.clock.Closed() {
		return nil, fmt.Errorf("sim: %s: %w", fault.name, fs.ErrClosed)
	}
	if fault.err != nil {
		return nil, fmt.Errorf("sim: %s: %w", fault.name, fault.err)
	}
	in := &Injection{fabric: f, fault: fault}
	begin, err := fault.prepare(in)
	if err != nil {
		return nil, fmt.Errorf("sim: %s: %w", fault.name, err)
	}
	f.faults.injected++
	in.rand = rand.New(rand.NewPCG(f.config.Seed, ^f.faults.injected))
	if fault.after == 0 {
		in.begin(begin)
	} else {
		in.timer.Fire = func() { in.begin(begin) }
		f.clock.Pause(&in.timer, fault.after)
	}
	return in, nil
}

func (in *Injection) begin(begin effect) {
	if in.end = begin(); !in.fault.repeats {
		in.hits++
	}
	if in.fault.lasts != 0 {
		in.timer.Fire = in.stop
		in.fabric.clock.Pause(&in.timer, in.fault.lasts)
	}
}

// strikes decides the fate of one thing that matches.
func (in *Injection) strikes() bool {
	in.matched++
	if in.spent() || in.matched <= in.fault.skip || in.rand.Float64() >= in.fault.rate {
		return false
	}
	in.hits++
	return true
}

func (in *Injection) spent() bool { return in.hits >= in.fault.count }

// Hits returns how often the fault has struck. A test can check with it that
// it tested something.
func (in *Injection) Hits() int {
	in.fabric.clock.Lock()
	defer in.fabric.clock.Unlock()
	return in.hits
}

// Stop ends the fault: a cut link is restored, and what was killed or removed
// comes back. Stopping twice does nothing.
func (in *Injection) Stop() {
	in.fabric.clock.Lock()
	defer in.fabric.clock.Unlock()
	in.stop()
}

func (in *Injection) stop() {
	in.fabric.clock.Cancel(&in.timer)
	if end := in.end; end != nil && !in.fabric.clock.Closed() {
		in.end = nil
		end()
	}
}

// faults is what a fabric keeps for the faults in force.
type faults struct {
	injected uint64
	packets  []*packetFault
	mads     []*madFault
	calls    []*callFault
}

// enlist adds a fault to a list, until remove is called.
func enlist[T comparable](list *[]T, fault T) (remove func()) {
	*list = append(*list, fault)
	return func() { *list = slices.DeleteFunc(*list, func(other T) bool { return other == fault }) }
}

func (f *faults) delaying() bool { return slices.ContainsFunc(f.packets, (*packetFault).hasDelayed) }
