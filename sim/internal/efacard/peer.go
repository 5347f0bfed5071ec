package efacard

import (
	"time"

	"github.com/doorbell-rdma/doorbell/sim/internal/clock"
	"github.com/doorbell-rdma/doorbell/sim/internal/transport"
	"github.com/doorbell-rdma/doorbell/uverbs/abi/efaio"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

const (
	// spread stands for the many paths of a real network: each SRD packet sets out
	// up to this much late, and those behind overtake it.
	spread = 4 * time.Microsecond

	// The window is in packets. It halves on a timeout, and grows by one for so many answers.
	leastWindow, mostWindow, answersToGrow = 4, 128, 8

	shortestTimeout, longestTimeout = 250 * time.Microsecond, 32 * time.Millisecond
	// patience is how long a packet may go unanswered before its request fails.
	patience = time.Second
)

// peer is the sending side of what all queue pairs have with one other card.
// Each packet has a number, and is answered and sent again by itself.
type peer struct {
	card  *Card
	gid   ib.GID
	ahs   int
	heard bool // it has ever answered

	lanes     list[lane]
	flights   list[flight] // of SRD, by number
	datagrams list[flight]
	next      uint64

	window, answers    int
	roundTrip, timeout time.Duration
	timer              clock.Event
	period             time.Duration // that the timer was set for
	answered           bool          // in this period
	silence            time.Duration
	// latest is when the last packet set out whose first try was answered.
	latest time.Duration
	probes int // sent in the last silent period
}

// lane is the requests of one queue pair that wait for a peer's window. Lanes take turns.
type lane struct {
	qp       *QP
	requests list[request]
	ofPeer   link[lane]
}

// flight is a packet from when it has a number until it has an answer.
type flight struct {
	request        *request
	number         uint64
	index          int // among the request's packets
	ofPeer, ofCard link[flight]
	setOut         clock.Event

	sends          int
	sentAt, waited time.Duration
}

func (c *Card) holdPeer(gid ib.GID) *peer {
	p := c.peers[gid]
	if p == nil {
		p = &peer{card: c, gid: gid, next: c.packets, window: mostWindow, timeout: shortestTimeout}
		p.timer = clock.Event{Fire: p.expire, Order: c.order}
		c.peers[gid] = p
	}
	p.ahs++
	return p
}

func (p *peer) release() {
	if p.ahs--; p.ahs == 0 {
		delete(p.card.peers, p.gid)
	}
}

func (p *peer) enqueue(r *request) {
	if r.qp.Service == transport.UD {
		p.launch(r)
		return
	}
	l := p.laneOf(r.qp)
	l.requests.push(&r.ofLane, r)
	p.pump()
}

func (p *peer) laneOf(q *QP) *lane {
	for l := range p.lanes.all {
		if l.qp == q {
			return l
		}
	}
	l := p.card.spareLanes.get()
	l.qp = q
	p.lanes.push(&l.ofPeer, l)
	return l
}

// pump fills the window, and has the timer run for as long as any packet is unanswered.
func (p *peer) pump() {
	for l := p.lanes.front(); l != nil && p.flights.length < p.window; l = p.lanes.front() {
		l.ofPeer.leave()
		r := l.requests.front()
		if r == nil {
			p.card.spareLanes.put(l)
			continue
		}
		p.lanes.push(&l.ofPeer, l)
		p.launch(r)
		// A write's immediate must not arrive before its other bytes, so it waits for their answers.
		if left := r.packets() - r.nextPacket; left == 0 || left == 1 && r.HasImm {
			r.ofLane.leave()
		}
	}
	if p.flights.length == 0 {
		p.card.clock.Cancel(&p.timer)
		p.silence = 0
	} else if !p.timer.Pending() {
		p.period, p.answered = p.timeout, false
		p.card.clock.Timeout(&p.timer, p.period)
	}
}

// launch numbers the request's next packet or, of a send, all of them.
func (p *peer) launch(r *request) {
	c, end := p.card, r.nextPacket+1
	if r.Op == efaio.OpSend {
		end = r.packets()
	}
	reliable, late := r.qp.Service == transport.SRD, time.Duration(c.rand.Int64N(int64(spread)))
	for ; r.nextPacket < end; r.nextPacket++ {
		f := c.spareFlights.get()
		if f.setOut.Fire == nil {
			f.setOut = clock.Event{Fire: func() { c.schedule(f) }, Order: c.order}
		}
		f.request, f.index, f.number, f.sends, f.waited = r, r.nextPacket, 0, 0, 0
		r.flying++
		if !reliable {
			p.datagrams.push(&f.ofPeer, f)
			c.schedule(f)
			continue
		}
		f.number = p.next
		p.next++
		c.packets++
		p.flights.push(&f.ofPeer, f)
		c.clock.After(&f.setOut, late)
	}
}

// oldest returns the lowest number that the peer may still be sent.
func (p *peer) oldest() uint64 {
	if f := p.flights.front(); f != nil {
		return f.number
	}
	return p.next
}

// retire ends a flight, and returns its request.
func (c *Card) retire(f *flight) *request {
	f.ofPeer.leave()
	f.ofCard.leave()
	c.clock.Cancel(&f.setOut)
	c.spareFlights.put(f)
	f.request.flying--
	return f.request
}

func (p *peer) abandon(r *request) {
	flights := &p.flights
	if r.qp.Service == transport.UD {
		flights = &p.datagrams
	}
	for f := range flights.all {
		if f.request == r && p.card.retire(f).flying == 0 {
			return
		}
	}
}

// answer takes the peer's word on one packet, with the data if that was a read.
func (p *peer) answer(number uint64, status efaio.Status, data []byte) {
	p.heard, p.answered = true, true
	f := p.find(number)
	if f == nil { // it was answered before, or given up
		return
	}
	if f.sends == 1 { // or it is not known which was answered
		p.latest, p.probes = max(p.latest, f.sentAt), 0
		p.roundTrip += (p.card.clock.Now() - f.sentAt - p.roundTrip) / 8
		p.timeout = min(max(4*p.roundTrip, shortestTimeout), longestTimeout)
	}
	if p.answers++; p.answers%answersToGrow == 0 {
		p.window = min(p.window+1, mostWindow)
	}
	offset := uint64(f.index) * packetPayload
	if r := p.card.retire(f); r.qp.transfer(r.Buffers(), offset, data, transport.LocalWrite, requester) {
		r.landed(status)
	} else {
		r.failLocally(efaio.StatusInvalidLKey)
	}
	p.pump()
}

func (p *peer) find(number uint64) *flight {
	for f := range p.flights.all {
		if f.number == number {
			return f
		}
		if f.number > number {
			break
		}
	}
	return nil
}

// resend takes a packet for lost once it is old and a later one has been answered.
// Silence may only be a long queue, so it is met with a few probes, and then with more.
func (p *peer) resend(probes int) (lost bool) {
	for f := range p.flights.all {
		f.waited += p.period
		if f.sends == 0 || f.ofCard.list != nil || p.card.clock.Now()-f.sentAt < p.period/2 {
			continue
		}
		if probes--; probes >= 0 || f.sentAt < p.latest {
			lost = true
			f.request.timeouts++
			p.card.schedule(f)
		}
	}
	return lost
}

// expire ends a period of the timer.
func (p *peer) expire() {
	probes := 0
	if p.silence += p.period; p.answered {
		p.silence = 0
	} else {
		p.timeout, p.probes = min(2*p.timeout, longestTimeout), min(2*p.probes+1, 2*mostWindow)
		probes = p.probes
	}
	if p.resend(probes) {
		p.card.Counters.timeouts++
		p.window = max(p.window/2, leastWindow)
	}
	if f := p.flights.front(); f != nil && f.waited >= patience {
		p.giveUp()
	}
	p.pump()
}

// giveUp fails the requests of the oldest packets or, if nothing at all is answered, every request.
func (p *peer) giveUp() {
	status, silent := efaio.StatusUnreachable, p.silence >= patience/2
	if p.heard {
		status = efaio.StatusUnresponsive
	}
	p.card.Counters.unresponsive++
	for f := p.flights.front(); f != nil && (silent || f.waited >= patience); f = p.flights.front() {
		f.request.finish(status)
	}
	if !silent {
		return
	}
	for l := range p.lanes.all {
		for r := range l.requests.all {
			r.finish(status)
		}
	}
	p.timeout = shortestTimeout
}
