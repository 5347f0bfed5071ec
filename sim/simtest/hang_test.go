package simtest_test

import (
	"os"
	"regexp"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/sim/simtest"
)

// hanging is a test that does not end well, and its standard error.
type hanging struct {
	inner
	printed chan string
}

func (*hanging) Name() string { return "TestHangs" }

// overdue has reached go test's timeout.
type overdue struct{ *hanging }

func (overdue) Deadline() (time.Time, bool) { return time.Now(), true }

func (h *hanging) Write(p []byte) (int, error) {
	h.printed <- string(p)
	return len(p), nil
}

func newHanging(t *testing.T) *hanging {
	h := &hanging{printed: make(chan string, 1)}
	*simtest.Stderr = h
	t.Cleanup(func() { *simtest.Stderr = os.Stderr })
	return h
}

func (h *hanging) says(t *testing.T, state, diagnosis string) {
	t.Helper()
	if text := <-h.printed; !strings.Contains(text, "TestHangs "+state) || !strings.Contains(text, diagnosis) {
		t.Errorf("stderr has %q", text)
	}
}

var unmanaged = sim.Config{SubnetManager: sim.SubnetManager{Off: true}}

func TestTestThatHangsIsDiagnosedBeforeTheTimeout(t *testing.T) {
	test := newHanging(t)
	simtest.NewWith(overdue{test}, unmanaged)
	defer test.end()
	test.says(t, "is about to time out", "no subnet manager")
}

func setTimeout(t *testing.T, limit time.Duration) {
	usual := *simtest.TestTimeout
	*simtest.TestTimeout = func() time.Duration { return limit }
	t.Cleanup(func() { *simtest.TestTimeout = usual })
}

func TestBubbleThatRetriesForEverIsDiagnosedBeforeTheTimeout(t *testing.T) {
	setTimeout(t, time.Nanosecond)
	synctest.Test(t, func(t *testing.T) {
		test := newHanging(t)
		a, _ := simtest.Pair(test, simtest.New(test))
		defer test.end()
		check(t, a.QP.Send(1, 0, a.MR.Slice(0, 5)))
		test.says(t, "is about to time out", "has no receive posted")
	})
}

func TestDeadlockedBubbleIsDiagnosed(t *testing.T) {
	setTimeout(t, 0)
	synctest.Test(t, func(t *testing.T) {
		test := newHanging(t)
		simtest.NewWith(test, unmanaged)
		defer test.end()
		if time.Sleep(365 * 24 * time.Hour); len(test.printed) > 0 {
			t.Errorf("a long sleep is no deadlock: %s", <-test.printed)
		}
		test.says(t, "seems deadlocked", "no subnet manager")
	})
}

func TestBubbleThatAMutexStopsIsDiagnosed(t *testing.T) {
	test := newHanging(t)
	var mu sync.Mutex
	go func() {
		defer mu.Unlock() // which nothing in the bubble can do
		if text := <-test.printed; !regexp.MustCompile(`(?s)TestHangs hangs.*waits for a mutex at \S*hang_test.go:\d+,`).MatchString(text) {
			t.Errorf("stderr has %q", text)
		}
	}()
	synctest.Test(t, func(t *testing.T) {
		fabric := simtest.New(test)
		defer test.end()
		a, b := simtest.Pair(test, fabric)
		mu.Lock()
		go func() {
			mu.Lock()
			defer mu.Unlock()
		}()
		check(t, a.QP.Write(1, 0, b.MR.Remote(), a.MR.Slice(0, 5)))
		check(t, simtest.Wait(t, a.CQ).Err())
	})
}

func TestTestThatPanicsIsDiagnosedAndNotBlamedForLeaks(t *testing.T) {
	test := newHanging(t)
	func() {
		defer func() { _ = recover() }()
		defer test.end()
		must(simtest.NewWith(test, unmanaged).Host(0).Open("/dev/infiniband/uverbs0"))
		panic("the test's own")
	}()
	if len(test.errors) > 0 || len(test.printed) == 0 {
		t.Fatalf("it was not diagnosed, and failed with %q", test.errors)
	}
	test.says(t, "panicked", "no subnet manager")
}
