package sm

import (
	"cmp"

	"github.com/doorbell-rdma/doorbell/umad/smconf"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// sweep is one pass over the fabric.
type sweep struct {
	*Manager
	*pipeline
	found  *Subnet
	before *Subnet // nil in the first

	tables map[tablesKey]*smconf.Tables
}

// Sweep has the manager look at the whole fabric again, after what it is doing.
func (m *Manager) Sweep() {
	m.stale = true
	m.catchUp()
}

// catchUp is Sweep, or a touch-up if that will do.
func (m *Manager) catchUp() {
	if m.queued {
		return
	}
	m.queued = true
	s := &sweep{Manager: m, pipeline: &m.pipeline, tables: map[tablesKey]*smconf.Tables{}}
	s.run(once(func() {
		reporters := s.reporters
		s.queued, s.reporters, s.before = false, nil, s.Subnet
		if s.onlyLinksChanged() {
			s.touchUp(reporters)
		} else {
			s.lookAtEverything()
		}
	}))
}

func (s *sweep) lookAtEverything() {
	s.then(
		once(s.begin),
		once(s.assignLIDs),
		once(s.route),
		s.eachNode("programming tables", s.program),
		s.eachNode("arming links", s.arm),
		once(s.publish),
		s.eachNode("activating links", s.activate),
		once(s.end),
	)
}

func (s *sweep) begin() {
	s.troubled, s.stale, s.lastEdits = false, false, *s.edits
	s.found = &Subnet{QoS: s.config.QoS, Prefix: cmp.Or(s.config.SubnetPrefix, ib.DefaultPrefix), nodes: map[ib.GUID]*Node{}, byGUID: map[ib.GUID]*Port{}}
	s.probe(nil)
}

func (s *sweep) eachNode(phase string, visit func(*Node)) step {
	next := 0
	return func() bool {
		if next < len(s.found.Nodes) {
			visit(s.found.Nodes[next])
			next++
			s.report(phase, next, len(s.found.Nodes))
		}
		return next < len(s.found.Nodes)
	}
}

func (s *sweep) report(phase string, done, total int) {
	if s.config.Progress != nil && s.before == nil {
		s.config.Progress(phase, done, total)
	}
}

// publish lets the SA answer from the new picture, before any port can ask.
func (s *sweep) publish() {
	if s.found.Local == nil || s.found.Local.lid == 0 {
		s.stale = true
		s.Subnet.doubt() // this sweep has written tables all the same
		return
	}
	s.Subnet = s.found
	s.dropAbsentMembers()
	s.programGroups()
}

func (s *sweep) end() {
	s.queue, s.next = nil, 0 // discovery made it large
	s.swept = true
	if s.troubled && s.repairs < repairAttempts && !s.due.Pending() {
		s.repairs++
		s.clock.Timeout(&s.due, repairDelay)
	}
}
