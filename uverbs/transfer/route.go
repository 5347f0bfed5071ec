package transfer

import (
	"cmp"
	"container/list"
	"slices"
	"time"
)

// pair is a rail of this host and one of the peer's, which a lane may join.
type pair struct {
	local     *rail
	remote    int
	lane      *lane // nil if there is none
	failures  int   // since a slice last landed
	restUntil time.Time
}

// route is the way between buffers of two placements.
type route struct {
	choices []choice // the best first
	lanes   []*lane  // those in use
	queue   list.List
	turn    int
	moved   bool // a slice has landed since the last tick
}

type choice struct {
	*pair
	distance int
}

// makePairs lists the pairs of like-numbered rails first, since those are usually
// cabled to one switch, and then those that are further and further apart.
func (s *session) makePairs() {
	local, n := s.engine.rails, max(len(s.engine.rails), len(s.rails))
	for shift := range n {
		for i, r := range local {
			if remote := (i + shift) % n; remote < len(s.rails) {
				s.pairs = append(s.pairs, &pair{local: r, remote: remote})
			}
		}
	}
	if len(local) != len(s.rails) { // or all small hosts would meet on a large one's first rails
		first := int(s.engine.id >> 1 % uint64(len(s.pairs)))
		s.pairs = slices.Concat(s.pairs[first:], s.pairs[:first])
	}
}

func (s *session) route(local, remote placement) *route {
	key := [2]placement{local, remote}
	if r := s.routes[key]; r != nil {
		return r
	}
	r := &route{}
	for _, p := range s.pairs {
		if near, far := local[p.local.index], remote[p.remote]; near != absent && far != absent {
			r.choices = append(r.choices, choice{p, int(near) + int(far)})
		}
	}
	slices.SortStableFunc(r.choices, func(a, b choice) int { return cmp.Compare(a.distance, b.distance) })
	s.routes[key] = r
	s.plan()
	return r
}

// reroute follows buffers that have moved.
func (s *session) reroute() {
	var moved []*job
	for j := range s.jobs {
		if s.routes[[2]placement{j.local.placement, j.remote.placement}] != j.route {
			j.leaveQueue() // before any lane can take a slice by the old route
			moved = append(moved, j)
		}
	}
	for _, j := range moved {
		j.enter(s.route(j.local.placement, j.remote.placement))
		j.route.deal(j.left)
	}
}

// compatible gives a device that is away the benefit of the doubt.
func (s *session) compatible(p *pair) bool {
	ours, theirs := p.local.state().Kind, s.rails[p.remote].Kind
	return ours == theirs || ours == "" || theirs == ""
}

// match returns the nearest of the allowed pairs: as many as it takes to fill the
// links of one host or the other, so that a fast adapter may serve several slow ones.
func (s *session) match(r *route, allowed func(*pair) bool) (matched []*pair) {
	var local, remote [maxRails]float64 // Gb/s that are spoken for
	nearest := 0
	for _, c := range r.choices {
		if len(matched) > 0 && c.distance > nearest {
			break
		}
		theirs := &s.rails[c.remote]
		share := min(max(c.local.Gbps, 1)-local[c.local.index], max(theirs.Gbps, 1)-remote[c.remote])
		if share > 0 && c.local.Up && theirs.Up && s.compatible(c.pair) && allowed(c.pair) {
			local[c.local.index] += share
			remote[c.remote] += share
			matched, nearest = append(matched, c.pair), c.distance
		}
	}
	return matched
}

// plan gives each route the best of the lanes that work, starts those that might
// be better, and retires the rest.
func (s *session) plan() {
	if s.err() != nil {
		return
	}
	now := time.Now()
	works := func(p *pair) bool { return p.lane != nil && p.lane.state == laneReady }
	// Pairs that have failed must not keep the search from those that are untried.
	unblamed := func(p *pair) bool { return works(p) || p.failures == 0 }
	rested := func(p *pair) bool { return works(p) || !now.Before(p.restUntil) }

	for _, l := range s.lanes {
		l.routes = l.routes[:0]
	}
	wanted := map[*pair]bool{}
	for _, r := range s.routes {
		r.lanes = r.lanes[:0]
		for _, p := range s.match(r, works) {
			r.lanes, p.lane.routes = append(r.lanes, p.lane), append(p.lane.routes, r)
		}
		for _, p := range slices.Concat(s.match(r, unblamed), s.match(r, rested)) {
			wanted[p] = true
		}
	}
	for _, p := range s.pairs {
		switch {
		case p.lane == nil && wanted[p] && s.busy():
			s.startLane(p)
		case works(p) && !wanted[p] && len(p.lane.routes) == 0 && p.lane.inFlight == 0:
			p.lane.stop(nil)
		}
	}
	for _, r := range s.routes {
		r.deal(0)
	}
}

// railsChanged forgives the pairs whose rail has returned.
func (s *session) railsChanged(returned func(*pair) bool) {
	for _, p := range s.pairs {
		if returned(p) {
			p.failures, p.restUntil = 0, time.Time{}
		}
	}
	s.rouse()
	s.plan()
}
