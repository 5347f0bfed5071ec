package sim

import (
	"time"

	"github.com/doorbell-rdma/doorbell/sim/internal/clock"
)

// Looks returns how often the misuse checks have read a program's memory.
func (f *Fabric) Looks() uint64 {
	f.clock.Lock()
	defer f.clock.Unlock()
	return f.checker.Looks
}

// Advance runs the fabric for d, and returns its time. A sleep would do the same, but with a Go timer for each event.
func (f *Fabric) Advance(d time.Duration) time.Duration {
	f.clock.Lock()
	defer f.clock.Unlock()
	end := &clock.Event{Fire: func() {}}
	f.clock.After(end, d)
	f.clock.Settle(func() bool { return !end.Pending() })
	return f.clock.Now()
}
