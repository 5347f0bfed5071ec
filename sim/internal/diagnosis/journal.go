package diagnosis

import (
	"slices"

	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/uverbs"
)

// A journal keeps its first findings, which usually explain the rest, and its latest.
const earliestFindings, latestFindings = 32, 96

// journal is a bounded list of findings, in which repeats are only counted.
type journal struct {
	entries []*entry
	byTopic map[topic]*entry
	omitted int
}

// topic is what makes two findings the same.
type topic struct {
	outcome Outcome
	cause   Cause
	adapter *Adapter
	object  uint32 // a QP's, CQ's or key's number
	op      uverbs.Op
	port    *fabric.Port
	detail  string
}

type entry struct {
	Finding
	topic topic
}

// add counts a finding, and has it written out only if it is new.
func (j *journal) add(t topic, write func() Finding) {
	if e := j.byTopic[t]; e != nil {
		e.Count++
		return
	}
	if j.byTopic == nil {
		j.byTopic = map[topic]*entry{}
	}
	if len(j.entries) == earliestFindings+latestFindings {
		delete(j.byTopic, j.entries[earliestFindings].topic)
		j.entries = slices.Delete(j.entries, earliestFindings, earliestFindings+1)
		j.omitted++
	}
	e := &entry{write(), t}
	e.Outcome, e.Cause, e.Op, e.Count = t.outcome, t.cause, t.op, 1
	if t.adapter != nil {
		e.Host, e.Device = t.adapter.Host, t.adapter.Device
	}
	j.entries, j.byTopic[t] = append(j.entries, e), e
}
