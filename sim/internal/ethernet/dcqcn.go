package ethernet

import (
	"math"
	"time"

	"github.com/doorbell-rdma/doorbell/sim/internal/wire"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// DCQCN is the adapters' congestion control (Zhu et al., SIGCOMM 2015). The
// fields are those of sim.DCQCN, which explains them.
type DCQCN struct {
	Off                     bool
	CNPGap                  time.Duration
	G                       float64
	AlphaPeriod, CutGap     time.Duration
	Timer                   time.Duration
	Bytes, FastSteps        int
	AdditiveMbps, HyperMbps float64
	MinMbps                 float64
	ClampTarget             bool
}

const (
	cnpDSCP    = 48
	cnpPayload = 16
)

// Flow is one queue pair's part in DCQCN. It has no timers: each use first works
// out what they would have done since the last. The zero value sends at the
// link's rate.
type Flow struct {
	// As a receiver.
	notified   bool
	notifiedAt time.Duration
	sender     wire.Requester

	// As a sender. Rates are in Gb/s, which is bits in a nanosecond.
	limited              bool
	rate, target, alpha  float64
	alphaAt              time.Duration
	cutAt                time.Duration
	cutDue               bool // a CNP came too soon after that
	stepAt               time.Duration
	timeSteps, byteSteps int
	bytes                int // since the last step
	sentAt               time.Duration
	sentBits             float64
}

// Capable lets switches mark a packet, as an adapter does whatever the traffic class says.
// It does so where no switch marks too, or a class that ends in two ones would pass for a mark.
func Capable(p *wire.Packet) {
	if p.Framing == wire.RoCEv2 {
		p.TrafficClass = p.TrafficClass&^ecnMask | ecnCapable
	}
}

// Notify answers a marked packet with a CNP to the queue pair that sent it, unless that has just had one.
func (i *Interface) Notify(f *Flow, marked *wire.Packet, sender ib.QPN) {
	n := i.network
	i.marked++
	now, who := n.clock.Now(), wire.Requester{Node: n.hash(marked), QPN: sender}
	if f.notified && f.sender == who && now-f.notifiedAt < n.DCQCN.CNPGap {
		return
	}
	f.notified, f.notifiedAt, f.sender = true, now, who
	p := n.fabric.Packets.Get()
	p.Framing, p.Global, p.SrcMAC, p.DstMAC, p.SGID, p.DGID = wire.RoCEv2, true, i.MAC, marked.SrcMAC, marked.DGID, marked.SGID
	p.TrafficClass, p.HopLimit, p.SrcPort = cnpDSCP<<dscpShift, i.HopLimit, marked.SrcPort
	p.Opcode, p.PKey, p.DestQP, p.SrcQP = wire.CNP, marked.PKey, sender, marked.DestQP
	clear(p.Resize(cnpPayload))
	i.cnpsSent++
	n.cnps++
	i.port.Send(p)
}

// Congested takes a CNP for a flow, which is nil if there is no such queue pair.
func (i *Interface) Congested(f *Flow) {
	d, now := &i.network.DCQCN, i.network.clock.Now()
	if f == nil || d.Off {
		i.cnpsIgnored++
		return
	}
	i.cnpsHandled++
	if i.catchUp(f); !f.limited {
		line := i.port.lineRate()
		f.limited, f.rate, f.target, f.alpha, f.alphaAt, f.sentBits = true, line, line, 1, now, 0
		f.cut(d, now)
		return
	}
	// Alpha falls in each period, and rises in one that has a CNP.
	if periods := (now - f.alphaAt) / d.AlphaPeriod; periods > 0 {
		f.alpha = f.alpha*math.Pow(1-d.G, float64(periods)) + d.G
		f.alphaAt += periods * d.AlphaPeriod
	}
	if f.cutDue = now-f.cutAt < d.CutGap; !f.cutDue {
		f.cut(d, now)
	}
}

func (p *port) lineRate() float64 { return 8e6 / float64(max(p.byteTime, 1)) }

func (f *Flow) cut(d *DCQCN, now time.Duration) {
	if d.ClampTarget || f.timeSteps+f.byteSteps > 0 {
		f.target = f.rate
	}
	f.rate = min(f.rate, max(f.rate*(1-f.alpha/2), d.MinMbps/1e3))
	f.cutAt, f.cutDue, f.stepAt = now, false, now+d.Timer
	f.timeSteps, f.byteSteps, f.bytes = 0, 0, 0
}

// step takes the rate halfway to a target that has perhaps grown.
func (f *Flow) step(d *DCQCN, line float64) {
	const nearly = 0.999
	f.target = min(f.target+f.growth(d), line)
	f.rate = (f.rate + f.target) / 2
	f.limited = f.rate < nearly*line
}

func (f *Flow) growth(d *DCQCN) float64 {
	switch {
	case max(f.timeSteps, f.byteSteps) < d.FastSteps:
		return 0
	case min(f.timeSteps, f.byteSteps) > d.FastSteps:
		return d.HyperMbps / 1e3
	}
	return d.AdditiveMbps / 1e3
}

// catchUp does what the flow's timers would have done by now.
func (i *Interface) catchUp(f *Flow) {
	d, now := &i.network.DCQCN, i.network.clock.Now()
	if f.cutDue && f.cutAt+d.CutGap <= now {
		f.cut(d, f.cutAt+d.CutGap)
	}
	for f.limited && f.stepAt <= now {
		// Of a long rest only the last steps leave a trace in the rate.
		const memory = 64
		if skipped := (now-f.stepAt)/d.Timer - memory; skipped > 0 && f.timeSteps > d.FastSteps {
			f.target += float64(skipped) * f.growth(d)
			f.stepAt += skipped * d.Timer
		}
		f.step(d, i.port.lineRate())
		f.timeSteps++
		f.stepAt += d.Timer
	}
}

// Limited reports whether the flow may be held below the link's rate.
func (f *Flow) Limited() bool { return f.limited }

// Sent counts a packet of a limited flow.
func (i *Interface) Sent(f *Flow, size int) {
	d := &i.network.DCQCN
	i.catchUp(f)
	f.sentAt, f.sentBits = i.network.clock.Now(), float64(8*(size+gapSize))
	for f.bytes += size; f.limited && f.bytes >= d.Bytes; f.bytes -= d.Bytes {
		f.step(d, i.port.lineRate())
		f.byteSteps++
	}
}

// Wait returns how long a flow is to send nothing before it asks again, if at all.
func (i *Interface) Wait(f *Flow) time.Duration {
	if i.catchUp(f); !f.limited {
		return 0
	}
	return min(f.sentAt+time.Duration(f.sentBits/f.rate), f.stepAt) - i.network.clock.Now()
}
