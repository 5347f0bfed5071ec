package sm

import (
	"fmt"
	"slices"

	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// assignLIDs gives each end port the LIDs that it had or was meant to have, and
// else the lowest free ones. LIDs of absent ports stay reserved for their return.
func (s *sweep) assignLIDs() {
	var ends []*Port
	for _, n := range s.found.Nodes {
		for p := range n.Known {
			if p == p.End() && p.Info.State != 0 {
				ends = append(ends, p)
			}
		}
	}
	var taken lidSet
	var newcomers []*Port
	for _, p := range ends {
		if p.Node.Switch == nil {
			p.lmc = s.config.LMC
		}
		p.lid = s.config.LIDs[p.GUID]
		if !taken.claim(p.lid, p.LIDs()) {
			p.lid, newcomers = 0, append(newcomers, p)
		}
		s.found.byGUID[p.GUID] = p
	}
	for guid, lid := range s.config.LIDs {
		if s.found.byGUID[guid] == nil {
			taken.add(lid)
		}
	}
	lowest := map[int]int{} // by the size of the range
	for i, p := range newcomers {
		size := p.LIDs()
		lid := lowest[size]
		for lid <= int(ib.MaxUnicastLID) && !taken.claim(ib.LID(lid), size) {
			lid += size
		}
		lowest[size] = lid
		if lid > int(ib.MaxUnicastLID) {
			s.warn(fmt.Errorf("the LIDs ran out at LMC %d: %v and %d more ports get none", s.config.LMC, p.Node, len(newcomers)-i-1))
			break
		}
		p.lid, s.config.LIDs[p.GUID] = ib.LID(lid), ib.LID(lid)
	}
	s.found.index(ends)
}

func (s *Subnet) index(ends []*Port) {
	for _, p := range ends {
		if p.lid == 0 {
			delete(s.byGUID, p.GUID)
		} else {
			s.Ends = append(s.Ends, p)
		}
	}
	slices.SortFunc(s.Ends, func(a, b *Port) int { return int(a.lid) - int(b.lid) })
}

// topLID returns the highest LID that is in use.
func (s *Subnet) topLID() ib.LID {
	if len(s.Ends) == 0 {
		return 0
	}
	last := s.Ends[len(s.Ends)-1]
	return last.lid + ib.LID(last.LIDs()-1)
}

type lidSet [1 << 16 / 64]uint64

func (s *lidSet) add(lid ib.LID) { s[lid/64] |= 1 << (lid % 64) }

// claim takes a range of unicast LIDs, if it is aligned and free.
func (s *lidSet) claim(base ib.LID, size int) bool {
	if base == 0 || base > ib.MaxUnicastLID || int(base)%size != 0 {
		return false
	}
	end := base + ib.LID(size)
	for lid := base; lid < end; lid++ {
		if s[lid/64]>>(lid%64)&1 != 0 {
			return false
		}
	}
	for lid := base; lid < end; lid++ {
		s.add(lid)
	}
	return true
}
