package clock

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

func locked(t *testing.T) *Clock {
	c := New(1)
	c.Lock()
	t.Cleanup(func() { c.Close(); c.Unlock() })
	return c
}

func inBothTimes(t *testing.T, test func(*testing.T)) {
	t.Run("real", test)
	t.Run("virtual", func(t *testing.T) { synctest.Test(t, test) })
}

// flag is an event that raises a signal.
type flag struct {
	Event
	Signal
	fired bool
}

func newFlag(c *Clock) *flag {
	f := new(flag)
	f.Fire = func() { f.fired = true; c.Raise(&f.Signal) }
	return f
}

func (f *flag) wait(t *testing.T, c *Clock) {
	if err := c.Wait(t.Context(), &f.Signal, func() bool { return f.fired }); err != nil {
		t.Error(err)
	}
}

// Events move, cancel and schedule each other, near and far, for many turns of the wheel.
func TestOrderIsTimeThenRankThenSequence(t *testing.T) {
	c := locked(t)
	events, left := make([]Event, 2*busy), 5000
	disturb := func() {
		e := &events[c.Rand().IntN(len(events))]
		c.Cancel(e)
		e.Order = c.Rand().Uint64N(20) / 18
		if reach := []int{0, 1, 20, horizon + 2, 5 * horizon}[c.Rand().IntN(5)]; reach > 0 {
			c.After(e, time.Duration(c.Rand().IntN(reach)))
		}
	}
	for i := range events {
		e := &events[i]
		e.Fire = func() {
			for j := range events {
				if o := &events[j]; o.Pending() && cmp.Or(cmp.Compare(o.at, e.at), cmp.Compare(o.Order, e.Order), cmp.Compare(o.sequence, e.sequence)) < 0 {
					t.Fatalf("%+v ran before %+v", *e, *o)
				}
			}
			if left--; left > 0 {
				c.After(e, time.Duration(c.Rand().IntN(horizon)))
				disturb()
			}
		}
		c.After(e, time.Duration(c.Rand().IntN(3)))
	}
	c.Settle(func() bool { return false })
	if left > 0 || c.Now() < 4*horizon || slices.ContainsFunc(events, func(e Event) bool { return e.Pending() }) {
		t.Errorf("the clock stopped at %v with %d events to go, or with one pending", c.Now(), left)
	}
}

func TestRealTimeRunsHardwareAtCPUSpeed(t *testing.T) {
	c := locked(t)
	work, timer := newFlag(c), newFlag(c)
	c.Timeout(&timer.Event, time.Hour)
	c.After(&work.Event, 2*time.Hour)
	work.wait(t, c)
	if c.Virtual() || timer.fired || c.Now() != 2*time.Hour {
		t.Errorf("virtual %v, timer fired %v, at %v", c.Virtual(), timer.fired, c.Now())
	}
}

func TestTimeoutWaitsForGosClock(t *testing.T) {
	inBothTimes(t, func(t *testing.T) {
		c, began := locked(t), time.Now()
		timer := newFlag(c)
		c.Timeout(&timer.Event, 5*time.Millisecond)
		timer.wait(t, c)
		if took := time.Since(began); took < 5*time.Millisecond || c.Now() != 5*time.Millisecond {
			t.Errorf("fired after %v, at fabric time %v", took, c.Now())
		}
	})
}

func TestSlowGoroutineCausesNoTimeout(t *testing.T) {
	c := locked(t)
	timer := newFlag(c)
	c.Timeout(&timer.Event, 10*time.Microsecond)
	answered := make(chan struct{})
	c.After(&Event{Fire: func() { c.Cancel(&timer.Event); close(answered) }}, time.Microsecond)
	time.Sleep(3 * time.Millisecond)
	c.Unlock()
	<-answered // nobody polls, so this is the Go timer's work
	c.Lock()
	if timer.fired {
		t.Error("the timer fired before an answer that hardware would have had in time")
	}
}

func TestEmptyPollsBackOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := locked(t)
		done := newFlag(c)
		c.After(&done.Event, 3*time.Microsecond)
		var woke []time.Duration
		for range 4 {
			c.Idle(&done.Signal)
			woke = append(woke, c.Now())
		}
		if want := []time.Duration{500, 1500, 3000, 3500}; !slices.Equal(woke, want) {
			t.Errorf("woke at %v, want %v", woke, want)
		}
	})
}

func TestSettleTakesNoTimeAndLeavesTimers(t *testing.T) {
	inBothTimes(t, func(t *testing.T) {
		c, began := locked(t), time.Now()
		first, second := newFlag(c), newFlag(c)
		c.After(&Event{Fire: func() {
			c.Timeout(&first.Event, time.Hour)
			c.Timeout(&second.Event, time.Hour+2*time.Millisecond)
		}}, 1)
		c.Settle(func() bool { return first.fired })
		second.wait(t, c)
		if took := time.Since(began); took < 2*time.Millisecond || took > time.Minute {
			t.Errorf("took %v", took)
		}
	})
}

func TestWaitEnds(t *testing.T) {
	inBothTimes(t, func(t *testing.T) {
		c := locked(t)
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		var s Signal
		if err := c.Wait(ctx, &s, func() bool { return false }); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("Wait past a deadline = %v", err)
		}
		go func() { c.Lock(); c.Close(); c.Unlock() }()
		if err := c.Wait(t.Context(), &s, func() bool { return false }); !errors.Is(err, fs.ErrClosed) {
			t.Errorf("Wait on a closed clock = %v", err)
		}
	})
}

func TestEventsAllocateNothing(t *testing.T) {
	c := locked(t)
	work, timer := newFlag(c), newFlag(c)
	allocs := testing.AllocsPerRun(100, func() {
		c.Timeout(&timer.Event, time.Hour)
		c.After(&work.Event, 1)
		c.Idle(&work.Signal)
	})
	if allocs != 0 || !work.fired {
		t.Errorf("%v allocations; fired: %v", allocs, work.fired)
	}
}

func TestBackgroundWaiterRunsNoEvents(t *testing.T) {
	c := locked(t)
	work := newFlag(c)
	work.Background = true
	c.After(&work.Event, 1)
	began := time.Now()
	if work.wait(t, c); time.Since(began) < patience {
		t.Error("the event ran before the Go timer was due")
	}
}

// hop is an event that nobody notices until a later one.
type hop struct {
	Event
	ahead time.Duration
}

func (*hop) Prefetch(int) bool         { return false }
func (h *hop) QuietFor() time.Duration { return h.ahead }

func TestQuietEventsRunWithTheNextAtTheirOwnTime(t *testing.T) {
	for _, others := range []int{0, few} { // which put them on the wheel
		synctest.Test(t, func(t *testing.T) {
			c, began := locked(t), time.Now()
			for range others {
				c.After(&newFlag(c).Event, time.Hour)
			}
			arrived, passing := newFlag(c), &hop{ahead: 300}
			var fabrics, gos time.Duration
			passing.Owner, passing.Fire = passing, func() {
				fabrics, gos = c.Now(), time.Since(began)
				c.After(&arrived.Event, passing.ahead)
			}
			c.After(&passing.Event, 100)
			arrived.wait(t, c)
			if woke := time.Since(began); fabrics != 100 || gos != 400 || woke != 400 {
				t.Errorf("it ran for %v at %v, and the waiter woke at %v", fabrics, gos, woke)
			}
		})
	}
}

func TestAPollThatHandsOverReturnsWithoutAnAnswer(t *testing.T) {
	c := locked(t)
	var mine, theirs Signal
	c.relay.yielding++ // and never comes back
	for range alarmPrice {
		c.Raise(&theirs)
	}
	c.Idle(&mine)
	if c.relay.credits != 0 {
		t.Fatalf("%d credits are left, so the alarm did not end the sleep", c.relay.credits)
	}
	c.Raise(&theirs)
	if c.Idle(&mine); c.relay.credits != 1 {
		t.Error("it slept again at once")
	}
}
