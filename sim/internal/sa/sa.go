// Package sa is subnet administration: it answers queries from the subnet
// manager's picture of the fabric, as OpenSM does.
//
// It parts from OpenSM where that is at fault: a port that does not exist
// matches no record, and a request that is not supported gets a status in place
// of silence.
package sa

import (
	"fmt"
	"slices"

	"github.com/doorbell-rdma/doorbell/sim/internal/mads"
	"github.com/doorbell-rdma/doorbell/sim/internal/sm"
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

const (
	// maxAnswer is the size of a table past which the SA is out of resources.
	maxAnswer = 64 << 20
	// segmentRetries is how often a window of a table is sent again.
	segmentRetries = 5
)

// Server is a running SA.
type Server struct {
	manager *sm.Manager
	agents  []*mads.Agent
}

// Start serves the SA class on the manager's port.
func Start(manager *sm.Manager) (*Server, error) {
	s := &Server{manager: manager}
	for version := uint8(1); version <= mad.ClassSA.Version(); version++ {
		var agent *mads.Agent
		agent, err := manager.Port().Register(mads.Registration{
			QPN: 1, Class: mad.ClassSA, Version: version, RMPPVersion: 1,
			Methods: mads.MethodSet(mad.Get, mad.Set, mad.GetTable, mad.GetTraceTable, mad.GetMulti, mad.Delete),
			Receive: func(from mads.Address, m mad.Message) { s.receive(agent, from, m) },
		})
		if err != nil {
			s.Stop()
			return nil, fmt.Errorf("another program serves subnet administration on %v: %w", manager.Port().End, err)
		}
		s.agents = append(s.agents, agent)
	}
	return s, nil
}

// Stop ends the server.
func (s *Server) Stop() {
	for _, a := range s.agents {
		a.Close()
	}
}

// query is one request and its growing answer.
type query struct {
	*sm.Subnet
	manager   *sm.Manager
	agent     *mads.Agent
	from      mads.Address
	requester *sm.Port
	trusted   bool

	request mad.Message
	layout  *mad.Layout
	// mask is the components still to be compared. A table takes out those that
	// it deals with itself.
	mask mad.ComponentMask

	answer  mad.Message
	records int
}

func (s *Server) receive(agent *mads.Agent, from mads.Address, m mad.Message) {
	subnet, header := s.manager.Subnet, m.SAHeader()
	if subnet == nil || subnet.ByLID(from.LID) == nil || header.SMKey != 0 && header.SMKey != sm.Key {
		return
	}
	q := &query{
		Subnet: subnet, manager: s.manager, agent: agent, from: from,
		requester: subnet.ByLID(from.LID), trusted: header.SMKey == sm.Key,
		request: make(mad.Message, mad.Size), layout: mad.LayoutOf(mad.ClassSA, m.AttributeID()), mask: header.ComponentMask,
	}
	copy(q.request, m)
	q.answer = slices.Clone(q.request[:mad.ClassSA.DataOffset()])

	table, method := tables[m.AttributeID()], m.Method()
	switch {
	case m.AttributeID() == mad.AttrMCMemberRecord && method == mad.Set:
		q.join()
	case m.AttributeID() == mad.AttrMCMemberRecord && method == mad.Delete:
		q.leave()
	case m.AttributeID() == mad.AttrPKeyTableRecord && !q.trusted:
		q.reply(mad.StatusInvalidRequest)
	case table != nil && (method == mad.Get || method == mad.GetTable):
		table(q)
		q.reply(q.verdict())
	default:
		q.reply(mad.StatusUnsupportedAttribute)
	}
}

// asked decodes the request's record.
func (q *query) asked(record mad.Attribute) { _ = record.Decode(q.request.Data()) } // every record fits

// takes reports whether the request selects a field, which is then the
// caller's to compare.
func (q *query) takes(field string) bool {
	bit := q.layout.Mask(field)
	selected := q.mask&bit != 0
	q.mask &^= bit
	return selected
}

// full reports whether more records would change nothing.
func (q *query) full() bool {
	return len(q.answer) > maxAnswer || q.request.Method() == mad.Get && q.records > 1
}

// offer adds a record to the answer if it matches the request.
func (q *query) offer(record mad.Attribute) {
	if q.full() {
		return
	}
	end := len(q.answer)
	q.answer = append(q.answer, make([]byte, q.layout.Stride())...)
	record.Encode(q.answer[end:])
	if q.layout.Match(q.answer[end:], q.request.Data(), q.mask) {
		q.records++
	} else {
		q.answer = q.answer[:end]
	}
}

func (q *query) verdict() mad.Status {
	switch get := q.request.Method() == mad.Get; {
	case get && q.records == 0:
		return mad.StatusNoRecords
	case get && q.records > 1:
		return mad.StatusTooManyRecords
	case q.full():
		return mad.StatusNoResources
	}
	return mad.StatusOK
}

func (q *query) reply(status mad.Status) {
	m, header := q.answer, mad.SAHeader{ComponentMask: q.request.SAHeader().ComponentMask}
	if status != mad.StatusOK {
		m = q.request
	} else if q.records > 0 {
		header.AttributeOffset = uint16(q.layout.Stride() / 8)
	}
	m.Answer(status)
	header.Encode(m[mad.ClassHeaderOffset:])
	clear(m[mad.RMPPOffset:mad.ClassHeaderOffset])
	if status == mad.StatusOK && m.Method() == mad.GetTableResponse {
		m.SetRMPP()
	}
	// It fails if this request is a retry, and its first answer is still on its way.
	_ = q.agent.Send(q.from, m, mads.Wait{Retries: segmentRetries})
}

// sees reports whether the requester shares a partition with p, and so may know of it.
func (q *query) sees(p *sm.Port) bool {
	return p.End() == q.requester || sharedKey(q.requester, p.End()) != 0
}

// sharedKey returns a's key of the lowest partition in which a and b can talk, or zero.
func sharedKey(a, b *sm.Port) (lowest ib.PKey) {
	for _, key := range a.PKeys {
		if (a == b || key.Matches(b.PKeyFor(key))) && (lowest == 0 || key.Partition() < lowest.Partition()) {
			lowest = key
		}
	}
	return lowest
}

// ends returns the end ports that a request is about: the one that has the
// LID in the named field, if that is selected, and else all that it may see.
func (q *query) ends(field string, lid ib.LID) []*sm.Port {
	ends := q.Ends
	if q.takes(field) {
		ends = present(q.ByLID(lid))
	}
	return q.visible(ends)
}

func (q *query) visible(ends []*sm.Port) []*sm.Port {
	return slices.DeleteFunc(slices.Clone(ends), func(p *sm.Port) bool { return !q.sees(p) })
}

func present(p *sm.Port) []*sm.Port {
	if p == nil {
		return nil
	}
	return []*sm.Port{p}
}
