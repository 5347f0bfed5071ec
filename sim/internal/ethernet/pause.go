package ethernet

import (
	"iter"
	"math/bits"
	"time"

	"github.com/doorbell-rdma/doorbell/sim/internal/clock"
	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/sim/internal/wire"
)

// Priority flow control (IEEE 802.1Qbb). A port asks for the longest pause,
// renews it halfway through, and ends it with a time of zero. No fault strikes
// these frames, so a pause simply holds until it is ended. Renewals are counted
// from the clock, and are events only while a tap listens.
const (
	pauseSize = 64
	// pauseResponse is how long a port takes to act on a pause.
	pauseResponse = 600 * time.Nanosecond
	// renewalBytes is half of the longest pause, in a link's byte times.
	renewalBytes = wire.LongestPause * 64 / 2

	allPriorities = 1<<Priorities - 1
)

// each yields the members of a set of priorities.
func each(set uint8) iter.Seq[uint8] {
	return func(yield func(uint8) bool) {
		for set != 0 && yield(uint8(bits.TrailingZeros8(set))) {
			set &= set - 1
		}
	}
}

// pauseFrame is one on its way.
type pauseFrame struct {
	arrival clock.Event
	to      *port
	epoch   uint32
	paused  uint8
}

// pause adds to the priorities that the peer is to hold back.
func (p *port) pause(priorities uint8) {
	for priority := range each(priorities &^ p.pausing) {
		l := &p.lanes[priority]
		l.limit = l.stored + p.headroom
	}
	p.setPausing(p.pausing | priorities)
}

// setPausing tells the peer of a change, ahead of every queue.
func (p *port) setPausing(priorities uint8) {
	if priorities == p.pausing || !p.up {
		return
	}
	n := p.network
	p.settlePauses()
	named := p.pausing | priorities
	p.pausing = priorities
	p.counted().renewedAt = n.clock.Now()
	p.stats.countedAt = n.clock.Now()
	p.countPauses(1)
	p.showPause(named)

	var f *pauseFrame
	if last := len(n.sparePauses) - 1; last >= 0 {
		f, n.sparePauses = n.sparePauses[last], n.sparePauses[:last]
	} else {
		f = new(pauseFrame)
		f.arrival.Fire = f.arrive
	}
	f.to, f.epoch, f.paused = p.peer, p.epoch, priorities
	n.clock.After(&f.arrival, p.occupy(pauseSize, n.clock.Now())+p.network.Delay+pauseResponse)
}

func (f *pauseFrame) arrive() {
	p := f.to
	p.network.sparePauses = append(p.network.sparePauses, f)
	if f.epoch != p.epoch {
		return
	}
	was := p.blocked()
	if ended := was &^ f.paused & p.waiting; ended != 0 && p.peer.bridge == nil && p.network.Observer != nil {
		p.network.Observer.Stalled(&Stall{Port: p.Port, Priority: uint8(bits.TrailingZeros8(ended)), Storm: p.Peer})
	}
	p.paused = f.paused
	p.watch(was)
	p.wake()
}

// showPause lets the taps see a frame that names those priorities, and has the next renewal shown.
func (p *port) showPause(named uint8) {
	if p.tapped {
		frame := wire.Packet{Framing: wire.PFC, SrcMAC: macOf(p.Port), PauseNamed: named, Paused: p.pausing}
		p.ShowTaps(&frame)
	}
	p.awaitRenewal()
}

func (p *port) awaitRenewal() {
	s, c := p.stats, p.network.clock
	if p.pausing == 0 || !p.tapped {
		c.Cancel(&s.renewal)
		return
	}
	if s.renewal.Fire == nil {
		s.renewal.Fire = func() {
			p.settlePauses()
			p.showPause(p.pausing)
		}
	}
	c.Timeout(&s.renewal, s.renewedAt+p.renewalTime()-c.Now())
}

func (p *port) renewalTime() time.Duration { return renewalBytes * time.Duration(p.byteTime) / 1e6 }

// SetTapped implements [fabric.Carrier].
func (p *port) SetTapped(tapped bool) {
	if p.tapped = tapped; p.pausing != 0 {
		p.settlePauses()
		p.awaitRenewal()
	}
}

// forgetPauses ends them with the link.
func (p *port) forgetPauses() {
	p.settlePauses()
	p.paused, p.pausing, p.tripped = 0, 0, 0
	if s := p.stats; s != nil {
		p.network.clock.Cancel(&s.renewal)
		p.network.clock.Cancel(&s.watchdog)
	}
}

// Storm has an adapter's ports pause every lossless priority, until stop is called.
func Storm(adapter *fabric.Node) (stop func()) {
	add := func(faults int) {
		for of := range adapter.AllPorts {
			p := portOf(of)
			p.storms += faults
			p.updateStorm()
		}
	}
	add(1)
	return func() { add(-1) }
}

func (p *port) updateStorm() {
	if p.bridge == nil {
		p.setPausing(p.lossless * uint8(min(p.storms, 1)))
	}
}

// TurnPFCOff has a switch or router neither send nor obey pauses, until restore is called.
func TurnPFCOff(node *fabric.Node) (restore func()) {
	b := portOf(node.Port(1)).bridge
	add := func(faults int) {
		b.pfcOff += faults
		for i := range b.ports[1:] {
			p := &b.ports[i+1]
			was := p.blocked()
			if p.lossless = b.network.Lossless; b.pfcOff > 0 {
				p.lossless = 0
			}
			p.setPausing(p.pausing & p.lossless)
			p.watch(was)
			p.wake()
		}
	}
	add(1)
	return func() { add(-1) }
}

// watch keeps a switch's watchdog informed, after the blocked priorities may have changed.
//
// A queue that is paused for the watchdog's time without a break is emptied. It
// then drops all that comes, until twice that time has passed without a pause.
func (p *port) watch(was uint8) {
	changed, n := was^p.blocked(), p.network
	if changed == 0 || p.bridge == nil || n.Watchdog == 0 {
		return
	}
	for priority := range each(changed) {
		p.counted().changedAt[priority] = n.clock.Now()
	}
	if p.stats.watchdog.Fire == nil {
		p.stats.watchdog.Fire = p.bark
	}
	p.setWatchdog()
}

// deadline returns when the watchdog next acts on a priority that is blocked or tripped, but not both.
func (p *port) deadline(priority uint8) time.Duration {
	return p.stats.changedAt[priority] + p.network.Watchdog<<(p.tripped>>priority&1)
}

func (p *port) setWatchdog() {
	c, watched := p.network.clock, p.blocked()^p.tripped
	if watched == 0 {
		c.Cancel(&p.stats.watchdog)
		return
	}
	first := p.deadline(uint8(bits.TrailingZeros8(watched)))
	for priority := range each(watched) {
		first = min(first, p.deadline(priority))
	}
	c.Timeout(&p.stats.watchdog, first-c.Now())
}

func (p *port) bark() {
	n := p.network
	for priority := range each(p.blocked() ^ p.tripped) {
		if p.deadline(priority) > n.clock.Now() {
			continue
		}
		if p.tripped>>priority&1 != 0 {
			p.tripped &^= 1 << priority
			continue
		}
		stall := p.blame(priority)
		stall.Watchdog = n.Watchdog
		p.tripped |= 1 << priority
		p.stats.verdicts[priority] = stall.Reason()
		if n.Observer != nil {
			n.Observer.Stalled(stall)
		}
		for f := p.lanes[priority].head; f != nil; f = f.next {
			p.stats.drops++
		}
		p.flush(1<<priority, stall.Reason())
	}
	p.setWatchdog()
}
