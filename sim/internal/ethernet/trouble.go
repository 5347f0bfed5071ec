package ethernet

import (
	"slices"
	"time"

	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/sim/internal/wire"
)

// Observer hears of congestion that has a cause worth telling. It hears of a loss before the drop.
type Observer interface {
	Overflowed(Overflow)
	// Stalled hears when a watchdog acts, and when a storm that has held frames up ends.
	Stalled(*Stall)
	// Collided hears of each port once.
	Collided(Collision)
}

// Stall is a queue that is paused, and that waiting will not free.
type Stall struct {
	Port     *fabric.Port
	Priority uint8
	// Storm is the host's port that is behind it. Cycle is instead the ports that
	// wait for each other, each for the next. With neither, only the watchdog's time ran out.
	Storm *fabric.Port
	Cycle []*fabric.Port
	// Watchdog is the time after which the queue was emptied, if it was.
	Watchdog time.Duration
}

// Reason is what the watchdog drops the queue's frames for.
func (s *Stall) Reason() fabric.Reason {
	if s.Cycle != nil {
		return fabric.PFCDeadlock
	}
	return fabric.PauseStorm
}

// Follow returns the first stall on a packet's way, or else the port at the end;
// or neither, if the packet is dropped before.
func (i *Interface) Follow(p wire.Packet) (*Stall, *fabric.Port) {
	var end *port
	for out := range i.exits(&p) {
		if stall := out.stall(i.network.Priority(p.TrafficClass)); stall != nil {
			return stall, nil
		}
		end = out.peer
	}
	if end == nil || end.bridge != nil {
		return nil, nil
	}
	return nil, end.Port
}

// waiter is one queue.
type waiter struct {
	*port
	priority uint8
}

// stall returns why a queue stays paused, or nil if it is not or if what it waits for still moves.
func (p *port) stall(priority uint8) *Stall {
	if (p.blocked()&p.peer.pausing)>>priority&1 == 0 {
		return nil
	}
	s, start := &Stall{Port: p.Port, Priority: priority}, waiter{p, priority}
	awaits := map[waiter][]waiter{start: nil}
	for queue := []waiter{start}; len(queue) > 0; queue = queue[1:] {
		w := queue[0]
		switch {
		case (w.blocked()&w.peer.pausing)>>w.priority&1 == 0:
			return nil
		case w.peer.bridge == nil:
			s.Storm = w.Peer
			continue
		}
		if awaits[w] = w.awaits(); len(awaits[w]) == 0 {
			return nil
		}
		for _, next := range awaits[w] {
			if _, seen := awaits[next]; !seen {
				awaits[next], queue = nil, append(queue, next)
			}
		}
	}
	if s.Storm != nil {
		return s
	}
	var chain []waiter
	w := start
	for ; !slices.Contains(chain, w); w = awaits[w][0] {
		chain = append(chain, w)
	}
	for _, member := range chain[slices.Index(chain, w):] {
		s.Cycle = append(s.Cycle, member.Port)
	}
	return s
}

// blame returns why the watchdog finds a queue paused. All the queues of one stall time out
// together, and the first to be emptied has taken the evidence with it.
func (p *port) blame(priority uint8) *Stall {
	n := p.network
	if s := p.stall(priority); s != nil {
		n.lastStall, n.stalledAt = s, n.clock.Now()
		return s
	}
	s := &Stall{Port: p.Port, Priority: priority}
	if last := n.lastStall; last != nil && last.Priority == priority && n.stalledAt > p.stats.changedAt[priority] {
		s.Storm, s.Cycle = last.Storm, last.Cycle
	}
	return s
}

// awaits returns the queues of the next switch that have to move before w is resumed.
func (w waiter) awaits() (queues []waiter) {
	in, priorities := w.peer, uint8(1)<<w.priority
	if in.overflow > 0 {
		priorities = allPriorities
	}
	for i := range in.bridge.ports {
		out := &in.bridge.ports[i]
		for priority := range each(out.waiting & priorities) {
			f := out.lanes[priority].head
			for f != nil && f.at != in {
				f = f.next
			}
			if f != nil {
				queues = append(queues, waiter{out, priority})
			}
		}
	}
	return queues
}

// longQueue is more than the bursts of flows that fit their link make.
const longQueue = 64 << 10

// Collision is flows that overload one link, while another of equal cost is idle.
type Collision struct {
	Port, Idle *fabric.Port
	Flows      []*wire.Packet // one of each, only lent
}

// findCollision looks at a queue that has just grown long. Flows to one
// destination are an incast, and a paused queue is somebody else's fault.
func (p *port) findCollision(priority uint8) {
	n := p.network
	if n.Observer == nil || !p.joinsSwitches() || p.stats != nil && p.stats.collided {
		return
	}
	since := n.clock.Now() - longQueue*time.Duration(p.byteTime)/1e6
	if peer := p.peer; peer.pausing != 0 || p.paused != 0 || peer.stats != nil && peer.stats.pauses > 0 && peer.stats.countedAt >= since {
		return
	}
	flows := make([]*frame, 0, 16)
	for f := p.lanes[priority].head; f != nil; f = f.next {
		if f.size > bulkSize && f.edge != noEdge && !slices.ContainsFunc(flows, func(other *frame) bool { return other.edge == f.edge && other.exit == f.exit }) {
			flows = append(flows, f)
		}
	}
	if len(flows) < 2 {
		return
	}
	for _, f := range flows {
		if idle := p.idleTwin(f, since); idle != nil {
			c := Collision{Port: p.Port, Idle: idle.Port}
			for _, f := range flows {
				c.Flows = append(c.Flows, f.packet)
			}
			p.counted().collided = true
			n.Observer.Collided(c)
			return
		}
	}
}

// idleTwin returns a port that a frame could have taken in place of p, and that has
// carried no data since that time: of the same switch, or into the same next switch.
func (p *port) idleTwin(f *frame, since time.Duration) *port {
	since = max(since, 0)
	for _, number := range p.bridge.closer(f.edge) {
		if twin := &p.bridge.ports[number]; twin != p && twin.waiting == 0 && twin.bulkAt <= since {
			return twin
		}
	}
	next := p.peer.bridge
	for _, number := range next.closer(f.from.edge) {
		if twin := next.ports[number].peer; twin != p && twin.waiting == 0 && twin.bulkAt <= since {
			return twin
		}
	}
	return nil
}
