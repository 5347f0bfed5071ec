package ethernet

import (
	"time"

	"github.com/doorbell-rdma/doorbell/sim/internal/clock"
	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
)

// mostLate is how many bytes faults may hold up on a cable before its port waits.
// Without a limit, a delay of a second would take in gigabytes.
const mostLate = 64 << 10

// heldLine is the frames that keep their order behind one that a fault holds up.
type heldLine struct {
	queue
	release clock.Event
}

// sendWatched is the rest of send where there may be taps, faults or jitter.
func (p *port) sendWatched(f *frame, first bool, flight time.Duration) {
	n := p.network
	v := p.Show(f.packet, first)
	if v.Drop {
		p.discard(f, fabric.Injected)
		return
	}
	v.Hold += n.clock.Jitter()
	var twin *frame
	if v.Duplicate {
		twin = f.clone()
	}
	if v.Corrupt {
		f.corrupt, f.packet.Corrupt = true, true
	}
	p.fly(f, flight, v)
	if twin != nil { // it takes its time on the link, since headroom counts on the link's rate
		p.fly(twin, p.occupy(twin.size, n.clock.Now())+time.Duration(p.flight), v)
	}
}

func (p *port) fly(f *frame, flight time.Duration, v fabric.Verdict) {
	c := p.network.clock
	if f.late = v.Delay != 0 || v.Hold != 0 || p.held != nil && p.held.head != nil; !f.late {
		c.After(&f.arrival, flight)
		return
	}
	p.late += f.size
	if v.Delay != 0 {
		c.Pause(&f.arrival, flight+v.Hold+v.Delay)
		return
	}
	if p.held == nil {
		p.held = new(heldLine)
		p.held.release.Fire = p.releaseHeld
	}
	f.due = c.Now() + flight + v.Hold
	if p.held.push(f); p.held.head == f {
		c.Pause(&p.held.release, f.due-c.Now())
	}
}

func (p *port) releaseHeld() {
	f, c := p.held.pop(), p.network.clock
	if next := p.held.head; next != nil {
		c.Pause(&p.held.release, next.due-c.Now())
	}
	f.arrive()
}

// landed takes a late frame off the port's cable.
func (p *port) landed(f *frame) {
	if f.epoch == p.epoch {
		p.late -= f.size
		p.wake()
	}
}

// loseHeld empties the cable, so that it does not hold up the link's next life.
func (p *port) loseHeld() {
	p.late = 0
	for p.held != nil && p.held.head != nil {
		p.network.clock.Cancel(&p.held.release)
		p.peer.discard(p.held.pop(), fabric.LostWithLink)
	}
}
