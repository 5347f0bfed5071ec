package fabric

import (
	"math/bits"
	"time"

	"github.com/doorbell-rdma/doorbell/sim/internal/clock"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// A switch discards a packet that has been first in its queue for the port's
// HeadOfQueue lifetime. Nearly every queue empties long before, so a port gets a
// timer only if a patrol finds packets there.

const (
	// longestLifetime is the highest HeadOfQueue that sets a limit.
	longestLifetime = 19
	// patrolDelay is the lifetime after which a patrol comes. A port with a shorter one cannot wait for it.
	patrolDelay ib.Timeout = 5
)

// headWatch is who looks after a port's queues.
type headWatch uint8

const (
	byNobody headWatch = iota
	byPatrol
	byTimer
)

type patrol struct {
	clock.Event
	ports   []*Port // some of which have emptied since
	awaited int     // by so many of them
}

// watchHeads is called when packets are left waiting at a switch's port.
func (p *Port) watchHeads() {
	switch f := p.fabric; {
	case p.watch != byNobody || p.HeadOfQueue > longestLifetime:
	case ib.Timeout(p.HeadOfQueue) < patrolDelay:
		p.setExpiry()
	default:
		if !p.patrolled {
			p.patrolled, f.patrol.ports = true, append(f.patrol.ports, p)
		}
		p.watch = byPatrol
		if f.patrol.awaited++; f.patrol.awaited == 1 {
			f.Clock.After(&f.patrol.Event, patrolDelay.Duration())
		}
	}
}

// unwatchHeads leaves no event behind for a port whose queues have emptied.
func (p *Port) unwatchHeads() {
	switch f := p.fabric; p.watch {
	case byPatrol:
		if f.patrol.awaited--; f.patrol.awaited == 0 {
			f.Clock.Cancel(&f.patrol.Event)
		}
	case byTimer:
		f.Clock.Cancel(p.expiry)
	}
	p.watch = byNobody
}

func (r *patrol) visit() {
	for _, p := range r.ports {
		if p.patrolled = false; p.watch == byPatrol {
			p.setExpiry()
		}
	}
	r.ports, r.awaited = r.ports[:0], 0
}

// setExpiry sets the timer for the packet that has been first in its queue the longest.
func (p *Port) setExpiry() {
	p.watch = byNobody
	if p.HeadOfQueue > longestLifetime || p.queued == 0 {
		return
	}
	if p.expiry == nil {
		p.expiry = &clock.Event{Fire: p.expire}
	}
	c := p.fabric.Clock
	oldest := c.Now()
	for queued := p.queued; queued != 0; queued &= queued - 1 {
		oldest = min(oldest, p.lanes[bits.TrailingZeros16(queued)].headSince)
	}
	p.watch = byTimer
	c.Timeout(p.expiry, oldest+p.lifetime()-c.Now())
}

func (p *Port) lifetime() time.Duration { return ib.Timeout(p.HeadOfQueue).Duration() }

// expire discards the packets that have been first in their queue for too
// long. The rest of such a queue goes with them, as on a stalled VL, so that a
// credit loop clears in one lifetime.
func (p *Port) expire() {
	now := p.fabric.Clock.Now()
	for vl := range ib.VL(DataVLs) {
		l := &p.lanes[vl]
		if l.head == nil || p.HeadOfQueue > longestLifetime || now-l.headSince < p.lifetime() {
			continue
		}
		reason := HeadOfQueueExpired
		if !p.Arbiter.Serves(vl) {
			reason = NoWeight
		}
		for l.head != nil {
			p.discard(p.dequeue(vl), reason)
		}
	}
	p.setExpiry()
	p.wake()
}
