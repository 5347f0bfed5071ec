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
	pushed  uint32 // the poller's, as are the next two
	drift   uint32 // the last entry, less its place in the lane
	ordered uint32 // the place from which each entry follows its neighbour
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
	return inlined(func() uint64 {
		showAcquire(l.record)
		index &= l.mask
		id, pushed := *at(l.ids, index), l.pushed
		*at(l.entries, pushed&l.mask) = uint16(index)
		if drift := (index - pushed) & l.mask; drift != l.drift {
			l.drift = drift
			storeRelease(&l.ordered, pushed)
		}
		storeRelease(&l.pushed, pushed+1)
		return id
	})
}

// reclaim links the free list's only entry to a run of returned ones, and reports
// whether there were any.
//
// Many queue pairs complete entries out of order, but an adapter is much faster
// through neighbours: rdma-core measured 56 Gb/s of datagrams against 15 (commit
// 4827e3388). So one run is linked at a time, and the other entries wait for
// their gaps to close.
func (s *SRQ) reclaim() bool {
	last := s.nextEntry()
	start, n := (last+1)&s.mask, uint32(0)
	if lanes := s.lanes.Load(); lanes != nil {
		for _, lane := range *lanes {
			ended := lane.ended.Load()
			n += s.collect(lane, start+n)
			if ended {
				s.dropLane(lane)
			}
		}
	}
	if n == 0 {
		var found bool
		if start, found = s.spare.next(start); !found {
			return false
		}
	}
	for s.spare.take((start + n) & s.mask) {
		n++
	}
	s.link(last, start)
	for i := uint32(1); i < n && s.jumps > 0; i++ {
		s.link((start+i-1)&s.mask, (start+i)&s.mask)
	}
	s.shift, s.linked = start-(s.count+1), s.linked+n
	return true
}

// link tells the adapter which entry comes after another.
func (s *SRQ) link(from, to uint32) {
	next, neighbour := &view[linkSegment](s.ring, from*s.stride).next, toBE16(uint16((from+1)&s.mask))
	if *next != neighbour {
		s.jumps--
	}
	if *next = toBE16(uint16(to)); *next != neighbour {
		s.jumps++
	}
}

// collect empties a lane. It returns the length of the run from start that the
// lane held in order, and makes the other entries spare.
func (s *SRQ) collect(lane *returnLane, start uint32) (run uint32) {
	entries, mask, pushed := lane.entries, s.mask, atomic.LoadUint32(&lane.pushed)
	first := lane.taken
	if first != pushed && int32(atomic.LoadUint32(&lane.ordered)-first) <= 0 && uint32(entries[first&mask]) == start&mask {
		first, run = pushed, pushed-first
	}
	for i := first; i != pushed; i++ {
		if entry := uint32(*at(entries, i&mask)); entry == (start+run)&mask {
			run++
		} else {
			s.spare.add(entry)
		}
	}
	lane.taken = pushed
	return run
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
