package mlx

import (
	"slices"
	"sync/atomic"
)

// returnLane carries completed SRQ entries from one CQ's poller to the SRQ's
// poster. With a lane for each CQ, neither side needs a lock, and only the
// poster edits the list. A lane has room for every entry.
type returnLane struct {
	cq      *CQ
	record  *uint32  // the SRQ's
	ids     []uint64 // the SRQ's
	entries []uint16
	mask    uint32
	pushed  uint32 // the poller's
	ended   atomic.Bool
	_       cacheLine
	taken   uint32 // the poster's
}

// laneList is replaced to change, so that the poster reads it with no lock.
type laneList = atomic.Pointer[[]*returnLane]

func (s *SRQ) newLane(cq *CQ) *returnLane {
	lane := &returnLane{cq: cq, record: s.record, ids: s.ids, entries: make([]uint16, len(s.ids)), mask: uint32(len(s.ids) - 1)}
	s.mu.Lock()
	defer s.mu.Unlock()
	lanes := []*returnLane{lane}
	if old := s.lanes.Load(); old != nil {
		lanes = append(lanes, *old...)
	}
	s.lanes.Store(&lanes)
	return lane
}

// complete hands back the entry at index and returns its request's ID.
func (l *returnLane) complete(index uint32) uint64 {
	showAcquire(l.record)
	index &= l.mask
	id, pushed := *at(l.ids, index), l.pushed
	*at(l.entries, pushed&l.mask) = uint16(index)
	storeRelease(&l.pushed, pushed+1)
	return id
}

// reclaim links all returned entries to the end of the free list, and reports whether there were any.
func (s *SRQ) reclaim() bool {
	lanes := s.lanes.Load()
	if lanes == nil {
		return false
	}
	for _, lane := range *lanes {
		ended := lane.ended.Load()
		s.link(lane)
		if ended {
			s.dropLane(lane)
		}
	}
	return s.count != s.linked
}

// link appends the entries that one lane has returned, both to the list in the
// ring and to its copy in free.
func (s *SRQ) link(lane *returnLane) {
	for pushed := atomic.LoadUint32(&lane.pushed); lane.taken != pushed; {
		run := lane.entries[lane.taken&lane.mask:]
		run = run[:min(uint32(len(run)), pushed-lane.taken)]
		ring, stride, last := s.ring, s.stride, s.free[s.linked&s.mask]
		for _, entry := range run {
			view[linkSegment](ring, uint32(last)*stride).next = toBE16(entry)
			last = entry
		}
		copy(s.free, run[copy(s.free[(s.linked+1)&s.mask:], run):])
		s.linked, lane.taken = s.linked+uint32(len(run)), lane.taken+uint32(len(run))
	}
}

func (s *SRQ) dropLane(lane *returnLane) {
	s.mu.Lock()
	defer s.mu.Unlock()
	lanes := slices.DeleteFunc(slices.Clone(*s.lanes.Load()), func(l *returnLane) bool { return l == lane })
	s.lanes.Store(&lanes)
}

// laneTo returns the lane from this CQ to an SRQ.
func (c *CQ) laneTo(s *SRQ) *returnLane {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.lanes[s] == nil {
		if c.lanes == nil {
			c.lanes = map[*SRQ]*returnLane{}
		}
		c.lanes[s] = s.newLane(c)
	}
	return c.lanes[s]
}

// Retire tells the CQs that the kernel has destroyed the queue, so that they let go of it.
func (s *SRQ) Retire() {
	if s.standIn != nil {
		s.standIn.Retire()
	}
	if lanes := s.lanes.Load(); lanes != nil {
		for _, lane := range *lanes {
			lane.cq.mu.Lock()
			delete(lane.cq.lanes, s)
			lane.cq.mu.Unlock()
		}
	}
}
