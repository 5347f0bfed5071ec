package capture

import (
	"slices"

	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

const (
	// mostGaps is how many gaps a sequence remembers.
	mostGaps = 64
	// furthestBack is more packets than a requester has outstanding. A PSN further
	// back than that belongs to a new connection of the same QP.
	furthestBack = 1 << 18
)

// span is the positions from start up to, but not including, end.
type span struct{ start, end int64 }

// sequence follows the PSNs of one sender. A position is a PSN that does not wrap.
type sequence struct {
	started bool
	seen    span   // from the lowest position to the highest
	reach   int64  // the end of the last request's PSNs, of which a READ takes several
	gaps    []span // in order
}

// position returns the one nearest to the end of what has been seen.
func (s *sequence) position(psn ib.PSN) int64 {
	return s.seen.end + int64(psn.Sub(ib.PSN(s.seen.end)&ib.MaxPSN))
}

// add notes a packet that takes this many PSNs.
func (s *sequence) add(psn ib.PSN, psns int64) role {
	at := s.position(psn)
	if !s.started || at < s.seen.end-furthestBack {
		at = int64(psn)
		*s = sequence{started: true, seen: span{at, at}, reach: at, gaps: []span{{at - furthestBack, at}}}
	}
	if at >= s.seen.end {
		if at > s.reach {
			s.gaps = append(s.gaps, span{s.reach, at})
			s.forgetOldGaps()
		}
		s.seen.end, s.reach = at+1, at+psns
		return fresh
	}
	i := slices.IndexFunc(s.gaps, func(gap span) bool { return gap.start <= at && at < gap.end })
	if i < 0 {
		return repeated
	}
	around := []span{{s.gaps[i].start, at}, {at + psns, s.gaps[i].end}}
	s.gaps = slices.Replace(s.gaps, i, i+1, slices.DeleteFunc(around, func(gap span) bool { return gap.start >= gap.end })...)
	s.forgetOldGaps()
	s.seen.start = min(s.seen.start, at)
	return late
}

func (s *sequence) forgetOldGaps() { s.gaps = slices.Delete(s.gaps, 0, max(0, len(s.gaps)-mostGaps)) }

// covers reports whether a response with this PSN could answer one of the packets.
func (s *sequence) covers(psn ib.PSN) bool {
	at := s.position(psn)
	return s.started && s.seen.start <= at && at < s.reach
}
