package sim

import (
	"time"

	"github.com/doorbell-rdma/doorbell/umad/topo"
)

// Congestion is what a fabric's Ethernet has done about congestion so far.
type Congestion struct {
	// These are sums over all ports. CNPs counts the notifications that adapters have sent.
	Pauses, Marks, CNPs, Drops uint64
	// Ports has those with a queue or a count, in the topology's order.
	Ports []PortLoad
}

// PortLoad is one port's part in [Congestion].
type PortLoad struct {
	Port *topo.Port
	// Queued is how many bytes wait now to leave by it.
	Queued int
	// Paused is for how long in all its peer has paused any of its priorities.
	Paused time.Duration
	// Pauses counts the frames that it has sent to begin or prolong a pause, Marks the packets
	// that it has marked, and Drops those that a full buffer or the PFC watchdog has cost.
	Pauses, Marks, Drops uint64
}

// Congestion reads the counts, which are zero on InfiniBand. To follow them over
// time, call it from a goroutine that sleeps in virtual time.
func (f *Fabric) Congestion() (c Congestion) {
	if f.ethernet == nil {
		return c
	}
	f.clock.Lock()
	defer f.clock.Unlock()
	for l := range f.ethernet.Loads {
		c.Pauses, c.Marks, c.Drops = c.Pauses+l.Pauses, c.Marks+l.Marks, c.Drops+l.Drops
		c.Ports = append(c.Ports, PortLoad{f.graphPort(l.Port), l.Queued, l.Paused, l.Pauses, l.Marks, l.Drops})
	}
	c.CNPs = f.ethernet.CNPs()
	return c
}

// Route returns the ports that a RoCE v2 flow with that label now leaves by, on its way
// between the first ports of two hosts' selected adapters. It is nil if the flow would not
// arrive. The label must not be zero, since the QPs' numbers then stand in for it.
func (f *Fabric) Route(from, to *Host, flowLabel uint32) (ports []*topo.Port) {
	if f.owns(from) != nil || f.owns(to) != nil {
		return nil
	}
	source, target := from.adapter.Ports[0].Ethernet, to.adapter.Ports[0].Ethernet
	if source == nil || target == nil {
		return nil
	}
	f.clock.Lock()
	defer f.clock.Unlock()
	for _, p := range source.Route(target, flowLabel) {
		ports = append(ports, f.graphPort(p))
	}
	return ports
}
