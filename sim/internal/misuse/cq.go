package misuse

import (
	"time"

	"github.com/doorbell-rdma/doorbell/sim/internal/incident"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// manyPolls is how many empty polls in a row make a wait. In virtual time they take about 5 ms.
const manyPolls = 16

// Ring is a card's completion queue.
type Ring interface {
	// Consumption reads how many completions the program has yet to take, and a
	// value that changes whenever it takes one.
	Consumption() (held, taken uint32)
}

// Arming is what a completion queue will raise an event for.
type Arming uint8

// The armings.
const (
	Unarmed Arming = iota
	ArmedForAll
	ArmedForSolicited
	Ruined // it has failed, which wakes its waiter by another way
)

// CQ is the part of a completion queue that the checks keep.
type CQ struct {
	Number uint32
	Origin Origin
	// LastQP is the queue pair of the latest completion, or zero.
	LastQP ib.QPN

	monitor *Monitor
	ring    Ring
	channel *Channel // or nil
	arming  Arming
	places  [2]int // in the channel's sets, from 1

	sleepsAtArm uint64 // the channel's count
	timedOut    bool   // a sleep has ended at its deadline since it was armed

	taken   uint32        // when the sleep began
	ignored time.Duration // by earlier sleeps, with no poll since
}

// NewCQ starts to follow a completion queue, whose channel may be nil.
func (m *Monitor) NewCQ(number uint32, origin Origin, ring Ring, channel *Channel) *CQ {
	if channel != nil {
		channel.monitor = m
	}
	return &CQ{Number: number, Origin: origin, monitor: m, ring: ring, channel: channel}
}

// Held returns how many completions the program has yet to take.
func (cq *CQ) Held() uint32 {
	held, _ := cq.look()
	return held
}

func (cq *CQ) look() (held, taken uint32) {
	cq.monitor.Looks++
	return cq.ring.Consumption()
}

// Completed follows each completion.
func (cq *CQ) Completed(qp ib.QPN) {
	cq.LastQP, cq.monitor.emptyPolls = qp, 0
	if cq.channel != nil {
		cq.channel.enter(filled, cq)
	}
}

// CheckDepth follows each completion that may be one more than the program asked
// the queue to hold. Rings are rounded up, which hides a depth that is too small.
func (cq *CQ) CheckDepth(depth uint32) {
	if !cq.monitor.On(CQDepth) {
		return
	}
	if held := cq.Held(); held > depth {
		cq.monitor.Report(incident.Incident{Cause: incident.CQOverDepth, Queue: cq.Number, Got: uint64(held), Want: uint64(depth)})
	}
}

// SetArming follows each arm request, event and failure.
func (cq *CQ) SetArming(arming Arming) {
	ch, was := cq.channel, cq.arming
	if ch == nil || was == arming || was == Ruined {
		return
	}
	cq.arming, cq.sleepsAtArm, cq.timedOut = arming, ch.sleeps, false
	switch {
	case was == Unarmed:
		ch.armed++
	case arming == Unarmed:
		ch.armed--
		ch.woken = true
	}
	if arming == ArmedForAll {
		ch.latestArmed = cq
		ch.enter(armedForAll, cq)
	} else {
		ch.leave(armedForAll, cq)
	}
}

// Destroy stops following the queue.
func (cq *CQ) Destroy() {
	if cq.channel != nil {
		cq.channel.remove(cq)
	}
	cq.arming = Unarmed
}

// Wait is how a wait for a queue's next completion has fared.
type Wait uint8

// The kinds of wait.
const (
	NoWait     Wait = iota
	Unanswered      // it goes on, or was cancelled
	TimedOut
)

// Wait reports whether a waiter has slept on the empty queue, and no completion has come since.
func (cq *CQ) Wait() Wait {
	switch {
	case cq == nil || cq.arming != ArmedForAll || cq.Held() > 0:
		return NoWait
	case cq.timedOut:
		return TimedOut
	case cq.channel.sleepers > 0 || cq.channel.sleeps != cq.sleepsAtArm:
		return Unanswered
	}
	return NoWait
}

// Armed reports whether the next completion may raise an event.
func (cq *CQ) Armed() bool { return cq.arming != Unarmed }

// LatestWait returns the queue that a waiter last went to sleep on, or nil.
func (m *Monitor) LatestWait() *CQ { return m.latestWait }

// PolledNothing follows each poll that found its queue empty.
func (m *Monitor) PolledNothing() { m.emptyPolls++ }

// FinishedUnsignaled follows a request that succeeded without a completion.
func (m *Monitor) FinishedUnsignaled() { m.emptyPolls = 0 }

// Polling reports whether the program has kept polling an empty queue since the
// adapter last finished anything. Which queue that is, no adapter can see.
func (m *Monitor) Polling() bool { return m.emptyPolls >= manyPolls }
