package cm

import (
	"bytes"
	"time"

	"github.com/doorbell-rdma/doorbell/uverbs"
)

// This file decides how much memory a stream locks. Each direction of a link has
// a small ring for good, and a large one while it is busy.

const (
	smallRing = 8 << 10
	// busyBytes is the backlog that earns a large ring, and the traffic in a trimPeriod that keeps it.
	busyBytes  = 2 * smallRing
	trimPeriod = 250 * time.Millisecond
)

// ring is registered memory that holds byte n of a direction at offset n modulo its size.
type ring struct {
	mr    *uverbs.MR
	bytes []byte // the start of mr, or nil if there is no ring
}

func (r ring) size() int { return len(r.bytes) }

func (r ring) offset(at position) int { return int(at % position(r.size())) }

// between returns the bytes from one position to another. The second part is what wraps round.
func (r ring) between(from, to position) (first, second []byte) {
	if from == to {
		return nil, nil
	}
	offset, n := r.offset(from), int(to-from)
	first = r.bytes[offset:min(offset+n, r.size())]
	return first, r.bytes[:n-len(first)]
}

func (r ring) put(at position, p []byte) {
	first, second := r.between(at, at+position(len(p)))
	copy(first, p)
	copy(second, p[len(first):])
}

func (r ring) get(at position, p []byte) {
	first, second := r.between(at, at+position(len(p)))
	copy(p, first)
	copy(p[len(first):], second)
}

// messageSize returns a length that lets several messages be in flight to a ring.
func messageSize(ringSize int) int { return max(ringSize/8, 2<<10) }

// newLargeRing returns as large a ring as can be had, up to Buffer, or no ring.
func (s *Stream) newLargeRing(access uverbs.Access) ring {
	l := s.link
	if l.shortOfMemory {
		return ring{}
	}
	for size := s.config.Buffer; size > smallRing; size /= 2 {
		if !s.registry.reserve(size) {
			continue
		}
		if mr, err := l.own.pd.Register(make([]byte, size), access); err == nil {
			return ring{mr, mr.Bytes()}
		}
		s.registry.unreserve(size)
	}
	l.shortOfMemory = true
	return ring{}
}

func (s *Stream) freeLargeRing(r *ring) {
	if r.mr != nil {
		_ = r.mr.Close() // else it goes with its PD
		s.registry.unreserve(r.size())
		*r = ring{}
	}
}

// growSendRing takes a large ring if the bytes that wait, with more to come, are worth it.
func (s *Stream) growSendRing(coming int) {
	out := &s.out
	if out.large.mr != nil || out.small.mr == nil || s.config.Buffer <= smallRing || out.queue.Len()+coming < busyBytes {
		return
	}
	if large := s.newLargeRing(0); large.mr != nil {
		out.copyRing(large)
		out.large = large
	}
}

// growReceiveRing offers the peer a large ring.
func (s *Stream) growReceiveRing() {
	in := &s.in
	if in.large.mr != nil || s.config.Buffer <= smallRing {
		return
	}
	if in.large = s.newLargeRing(uverbs.RemoteWrite); in.large.mr != nil {
		in.offersLarge, s.link.statusDue = true, true
	}
}

// trimmer is the timer that gives memory back. It runs only while there is some to give.
type trimmer struct {
	timer   *time.Timer
	running bool
	traffic [2]position // written and received, when the timer was set
}

func (s *Stream) scheduleTrim() {
	t, in, out := &s.trimmer, &s.in, &s.out
	spare := in.large.mr != nil || out.large.mr != nil || s.link != nil && s.link.shortOfMemory ||
		in.spill.Len() == 0 && in.spill.Cap() > 0 || out.queue.Len() == 0 && out.queue.Cap() > 0
	if t.running || !spare || s.failure != nil {
		return
	}
	t.running, t.traffic = true, [2]position{out.written, in.received}
	if t.timer == nil {
		t.timer = time.AfterFunc(trimPeriod, s.locked(s.trim))
	} else {
		t.timer.Reset(trimPeriod)
	}
}

func (s *Stream) trim() {
	t := &s.trimmer
	t.running = false
	if s.out.written-t.traffic[0] < busyBytes {
		s.trimOutbound()
	}
	if s.in.received-t.traffic[1] < busyBytes {
		s.trimInbound()
	}
	if s.link != nil {
		s.link.shortOfMemory = false
	}
	s.transmit()
}

func (s *Stream) trimOutbound() {
	out := &s.out
	if out.queue.Len() == 0 {
		out.queue = bytes.Buffer{}
	}
	switch {
	case out.large.mr == nil || out.completed < out.sent:
	case out.staged()-out.acked > position(out.small.size()):
		out.ackWanted = true // so that the next try finds less to keep
	default:
		out.copyRing(out.small)
		s.freeLargeRing(&out.large)
	}
}

// trimInbound offers the small ring. The large one is freed when the peer has left it.
func (s *Stream) trimInbound() {
	in := &s.in
	if in.spill.Len() == 0 {
		in.spill = bytes.Buffer{}
	}
	if in.usesLarge && in.offersLarge {
		in.offersLarge, s.link.statusDue = false, true
	}
}
