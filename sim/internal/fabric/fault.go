package fabric

import (
	"slices"
	"time"

	"github.com/doorbell-rdma/doorbell/sim/internal/clock"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// Verdict is what a fault does to a packet. The zero value does nothing.
type Verdict struct {
	Drop      bool
	Corrupt   bool          // the next port discards it and counts an error
	Duplicate bool          // a copy follows it
	Delay     time.Duration // later packets overtake it
	Hold      time.Duration // later packets wait behind it
}

// disturb is the rest of cross on a fabric with taps, faults or jitter.
func (p *Port) disturb(t *transit, v Verdict, sending time.Duration) {
	f, flight := p.fabric, sending+p.flight
	if v.Drop {
		p.discard(t, Injected)
		return
	}
	v.Hold += f.Clock.Jitter()
	var twin *transit
	if v.Duplicate {
		twin = f.newTransit(f.Packets.Clone(t.packet))
		twin.to, twin.epoch, twin.crossed = t.to, t.epoch, true
	}
	t.packet.Corrupt = v.Corrupt
	p.fly(t, flight, v)
	if twin != nil {
		p.fly(twin, flight+sending+1, v)
	}
}

// lateLine is the packets that are held up on one direction of a link.
type lateLine struct {
	queue
	release clock.Event
}

func (p *Port) fly(t *transit, flight time.Duration, v Verdict) {
	c := p.fabric.Clock
	switch {
	case v.Delay != 0:
		c.Pause(&t.arrival, flight+v.Hold+v.Delay)
	case v.Hold == 0 && !p.holding():
		c.After(&t.arrival, flight)
	default:
		if p.late == nil {
			p.late = new(lateLine)
			p.late.release.Fire = p.releaseLate
		}
		t.due = c.Now() + flight + v.Hold
		p.late.push(t)
		if p.late.head == t {
			c.Pause(&p.late.release, t.due-c.Now())
		}
	}
}

func (p *Port) holding() bool { return p.late != nil && p.late.head != nil }

func (p *Port) releaseLate() {
	t, c := p.late.pop(), p.fabric.Clock
	if next := p.late.head; next != nil {
		c.Pause(&p.late.release, next.due-c.Now())
	}
	t.arrive()
}

// loseLate empties the line, so that it does not hold up the link's next life.
func (p *Port) loseLate() {
	for p.holding() {
		p.fabric.Clock.Cancel(&p.late.release)
		p.Peer.discard(p.late.pop(), LostWithLink)
	}
}

// Cut takes the link down until every cut has been restored, once each.
func (l *Link) Cut() (restore func()) {
	l.cuts++
	l.train()
	return func() {
		l.cuts--
		l.train()
	}
}

// Swap makes two ports trade their cables. Both links go down and come up.
func Swap(a, b *Port) {
	one, other := a.Link, b.Link
	restoreOne, restoreOther := one.Cut(), other.Cut()
	// A packet that is still on its way must not belong to the other link's next life.
	epoch := max(a.epoch, b.epoch)
	one.setEpoch(epoch)
	other.setEpoch(epoch)
	one.Ends[slices.Index(one.Ends[:], a)], other.Ends[slices.Index(other.Ends[:], b)] = b, a
	for _, l := range []*Link{one, other} {
		for i, p := range l.Ends {
			p.Link, p.Peer = l, l.Ends[1-i]
		}
		l.Configure(l.config)
	}
	restoreOne()
	restoreOther()
}

// Limit holds the link to a width and a speed, until lift is called. Zero is no limit.
func (l *Link) Limit(width ib.Width, speed ib.Speed) (lift func()) {
	limit := &LinkConfig{Width: width, Speed: speed}
	l.limits = append(l.limits, limit)
	l.Configure(l.config)
	return func() {
		l.limits = slices.DeleteFunc(l.limits, func(other *LinkConfig) bool { return other == limit })
		l.Configure(l.config)
	}
}

// limited returns what the link runs at.
func (l *Link) limited() LinkConfig {
	active := l.config
	for _, limit := range l.limits {
		if limit.Width != 0 && limit.Width.Lanes() < active.Width.Lanes() {
			active.Width = limit.Width
		}
		if limit.Speed != 0 && limit.Speed.DataGbps() < active.Speed.DataGbps() {
			active.Speed = limit.Speed
		}
	}
	return active
}
