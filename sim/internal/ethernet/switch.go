package ethernet

import (
	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/sim/internal/wire"
)

// bridge is a switch or a router. It stores whole frames, in one buffer for all its ports.
type bridge struct {
	ports   []port   // by number; the first is unused
	segment *segment // nil for a router
	index   int32    // in the segment
	salt    uint64   // makes its hash differ from that of the switches before it

	pool, used int // the bytes that its ports share

	network *Network
	node    *fabric.Node
	router  router
	pfcOff  int // faults
}

// relay forwards a frame that has arrived.
func (b *bridge) relay(f *frame) {
	switch out, reason := b.nextHop(f); {
	case out != nil:
		out.offer(f)
	case reason != 0:
		f.at.discard(f, reason)
	case b.segment != nil:
		b.flood(f)
	default: // a group ends at its subnet's edge
		b.network.fabric.Packets.Put(f.finish())
	}
}

// flood sends a multicast to every station, along a tree from its first switch.
// Adapters leave out the groups that they do not want.
func (b *bridge) flood(f *frame) {
	for i := range b.ports {
		if p := &b.ports[i]; p != f.at && p.up && (!p.joinsSwitches() || p.peer.bridge.towards(f.from.edge, 0) == p.peer) {
			p.offer(f.clone())
		}
	}
	b.network.fabric.Packets.Put(f.finish())
}

// offer sends a frame that came by another port of the switch, or queues or drops it.
func (p *port) offer(f *frame) {
	switch {
	case !p.up:
		p.discard(f, fabric.LinkDown)
	case p.waiting|p.paused|p.tripped == 0 && p.late == 0 && p.freeAt <= f.network.clock.Now()+rounding:
		p.send(f)
	case p.tripped>>f.priority&1 != 0:
		p.counted().drops++
		p.discard(f, p.stats.verdicts[f.priority])
	case p.admit(f):
		before := p.lanes[f.priority%Priorities].queued
		p.enqueue(f)
		if before < longQueue && before+f.size >= longQueue {
			p.findCollision(f.priority)
		}
	}
}

// Overflow is a frame that a switch had no room for.
type Overflow struct {
	Port     *fabric.Port // that it was to leave by; or that it came by, if Headroom
	Priority uint8
	// Held is the bytes that it would have made, and Limit the most that there may be.
	Held, Limit int
	// Headroom says that it came after a pause. Deaf says that its sender obeys none.
	Headroom, Deaf bool
}

// admit finds room for a frame that is to leave by p, or else drops it.
//
// A lossy priority is limited by its queue at the output. A lossless one counts
// against its input, which pauses the sender at a share of what is still free.
// Each port's headroom is for what arrives after that. The priorities of a port
// share it, so once it is in use they are all paused.
func (p *port) admit(f *frame) bool {
	b, in, s, size := p.bridge, f.at, &p.network.Settings, int(f.size)
	free, bit, from := b.pool-b.used, uint8(1)<<f.priority, &in.lanes[f.priority%Priorities]
	if in.lossless&bit == 0 {
		queued := int(p.lanes[f.priority%Priorities].queued)
		limit := min(int(s.DropAt*float64(free)), queued+free)
		if size > free || queued > 0 && queued+size > limit {
			p.overflowed(f, Overflow{Held: queued + size, Limit: max(limit, 0)})
			return false
		}
		b.used += size
		from.stored += f.size
		return true
	}

	// Headroom allows for the cable, and not for the time that a fault adds to it.
	deaf := in.peer.lossless&bit == 0
	excused := f.late && !deaf
	switch {
	case excused:
		from.limit += f.size
		b.used += size
	case in.pausing&bit != 0 && from.stored+f.size > from.limit:
		in.overflowed(f, Overflow{Held: int(from.stored+f.size-from.limit) + int(in.headroom), Limit: int(in.headroom), Headroom: true, Deaf: deaf})
		return false
	case size <= free:
		b.used += size
	case in.overflow+f.size > in.headroom:
		in.overflowed(f, Overflow{Held: int(in.overflow + f.size), Limit: int(in.headroom), Headroom: true, Deaf: deaf})
		return false
	default:
		in.overflow += f.size
	}
	from.stored += f.size
	if in.overflow > 0 {
		in.pause(in.lossless)
	} else if float64(from.stored) > b.threshold() {
		in.pause(bit)
	}
	return true
}

// threshold is how many bytes one input may have stored for a priority before it pauses.
func (b *bridge) threshold() float64 { return b.network.PauseAt * float64(b.pool-b.used) }

func (p *port) overflowed(f *frame, o Overflow) {
	p.counted().drops++
	if o.Port, o.Priority = p.Port, f.priority; p.network.Observer != nil {
		p.network.Observer.Overflowed(o)
	}
	p.discard(f, fabric.BufferFull)
}

// release frees the room of a frame that came by p, and resumes what then may.
func (p *port) release(priority uint8, size int32) {
	fromHeadroom := min(p.overflow, size)
	p.overflow -= fromHeadroom
	p.bridge.used -= int(size - fromHeadroom)
	p.lanes[priority%Priorities].stored -= size
	if p.pausing == 0 || p.overflow > 0 {
		return
	}
	const hysteresis = 2 * wire.MaxSize
	still, low := p.pausing, p.bridge.threshold()-hysteresis
	for priority := range each(p.pausing) {
		if stored := p.lanes[priority].stored; stored == 0 || float64(stored) <= low {
			still &^= 1 << priority
		}
	}
	p.setPausing(still)
}

// The traffic class is a DSCP and two bits for ECN (RFC 3168).
const (
	dscpShift = 2

	ecnMask      = 3
	ecnCapable   = 2
	ecnCongested = 3
)

// Marked reports whether a packet has met congestion.
func Marked(p *wire.Packet) bool {
	return p.TrafficClass&ecnMask == ecnCongested && p.Framing == wire.RoCEv2
}

// mark may mark a frame as it leaves, by the length of the queue behind it.
func (p *port) mark(f *frame) {
	queued := p.lanes[f.priority%Priorities].queued
	if queued <= p.markFrom || !f.markable {
		return
	}
	if n := p.network; queued <= p.markAll {
		draw := float64(n.random.Uint64()>>11) / (1 << 53)
		if draw*float64(p.markAll-p.markFrom) >= n.MarkProbability*float64(queued-p.markFrom) {
			return
		}
	}
	f.markable = false
	f.packet.TrafficClass |= ecnCongested
	p.counted().marks++
}
