package sim

import (
	"fmt"
	"slices"
	"time"

	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/sim/internal/framing"
	"github.com/doorbell-rdma/doorbell/sim/internal/wire"
	"github.com/doorbell-rdma/doorbell/umad/mad"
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
	host    *Host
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
	e.Outcome, e.Cause, e.Host, e.Op, e.Count = t.outcome, t.cause, t.host.name, t.op, 1
	j.entries, j.byTopic[t] = append(j.entries, e), e
}

// header is a packet without its payload.
type header struct {
	wire.Packet
	length int
}

func (h *header) copy(p *wire.Packet) {
	h.Packet, h.length = *p, len(p.Payload)
	h.Payload = nil
}

const trailLength = 16

// trail is the last packets that left their first port, or were dropped.
type trail struct {
	count int
	steps [trailLength]struct {
		header
		time    time.Duration
		port    *fabric.Port
		dropped fabric.Reason
		mad     [mad.Size]byte
	}
}

func (t *trail) add(now time.Duration, port *fabric.Port, p *wire.Packet, dropped fabric.Reason) {
	s := &t.steps[t.count%trailLength]
	t.count++
	s.copy(p)
	s.time, s.port, s.dropped = now, port, dropped
	if p.DestQP <= 1 {
		copy(s.mad[:], p.Payload)
	}
}

func (w *witness) lastPackets() (lines []string) {
	for i := max(0, w.trail.count-trailLength); i < w.trail.count; i++ {
		s := &w.trail.steps[i%trailLength]
		p := s.Packet
		copy(p.Resize(s.length), s.mad[:])
		verb, why := "sent", ""
		if s.dropped != 0 {
			verb, why = "dropped", fmt.Sprintf(" (%v)", s.dropped)
		}
		lines = append(lines, fmt.Sprintf("%v %v %s %v%s", s.time-w.start, w.fabric.graphPort(s.port), verb, framing.Frame(&p), why))
	}
	return lines
}
