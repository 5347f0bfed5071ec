//go:build amd64 || arm64

package bridge

import (
	"cmp"
	"time"

	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/sim/internal/machine"
)

const (
	// countersLag is how old the counters in sysfs may be while traffic flows.
	countersLag = 100 * time.Millisecond
	// renderShare makes them older where many hosts would keep the server rendering
	// for more than one part in so many.
	renderShare = 20
)

// system is a host or the login node, as the server knows it.
type system struct {
	view
	rank   int
	tracer *tracer
	stale  bool
}

// addSystem shows a machine in two directories, whose descriptors it takes over.
func (s *server) addSystem(m *machine.Machine, rank, nodeDir, sysDir int) (*system, error) {
	isLogin := rank == loginRank
	added := &system{rank: rank, view: view{
		Machine: m, nodeDir: nodeDir, sysDir: sysDir, realInterfaces: isLogin && s.config.ShareNetwork,
	}}
	s.clock.Lock()
	defer s.clock.Unlock()
	s.systems = append(s.systems, added)
	m.Kernel.Board = board()
	added.tracer = newTracer(m, s.config)
	for _, device := range m.Kernel.Devices {
		device.WatchPorts(func(*fabric.Port, fabric.Change) { s.outdate(added) })
		device.Health().Watch(func(fabric.Condition) { s.outdate(added) })
	}
	return added, added.render()
}

func (s *server) outdate(changed *system) {
	if !changed.stale {
		changed.stale, s.outdated = true, append(s.outdated, changed)
	}
}

// updateViews renders what has changed, and returns the first failure so far.
func (s *server) updateViews() error {
	for _, each := range s.outdated {
		each.stale = false
		s.viewFailure = cmp.Or(s.viewFailure, each.render())
	}
	s.outdated = s.outdated[:0]
	if began := time.Now(); began.After(s.countersDue) {
		for _, each := range s.systems {
			s.viewFailure = cmp.Or(s.viewFailure, each.renderCounters())
		}
		s.countersDue = began.Add(max(countersLag, renderShare*time.Since(began)))
	}
	return s.viewFailure
}

// refresh brings every view up to date, from another goroutine.
func (s *server) refresh() error {
	s.clock.Lock()
	defer s.clock.Unlock()
	for _, each := range s.systems {
		s.outdate(each)
	}
	return s.updateViews()
}
