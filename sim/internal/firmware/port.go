package firmware

import (
	"bytes"

	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/sim/internal/firmware/ifc"
	"github.com/doorbell-rdma/doorbell/sim/internal/hca"
	"github.com/doorbell-rdma/doorbell/sim/internal/mads"
	"github.com/doorbell-rdma/doorbell/sim/internal/transport"
	"github.com/doorbell-rdma/doorbell/sim/internal/wire"
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

func (f *Firmware) port(s ifc.Struct, field ifc.Field) (*fabric.Port, error) {
	number := int(s.Get(field))
	if number < 1 || number > len(f.adapter.Ports) {
		return nil, badParameter("there is no port %d", number)
	}
	return f.adapter.Ports[number-1].Port, nil
}

var portEvents = []struct {
	change  fabric.Change
	subtype uint8
}{
	{fabric.LinkWentDown, ifc.PortChangeSubtypeDown},
	{fabric.LinkCameUp, ifc.PortChangeSubtypeInitialized},
	{fabric.LIDChanged, ifc.PortChangeSubtypeLid},
	{fabric.PKeysChanged, ifc.PortChangeSubtypePkey},
	{fabric.GIDsChanged, ifc.PortChangeSubtypeGuid},
	// No event tells of a new subnet manager, but this one makes Linux look its address up.
	{fabric.Reregister | fabric.SMChanged, ifc.PortChangeSubtypeClientRereg},
	{fabric.BecameActive, ifc.PortChangeSubtypeActive},
}

func (f *Firmware) portChanged(p *fabric.Port, change fabric.Change) {
	for _, kind := range portEvents {
		if change&kind.change != 0 {
			e := newEvent(ifc.EventTypePortChange)
			e[eventSubtype], e[eventPort] = kind.subtype, uint8(p.Number)<<4
			f.raise(e, 0, nil)
		}
	}
}

// managementQP names QP 0 or QP 1 of a port.
type managementQP struct {
	port ib.Port
	role hca.Role
}

// noteManagement follows a transition. The port of a queue pair is known from Init on.
func (f *Firmware) noteManagement(q *queuePair) {
	f.stopServing(q)
	if q.role != 0 && q.State() != transport.Reset {
		q.serving = managementQP{q.Port().Number, q.role}
		f.management[q.serving] = q
	}
}

func (f *Firmware) stopServing(q *queuePair) {
	if f.management[q.serving] == q {
		delete(f.management, q.serving)
	}
}

// madReceiver returns what gives a port's MADs to the guest.
func (f *Firmware) madReceiver(port ib.Port) func(*wire.Packet) bool {
	return func(packet *wire.Packet) bool {
		role := hca.GeneralServices
		if packet.DestQP == 0 {
			role = hca.SubnetManagement
		}
		q := f.management[managementQP{port, role}]
		if q == nil {
			return false
		}
		if role == hca.SubnetManagement { // which has no Q_Key
			packet.QKey = q.Attributes().QKey
		}
		q.Receive(packet)
		return true
	}
}

func (f *Firmware) processMAD(in, out ifc.Struct) error {
	const ignoreMKey = 1 // in op_mod; see mlx5_MAD_IFC in Linux's mlx5/mad.c
	p, err := f.port(in, ifc.MadIfcIn.Port)
	request, response := in.At(ifc.MadIfcIn.Mad), out.At(ifc.MadIfcOut.ResponseMadPacket)
	switch {
	case err != nil:
		return err
	case len(request) < mad.Size:
		return refuse(ifc.CmdStatBadInpLenErr, "the MAD has %d bytes", len(request))
	case len(response) < mad.Size:
		return refuse(ifc.CmdStatBadOutpLenErr, "the answer has room for %d bytes", len(response))
	}
	m := mad.Message(response[:mad.Size])
	copy(m, request)
	if !mads.Of(p).Process(m, in.Get(ifc.MadIfcIn.OpMod)&ignoreMKey != 0) {
		return refuse(ifc.CmdStatBadPktErr, "no agent answers class %#x, method %#x", uint8(m.Class()), uint8(m.Method()))
	}
	return nil
}

func (f *Firmware) queryNICContext(_, out ifc.Struct) error {
	p := f.adapter.Ports[0]
	out.At(ifc.QueryNicVportContextOut.NicVportContext).Fill(ifc.Values{
		ifc.NicVportContext.SystemImageGuid: uint64(p.Node.SystemGUID), ifc.NicVportContext.NodeGuid: uint64(p.Node.GUID),
		ifc.NicVportContext.PortGuid: uint64(p.GUID()), ifc.NicVportContext.QkeyViolationCounter: uint64(p.QKeyViolations),
	})
	return nil
}

func (f *Firmware) queryPort(in, out ifc.Struct) error {
	p := f.adapter.Ports[0].Port // zero stands for the only one
	if in.Has(ifc.QueryHcaVportContextIn.PortNum) {
		var err error
		if p, err = f.port(in, ifc.QueryHcaVportContextIn.PortNum); err != nil {
			return err
		}
	}
	if p.Node.LinkLayer == ib.Ethernet || in.Has(ifc.QueryHcaVportContextIn.OtherVport) {
		return badParameter("only the function's own InfiniBand ports have this context")
	}
	out.At(ifc.QueryHcaVportContextOut.HcaVportContext).Fill(ifc.Values{
		ifc.HcaVportContext.HasSmi: 1, ifc.HcaVportContext.GrhRequired: bit(p.NeedsGRH), ifc.HcaVportContext.CapMask1: uint64(p.Capabilities),
		ifc.HcaVportContext.PortPhysicalState: uint64(p.Phys), ifc.HcaVportContext.PortState: uint64(p.State), ifc.HcaVportContext.VportState: uint64(p.State),
		ifc.HcaVportContext.SystemImageGuid: uint64(p.Node.SystemGUID), ifc.HcaVportContext.NodeGuid: uint64(p.Node.GUID), ifc.HcaVportContext.PortGuid: uint64(p.GUID()),
		ifc.HcaVportContext.Lid: uint64(p.LID), ifc.HcaVportContext.Lmc: uint64(p.LMC), ifc.HcaVportContext.SubnetTimeout: uint64(p.SubnetTimeout),
		ifc.HcaVportContext.SmLid: uint64(p.SMLID), ifc.HcaVportContext.SmSl: uint64(p.SMSL),
		ifc.HcaVportContext.QkeyViolationCounter: uint64(p.QKeyViolations), ifc.HcaVportContext.PkeyViolationCounter: uint64(p.PKeyViolations),
	})
	return nil
}

func (f *Firmware) queryLAG(_, out ifc.Struct) error {
	const notBonded = 0
	out.At(ifc.QueryLagOut.Ctx).Set(ifc.Lagc.LagState, notBonded)
	return nil
}

func (f *Firmware) accessRegister(in, out ifc.Struct) error {
	const descriptionSize = 64
	id, write := in.Get(ifc.AccessRegisterIn.RegisterId), in.Get(ifc.AccessRegisterIn.OpMod) == ifc.AccessRegisterInOpModWrite
	data, answer := in.At(ifc.AccessRegisterIn.RegisterData), out.At(ifc.AccessRegisterOut.RegisterData)
	switch node := f.adapter.Node; {
	case id == ifc.RegHostEndianness && write: // the guest's byte order is the simulator's
		copy(answer, data)
	case id == ifc.RegNodeDesc:
		if write {
			text, _, _ := bytes.Cut(data[:min(len(data), descriptionSize)], []byte{0})
			node.Description = string(text)
			node.Fabric.Edits++
		}
		copy(answer, node.Description)
	case id == ifc.RegPcap:
		p, err := f.port(data, ifc.PcapReg.LocalPort)
		if err != nil {
			return err
		}
		mask := ifc.Field{Offset: ifc.PcapReg.PortCapabilityMask.Offset, Bits: 32}
		if write {
			f.setCapabilityMask(p, data.Number(mask))
		}
		answer.Fill(ifc.Values{ifc.PcapReg.LocalPort: uint64(p.Number), mask: uint64(p.Capabilities)})
	default:
		return badParameter("register %#x is not modelled", id)
	}
	return nil
}

// setCapabilityMask notes which bits the guest has changed.
func (f *Firmware) setCapabilityMask(p *fabric.Port, mask uint32) {
	f.flipped[p.Number] ^= p.Capabilities ^ mask
	mads.Of(p).SetCapabilities(mask)
}

// restoreCapabilityMasks undoes the guest's changes, so that a dead guest's subnet manager is not looked for.
func (f *Firmware) restoreCapabilityMasks() {
	for _, p := range f.adapter.Ports {
		f.setCapabilityMask(p.Port, p.Capabilities^f.flipped[p.Number])
	}
}
