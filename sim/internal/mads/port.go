// Package mads is everything on an end port's QP 0 and QP 1: directed routing,
// traps, and the kernel's MAD layer with its agents, transaction IDs, retries
// and RMPP.
//
// A MAD that arrives goes to the firmware's agents if they claim it, and else
// to a registered [Agent]: a request by its class and method, a response by the
// top half of its TID. The subnet manager, the connection manager and the umad
// device are all such agents. Errors are Linux's errnos.
package mads

import (
	"github.com/doorbell-rdma/doorbell/sim/internal/agents"
	"github.com/doorbell-rdma/doorbell/sim/internal/clock"
	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/sim/internal/wire"
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// Port is the management side of an end port.
type Port struct {
	End *fabric.Port

	// Ethernet must be set before an Ethernet port can carry MADs.
	Ethernet Ethernet
	// Interfere, unless nil, sees each request that is addressed to the port first.
	// It may have it ignored, or refused with a status other than zero.
	Interfere func(request mad.Message) (refusal mad.Status, ignore bool)
	// Watch, unless nil, hears of each change to the port.
	Watch func(fabric.Change)

	// Driver, unless nil, is lent each MAD that is not for the firmware or for an
	// agent here. It reports whether a guest's QP 0 or QP 1 was there to take it.
	Driver func(*wire.Packet) bool

	firmware  agents.Agents
	agents    []*Agent
	lastAgent uint32
	lastTrap  uint32
	traps     map[mad.TrapNumber]*trap
}

// Ethernet does a RoCE port's addressing, which takes the host's tables.
type Ethernet interface {
	// Frame sets a packet's framing, MAC addresses and source GID.
	Frame(to Address, p *wire.Packet) error
	// GIDIndex returns the index of the GID to which a packet was sent.
	GIDIndex(p *wire.Packet) (uint8, bool)
}

// Of returns the management side of an end port, which it makes if need be.
func Of(end *fabric.Port) *Port {
	p, ok := end.Manager.(*Port)
	if !ok {
		p = &Port{End: end, firmware: agents.New(end)}
		end.Manager = p
		end.Node.Health.Watch(p.reset)
	}
	return p
}

// reset forgets what the firmware knew, whenever the node fails or returns.
func (p *Port) reset(fabric.Condition) {
	p.firmware = agents.New(p.End)
	for _, t := range p.traps {
		p.clock().Cancel(&t.again)
	}
}

func (p *Port) fabric() *fabric.Fabric { return p.End.Node.Fabric }
func (p *Port) clock() *clock.Clock    { return p.End.Node.Fabric.Clock }

// ReceiveMAD implements [fabric.Manager].
func (p *Port) ReceiveMAD(in *fabric.Port, packet *wire.Packet) {
	m := mad.Message(packet.Payload)
	if len(m) != mad.Size || m[0] != 1 || m.Class().QPN() != packet.DestQP {
		p.discard(in, packet, fabric.MalformedMAD)
		return
	}
	hop := m[hopPointerAt]
	if m.Class() == mad.ClassDirected && !p.followRoute(in, packet) {
		return
	}
	from, reason := p.sender(packet)
	if reason == 0 && (p.Driver == nil || !p.offerToDriver(from, packet, hop)) {
		reason = p.dispatch(in, from, m)
	}
	if reason != 0 {
		in.Drop(packet, reason)
	}
	p.fabric().Packets.Put(packet)
}

func (p *Port) discard(in *fabric.Port, packet *wire.Packet, reason fabric.Reason) {
	in.Drop(packet, reason)
	p.fabric().Packets.Put(packet)
}

// dispatch gives a MAD to whoever it is for, or returns why nobody took it.
func (p *Port) dispatch(in *fabric.Port, from Address, m mad.Message) fabric.Reason {
	if p.Interfere != nil && !m.Method().IsResponse() {
		switch refusal, ignore := p.Interfere(m); {
		case ignore:
			return fabric.Injected
		case refusal != mad.StatusOK:
			p.answer(from, m, refusal)
			return 0
		}
	}
	if agents.Claims(m) {
		return p.askFirmware(in, from, m)
	}
	// The physical port's firmware needs no GRH, and neither does a subnet manager.
	if p.End.NeedsGRH && !from.Global && !m.Class().IsSubnet() && p.End.Capabilities&fabric.IsSM == 0 {
		return fabric.MissingGRH
	}
	if m.Class() == mad.ClassSubnet && m.Method() == mad.TrapRepress {
		p.repress(m.TID())
		return 0
	}
	for _, a := range p.agents {
		if a.wants(m) {
			return a.receive(from, m)
		}
	}
	if m.Method() != mad.Get && m.Method() != mad.Set {
		return fabric.UnexpectedMAD
	}
	p.answer(from, m, mad.StatusUnsupportedAttribute)
	return 0
}

func (p *Port) askFirmware(in *fabric.Port, from Address, m mad.Message) fabric.Reason {
	status, allowed := p.firmware.Serve(in, m)
	if !allowed {
		return fabric.BadMKey
	}
	p.answer(from, m, status)
	return 0
}

func (p *Port) answer(to Address, request mad.Message, status mad.Status) {
	request.Answer(status)
	_ = p.transmit(to, request) // an answer with no way back is lost, as on a wire
}

// PortChanged implements [fabric.Manager].
func (p *Port) PortChanged(changed *fabric.Port, change fabric.Change) {
	switch {
	case changed.Node.LinkLayer != ib.InfiniBand:
	case changed != p.End && change&(fabric.LinkCameUp|fabric.LinkWentDown) != 0:
		p.raise(mad.TrapLinkState, &mad.SwitchDetails{LID: p.End.LID})
	case change&fabric.CapabilitiesChanged != 0:
		p.raise(mad.TrapLocalChange, &mad.ChangeDetails{LID: p.End.LID, CapabilityMask: mad.Capabilities(p.End.Capabilities)})
	}
	if p.Watch != nil {
		p.Watch(change)
	}
}

// SetSM shows or hides a subnet manager in the port's capabilities.
func (p *Port) SetSM(present bool) {
	p.End.Capabilities &^= fabric.IsSM
	if present {
		p.End.Capabilities |= fabric.IsSM
	}
	p.End.Changed(fabric.CapabilitiesChanged)
}
