package capture

import (
	"math/bits"
	"slices"
	"time"

	"github.com/doorbell-rdma/doorbell/sim/packet"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// route is the two ends of a packet.
type route struct{ from, to packet.Address }

func (r route) reversed() route { return route{r.to, r.from} }

// routeOf names InfiniBand's ends by LID, since only some of their packets carry a GRH.
// Across a router a LID is the router's, and the GIDs stay.
func routeOf(h *packet.Headers) route {
	r := route{h.From, h.To}
	if r.to.LID != 0 && [8]byte(r.from.GID[:]) == [8]byte(r.to.GID[:]) || r.to.LID > ib.MaxUnicastLID {
		r.from.GID, r.to.GID = ib.GID{}, ib.GID{}
	}
	return r
}

// path is what the streams of one route share.
type path struct {
	streams  []*stream
	unpaired []*stream // those with requests that a response may yet answer
	mtu      int       // of the last packet that had to be full
	back     *path
	srd      numbering // all QPs of two cards share it
	// strayAnswers says that it carried responses to requests that are not known.
	strayAnswers bool
}

// numbering is the PSNs of one sender.
type numbering struct{ requests, responses sequence }

type streamID struct {
	route
	destQP, srcQP ib.QPN // only a datagram names its source
}

// stream is the packets from one port to one QP: the sender's own requests, and its
// responses to the requests of that QP.
type stream struct {
	streamID
	path      *path
	transport packet.Opcode
	opposite  *stream // the other way of the same connection, if known

	numbering
	asked, answered activity
	lastRead        readRequest
	lastAnswer      ib.PSN
	shapes          map[shape]int
}

// activity is a stream's requests, or its responses.
type activity struct {
	frames      int
	bytes       int64 // of payload, with each PSN counted once
	priority    uint8 // of the first frame
	first, last moment
}

type moment struct {
	time   time.Duration // since the capture's first frame
	pauses int           // of the activity's priority, until then
}

func (a *activity) note(now time.Duration, priority uint8, paused *pauseCounts) {
	if a.frames == 0 {
		a.priority, a.first = priority, moment{now, paused[priority]}
	}
	a.frames++
	a.last = moment{now, paused[a.priority]}
}

type readRequest struct {
	psn        ib.PSN
	start, end uint64
}

// reliable reports whether the stream's packets are acknowledged, and sent again if lost.
func (s *stream) reliable() bool { return s.transport != packet.UC && s.transport != packet.UD }

// namesSender reports whether each packet of a transport says which QP sent it.
func namesSender(transport packet.Opcode) bool {
	return transport == packet.UD || transport == packet.SRD
}

const smallestMTU, largestMTU = 256, 4096

// classify takes the first frame of a burst.
func (s *stream) classify(h *packet.Headers) role {
	numbers := &s.numbering
	if s.transport == packet.SRD {
		numbers = &s.path.srd
	}
	side, order, psns := &s.asked, &numbers.requests, int64(1)
	switch h.Opcode.Operation() {
	case packet.SendFirst, packet.SendMiddle, packet.WriteFirst, packet.WriteMiddle, packet.ReadResponseFirst, packet.ReadResponseMiddle:
		s.path.mtu = h.Payload
	}
	switch {
	case h.Opcode.IsCNP():
		return notifies
	case !s.reliable():
		side.bytes += int64(h.Payload)
		return fresh
	case h.Opcode.Operation() == packet.Acknowledge:
		return acknowledges
	case h.Opcode.IsResponse():
		side, order = &s.answered, &numbers.responses
	case h.Opcode.Operation() == packet.ReadRequest && s.transport != packet.SRD: // which asks for each packet by itself
		if s.resumesRead(h) {
			return repeated
		}
		// Each packet of the response takes a PSN (IBA vol. 1, 9.7.3.1).
		mtu := int64(max(s.path.mtu, s.path.back.mtu, smallestMTU))
		psns = max(1, (int64(h.Length)+mtu-1)/mtu)
	}
	r := order.add(h.PSN, psns)
	if r != repeated {
		side.bytes += int64(h.Payload)
	}
	if r == fresh && h.Opcode.Operation() == packet.ReadRequest {
		s.lastRead = readRequest{h.PSN, h.Address, h.Address + uint64(h.Length)}
	}
	return r
}

// resumesRead reports whether a request asks for the rest of the last READ. Its PSN
// is then that of the first response that was lost, which no request had before.
func (s *stream) resumesRead(h *packet.Headers) bool {
	last := s.lastRead
	received := h.PSN.Sub(last.psn)
	if received <= 0 || h.Address <= last.start || h.Address+uint64(h.Length) != last.end || h.Length == 0 {
		return false
	}
	for mtu := uint64(smallestMTU); mtu <= largestMTU; mtu *= 2 {
		if h.Address-last.start == uint64(received)*mtu {
			return true
		}
	}
	return false
}

// mostCandidates bounds the search for a stream's opposite.
const mostCandidates = 4096

// answer notes a response. A connected packet does not name the QP that sent it, so
// unless the CM has told, a response finds its requests by their PSNs.
func (s *stream) answer(psn ib.PSN) {
	s.lastAnswer = psn
	if bits.OnesCount(uint(s.answered.frames)) == 1 { // ever more seldom
		s.findOpposite()
	}
}

// findOpposite pairs the stream if its last response fits just one other.
func (s *stream) findOpposite() {
	back := s.path.back
	if s.opposite != nil || s.answered.frames == 0 {
		return
	}
	var found *stream
	if len(back.unpaired) > mostCandidates {
		return
	}
	back.unpaired = slices.DeleteFunc(back.unpaired, func(other *stream) bool { return other.opposite != nil })
	for _, other := range back.unpaired {
		if other.requests.covers(s.lastAnswer) {
			if found != nil {
				return
			}
			found = other
		}
	}
	if found != nil {
		s.opposite, found.opposite = found, s
	}
}
