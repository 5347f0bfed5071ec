package misuse

import (
	"time"

	"github.com/doorbell-rdma/doorbell/sim/internal/incident"
)

// One goroutine may sleep on a channel while another empties its CQs. So sleeping
// on completions is misuse only once it has gone on for longSleep with nobody
// polling, in one sleep or in many. A sleep that ends at its deadline needs less,
// since the program then missed what it waited for. Anything shorter is reported
// as a suspicion.
const (
	longSleep    = time.Second
	timeoutSleep = 10 * time.Millisecond
)

// set names the queues of a channel that a sleep could be at fault with. A
// queue leaves both sets when a sleep finds it empty.
type set uint8

const (
	filled      set = iota // it has had a completion
	armedForAll            // it was armed, perhaps while it held completions
)

// Channel is the completion queues whose events go to one file. The zero value has none.
type Channel struct {
	monitor     *Monitor
	sets        [2][]*CQ
	armed       int // counts the queues that can wake a waiter
	latestArmed *CQ

	sleepers int
	sleeps   uint64 // counts those that have begun
	since    time.Duration
	woken    bool // an event has come since
}

func (ch *Channel) enter(s set, cq *CQ) {
	if cq.places[s] != 0 {
		return
	}
	ch.sets[s] = append(ch.sets[s], cq)
	cq.places[s] = len(ch.sets[s])
	if ch.sleepers > 0 {
		cq.noteSleep()
	}
}

func (ch *Channel) leave(s set, cq *CQ) {
	place, list := cq.places[s], ch.sets[s]
	if place == 0 {
		return
	}
	last := list[len(list)-1]
	list[place-1], last.places[s] = last, place
	list[len(list)-1], cq.places[s] = nil, 0
	ch.sets[s] = list[:len(list)-1]
}

// suspects returns the queues that could be slept on by mistake. While any queue
// is armed the waiter may be after that one, so the unarmed ones do not count.
func (ch *Channel) suspects() []*CQ {
	if ch.armed > 0 {
		return ch.sets[armedForAll]
	}
	return ch.sets[filled]
}

// Sleep says that a waiter has found no event. If it reports true, Wake must follow.
func (ch *Channel) Sleep() bool {
	if ch.monitor == nil || !ch.monitor.On(Waiters) {
		return false
	}
	ch.sleeps++
	ch.sleepers++
	if ch.latestArmed.Wait() != NoWait {
		ch.monitor.latestWait = ch.latestArmed
	}
	if ch.sleepers == 1 {
		ch.beginSleep()
	}
	return true
}

func (ch *Channel) beginSleep() {
	ch.since, ch.woken = ch.monitor.Clock.Elapsed(), false
	suspects := ch.suspects()
	for i := len(suspects) - 1; i >= 0; i-- { // backwards, since leave moves the last one
		if cq := suspects[i]; cq.noteSleep() == 0 {
			ch.leave(filled, cq)
			ch.leave(armedForAll, cq)
		}
	}
}

// noteSleep remembers how far the program has polled, and returns what it left.
func (cq *CQ) noteSleep() (held uint32) {
	held, taken := cq.look()
	if taken != cq.taken {
		cq.taken, cq.ignored = taken, 0
	}
	return held
}

// Wake ends a sleep.
func (ch *Channel) Wake(timedOut bool) {
	if cq := ch.latestArmed; timedOut && cq.Wait() != NoWait {
		cq.timedOut = true
	}
	ch.endSleep(timedOut)
	ch.sleepers--
}

func (ch *Channel) endSleep(timedOut bool) {
	if ch.woken {
		return
	}
	now := ch.monitor.Clock.Elapsed()
	for _, cq := range ch.suspects() {
		i := cq.sleptOn(timedOut)
		if i.Cause != 0 && (timedOut || !i.Suspected) {
			ch.monitor.Report(i)
		}
		cq.ignored += now - ch.since
	}
	ch.since = now
}

func (ch *Channel) remove(cq *CQ) {
	// The sleep may have been for this queue, so for the others it starts anew.
	restart := ch.sleepers > 0 && cq.Armed()
	if restart {
		ch.endSleep(false)
	} else if i := cq.SleptOn(); i.Cause != 0 && !i.Suspected {
		ch.monitor.Report(i)
	}
	ch.leave(filled, cq)
	ch.leave(armedForAll, cq)
	if cq.Armed() {
		ch.armed--
	}
	if restart && !ch.woken {
		ch.beginSleep()
	}
}

// SleptOn returns an incident if a waiter sleeps on the queue's channel while
// the queue holds completions that will raise no event.
func (cq *CQ) SleptOn() incident.Incident { return cq.sleptOn(false) }

func (cq *CQ) sleptOn(timedOut bool) incident.Incident {
	ch, i := cq.channel, incident.Incident{Queue: cq.Number}
	switch {
	case ch == nil || ch.sleepers == 0 || ch.woken:
		return incident.Incident{}
	case cq.arming == ArmedForAll:
		i.Cause = incident.AsleepOnArmedCQ
	case ch.armed == 0:
		i.Cause = incident.AsleepOnUnarmedCQ
	default:
		return incident.Incident{}
	}
	held, taken := cq.look()
	if held == 0 {
		return incident.Incident{}
	}
	slept := ch.monitor.Clock.Elapsed() - ch.since
	tooLong := cq.ignored+slept >= longSleep || timedOut && slept >= timeoutSleep
	i.Got, i.Suspected = uint64(held), taken != cq.taken || !tooLong
	return i
}
