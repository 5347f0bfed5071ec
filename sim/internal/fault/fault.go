// Package fault makes things go wrong in a simulated fabric. An [Effect] is what
// goes wrong, and a [Schedule] is when. Package sim checks a fault's arguments.
//
// Everything needs the clock's lock.
package fault

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/doorbell-rdma/doorbell/sim/internal/clock"
	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/sim/internal/subnet"
)

// Effect begins a fault, and returns what ends it.
type Effect func(*Injection) (end func())

// Schedule is when a fault strikes.
type Schedule struct {
	After, Lasts time.Duration // it lasts until it is stopped if Lasts is zero

	// A fault that Repeats strikes one thing after another. Of those that match,
	// Skip first spares some, Rate draws among the rest, and Count ends it.
	Repeats     bool
	Skip, Count int
	Rate        float64
}

// Injector holds the faults of one fabric.
type Injector struct {
	Network  *fabric.Fabric
	Managers *subnet.Managers
	Seed     uint64

	injected uint64
	holds    []imposer
	// These are in force.
	packets []*packetFault
	mads    []*madFault
	calls   []*callFault
}

// Injection is a fault at work.
type Injection struct {
	// Hits counts how often it has struck.
	Hits int

	injector *Injector
	clock    *clock.Clock
	schedule Schedule
	rand     *rand.Rand // its own, so that one fault does not change another's draws
	timer    clock.Event
	end      func() // nil unless the fault is in force
	matched  int
}

// Inject starts a fault.
func (f *Injector) Inject(effect Effect, schedule Schedule) *Injection {
	f.injected++
	in := &Injection{injector: f, clock: f.Network.Clock, schedule: schedule, rand: rand.New(rand.NewPCG(f.Seed, ^f.injected))}
	if schedule.After == 0 {
		in.begin(effect)
	} else {
		in.timer.Fire = func() { in.begin(effect) }
		in.clock.Pause(&in.timer, schedule.After)
	}
	return in
}

func (in *Injection) begin(effect Effect) {
	in.end = effect(in)
	if !in.schedule.Repeats {
		in.Hits++
	}
	if in.schedule.Lasts != 0 {
		in.timer.Fire = in.Stop
		in.clock.Pause(&in.timer, in.schedule.Lasts)
	}
}

// Stop ends the fault, unless it has ended.
func (in *Injection) Stop() {
	in.clock.Cancel(&in.timer)
	if end := in.end; end != nil && !in.clock.Closed() {
		in.end = nil
		end()
	}
}

// strikes decides the fate of one thing that matches.
func (in *Injection) strikes() bool {
	in.matched++
	if in.spent() || in.matched <= in.schedule.Skip || in.rand.Float64() >= in.schedule.Rate {
		return false
	}
	in.Hits++
	return true
}

func (in *Injection) spent() bool { return in.Hits >= in.schedule.Count }

// enlist adds a fault to a list, until remove is called.
func enlist[T comparable](list *[]T, fault T) (remove func()) {
	*list = append(*list, fault)
	return func() { *list = slices.DeleteFunc(*list, func(other T) bool { return other == fault }) }
}
