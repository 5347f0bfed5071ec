package fault

import (
	"slices"
	"time"

	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
)

type packetFault struct {
	*Injection
	matches   func(fabric.Crossing) bool
	verdict   fabric.Verdict
	struckSMP bool
}

// Packets passes a verdict on the packets that match. Its Delay is the most that one is drawn to be.
func Packets(matches func(fabric.Crossing) bool, verdict fabric.Verdict) Effect {
	return func(in *Injection) (end func()) {
		f, pf := in.injector, &packetFault{Injection: in, matches: matches, verdict: verdict}
		remove := enlist(&f.packets, pf)
		f.Network.Fault = f.judge
		return func() {
			remove()
			if len(f.packets) == 0 {
				f.Network.Fault = nil
			}
			if pf.struckSMP {
				f.Managers.Recheck()
			}
		}
	}
}

// judge shows a packet to every fault, so that each counts as if it were alone.
func (f *Injector) judge(c fabric.Crossing) (v fabric.Verdict) {
	for _, pf := range f.packets {
		if pf.spent() || !pf.matches(c) || !pf.strikes() {
			continue
		}
		pf.struckSMP = pf.struckSMP || c.Packet.DestQP == 0
		v.Drop = v.Drop || pf.verdict.Drop
		v.Corrupt = v.Corrupt || pf.verdict.Corrupt
		v.Duplicate = v.Duplicate || pf.verdict.Duplicate
		v.Hold += pf.verdict.Hold
		if within := pf.verdict.Delay; within != 0 {
			v.Delay += 1 + time.Duration(pf.rand.Int64N(int64(within)))
		}
	}
	return v
}

// Delaying reports whether a fault that is in force has made a packet late.
func (f *Injector) Delaying() bool {
	return slices.ContainsFunc(f.packets, func(pf *packetFault) bool { return pf.Hits > 0 && pf.verdict.Hold+pf.verdict.Delay > 0 })
}
