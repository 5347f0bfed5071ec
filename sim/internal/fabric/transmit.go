package fabric

import (
	"math/bits"
	"time"

	"github.com/doorbell-rdma/doorbell/sim/internal/clock"
	"github.com/doorbell-rdma/doorbell/sim/internal/wire"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

const (
	// managementBuffer is how many SMPs may wait at a switch's output. VL 15
	// has no flow control, so more are dropped.
	managementBuffer = 256
	// WaitTick is the unit of the XmitWait counter.
	WaitTick = 4 * time.Nanosecond
	// discardTime paces an adapter whose packets go nowhere.
	discardTime = 100 * time.Nanosecond
)

const femtosecondsPerNanosecond = 1e6

// queue is a FIFO of packets.
type queue struct{ head, tail *transit }

func (q *queue) push(t *transit) {
	if q.head == nil {
		q.head = t
	} else {
		q.tail.next = t
	}
	q.tail = t
}

func (q *queue) pop() *transit {
	t := q.head
	if t != nil {
		q.head, t.next = t.next, nil
	}
	return t
}

// output is the sending state of a port.
type output struct {
	management       queue // VL 15
	managementLength int32

	carry  int32  // femtoseconds past freeAt
	ready  uint16 // SLs for which the adapter has packets
	queued uint16 // VLs whose queue holds a packet

	mapping   mapping
	watch     headWatch
	pulling   bool // and it will look at ready afterwards
	patrolled bool // it is in the patrol's list
	stalledAt time.Duration

	freeAt time.Duration // when the last packet has left
	sender clock.Event
	lanes  [DataVLs]lane
}

// lane is the sending state of a data VL.
type lane struct {
	queue
	headSince time.Duration
	lastSL    ib.SL // SLs that share a VL take turns
}

func (p *Port) credits(vl ib.VL) int { return p.buffer - int(p.spent[vl]) }

// Ready says that the adapter has packets of one SL to be pulled.
func (p *Port) Ready(sl ib.SL) {
	if p.Carrier != nil {
		p.Carrier.Ready(sl)
		return
	}
	if p.ready |= 1 << (sl & ib.MaxSL); !p.pulling {
		p.wake()
	}
}

// Send takes a finished packet from an end port, as management does. Packets
// for QP 0 go on VL 15. A switch's port 0 routes it by its DLID; any other port
// of a switch sends it straight out.
func (p *Port) Send(packet *wire.Packet) {
	if p.Carrier != nil {
		p.Carrier.Send(packet)
		return
	}
	t := p.fabric.newTransit(packet)
	switch {
	case p.Number == 0, p.IsEndPort() && p.Owns(packet.DLID):
		p.loop(t)
	case p.enqueue(0, t):
		p.wake()
	}
}

// Loop has an end port receive its own packet, even if its link is down.
func (p *Port) Loop(packet *wire.Packet) { p.loop(p.fabric.newTransit(packet)) }

func (p *Port) loop(t *transit) {
	t.to, t.looped = p, true
	p.fabric.Clock.After(&t.arrival, loopbackLatency)
}

func isSMP(p *wire.Packet) bool {
	return p.DestQP == 0 && p.Opcode.Transport() == wire.UD && p.SrcQP == 0
}

// refusal returns why data on a VL cannot leave by this port, or zero.
func (p *Port) refusal(vl ib.VL) Reason {
	switch {
	case p.State == ib.PortDown:
		return LinkDown
	case p.State != ib.PortActive:
		return PortNotActive
	case vl == ib.ManagementVL:
		return MappedToVL15
	case uint8(vl) >= p.OperationalVLs:
		return VLNotOperational
	}
	return 0
}

// enqueue queues a packet that came by in, or else discards it.
func (p *Port) enqueue(in ib.Port, t *transit) bool {
	if isSMP(t.packet) {
		switch {
		case p.State == ib.PortDown:
			p.discard(t, LinkDown)
		case p.managementLength >= managementBuffer && in != 0:
			p.discard(t, VL15Overflow)
		default:
			t.packet.VL = ib.ManagementVL
			p.management.push(t)
			p.managementLength++
			return true
		}
		return false
	}
	vl := p.vl(in, t.packet.SL)
	t.packet.VL = vl
	reason := p.refusal(vl)
	if reason == 0 && len(t.packet.Payload) > p.MTU.Bytes() {
		reason = ExceedsMTU
	}
	if reason != 0 {
		p.discard(t, reason)
		return false
	}
	l, now := &p.lanes[vl], p.fabric.Clock.Now()
	if l.head == nil {
		l.headSince = now
	}
	l.push(t)
	p.queued |= 1 << vl
	if p.relays && (p.stalled || p.freeAt > now) {
		p.watchHeads()
	}
	return true
}

// wake has the port transmit as soon as it is free.
func (p *Port) wake() {
	if c := p.fabric.Clock; !p.sender.Pending() {
		c.After(&p.sender, p.freeAt-c.Now())
	}
}

// transmit sends one packet, if one can go. The port is free.
func (p *Port) transmit() {
	t := p.management.pop()
	if t != nil {
		p.managementLength--
	} else if t = p.nextData(); t == nil {
		return
	}
	t.returnCredits()
	sending := p.occupy(t.size)
	if !p.IsEndPort() || t.packet.VL == ib.ManagementVL || p.launch(t) {
		p.cross(t, sending)
	}
	if p.management.head != nil || p.ready|p.queued != 0 {
		p.fabric.Clock.After(&p.sender, sending)
	}
}

// occupy keeps the port busy with a packet, and returns for how long.
func (p *Port) occupy(size int) time.Duration {
	now := p.fabric.Clock.Now()
	if now > p.freeAt {
		p.carry = 0
	}
	total := int64(p.carry) + int64(size)*p.byteTime
	sending := time.Duration(total / femtosecondsPerNanosecond)
	p.freeAt, p.carry = now+sending, int32(total%femtosecondsPerNanosecond)
	return sending
}

// launch does what an adapter does with its own packets, and reports whether
// the packet is for the cable.
func (p *Port) launch(t *transit) bool {
	f := p.fabric
	switch {
	case p.Owns(t.packet.DLID):
		p.loop(t)
		return false
	case len(t.packet.Payload) > p.MTU.Bytes():
		p.discard(t, ExceedsMTU)
		return false
	case t.packet.IsMulticast():
		p.loop(f.newTransit(f.Packets.Clone(t.packet)))
	}
	return true
}

func (p *Port) nextData() *transit {
	c := p.fabric.Clock
	candidates, discarded := p.queued, false
	for ready := p.ready; ready != 0; ready &= ready - 1 {
		sl := ib.SL(bits.TrailingZeros16(ready))
		vl := p.vl(0, sl)
		if reason := p.refusal(vl); reason == 0 {
			candidates |= 1 << vl
		} else if t := p.pull(sl, vl); t != nil {
			p.discard(t, reason)
			discarded = true
		}
	}
	t := p.Arbiter.next(p, candidates)
	if p.stalled {
		p.countWait()
	} else {
		p.stalledAt = c.Now()
	}
	p.stalled = t == nil && p.ready|p.queued != 0
	if t == nil && discarded {
		c.After(&p.sender, discardTime)
	}
	if p.relays && p.queued != 0 {
		p.watchHeads()
	}
	return t
}

// ReadCounters returns Counters, with a wait that is still going on counted in.
func (p *Port) ReadCounters() *Counters {
	for _, update := range p.BeforeRead {
		(*update)()
	}
	if p.stalled {
		p.countWait()
	}
	return &p.Counters
}

func (p *Port) countWait() {
	ticks := (p.fabric.Clock.Now() - p.stalledAt) / WaitTick
	p.Counters.XmitWait += uint64(ticks)
	p.stalledAt += ticks * WaitTick
}

// take returns the next packet of a VL, if there is one and credit for it.
func (p *Port) take(vl ib.VL) *transit {
	l, credits := &p.lanes[vl], p.credits(vl)
	if head := l.head; head != nil {
		if credits < blocks(head.size) {
			return nil
		}
		return p.dequeue(vl)
	}
	// An adapter's packet has no size until it is pulled.
	if credits < blocks(wire.MaxSize) {
		return nil
	}
	first := l.lastSL + 1
	for turns := bits.RotateLeft16(p.ready, -int(first)); turns != 0; turns &= turns - 1 {
		sl := (first + ib.SL(bits.TrailingZeros16(turns))) & ib.MaxSL
		if p.vl(0, sl) != vl {
			continue
		}
		if t := p.pull(sl, vl); t != nil {
			l.lastSL = sl
			return t
		}
	}
	return nil
}

func (p *Port) pull(sl ib.SL, vl ib.VL) *transit {
	p.ready &^= 1 << sl // first, since Pull may call Ready
	ready := p.ready
	p.pulling = true
	packet := p.Adapter.Pull(sl)
	if p.pulling = false; packet == nil {
		if p.ready != ready {
			p.wake()
		}
		return nil
	}
	packet.SL, packet.VL = sl, vl
	return p.fabric.newTransit(packet)
}

func (p *Port) dequeue(vl ib.VL) *transit {
	l := &p.lanes[vl]
	t := l.pop()
	if l.head != nil {
		l.headSince = p.fabric.Clock.Now()
	} else if p.queued &^= 1 << vl; p.queued == 0 && p.watch != byNobody {
		p.unwatchHeads()
	}
	return t
}

// flush discards what waits for a link that has gone down.
func (p *Port) flush() {
	for t := p.management.pop(); t != nil; t = p.management.pop() {
		p.discard(t, LinkDown)
	}
	p.managementLength = 0
	for p.queued != 0 {
		p.discard(p.dequeue(ib.VL(bits.TrailingZeros16(p.queued))), LinkDown)
	}
}
