// Package virtualtime runs a command on the clock of a testing/synctest bubble.
//
// In a bubble, time passes only while every goroutine waits, and then it jumps to
// the next timer. The simulator follows that clock, and so does every timeout in
// the libraries. A command therefore reports modelled times, and sits out no delay.
//
// Go has one public way to open a bubble, and it needs a *testing.T. A test has
// one. The doorbell binary gets one from [testing.Main], which Go keeps for
// programs that imitate go test. No other file depends on that.
package virtualtime

import (
	"context"
	"flag"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// Run calls f in a new bubble, with a context that is cancelled once ctx has
// ended. Calls may follow one another or overlap, but may not nest.
//
// A test passes its t, and panics if f leaves a goroutine waiting. The binary
// passes nil, and abandons such a goroutine: the command has done its work.
func Run(ctx context.Context, t *testing.T, f func(context.Context) error) (err error) {
	returned := false
	if t == nil {
		t = endlessTest()
		defer func() {
			if returned {
				_ = recover()
			}
		}()
	}
	synctest.Test(t, func(*testing.T) {
		inside, cancel := context.WithCancel(context.Background())
		defer cancel()
		go follow(ctx, inside, cancel)
		err = f(inside)
		returned = true
	})
	return err
}

// endlessTest starts one test for the life of the process, and returns its T.
// If the test returned, testing.Main would print PASS and exit.
var endlessTest = sync.OnceValue(func() *testing.T {
	// Main reads the process's arguments as its own flags, unless some were parsed already.
	_ = flag.CommandLine.Parse(nil)
	started := make(chan *testing.T)
	test := testing.InternalTest{Name: "doorbell", F: func(t *testing.T) {
		started <- t
		select {}
	}}
	matchAll := func(_, _ string) (bool, error) { return true, nil }
	go testing.Main(matchAll, []testing.InternalTest{test}, nil, nil)
	return <-started
})

// follow cancels the bubble's context once the outside one has ended.
//
// It has to look from time to time, because no event can enter a bubble. Waking a
// goroutine from outside is fatal, and one that waits on an outside channel stops
// the clock. The looks thin out as the run ages, so a modelled day takes 100,000.
func follow(outside, inside context.Context, cancel func()) {
	defer cancel()
	start := time.Now()
	for outside.Err() == nil {
		pause := min(max(time.Since(start)/1000, time.Millisecond), time.Second)
		select {
		case <-time.After(pause):
		case <-inside.Done():
			return
		}
	}
}
