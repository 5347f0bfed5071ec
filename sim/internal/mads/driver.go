package mads

import (
	"github.com/doorbell-rdma/doorbell/sim/internal/agents"
	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/sim/internal/wire"
	"github.com/doorbell-rdma/doorbell/umad/mad"
)

// This file serves a guest's driver, which has a MAD layer of its own.

// offerToDriver reports whether the guest took a MAD. The guest takes the last
// step of a directed route itself, so it gets the hop pointer as it arrived.
func (p *Port) offerToDriver(from Address, packet *wire.Packet, arrivedAt uint8) bool {
	m := mad.Message(packet.Payload)
	if agents.Claims(m) || m.Class() == mad.ClassSubnet && m.Method() == mad.TrapRepress {
		return false
	}
	// The simulator's subnet manager may run on this port. The guest numbers its
	// agents as this port does, so an answer stays only if it is awaited here.
	for _, a := range p.agents {
		if m.Class() != mad.ClassCM && a.wants(m) && (!m.Method().IsResponse() || a.answeredBy(from, m) != nil) {
			return false
		}
	}
	stepped := m[hopPointerAt]
	m[hopPointerAt] = arrivedAt
	taken := p.Driver(packet)
	m[hopPointerAt] = stepped
	return taken
}

// Process has the firmware's agents answer a request from the port's own host,
// in place. A trusted request needs no M_Key. It reports false if there is no answer.
func (p *Port) Process(m mad.Message, trusted bool) bool {
	if !agents.Claims(m) {
		return false
	}
	status, allowed := p.firmware.ServeHost(m, trusted)
	if allowed {
		m.Answer(status)
	}
	return allowed
}

// SetCapabilities replaces the port's capability mask.
func (p *Port) SetCapabilities(mask uint32) {
	if p.End.Capabilities != mask {
		p.End.Capabilities = mask
		p.End.Changed(fabric.CapabilitiesChanged)
	}
}
