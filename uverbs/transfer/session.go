package transfer

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/doorbell-rdma/doorbell/uverbs"
)

// session is the dialler's end of a connection between two engines.
type session struct {
	*control
	engine  *Engine
	peerID  uint64
	workers sync.WaitGroup
	usable  chan struct{} // closed when proven is set
	gone    chan struct{} // closed when its jobs and QPs are
	proven  bool          // a lane has worked
	saidBye bool          // the peer has destroyed its QPs

	rails   []railState // the peer's
	pairs   []*pair
	lanes   []*lane // in any state
	routes  map[[2]placement]*route
	remotes map[uint64]*remote
	jobs    map[*job]struct{}
	lastErr error // of a lane
	watch
}

// remote is a buffer of the peer's.
type remote struct {
	size      int
	readOnly  bool
	placement placement
	keys      []uverbs.Remote // by the peer's rail
}

func (e *Engine) startSession(c *control, welcome message) *session {
	s := &session{
		control: c, engine: e, peerID: welcome.Engine, rails: welcome.Rails,
		usable: make(chan struct{}), gone: make(chan struct{}),
		routes: map[[2]placement]*route{}, remotes: map[uint64]*remote{}, jobs: map[*job]struct{}{},
		watch: watch{roused: make(signal, 1), patience: basePatience},
	}
	s.makePairs()
	e.sessions[s] = struct{}{}
	s.workers.Go(s.keepWatch)
	s.rouse()
	s.route(placement(make([]byte, len(e.rails))), placement(make([]byte, len(s.rails)))) // every rail gets a lane from the start
	e.workers.Go(s.run)
	return s
}

func (s *session) run() {
	e := s.engine
	defer context.AfterFunc(e.ctx, func() { s.end(errEngineClosed) })()
	s.control.run(s.handle)
	e.mu.Lock()
	s.abort(s.err(), func(*job) bool { return true })
	for _, l := range s.lanes {
		l.stop(nil)
	}
	e.mu.Unlock()
	s.workers.Wait()
	e.mu.Lock()
	delete(e.sessions, s)
	e.mu.Unlock()
	close(s.gone)
}

// awaitLane waits for the session's first working lane.
func (s *session) awaitLane(ctx context.Context) error {
	e := s.engine
	e.mu.Lock()
	if !slices.ContainsFunc(s.pairs, s.compatible) {
		defer e.mu.Unlock()
		return fmt.Errorf("%w: this host has %s, and the peer %.40q", ErrUnreachable, e.rails[0].state().Kind, s.rails[0].Kind)
	}
	s.waiters++
	s.rouse()
	e.mu.Unlock()
	select {
	case <-s.usable:
	case <-s.ctx.Done():
	case <-ctx.Done():
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	s.waiters--
	switch cause := context.Cause(ctx); {
	case s.proven || cause == nil:
		return s.err()
	case errors.Is(cause, ErrUnreachable):
		return s.noLane()
	default:
		return fmt.Errorf("%w, while no rail reached the peer: %w", cause, s.whyNoLane())
	}
}

func (s *session) noLane() error {
	return fmt.Errorf("%w: no rail reached it for %v: %w", ErrUnreachable, s.timeout, s.whyNoLane())
}

func (s *session) whyNoLane() error {
	switch {
	case !slices.ContainsFunc(s.engine.rails, func(r *rail) bool { return r.Up }):
		return errors.New("this host has no active port")
	case !slices.ContainsFunc(s.rails, func(r railState) bool { return r.Up }):
		return errors.New("the peer has no active port")
	case s.lastErr != nil:
		return s.lastErr
	}
	return errors.New("no adapter that has the memory has connected")
}

// lookUp fetches a descriptor's keys, unless the session has them.
func (s *session) lookUp(ctx context.Context, d Descriptor) error {
	s.engine.mu.Lock()
	known := d.engine == s.peerID && s.remotes[d.buffer] != nil
	s.engine.mu.Unlock()
	if known {
		return nil
	}
	switch reply, err := s.call(ctx, message{Kind: kindLookUp, Engine: d.engine, Buffer: d.buffer}); {
	case err != nil:
		return err
	case d.engine != s.peerID:
		return errOtherEngine
	case reply.Refusal != "":
		return errRevoked
	}
	return nil
}

func (s *session) handle(m message) error {
	s.engine.mu.Lock()
	defer s.engine.mu.Unlock()
	switch {
	case m.Kind == kindRails && len(m.Rails) == len(s.rails):
		s.setRails(m.Rails)
	case m.Kind == kindKeys && len(m.Keys) == len(s.rails) && len(m.Placement) == len(s.rails):
		if s.remotes[m.Buffer] == nil {
			s.remotes[m.Buffer] = &remote{}
		}
		r := s.remotes[m.Buffer]
		moved := r.placement != "" && r.placement != placement(m.Placement)
		*r = remote{size: m.Size, readOnly: m.ReadOnly, placement: placement(m.Placement), keys: m.Keys}
		if moved {
			s.reroute()
		}
	case m.Kind == kindRevoke:
		revoked := s.remotes[m.Buffer]
		delete(s.remotes, m.Buffer)
		jobs := s.abort(errRevoked, func(j *job) bool { return j.remote == revoked })
		s.workers.Go(func() {
			await(jobs)
			s.reply(m, message{})
		})
	case m.Kind == kindBye:
		s.saidBye = true
		return fmt.Errorf("%w: it has closed its engine", ErrUnreachable)
	default:
		return errProtocol
	}
	return nil
}

func (s *session) setRails(now []railState) {
	before := s.rails
	s.rails = now
	for _, l := range s.lanes {
		if r := now[l.remote]; !r.Up {
			l.stop(fmt.Errorf("the peer's %.40q went down", r.Device))
		}
	}
	s.railsChanged(func(p *pair) bool { return now[p.remote].Up && !before[p.remote].Up })
}
