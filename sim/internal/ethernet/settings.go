package ethernet

import (
	"fmt"
	"time"

	"github.com/doorbell-rdma/doorbell/sim/internal/wire"
)

// Priorities is how many queues a port has.
const Priorities = 8

// Settings is how a network deals with congestion. sim.RoCE explains the fields,
// and checks each. In a set of priorities, each has one bit.
type Settings struct {
	Seed  uint64
	Delay time.Duration

	PriorityOf [64]uint8 // by DSCP
	Weights    [Priorities]int
	Strict     uint8

	Lossless         uint8
	Buffer, Headroom int // zero suits each switch, and each link
	PauseAt, DropAt  float64
	Watchdog         time.Duration // zero is none

	ECN               bool
	MarkFrom, MarkAll int // zero suits each link
	MarkProbability   float64
	DCQCN             DCQCN
}

// Priority returns that of a traffic class.
func (s *Settings) Priority(trafficClass uint8) uint8 { return s.PriorityOf[trafficClass>>dscpShift] }

const (
	usualBuffer = 16 << 20
	// smallestPool lets a switch take one frame while it sends another.
	smallestPool = 2 * wire.MaxSize

	// The thresholds of Zhu et al. for 40 Gb/s. Other rates get the same queueing delay.
	usualMarkFrom, usualMarkAll, atGbps = 5_000, 200_000, 40
)

// Configure applies the settings to a network that has carried nothing yet.
func (n *Network) Configure(s Settings) error {
	n.Settings = s
	n.random.Seed(s.Seed, 0xec)
	for _, b := range n.bridges {
		b.salt = mix(s.Seed ^ mix(uint64(b.node.Index)))
	}
	for p := range n.allPorts {
		if p.Link != nil {
			config := p.Link.Config()
			config.Delay = s.Delay
			p.Link.Configure(config)
		}
		p.lossless = s.Lossless
		if err := p.setThresholds(); err != nil {
			return err
		}
	}
	for _, b := range n.bridges {
		if err := b.divideBuffer(); err != nil {
			return err
		}
	}
	return nil
}

// setThresholds goes by the best rate of the link, as an administrator would.
func (p *port) setThresholds() error {
	if p.Link == nil || p.bridge == nil {
		return nil
	}
	s, link := &p.network.Settings, p.Link.Config()
	gbps := float64(link.Width.Lanes()) * link.Speed.DataGbps()
	// After a frame has crossed the threshold, the pause waits behind one frame and
	// other pauses, and the sender finishes one more.
	reaction := 2*link.Delay + switchLatency + pauseResponse
	p.headroom = int32(gbps/8*float64(reaction)) + 3*wire.MaxSize + Priorities*(pauseSize+gapSize)
	if s.Headroom != 0 {
		p.headroom = int32(s.Headroom)
	}
	from, all := int(usualMarkFrom*gbps/atGbps), int(usualMarkAll*gbps/atGbps)
	if s.MarkAll != 0 {
		from, all = min(from, s.MarkAll), s.MarkAll
	}
	if s.MarkFrom != 0 {
		from = s.MarkFrom
	}
	if !s.ECN {
		from = unreachable
	}
	p.markFrom, p.markAll = int32(from), int32(all)
	if s.ECN && from > all {
		return fmt.Errorf("ECN marking would start at %d bytes, above the %d from which %v marks everything", from, all, p.Port)
	}
	return nil
}

// divideBuffer sets the headroom aside, and leaves the rest for all ports to share.
func (b *bridge) divideBuffer() error {
	s := &b.network.Settings
	var links, reserved, widest int
	for i := range b.ports {
		if p := &b.ports[i]; p.peer != nil && s.Lossless != 0 {
			links, reserved, widest = links+1, reserved+int(p.headroom), max(widest, int(p.headroom))
		}
	}
	buffer := s.Buffer
	if buffer == 0 {
		buffer = min(max(usualBuffer, 2*reserved), MaxBuffer)
	}
	switch b.pool = buffer - reserved; {
	case b.pool < smallestPool && reserved > 0:
		return fmt.Errorf("a buffer of %d bytes is too small for %v: PFC's headroom takes %d (%d ports of up to %d bytes), and two frames take %d, so it needs %d",
			buffer, b.node, reserved, links, widest, smallestPool, reserved+smallestPool)
	case b.pool < smallestPool:
		return fmt.Errorf("a buffer of %d bytes is too small for %v: two frames take %d", buffer, b.node, smallestPool)
	case s.ECN && s.MarkFrom >= b.pool:
		return fmt.Errorf("ECN marking would start at %d bytes, and no queue of %v can hold more than %d", s.MarkFrom, b.node, b.pool)
	}
	return nil
}

// MaxBuffer keeps every count of bytes within 31 bits.
const MaxBuffer = 1 << 30

const unreachable = 1<<31 - 1
