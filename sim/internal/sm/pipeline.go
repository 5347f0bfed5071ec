package sm

import (
	"slices"
	"time"

	"github.com/doorbell-rdma/doorbell/sim/internal/mads"
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// OpenSM's limits on SMPs.
const (
	window         = 4
	requestTimeout = 200 * time.Millisecond
	requestRetries = 3
)

// request is one SMP by directed route.
type request struct {
	node      *Node // nil for a probe
	route     mad.Route
	method    mad.Method
	attribute mad.AttributeID
	modifier  uint32
	data      [64]byte
	done      func(answer []byte) // after success; may be nil
}

// step adds requests to the pipeline, and reports whether it has more to add.
// It first runs when all before it have been answered, and again whenever the
// queue is empty, so a large subnet's requests never exist all at once.
type step func() (more bool)

// pipeline keeps a few requests in flight.
type pipeline struct {
	agent  *mads.Agent
	failed func(*request, error)
	edits  *int // the fabric's count, to which a manager's own Sets do not add

	steps   []step
	begun   bool // the first step has run
	queue   []request
	next    int // in queue
	free    []*slot
	sent    uint32
	pumping bool
	message [mad.Size]byte
}

// slot holds a request while it is in flight.
type slot struct {
	request
	wait mads.Wait
}

func (p *pipeline) init(agent *mads.Agent, failed func(*request, error)) {
	p.agent, p.failed = agent, failed
	for range window {
		s := new(slot)
		s.wait = mads.Wait{Timeout: requestTimeout, Retries: requestRetries, Done: func(_ mads.Address, m mad.Message, err error) {
			if err == nil && m.Status() != mad.StatusOK {
				err = m.Status()
			}
			p.finish(s, m.Data(), err)
		}}
		p.free = append(p.free, s)
	}
}

func (p *pipeline) busy() bool { return len(p.steps) > 0 || p.agent != nil && len(p.free) < window }

// run appends steps.
func (p *pipeline) run(steps ...step) {
	p.steps = append(p.steps, steps...)
	p.pump()
}

// then has steps follow the one that is running.
func (p *pipeline) then(steps ...step) { p.steps = slices.Insert(p.steps, 1, steps...) }

func once(f func()) step { return func() bool { f(); return false } }

// add queues a request. Only steps and the callbacks of requests call it.
func (p *pipeline) add(r request) *request {
	if p.next > len(p.queue)/2 {
		p.queue, p.next = p.queue[:copy(p.queue, p.queue[p.next:])], 0
	}
	p.queue = append(p.queue, r)
	return &p.queue[len(p.queue)-1]
}

func (p *pipeline) get(to *Port, id mad.AttributeID, modifier uint32, done func([]byte)) {
	p.add(request{node: to.Node, route: to.End().route, method: mad.Get, attribute: id, modifier: modifier, done: done})
}

// set returns the request's data, for the caller to fill at once.
func (p *pipeline) set(to *Port, id mad.AttributeID, modifier uint32, done func([]byte)) []byte {
	return p.add(request{node: to.Node, route: to.End().route, method: mad.Set, attribute: id, modifier: modifier, done: done}).data[:]
}

func (p *pipeline) pump() {
	if p.pumping {
		return
	}
	p.pumping = true
	defer func() { p.pumping = false }()
	for len(p.free) > 0 {
		switch {
		case p.next < len(p.queue):
			p.send()
		case len(p.steps) == 0 || !p.begun && len(p.free) < window:
			return
		default:
			p.begun = p.steps[0]()
			if !p.begun {
				p.steps[0], p.steps = nil, p.steps[1:]
			}
		}
	}
}

func (p *pipeline) send() {
	s := p.free[len(p.free)-1]
	p.free = p.free[:len(p.free)-1]
	s.request, p.queue[p.next] = p.queue[p.next], request{}
	p.next++
	if s.node != nil && s.node.silent {
		p.free = append(p.free, s)
		return
	}
	p.sent++
	m := mad.Message(p.message[:])
	m.Init(mad.ClassDirected, s.method, s.attribute, s.modifier)
	m.SetTID(uint64(p.sent))
	m.SetRoute(s.route)
	copy(m.Data(), s.data[:])
	if err := p.agent.Send(mads.Address{LID: ib.PermissiveLID}, m, s.wait); err != nil {
		p.finish(s, nil, err)
	}
}

func (p *pipeline) finish(s *slot, answer []byte, err error) {
	if err == nil && s.method == mad.Set {
		*p.edits--
	}
	if err != nil {
		p.failed(&s.request, err)
	} else if s.done != nil {
		s.done(answer)
	}
	p.free = append(p.free, s)
	p.pump()
}
