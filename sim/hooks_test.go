package sim

import (
	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/sim/internal/incident"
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

// RecordCauses returns a function that lists why things have failed on the host.
func (h *Host) RecordCauses() func() []incident.Cause {
	c := h.fabric.clock
	c.Lock()
	defer c.Unlock()
	var causes []incident.Cause
	h.adapter.OnIncident = func(i incident.Incident) { causes = append(causes, i.Cause) }
	return func() []incident.Cause {
		c.Lock()
		defer c.Unlock()
		return causes
	}
}
