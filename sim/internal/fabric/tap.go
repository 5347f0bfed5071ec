package fabric

import (
	"slices"
	"time"

	"github.com/doorbell-rdma/doorbell/sim/internal/wire"
)

// Crossing is a packet entering a link. The packet is only lent.
type Crossing struct {
	Time     time.Duration
	From, To *Port
	Packet   *wire.Packet
	First    bool // it has crossed no link before
}

type tap struct {
	see   func(Crossing)
	ports map[*Port]bool // none means all
}

func (t *tap) hears(from *Port) bool { return len(t.ports) == 0 || t.ports[from] || t.ports[from.Peer] }

// AddTap shows see every packet that enters a link, until remove is called. If
// ports are given, it shows only what they send and receive, and other links pay nothing.
func (f *Fabric) AddTap(see func(Crossing), ports ...*Port) (remove func()) {
	added := &tap{see, map[*Port]bool{}}
	for _, p := range ports {
		added.ports[p] = true
	}
	f.taps = append(f.taps, added)
	f.markTapped()
	return func() {
		f.taps = slices.DeleteFunc(slices.Clone(f.taps), func(t *tap) bool { return t == added })
		f.markTapped()
	}
}

func (f *Fabric) markTapped() {
	for _, n := range f.Nodes {
		for p := range n.AllPorts {
			p.markTapped()
		}
	}
}

func (p *Port) markTapped() {
	p.tapped = slices.ContainsFunc(p.fabric.taps, func(t *tap) bool { return t.hears(p) })
	if p.Carrier != nil {
		p.Carrier.SetTapped(p.tapped)
	}
}

// Watched reports whether a tap or a fault has to see what the port sends.
func (p *Port) Watched() bool { return p.tapped || p.fabric.Fault != nil }

// Show tells of a packet that enters the port's link, and returns what faults do to it.
// It is needed only if this is the packet's first link, or the port is Watched.
func (p *Port) Show(packet *wire.Packet, first bool) (v Verdict) {
	f := p.fabric
	if first && f.OnSend != nil {
		f.OnSend(p, packet)
	}
	crossing := Crossing{f.Clock.Now(), p, p.Peer, packet, first}
	if p.tapped {
		crossing.showTaps()
	}
	if f.Fault != nil {
		v = f.Fault(crossing)
	}
	return v
}

func (c Crossing) showTaps() {
	for _, t := range c.From.fabric.taps {
		if t.hears(c.From) {
			t.see(c)
		}
	}
}
