package simtest

import (
	"sync"
	"testing"
	"time"

	"github.com/doorbell-rdma/doorbell/sim"
)

// A bubble whose time a mutex has stopped cannot report that itself, and a timer
// or goroutine that is started inside a bubble belongs to it. So one real timer,
// started with the process, looks at the fabrics of all bubbles from outside.

const (
	patrolPause = 250 * time.Millisecond
	// patrolShare keeps the looks, which stop the world, to one part in so many of the time.
	patrolShare = 50
	// roundsStopped is how many rounds in a row must find a bubble stopped. One
	// could be chance: a goroutine outside the bubble may hold the mutex.
	roundsStopped = 3
)

// patrolled has a *bubble for each *sim.Fabric in virtual time.
var patrolled sync.Map

type bubble struct {
	t       testing.TB
	seen    bool // most tests end before their second round
	stopped int  // rounds in a row
}

func init() { time.AfterFunc(patrolPause, patrol) }

func watchForMutex(t testing.TB, fabric *sim.Fabric) {
	patrolled.Store(fabric, &bubble{t: t})
	t.Cleanup(func() { patrolled.Delete(fabric) })
}

func patrol() {
	began := time.Now()
	for fabric, b := range patrolled.Range {
		b.(*bubble).look(fabric.(*sim.Fabric))
	}
	time.AfterFunc(min(max(patrolPause, patrolShare*time.Since(began)), 10*time.Second), patrol)
}

func (b *bubble) look(fabric *sim.Fabric) {
	if !b.seen {
		b.seen = true
		return
	}
	if _, stopped := fabric.Diagnose().Find(sim.CauseMutex); !stopped {
		b.stopped = 0
		return
	}
	b.stopped++
	if b.stopped == roundsStopped {
		sayLastWords(b.t, fabric, "hangs")
	}
}
