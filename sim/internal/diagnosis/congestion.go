package diagnosis

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/doorbell-rdma/doorbell/sim/internal/ethernet"
	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/sim/internal/inspect"
	"github.com/doorbell-rdma/doorbell/sim/internal/transport"
	"github.com/doorbell-rdma/doorbell/sim/internal/wire"
)

// congestion is the recorder's part that hears from package ethernet. Its findings
// belong to ports, since each strikes many queue pairs.
type congestion struct {
	// A healthy Clos has many collisions, which must not crowd out the rest.
	trouble, collisions journal

	overflow ethernet.Overflow               // behind the next drop
	stalls   map[pausedQueue]*ethernet.Stall // the latest that each watchdog has acted on
	ethernet *ethernet.Network
}

type pausedQueue struct {
	port     *fabric.Port
	priority uint8
}

func (r *Recorder) observeEthernet() {
	if r.ethernet = ethernet.NetworkOf(r.Network); r.ethernet != nil {
		r.ethernet.Observer, r.stalls = r, map[pausedQueue]*ethernet.Stall{}
	}
}

func (r *Recorder) addSlowed(j *journal, cause Cause, at *fabric.Port, explain func() explanation) {
	j.add(topic{outcome: Slowed, cause: cause, port: at}, func() Finding {
		why := explain()
		f := r.because(why)
		f.Sentence = fmt.Sprintf("%s: %s", cause, why.text)
		return f
	})
}

// Overflowed implements [ethernet.Observer].
func (r *Recorder) Overflowed(o ethernet.Overflow) {
	r.overflow = o
	r.addSlowed(&r.trouble, BufferFull, o.Port, func() explanation {
		return explanation{port: o.Port, got: uint64(o.Held), want: uint64(o.Limit), text: fmt.Sprintf("%v dropped a packet: %s", r.GraphPort(o.Port), r.whyFull(o))}
	})
}

func (r *Recorder) whyFull(o ethernet.Overflow) string {
	switch {
	case o.Deaf:
		return fmt.Sprintf("it paused priority %d, but PFC is off at %v, which went on to fill the headroom of %d bytes", o.Priority, r.GraphPort(o.Port.Peer), o.Limit)
	case o.Headroom:
		return fmt.Sprintf("%d bytes of priority %d came after its pause, and its headroom is %d", o.Held, o.Priority, o.Limit)
	}
	return fmt.Sprintf("its queue would have held %d bytes where the buffer allows %d, and PFC is off there for priority %d", o.Held, o.Limit, o.Priority)
}

// Stalled implements [ethernet.Observer].
func (r *Recorder) Stalled(s *ethernet.Stall) {
	if s.Watchdog != 0 {
		r.stalls[pausedQueue{s.Port, s.Priority}] = s
	}
	r.addSlowed(&r.trouble, causeOfDrop(s.Reason()), culprit(s), func() explanation {
		e := r.explainStall(s)
		if s.Watchdog != 0 {
			e.text += fmt.Sprintf("; after %v the watchdog of %v began to drop packets", s.Watchdog, r.GraphPort(s.Port))
		}
		return e
	})
}

// culprit returns one port for all the stalls that have one cause.
func culprit(s *ethernet.Stall) *fabric.Port {
	if s.Cycle != nil {
		return slices.MinFunc(s.Cycle, func(a, b *fabric.Port) int {
			return cmp.Or(cmp.Compare(a.Node.Index, b.Node.Index), cmp.Compare(a.Number, b.Number))
		})
	}
	return cmp.Or(s.Storm, s.Port.Peer)
}

func (r *Recorder) explainStall(s *ethernet.Stall) explanation {
	e := explanation{cause: causeOfDrop(s.Reason()), port: culprit(s), got: uint64(s.Priority)}
	if s.Cycle == nil {
		e.text = fmt.Sprintf("%v keeps priority %d paused", r.GraphPort(e.port), s.Priority)
		return e
	}
	first := slices.Index(s.Cycle, e.port)
	e.cycle = new(slices.Concat(s.Cycle[first:], s.Cycle[:first]))
	var names []string
	for _, p := range *e.cycle {
		names = append(names, r.GraphPort(p).String())
	}
	e.text = fmt.Sprintf("priority %d is paused in a cycle, where each port waits for the next: %s", s.Priority, strings.Join(names, ", "))
	return e
}

// congestedDrop is a watchdog's reason for a drop, or else a full buffer's.
type congestedDrop struct {
	stall    *ethernet.Stall
	overflow ethernet.Overflow
}

func (r *Recorder) explainCongestedDrop(d *congestedDrop) explanation {
	if d.stall == nil {
		return explanation{cause: BufferFull, port: d.overflow.Port, got: uint64(d.overflow.Held), want: uint64(d.overflow.Limit), text: r.whyFull(d.overflow)}
	}
	e := r.explainStall(d.stall)
	e.text = fmt.Sprintf("its PFC watchdog found a %s; %s", e.cause, e.text)
	return e
}

// Collided implements [ethernet.Observer].
func (r *Recorder) Collided(c ethernet.Collision) {
	r.addSlowed(&r.collisions, ECMPCollision, c.Port, func() explanation {
		const mostNamed = 4
		var flows []string
		for _, p := range c.Flows[:min(len(c.Flows), mostNamed)] {
			flows = append(flows, fmt.Sprintf("%v to %v from UDP port %d", p.SGID.Addr(), p.DGID.Addr(), p.SrcPort))
		}
		return explanation{port: c.Port, got: uint64(len(c.Flows)), text: fmt.Sprintf(
			"%d flows queue at %v while %v, of equal cost, is idle (%s); another flow label, or more QPs, would spread them",
			len(c.Flows), r.GraphPort(c.Port), r.GraphPort(c.Idle), strings.Join(flows, "; "))}
	})
}

// pausedOnPath is obstacle's search on Ethernet.
func (r *Recorder) pausedOnPath(q inspect.QP, path transport.Path) explanation {
	what := "its packets"
	stall, end := follow(q.Info().Port, path)
	if peer := r.qpAt(end, q.Attributes().DestQPN); peer != nil && q.Info().Service.Reliable() {
		what = "the peer's responses"
		stall, _ = follow(end, peer.Attributes().Path)
	}
	if stall == nil {
		return explanation{}
	}
	e := r.explainStall(stall)
	e.text = fmt.Sprintf("%v holds %s in a %s: %s", r.GraphPort(stall.Port), what, e.cause, e.text)
	return e
}

func follow(from *fabric.Port, path transport.Path) (*ethernet.Stall, *fabric.Port) {
	nic, p := ethernet.Of(from), wire.Packet{DGID: path.DGID, TrafficClass: path.TrafficClass, HopLimit: path.HopLimit}
	nic.Address(&p, path.SGIDIndex, path.DMAC, path.UDPPort)
	return nic.Follow(p)
}
