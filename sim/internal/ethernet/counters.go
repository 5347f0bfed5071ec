package ethernet

import (
	"fmt"
	"time"

	"github.com/doorbell-rdma/doorbell/sim/internal/clock"
	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
)

// portStats is what a port needs only once it has met congestion.
type portStats struct {
	marks, drops uint64
	// These are of the pauses that the port has sent, in all and for each priority.
	pauses    uint64
	pausing   time.Duration
	pausesOf  [Priorities]uint64
	pausingOf [Priorities]time.Duration
	countedAt time.Duration
	renewedAt time.Duration
	renewal   clock.Event
	watchdog  clock.Event
	changedAt [Priorities]time.Duration // when the peer last paused or resumed each
	verdicts  [Priorities]fabric.Reason // of the watchdog
	collided  bool                      // it has been reported for an ECMP collision
}

func (p *port) counted() *portStats {
	if p.stats == nil {
		p.stats = new(portStats)
	}
	return p.stats
}

func (p *port) countPauses(frames uint64) {
	if p.pausing != 0 {
		p.stats.pauses += frames
	}
	for priority := range each(p.pausing) {
		p.stats.pausesOf[priority] += frames
	}
}

// settlePauses brings the counts of a pause that is going on up to now.
func (p *port) settlePauses() {
	if p.pausing == 0 {
		return
	}
	s, now := p.stats, p.network.clock.Now()
	renewals := (now - s.renewedAt) / p.renewalTime()
	s.renewedAt += renewals * p.renewalTime()
	p.countPauses(uint64(renewals))
	s.pausing += now - s.countedAt
	for priority := range each(p.pausing) {
		s.pausingOf[priority] += now - s.countedAt
	}
	s.countedAt = now
}

// readStats returns the counts, up to date and only to be read. p may be nil.
func (p *port) readStats() *portStats {
	if p == nil || p.stats == nil {
		return &noStats
	}
	p.settlePauses()
	return p.stats
}

var noStats portStats

// Load is the state of one port's congestion. sim.PortLoad explains the fields.
type Load struct {
	Port                 *fabric.Port
	Queued               int
	Paused               time.Duration
	Pauses, Marks, Drops uint64
}

// Loads yields each port that has a queue, or has met congestion.
func (n *Network) Loads(yield func(Load) bool) {
	for p := range n.allPorts {
		own := p.readStats()
		load := Load{Paused: p.peer.readStats().pausing, Pauses: own.pauses, Marks: own.marks, Drops: own.drops}
		for priority := range each(p.waiting) {
			load.Queued += int(p.lanes[priority].queued)
		}
		if load == (Load{}) {
			continue
		}
		if load.Port = p.Port; !yield(load) {
			return
		}
	}
}

// CNPs returns how many congestion notifications all adapters have sent.
func (n *Network) CNPs() uint64 { return n.cnps }

// Counters yields how to read each of a host's counters of congestion, by mlx5's names.
func (i *Interface) Counters(yield func(string, func() uint64) bool) {
	more := true
	add := func(name string, read func() uint64) { more = more && yield(name, read) }
	add("np_ecn_marked_roce_packets", func() uint64 { return i.marked })
	add("np_cnp_sent", func() uint64 { return i.cnpsSent })
	add("rp_cnp_handled", func() uint64 { return i.cnpsHandled })
	add("rp_cnp_ignored", func() uint64 { return i.cnpsIgnored })
	for priority := range Priorities {
		for side, sender := range [...]*port{i.port.peer, i.port} {
			name := fmt.Sprintf("%s_prio%d_pause", [...]string{"rx", "tx"}[side], priority)
			add(name, func() uint64 { return sender.readStats().pausesOf[priority] })
			add(name+"_duration", func() uint64 { return uint64(sender.readStats().pausingOf[priority].Microseconds()) })
		}
	}
}
