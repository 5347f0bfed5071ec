package ethernet

import (
	"math/bits"
	"time"

	"github.com/doorbell-rdma/doorbell/sim/internal/clock"
	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/sim/internal/wire"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

const (
	switchLatency = 100 * time.Nanosecond
	// gapSize is the preamble and the gap between frames.
	gapSize = 8 + 12
	// rounding is how far the times of two links of one rate can differ.
	rounding = 2 * time.Nanosecond
	// discardTime paces an adapter whose link is down.
	discardTime = 100 * time.Nanosecond
	// bulkSize is larger than any frame that only acknowledges or notifies.
	bulkSize = 256
)

// port is the Ethernet side of a fabric's port, and its [fabric.Carrier]. What a
// frame needs to pass an idle port comes first, since a large fabric's time goes
// into cache misses. The uint8s from waiting on are sets of priorities.
type port struct {
	peer       *port
	bridge     *bridge       // nil on a host
	freeAt     time.Duration // when the last frame has left
	bulkAt     time.Duration // when the last one with a payload began to
	byteTime   int32         // in femtoseconds
	carry      int32         // femtoseconds past freeAt
	flight     int32         // nanoseconds from the last bit's leaving to the peer's acting on it
	frameLimit int32
	epoch      uint32 // counts the link's lives; a frame of an earlier one is lost
	late       int32  // bytes that faults are holding up on the cable
	up, tapped bool

	waiting  uint8 // in its queues
	ready    uint8 // in its adapter
	lossless uint8 // it sends and obeys pauses for these
	paused   uint8 // by the peer
	pausing  uint8 // the peer
	tripped  uint8 // the watchdog drops these

	markFrom, markAll int32
	headroom          int32
	overflow          int32 // bytes of the headroom in use
	network           *Network
	*fabric.Port
	station *Interface // nil on a switch
	sender  clock.Event
	lanes   [Priorities]lane

	turns  fairQueue
	stats  *portStats // nil until there is something to count
	held   *heldLine  // nil until a fault holds a frame up
	storms int
}

// lane is one priority of a port.
type lane struct {
	queue
	queued int32 // bytes that wait to leave by this port
	stored int32 // bytes that came by this port and are still in the switch
	limit  int32 // on stored, while the peer is paused
}

func (p *port) init(n *Network, of *fabric.Port, b *bridge) {
	*p = port{network: n, Port: of, bridge: b, markFrom: unreachable}
	p.sender.Fire, p.sender.Owner = p.transmit, (*sender)(p)
	of.Carrier = p
}

func portOf(p *fabric.Port) *port {
	own, _ := p.Carrier.(*port)
	return own
}

// LinkChanged implements [fabric.Carrier].
func (p *port) LinkChanged() {
	p.settlePauses()
	p.byteTime = int32(8e6 / p.gbps())
	p.flight = int32(p.Link.Config().Delay)
	if p.peer.bridge != nil {
		p.flight += int32(switchLatency)
	}
	if p.up == p.Link.Up() {
		return
	}
	// Both ends change at once, so that neither acts on half a link.
	ends := [...]*port{p, p.peer}
	for _, end := range ends {
		end.up = p.Link.Up()
		end.epoch++
		end.forgetPauses()
	}
	if p.joinsSwitches() {
		p.bridge.segment.reroute(p)
	}
	for _, end := range ends {
		end.flush(allPriorities, fabric.LinkDown)
		end.loseHeld()
		end.updateStorm()
		end.wake()
	}
}

func (p *port) gbps() float64 { return float64(p.Width.Lanes()) * p.Speed.DataGbps() }

func (p *port) setFrameLimit(bytes int) { p.FrameLimit, p.frameLimit = bytes, int32(bytes) }

// blocked returns the priorities that may not send.
func (p *port) blocked() uint8 { return p.paused & p.lossless }

// wake has the port transmit as soon as it is free, if anything can go.
func (p *port) wake() {
	if c := p.network.clock; !p.sender.Pending() && (p.waiting|p.ready)&^p.blocked() != 0 {
		c.After(&p.sender, p.freeAt-c.Now())
	}
}

// transmit sends one frame, if one can go.
func (p *port) transmit() {
	if p.late >= mostLate {
		return
	}
	for candidates := (p.waiting | p.ready) &^ p.blocked(); candidates != 0; {
		priority := uint8(bits.TrailingZeros8(candidates))
		contested := candidates&(candidates-1) != 0
		if contested {
			priority = p.turns.choose(candidates, p.network.Strict)
		}
		f := p.take(priority)
		if f == nil {
			candidates &^= 1 << priority
			continue
		}
		if contested {
			p.turns.charge(priority, f.size, &p.network.Settings)
		}
		if p.bridge == nil {
			p.launch(f)
		} else {
			p.mark(f)
			in, size := f.at, f.size
			p.send(f)
			in.release(priority, size)
		}
		p.wake()
		return
	}
}

// take returns the next frame of a priority, from the queue or else from the adapter.
func (p *port) take(priority uint8) *frame {
	if p.waiting>>priority&1 != 0 {
		return p.dequeue(priority)
	}
	p.ready &^= 1 << priority // first, since Pull may call Ready
	packet := p.Adapter.Pull(ib.SL(priority))
	if packet == nil {
		return nil
	}
	p.ready |= 1 << priority
	return p.network.newFrame(packet, priority)
}

func (p *port) enqueue(f *frame) {
	l := &p.lanes[f.priority%Priorities]
	l.push(f)
	l.queued += f.size
	p.waiting |= 1 << f.priority
	p.wake()
}

func (p *port) dequeue(priority uint8) *frame {
	l := &p.lanes[priority%Priorities]
	f := l.pop()
	if l.queued -= f.size; l.head == nil {
		p.waiting &^= 1 << priority
	}
	return f
}

// flush discards what waits in some of the queues.
func (p *port) flush(priorities uint8, reason fabric.Reason) {
	for p.waiting&priorities != 0 {
		f := p.dequeue(uint8(bits.TrailingZeros8(p.waiting & priorities)))
		if p.bridge != nil {
			f.at.release(f.priority, f.size)
		}
		p.discard(f, reason)
	}
}

// occupy keeps the port busy with a frame, and returns how long from now its last bit leaves.
func (p *port) occupy(size int32, now time.Duration) time.Duration {
	if now > p.freeAt {
		p.freeAt, p.carry = now, 0
	}
	const femtosecondsPerNanosecond = 1e6
	total := uint64(p.carry) + uint64(size+gapSize)*uint64(p.byteTime)
	p.freeAt += time.Duration(total / femtosecondsPerNanosecond)
	p.carry = int32(total % femtosecondsPerNanosecond)
	return p.freeAt - now
}

// send puts a frame on the cable.
func (p *port) send(f *frame) {
	n := f.network
	now := n.clock.Now()
	if f.size > bulkSize {
		p.bulkAt = now
	}
	flight := p.occupy(f.size, now) + time.Duration(p.flight)
	first := f.at == nil
	f.at, f.epoch, f.late = p.peer, p.epoch, false
	if first || p.late != 0 || p.tapped || n.fabric.Fault != nil || n.clock.Jitters() {
		p.sendWatched(f, first, flight)
		return
	}
	n.clock.After(&f.arrival, flight)
}

func (p *port) discard(f *frame, reason fabric.Reason) {
	p.Drop(f.packet, reason)
	p.network.fabric.Packets.Put(f.finish())
}

// frame is a packet on a cable or in a queue. It has all that a switch needs.
type frame struct {
	arrival clock.Event
	network *Network
	next    *frame
	at      *port // the port that it flies to, or came by; nil until it has left its host
	packet  *wire.Packet

	flow     uint32 // the hash of its five-tuple
	size     int32
	epoch    uint32
	edge     int32   // the segment's switch that its destination is on, or noEdge
	exit     ib.Port // of that switch
	priority uint8
	markable bool
	corrupt  bool
	late     bool // a fault or jitter has held it up on its last link

	from *Interface // in its present segment
	due  time.Duration
}

func (n *Network) newFrame(p *wire.Packet, priority uint8) *frame {
	f := n.spare
	if f == nil {
		f = &frame{network: n}
		f.arrival.Fire, f.arrival.Owner = f.arrive, f
	}
	n.spare, f.next, f.at = f.next, nil, nil
	f.packet, f.size, f.priority, f.corrupt = p, int32(p.Size()), priority, false
	return f
}

func (f *frame) clone() *frame {
	twin := f.network.newFrame(f.network.fabric.Packets.Clone(f.packet), f.priority)
	twin.at, twin.flow, twin.epoch, twin.edge, twin.exit = f.at, f.flow, f.epoch, f.edge, f.exit
	twin.markable, twin.from = f.markable, f.from
	return twin
}

// finish frees a frame, and returns its packet.
func (f *frame) finish() *wire.Packet {
	f.next, f.network.spare = f.network.spare, f
	return f.packet
}

// arrive is the end of a frame's flight.
func (f *frame) arrive() {
	p := f.at
	if f.late {
		p.peer.landed(f)
	}
	switch {
	case f.epoch != p.epoch:
		p.discard(f, fabric.LostWithLink)
	case f.corrupt:
		p.discard(f, fabric.BadCRC)
	case f.size > p.frameLimit:
		p.discard(f, fabric.FrameTooLong)
	case p.bridge != nil:
		p.bridge.relay(f)
	default:
		p.deliver(f)
	}
}

// queue is a FIFO of frames.
type queue struct{ head, tail *frame }

func (q *queue) push(f *frame) {
	if q.head == nil {
		q.head = f
	} else {
		q.tail.next = f
	}
	q.tail = f
}

func (q *queue) pop() *frame {
	f := q.head
	q.head, f.next = f.next, nil
	return f
}
