package sim

import (
	"fmt"

	"github.com/doorbell-rdma/doorbell/sim/internal/hca"
	"github.com/doorbell-rdma/doorbell/sim/internal/incident"
)

// Checks is a set of checks for misuse: bugs that hardware lets pass, until the
// day that it does not. What they catch is a [Finding] with the outcome [Misused].
// They change nothing that a program can see.
type Checks uint32

// The checks. Later versions may add to them, and to AllChecks.
const (
	// CheckBuffers catches a program that changes the buffer of a send or write
	// between its doorbell and its completion.
	CheckBuffers Checks = 1 << iota
	// CheckMRs catches an MR that is closed while a posted send or receive names it.
	CheckMRs
	// CheckCQDepth catches a CQ that holds more completions than it was asked to.
	CheckCQDepth
	// CheckWaiters catches a waiter that sleeps on a channel while one of its CQs
	// holds completions that will raise no event.
	CheckWaiters
	// CheckRings catches a malformed WQE, a wrong doorbell, and an attribute that
	// Linux accepts and changes in silence.
	CheckRings
	// CheckLeaks has package simtest fail a test that ends with [Fabric.Leaks].
	CheckLeaks

	AllChecks = ^Checks(0)
)

// SetChecks turns those checks on, and the others off. A new fabric has none on,
// and one from package simtest has all. What was caught earlier stays.
func (f *Fabric) SetChecks(checks Checks) {
	f.clock.Lock()
	defer f.clock.Unlock()
	w := &f.witness
	w.checks = checks
	var audit *hca.Audit
	if checks&(CheckBuffers|CheckMRs|CheckCQDepth|CheckWaiters) != 0 {
		if w.audit == nil {
			w.audit = hca.NewAudit()
		}
		audit = w.audit
		audit.Buffers, audit.Keys = checks&CheckBuffers != 0, checks&CheckMRs != 0
		audit.CQDepth, audit.Waiters = checks&CheckCQDepth != 0, checks&CheckWaiters != 0
	}
	for _, h := range f.hosts {
		h.adapter.Audit = audit
	}
}

// Checks returns the checks that are on.
func (f *Fabric) Checks() Checks {
	f.clock.Lock()
	defer f.clock.Unlock()
	return f.witness.checks
}

var checkFor = map[Cause]Checks{
	CauseBufferChanged: CheckBuffers,
	CauseMRInUse:       CheckMRs,
	CauseCQDepth:       CheckCQDepth,
	CauseAsleep:        CheckWaiters,
	CauseMalformedWQE:  CheckRings,
	CauseBadDoorbell:   CheckRings,
	CauseBadAttribute:  CheckRings,
}

// addMisuse records an incident if it is misuse whose check is on.
func (w *witness) addMisuse(j *journal, outcome Outcome, h *Host, i incident.Incident) {
	cause := causeOfIncident[i.Cause]
	if w.checks&checkFor[cause] == 0 {
		return
	}
	t := topic{outcome: outcome, cause: cause, host: h, object: uint32(i.QPN), detail: i.Field}
	switch cause {
	case CauseMRInUse:
		t.object = i.Key
	case CauseCQDepth, CauseAsleep:
		t.object = i.Queue
	}
	j.add(t, func() Finding {
		object, origin, what := describeMisuse(h.adapter, i)
		f := Finding{QPN: i.QPN, Key: i.Key, Got: i.Got, Want: i.Want, CreatedAt: programLine(origin)}
		if f.CreatedAt != "" {
			object += ", made at " + f.CreatedAt + ","
		}
		f.sentence = fmt.Sprintf("%s: %s %s", h.name, object, what)
		return f
	})
}

// describeMisuse returns the object that was misused, where it was made, and what was done.
func describeMisuse(a *hca.Adapter, i incident.Incident) (object string, origin hca.Origin, what string) {
	object = "the adapter"
	if q := a.QP(i.QPN); q != nil {
		object, origin = nameQP(q.Service, q.Number), q.Origin()
	}
	switch i.Cause {
	case incident.BufferChanged:
		where := fmt.Sprintf("with lkey %#x", i.Key)
		if k := a.Key(i.Key); k != nil {
			where = fmt.Sprintf("at offset %d of MR %#x", i.Address-k.Start, i.Key)
		}
		return object, origin, fmt.Sprintf("had a send buffer changed before its completion: %d bytes %s", i.Length, where)
	case incident.KeyInUse:
		return fmt.Sprintf("MR %#x", i.Key), a.Key(i.Key).Origin,
			fmt.Sprintf("was closed under a posted %s of %s; close or drain the QP first", i.Field, object)
	case incident.MalformedWQE:
		return object, origin, "was given a WQE that" + wrongField(i)
	case incident.BadDoorbell:
		if cq := a.CQ(i.Queue); cq != nil {
			object, origin = fmt.Sprintf("CQ %#06x", cq.Number), cq.Origin
		}
		return object, origin, "was rung with a doorbell that" + wrongField(i)
	case incident.AttributeCut:
		return object, origin, fmt.Sprintf("was given %s %d, which is too wide and becomes %d", i.Field, i.Got, i.Want)
	case incident.CQOverDepth:
		what = fmt.Sprintf("held %d completions and was asked to hold %d", i.Got, i.Want)
	case incident.AsleepOnArmedCQ:
		what = fmt.Sprintf("is not empty while a waiter sleeps on its channel: it holds %d from before its last Arm, which raise no event; poll until it is empty", i.Got)
	case incident.AsleepOnUnarmedCQ:
		what = fmt.Sprintf("is not empty while a waiter sleeps on its channel: it holds %d and is not armed", i.Got)
	default:
		return object, origin, "was given a bad queue: " + i.Cause.String()
	}
	return fmt.Sprintf("CQ %#06x", i.Queue), a.CQ(i.Queue).Origin, what
}

// addSleepers records the waiters that sleep now on completions.
func (w *witness) addSleepers(j *journal, h *Host) {
	for cq := range h.adapter.AllCQs {
		switch i, slept := cq.SleptOn(); {
		case i.Cause == 0:
		case slept >= hca.LongSleep:
			w.addMisuse(j, Misused, h, i)
		default:
			w.addMisuse(j, Stuck, h, i)
		}
	}
}
