package clock

import "runtime"

// Two goroutines that poll for each other's messages have nothing to do at the same time. On two
// processors they would only pull the fabric's memory to and fro, at twice the cost of the work.
// So the one that has woken the other sleeps, and leaves it the processor.
//
// The other may never answer through the fabric, and then only the alarm ends the sleep. Each signal
// earns a credit and such a sleep costs many, so these stay a small part of any program's time.
const (
	alarmPrice  = 128
	mostCredits = 8 * alarmPrice
)

type relay struct {
	credits  int
	news     bool // a signal has been raised with one other poller waiting, since a poller last gave way
	yielding int  // pollers that have left the processor to any goroutine
	anything Signal
}

func (r *relay) others() int { return r.yielding + len(r.anything.waiters) }

// giveWay follows a poll that only another goroutine can end.
func (c *Clock) giveWay() {
	r := &c.relay
	handsOver := r.news && r.credits >= alarmPrice && r.others() <= 1
	r.news = false
	c.wake(&r.anything)
	if handsOver {
		c.ringSoon()
		c.park(nil, &r.anything, never)
		return
	}
	r.yielding++
	c.Unlock()
	runtime.Gosched()
	c.Lock()
	r.yielding--
}

func (c *Clock) noteRaise() {
	r := &c.relay
	r.credits, r.news = min(r.credits+1, mostCredits), r.news || r.others() == 1
	c.wake(&r.anything)
}

// endHandOver is for when the alarm rings.
func (c *Clock) endHandOver() {
	if r := &c.relay; len(r.anything.waiters) > 0 {
		r.credits = max(r.credits-alarmPrice, 0)
		c.wake(&r.anything)
	}
}
