package transfer

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
)

// lane is the QPs that join a pair of rails. They fail together, and are never used again.
type lane struct {
	*pair
	session *session
	card    *card
	id      uint64
	state   laneState
	stopped chan struct{}
	queues  queues
	routes  []*route // those that use it

	slots     []slot // each QP has a run of them
	free      [maxQueues][]uint16
	nextQueue int
	nextRoute int
	inFlight  int // bytes
	pace
	silentTicks [maxQueues]int // by QP, since each takes its own path
}

type laneState uint8

const (
	laneConnecting laneState = iota
	laneProbing
	laneReady
	laneStopped
)

// laneShape is how many QPs a lane has, and how many slices each holds. A second QP
// takes another path through an Ethernet fabric, and doubles the reads in flight.
type laneShape struct{ queues, depth int }

const maxQueues = 2

func shapeFor(limits host.Limits) laneShape {
	if limits.Memlock < 64<<20 {
		return laneShape{queues: 1, depth: 32}
	}
	return laneShape{queues: maxQueues, depth: 128}
}

const (
	shortestRest = 100 * time.Millisecond
	longestRest  = 64 * shortestRest
)

func (s *session) startLane(p *pair) {
	e := s.engine
	e.serial++
	l := &lane{pair: p, session: s, card: p.local.card, id: e.serial, stopped: make(chan struct{}), pace: freshPace}
	p.lane, e.lanes[l.id], s.lanes = l, l, append(s.lanes, l)
	s.workers.Go(l.run)
}

// run is the lane's whole life.
func (l *lane) run() {
	s, e := l.session, l.session.engine
	q, err := l.connect()
	if err != nil {
		e.mu.Lock()
		l.fail(err)
		e.mu.Unlock()
	}
	<-l.stopped

	// With this end destroyed, no read can land. A write may still be in the fabric.
	q.close()
	e.mu.Lock()
	l.release(uverbs.OpRead, nil)
	s.plan()
	e.mu.Unlock()

	_, err = s.call(context.Background(), message{Kind: kindClose, Lane: l.id})
	e.mu.Lock()
	defer e.mu.Unlock()
	l.release(uverbs.OpWrite, err)
	l.lane = nil
	delete(e.lanes, l.id)
	s.lanes = slices.DeleteFunc(s.lanes, func(other *lane) bool { return other == l })
	s.plan()
}

// connect returns the QPs even if it fails, for the caller to close.
func (l *lane) connect() (queues, error) {
	s, e, shape := l.session, l.session.engine, l.session.engine.shape
	if l.card.service.Datagram {
		shape.queues = 1 // it takes every path by itself, and a device has few
	}
	q, err := e.createQueues(l.card, shape.queues, shape.depth)
	if err != nil {
		return nil, err
	}
	reply, err := s.call(context.Background(), message{Kind: kindOpen, Lane: l.id, Rail: l.remote, Endpoints: q.endpoints()})
	if err = cmp.Or(err, reply.refusal()); err != nil {
		return q, err
	}
	if len(reply.Keys) != 1 {
		return q, errProtocol
	}
	if err := q.join(l.card, reply.Endpoints, e.config.Path); err != nil {
		return q, err
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if l.state == laneStopped {
		return q, nil
	}
	l.queues, l.state, l.slots = q, laneProbing, make([]slot, len(q)*shape.depth)
	for i := range l.slots {
		l.free[i/shape.depth] = append(l.free[i/shape.depth], uint16(i))
	}
	return q, q[0].qp.ReadFrom(l.id<<slotBits, 0, q[0].to, reply.Keys[0], l.card.probe.Slice(0, probeSize))
}

func (l *lane) probed() {
	s := l.session
	l.state, l.silentTicks[0] = laneReady, 0
	if !s.proven {
		s.proven = true
		close(s.usable)
	}
	s.plan()
}

// stop takes the lane out of use. The cause is nil if nothing went wrong.
func (l *lane) stop(cause error) {
	if l.state == laneStopped {
		return
	}
	l.state = laneStopped
	close(l.stopped)
	if s := l.session; cause != nil && s.err() == nil {
		s.lastErr = fmt.Errorf("%s to the peer's %.40q: %w", l.local.Device, s.rails[l.remote].Device, cause)
		l.local.Failures++
		l.local.Err = s.lastErr
	}
}

// fail is stop for a cause that no event will announce the end of, so the pair rests and then tries again.
func (l *lane) fail(cause error) {
	if l.state != laneStopped {
		l.restUntil = time.Now().Add(min(shortestRest<<min(l.failures, 16), longestRest))
		l.failures++
		l.stop(cause)
	}
}

// release gives the slices of one operation back to their jobs. lost is why the
// peer could not confirm that its end is destroyed, or nil.
func (l *lane) release(op uverbs.Op, lost error) {
	for i := range l.slots {
		j := l.slots[i].job
		if j == nil || j.op != op {
			continue
		}
		if lost != nil {
			j.unsettled = j.unsettled || !l.session.saidBye
			j.abort(lost)
		}
		l.slots[i].job = nil
		j.giveBack(l.slots[i].Range)
	}
}
