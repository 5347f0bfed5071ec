package hca

import (
	"slices"
	"time"

	"github.com/doorbell-rdma/doorbell/sim/internal/incident"
)

// One goroutine may sleep on a channel while another empties its CQs. So a sleep
// is at fault only once it has lasted this long with nobody polling: less if it
// ended at a deadline, since the program then missed what it was waiting for.
const (
	LongSleep    = time.Second
	timeoutSleep = 10 * time.Millisecond
)

// Channel is the completion queues whose events go to one file.
type Channel struct {
	cqs      members[*CQ]
	sleepers int
	since    time.Duration
	woken    bool // an event has come since
}

// Sleep says that a waiter has found no event. If it reports true, Wake must follow.
func (ch *Channel) Sleep() bool {
	if len(ch.cqs.list) == 0 {
		return false
	}
	a := ch.cqs.list[0].adapter
	if a.Audit == nil || !a.Audit.Waiters {
		return false
	}
	if ch.sleepers++; ch.sleepers == 1 {
		ch.since, ch.woken = a.clock.Elapsed(), false
		for _, cq := range ch.cqs.list {
			cq.Outstanding()
			cq.consumedAtSleep = cq.consumed
		}
	}
	return true
}

// Wake ends a sleep.
func (ch *Channel) Wake(timedOut bool) {
	if timedOut {
		ch.audit(timeoutSleep)
	} else {
		ch.audit(LongSleep)
	}
	ch.sleepers--
}

func (ch *Channel) audit(patience time.Duration) {
	for _, cq := range ch.cqs.list {
		if i, slept := cq.SleptOn(); i.Cause != 0 && slept >= patience {
			cq.adapter.Report(i)
		}
	}
}

// remove takes a queue out. The sleep may have been for that one, so it starts anew.
func (ch *Channel) remove(cq *CQ) {
	if ch.sleepers > 0 {
		ch.audit(LongSleep)
		ch.since = cq.adapter.clock.Elapsed()
	}
	ch.cqs.remove(cq)
}

// SleptOn returns an incident if a waiter sleeps on the queue's channel, the queue
// holds completions that will raise no event, and nobody has polled it meanwhile.
func (cq *CQ) SleptOn() (i incident.Incident, slept time.Duration) {
	ch := cq.Channel
	if ch == nil || ch.sleepers == 0 || ch.woken || cq.overran || cq.Outstanding() == 0 || cq.consumed != cq.consumedAtSleep {
		return i, 0
	}
	switch {
	case cq.armed && !cq.solicitedOnly:
		i.Cause = incident.AsleepOnArmedCQ
	case !slices.ContainsFunc(ch.cqs.list, func(other *CQ) bool { return other.armed || other.overran }):
		i.Cause = incident.AsleepOnUnarmedCQ // were another armed, the waiter might be after that one
	default:
		return i, 0
	}
	i.Queue, i.Got = cq.Number, uint64(cq.Outstanding())
	return i, cq.adapter.clock.Elapsed() - ch.since
}
