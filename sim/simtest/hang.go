package simtest

import (
	"flag"
	"fmt"
	"io"
	"os"
	"runtime"
	"syscall"
	"testing"
	"time"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/sim/internal/clock"
)

// A timeout, a deadlock and a panic end the process, and the test's log may be
// lost with it. So these are diagnosed on standard error.

const (
	// lastWords is how long before go test's timeout a test that hangs is diagnosed.
	lastWords = time.Second
	// glance is the real time that should pass between two looks from inside a bubble.
	glance = lastWords / 10
	// eternity is virtual time that passes only when nothing else is left to happen.
	eternity = 10 * 365 * 24 * time.Hour
)

var (
	stderr       io.Writer = os.Stderr
	testTimeout            = timeoutFlag
	processStart           = realNow()
)

func sayLastWords(t testing.TB, fabric *sim.Fabric, state string) {
	fmt.Fprintf(stderr, "%s %s\n%s\n", t.Name(), state, describe(fabric.Diagnose()))
}

func watchForHang(t testing.TB, fabric *sim.Fabric) {
	if clock.InBubble() {
		ended := make(chan struct{})
		t.Cleanup(func() { close(ended) })
		go watchBubble(t, fabric, ended)
		watchForMutex(t, fabric)
		return
	}
	if test, limited := t.(interface{ Deadline() (time.Time, bool) }); limited {
		if deadline, set := test.Deadline(); set {
			timer := time.AfterFunc(time.Until(deadline)-lastWords, func() { sayLastWords(t, fabric, "is about to time out") })
			t.Cleanup(func() { timer.Stop() })
		}
	}
}

// watchBubble runs inside the bubble, where it can see virtual time run away.
// Its pauses grow while they cost no real time, so it hides no deadlock.
func watchBubble(t testing.TB, fabric *sim.Fabric, ended <-chan struct{}) {
	for pause := time.Second; pause < eternity; {
		before := realNow()
		select {
		case <-ended:
			return
		case <-time.After(pause):
		}
		switch now, limit := realNow(), testTimeout(); {
		case limit > 0 && now.Sub(processStart) > limit-lastWords:
			sayLastWords(t, fabric, "is about to time out")
			return
		case now.Sub(before) < glance:
			pause *= 2
		default:
			pause = max(pause/2, time.Millisecond)
		}
	}
	sayLastWords(t, fabric, "seems deadlocked: years of virtual time have passed")
}

// realNow reads the machine's clock, even in a bubble.
func realNow() time.Time {
	var now syscall.Timeval
	_ = syscall.Gettimeofday(&now) // it fails only for a bad pointer
	return time.Unix(0, now.Nano())
}

// timeoutFlag returns go test's -timeout, or zero. T.Deadline panics in a bubble.
func timeoutFlag() (limit time.Duration) {
	if f := flag.Lookup("test.timeout"); f != nil {
		limit, _ = time.ParseDuration(f.Value.String())
	}
	return limit
}

// panicking reports whether a cleanup runs because its test has panicked. The
// test does not count as failed until later.
func panicking() bool {
	var stack [32]uintptr
	for frames, more := runtime.CallersFrames(stack[:runtime.Callers(0, stack[:])]), true; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		if frame.Function == "runtime.gopanic" {
			return true
		}
	}
	return false
}
