package transfer

import (
	"fmt"
	"time"
)

// watch finds lanes and jobs that make no progress. An adapter may take seconds to
// give up by itself. It counts ticks and not time, so that a pause of the whole
// process blames nobody, and it sleeps while the session is idle.
type watch struct {
	roused   signal
	awake    bool
	used     bool // since the last tick
	waiters  int  // for the first lane
	patience int  // ticks of silence that end a lane
}

const (
	tick         = 100 * time.Millisecond
	basePatience = 7 // just over RC's default retries, whose error says more
	maxPatience  = 8 * basePatience
)

// busy reports whether new lanes are worth making.
func (s *session) busy() bool { return s.used || s.waiters > 0 || len(s.jobs) > 0 }

func (s *session) rouse() {
	s.used = true
	if !s.awake {
		s.awake = true
		s.roused.raise()
		s.plan() // rests may have ended meanwhile
	}
}

func (s *session) keepWatch() {
	for {
		select {
		case <-s.roused:
		case <-s.ctx.Done():
			return
		}
		for awake := true; awake; {
			awake = sleep(s.ctx, tick) && s.tick()
		}
	}
}

// tick reports whether there is more to watch.
func (s *session) tick() bool {
	s.engine.mu.Lock()
	defer s.engine.mu.Unlock()
	stalled, pending := s.watchLanes()
	s.watchJobs()
	moved := false
	for _, r := range s.routes {
		moved, r.moved = moved || r.moved, false
	}
	switch {
	case moved:
		s.patience = basePatience
	case stalled: // everything may just be slow
		s.patience = min(2*s.patience, maxPatience)
	}
	s.awake = s.busy() || pending
	s.plan()
	s.used = false
	return s.awake
}

func (s *session) watchLanes() (stalled, pending bool) {
	for _, l := range s.lanes {
		l.growOlder()
		patience := s.patience
		switch {
		case l.state == laneProbing:
			patience = min(basePatience*(1+l.failures), maxPatience)
		case l.state != laneReady || l.inFlight == 0:
			pending = pending || l.state == laneConnecting
			continue
		}
		pending = true
		if l.countSilence() >= patience {
			stalled = stalled || l.state == laneReady
			l.fail(fmt.Errorf("nothing was acknowledged for %v", time.Duration(patience-1)*tick))
		}
	}
	return stalled, pending
}

// countSilence adds a tick for each QP that awaits an answer, and returns the longest silence.
func (l *lane) countSilence() (longest int) {
	for i := range l.queues {
		if l.state == laneProbing && i == 0 || len(l.free[i]) < len(l.slots)/len(l.queues) {
			l.silentTicks[i]++
			longest = max(longest, l.silentTicks[i])
		}
	}
	return longest
}

// watchJobs lets a job wait its turn behind others for any time, but not lose its slices for ever.
func (s *session) watchJobs() {
	for j := range s.jobs {
		switch j.idleTicks++; {
		case j.left != j.lastLeft:
			j.lastLeft, j.idleTicks, j.setBack = j.left, 0, false
		case j.route.moved && !j.setBack:
			j.idleTicks = 0
		case time.Duration(j.idleTicks)*tick >= s.timeout:
			j.abort(s.noLane())
		}
	}
}
