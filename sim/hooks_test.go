package sim

import (
	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
)

// DecideFates has decide rule on each packet that a host sends.
func (f *Fabric) DecideFates(decide func(fabric.Crossing) fabric.Verdict) {
	f.clock.Lock()
	defer f.clock.Unlock()
	f.network.Fault = func(c fabric.Crossing) fabric.Verdict {
		if c.From.Node.Switch != nil || c.Packet.DestQP <= 1 {
			return fabric.Verdict{}
		}
		return decide(c)
	}
}
