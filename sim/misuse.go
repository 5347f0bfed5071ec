package sim

import "github.com/doorbell-rdma/doorbell/sim/internal/misuse"

// Checks is a set of checks for misuse: bugs that hardware lets pass, until the
// day that it does not. What they catch is a [Finding] with the outcome [Misused].
// They change nothing that a program can see.
type Checks uint32

// The checks. Later versions may add to them, and to AllChecks.
const (
	// CheckBuffers catches a program that changes the buffer of a send or write
	// between its doorbell and its completion.
	CheckBuffers Checks = Checks(misuse.Buffers)
	// CheckMRs catches an MR that is closed while a posted send or receive names it.
	CheckMRs Checks = Checks(misuse.MRs)
	// CheckCQDepth catches a CQ that holds more completions than it was asked to.
	CheckCQDepth Checks = Checks(misuse.CQDepth)
	// CheckWaiters catches a waiter that sleeps on a channel while one of its CQs
	// holds completions that will raise no event. It also lets the diagnosis explain a
	// wait on the wrong CQ, or for an unsignalled request.
	CheckWaiters Checks = Checks(misuse.Waiters)
	// CheckRings catches a malformed WQE, a wrong doorbell, and an attribute that
	// Linux accepts and changes in silence.
	CheckRings Checks = Checks(misuse.Rings)
	// CheckLeaks has package simtest fail a test that ends with [Fabric.Leaks].
	CheckLeaks Checks = Checks(misuse.Leaks)

	AllChecks = ^Checks(0)
)

// SetChecks turns those checks on, and the others off. A new fabric has none on,
// and one from package simtest has all. What was caught earlier stays.
func (f *Fabric) SetChecks(checks Checks) {
	f.clock.Lock()
	defer f.clock.Unlock()
	f.checker.Set(misuse.Checks(checks))
}

// Checks returns the checks that are on.
func (f *Fabric) Checks() Checks { return Checks(f.checker.Checks()) }
