package diagnosis

import (
	"fmt"

	"github.com/doorbell-rdma/doorbell/sim/internal/incident"
	"github.com/doorbell-rdma/doorbell/sim/internal/misuse"
	"github.com/doorbell-rdma/doorbell/sim/internal/wire"
)

var checkFor = map[Cause]misuse.Checks{
	BufferChanged: misuse.Buffers,
	MRInUse:       misuse.MRs,
	CQDepth:       misuse.CQDepth,
	Asleep:        misuse.Waiters,
	MalformedWQE:  misuse.Rings,
	BadDoorbell:   misuse.Rings,
	BadAttribute:  misuse.Rings,
}

// addMisuse records an incident if it is misuse whose check is on.
func (r *Recorder) addMisuse(j *journal, a *Adapter, i incident.Incident) {
	cause := causeOfIncident[i.Cause]
	if !a.Monitor().On(checkFor[cause]) {
		return
	}
	t := topic{outcome: Misused, cause: cause, adapter: a, object: uint32(i.QPN), detail: i.Field}
	if i.Suspected {
		t.outcome = Stuck
	}
	switch cause {
	case MRInUse:
		t.object = i.Key
	case CQDepth, Asleep:
		t.object = i.Queue
	}
	j.add(t, func() Finding {
		object, origin, what := describeMisuse(a, i)
		return Finding{
			QPN: wire.Number(i.QPN), Key: i.Key, Got: i.Got, Want: i.Want, CreatedAt: misuse.ProgramLine(origin),
			Sentence: fmt.Sprintf("%s: %s %s", a.Name, madeAt(object, origin), what),
		}
	})
}

// describeMisuse returns the object that was misused, where it was made, and what was done.
func describeMisuse(a *Adapter, i incident.Incident) (object string, origin misuse.Origin, what string) {
	object = "the adapter"
	if q := a.QP(i.QPN); q != nil {
		object, origin = nameQP(q), q.Info().Origin
	}
	switch i.Cause {
	case incident.BufferChanged:
		where := fmt.Sprintf("with lkey %#x", i.Key)
		if k, exists := a.Key(i.Key); exists {
			where = fmt.Sprintf("at offset %d of MR %#x", i.Address-k.Start, i.Key)
		}
		return object, origin, fmt.Sprintf("had a send buffer changed before its completion: %d bytes %s", i.Length, where)
	case incident.KeyInUse:
		k, _ := a.Key(i.Key)
		return fmt.Sprintf("MR %#x", i.Key), k.Origin,
			fmt.Sprintf("was closed under a posted %s of %s; close or drain the QP first", i.Field, object)
	case incident.MalformedWQE:
		return object, origin, "was given a WQE that" + wrongField(i)
	case incident.BadDoorbell:
		if cq := a.CQ(i.Queue); cq != nil {
			object, origin = nameCQ(cq.Number), cq.Origin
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
	return nameCQ(i.Queue), a.CQ(i.Queue).Origin, what
}
