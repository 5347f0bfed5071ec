package fabric

import (
	"cmp"
	"fmt"
	"time"

	"github.com/doorbell-rdma/doorbell/sim/internal/clock"
	"github.com/doorbell-rdma/doorbell/sim/internal/wire"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

const (
	defaultWidth = ib.Width4x
	defaultSpeed = ib.HDR
	defaultDelay = 10 * time.Nanosecond // two metres of cable

	switchLatency   = 100 * time.Nanosecond
	loopbackLatency = 100 * time.Nanosecond

	// blockSize is the unit of credits and of arbitration weights.
	blockSize = 64
	// bufferSize is a VL's receive buffer, beyond what fills the cable.
	bufferSize = 32 << 10
	vcrcSize   = 2
)

func blocks(bytes int) int { return (bytes + blockSize - 1) / blockSize }

// LinkConfig describes a cable. The zero value is two metres of 4x HDR.
type LinkConfig struct {
	Width ib.Width
	Speed ib.Speed
	Delay time.Duration
}

// Link is a cable between two ports.
type Link struct {
	Ends [2]*Port

	config LinkConfig
	cuts   int
	limits []*LinkConfig
	up     bool
}

// cable is what each end keeps of its link, so that a packet need not look there.
type cable struct {
	byteTime int64         // in femtoseconds
	flight   time.Duration // from a packet's last byte leaving until the peer acts on it
	buffer   int           // credits per VL
}

// Connect cables two free ports together, and the link comes up.
func (f *Fabric) Connect(a, b *Port, config LinkConfig) (*Link, error) {
	for _, p := range []*Port{a, b} {
		switch {
		case p.Number == 0:
			return nil, fmt.Errorf("%v is inside the switch and takes no cable", p)
		case p.Link != nil || a == b:
			return nil, fmt.Errorf("%v has a cable already", p)
		}
	}
	l := &Link{Ends: [2]*Port{a, b}}
	a.Link, a.Peer, b.Link, b.Peer = l, b, l, a
	l.Configure(config)
	l.train()
	return l, nil
}

// Config returns the link's width, speed and delay, whatever limits it.
func (l *Link) Config() LinkConfig { return l.config }

// Configure changes the link's width, speed and delay without taking it down.
func (l *Link) Configure(config LinkConfig) {
	if config.Width.Lanes() == 0 {
		config.Width = defaultWidth
	}
	if config.Speed.DataGbps() == 0 {
		config.Speed = defaultSpeed
	}
	config.Delay = cmp.Or(config.Delay, defaultDelay)
	l.config = config
	l.Ends[0].fabric.Edits++
	config = l.limited()
	gbps := float64(config.Width.Lanes()) * config.Speed.DataGbps()
	buffer := blocks(bufferSize + int(gbps/8*float64(config.Delay+switchLatency)))
	for _, p := range l.Ends {
		p.Width, p.Speed, p.cable = config.Width, config.Speed, cable{int64(8e6 / gbps), config.Delay, buffer}
		if p.Peer.relays {
			p.flight += switchLatency
		}
		p.markTapped()
		p.Changed(0)
	}
	l.tellCarriers()
}

// Up reports whether the link carries packets.
func (l *Link) Up() bool { return l.up }

// SetEnabled switches a port off or on, as PortInfo's physical state does.
func (p *Port) SetEnabled(enabled bool) {
	switch {
	case !enabled:
		p.Phys = ib.PhysDisabled
	case p.Phys == ib.PhysDisabled:
		p.Phys = ib.PhysPolling
	}
	if p.Link != nil {
		p.Link.train()
	}
}

// Retrain takes the link down and, if it can, up again.
func (l *Link) Retrain() {
	l.setUp(false)
	l.train()
}

func (l *Link) train() {
	l.setUp(l.cuts == 0 && l.Ends[0].Phys != ib.PhysDisabled && l.Ends[1].Phys != ib.PhysDisabled)
}

func (l *Link) setEpoch(epoch uint32) { l.Ends[0].epoch, l.Ends[1].epoch = epoch, epoch }

func (l *Link) setUp(up bool) {
	if l.up == up {
		return
	}
	l.up = up
	l.setEpoch(l.Ends[0].epoch + 1)
	l.tellCarriers()
	for _, changed := range l.Ends[0].Node.Fabric.linkWatchers {
		(*changed)()
	}
	for _, p := range l.Ends {
		clear(p.spent[:])
		if up {
			p.Phys = ib.PhysLinkUp
			continue
		}
		if p.Phys != ib.PhysDisabled {
			p.Phys = ib.PhysPolling
		}
		p.Counters.LinkDowned++
		p.flush()
		p.loseLate()
	}
	for _, p := range l.Ends {
		if s := p.Node.Switch; s != nil {
			s.PortStateChange = true
		}
		switch {
		case !up:
			p.SetState(ib.PortDown)
		case p.Node.LinkLayer == ib.Ethernet:
			p.SetState(ib.PortActive)
		default:
			p.SetState(ib.PortInit)
		}
	}
}

// transit is a packet on a cable or in a queue.
type transit struct {
	arrival  clock.Event
	packet   *wire.Packet
	next     *transit
	from, to *Port
	due      time.Duration // when it arrives, if it is in a lateLine
	size     int

	// The credits that the packet holds in to's buffer, of a link in that epoch.
	credits int
	vl      ib.VL
	epoch   uint32
	looped  bool // it has not left its port
	crossed bool // it has been on a link
}

func (f *Fabric) newTransit(p *wire.Packet) *transit {
	t := f.spare
	if t == nil {
		t = new(transit)
		t.arrival.Fire, t.arrival.Owner = t.arrive, t
	}
	f.spare, t.next = t.next, nil
	t.packet, t.size, t.looped, t.crossed = p, p.Size(), false, false
	return t
}

// finish frees a transit and its credits, and returns its packet.
func (f *Fabric) finish(t *transit) *wire.Packet {
	t.returnCredits()
	t.next, f.spare = f.spare, t
	return t.packet
}

func (t *transit) returnCredits() {
	if from := t.from; t.credits != 0 && t.epoch == from.epoch {
		from.spent[t.vl] -= int32(t.credits)
		if from.stalled {
			from.wake()
		}
	}
	t.credits = 0
}

// cross puts a packet on the cable, whose last byte leaves after sending.
func (p *Port) cross(t *transit, sending time.Duration) {
	c, packet := p.fabric.Clock, t.packet
	t.from, t.to, t.vl, t.epoch = p, p.Peer, packet.VL, p.epoch
	if t.vl != ib.ManagementVL {
		t.credits = blocks(t.size)
		p.spent[t.vl] += int32(t.credits)
	}
	p.Counters.XmitPackets++
	p.Counters.XmitBytes += uint64(t.size - vcrcSize)
	if packet.DestQP > 1 {
		p.Traffic.Sent += uint64(t.size - vcrcSize)
	}
	if packet.IsMulticast() {
		p.Counters.XmitMulticast++
	}

	first := !t.crossed
	t.crossed = true
	if p.Watched() || p.holding() || c.Jitters() {
		p.disturb(t, p.Show(packet, first), sending)
		return
	}
	if first && p.fabric.OnSend != nil {
		p.fabric.OnSend(p, packet)
	}
	c.After(&t.arrival, sending+p.flight)
}
