package rdmacm

import (
	"maps"
	"slices"

	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
)

func (l *link) absent() bool { return l.Node.Health.Condition == fabric.Absent }

// evict ends the ids that are bound to an adapter which has been removed. The
// program hears of it, and can then only destroy them.
func (s *Stack) evict() {
	for _, number := range slices.Sorted(maps.Keys(s.ids)) {
		if i := s.ids[number]; i.link != nil && i.absent() && i.state != evicted {
			i.release()
			i.state = evicted
			i.report(abi.CMEventDeviceRemoval, nil)
		}
	}
}

// refusal returns the error that a fault has for a call, or nil. The node
// belongs to no adapter, so its calls count as the first one's.
func (s *Stack) refusal() error {
	if len(s.ports) == 0 {
		return nil
	}
	return s.ports[0].Node.Health.Refusal()
}
