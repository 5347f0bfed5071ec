package mads

import (
	"slices"
	"syscall"

	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/sim/internal/wire"
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// Address is the other end of a MAD, and the way there. An answer goes to the
// Address that its request came from.
type Address struct {
	LID       ib.LID
	QPN       ib.QPN
	SL        ib.SL
	PathBits  uint8 // which of the port's own LIDs
	PKeyIndex uint16

	Global       bool
	GIDIndex     uint8
	HopLimit     uint8
	TrafficClass uint8
	FlowLabel    uint32
	GID          ib.GID

	requester wire.Requester // of a MAD that came, for its answer
}

// peer is what tells one sender from another.
type peer struct {
	lid ib.LID
	gid ib.GID
}

func (a *Address) peer() peer {
	if a.Global {
		return peer{gid: a.GID}
	}
	return peer{lid: a.LID}
}

// transmit sends one MAD of at most mad.Size bytes.
func (p *Port) transmit(to Address, m mad.Message) error {
	packet := p.fabric().Packets.Get()
	payload := packet.Resize(mad.Size)
	clear(payload[copy(payload, m):])
	packet.Requester = to.requester
	if !m.Method().IsResponse() || to.requester.Node == 0 {
		packet.Requester = p.End.Node.Requester(m.Class().QPN())
	}
	if hear := p.fabric().OnMAD; hear != nil {
		hear(packet)
	}
	err := p.address(packet, to, m.Class().QPN())
	switch {
	case err != nil:
	case m.Class() == mad.ClassDirected:
		err = p.startRoute(packet)
	default:
		p.End.Send(packet)
	}
	if err != nil {
		p.fabric().Packets.Put(packet)
	}
	return err
}

func (p *Port) address(packet *wire.Packet, to Address, from ib.QPN) error {
	end := p.End
	packet.Opcode, packet.SrcQP, packet.DestQP = wire.UD|wire.SendOnly, from, to.QPN&ib.MulticastQPN
	packet.SL, packet.PKey = to.SL&ib.MaxSL, ib.DefaultPKey
	if from != 0 {
		if int(to.PKeyIndex) >= len(end.PKeys) {
			return syscall.EINVAL
		}
		packet.QKey, packet.PKey = ib.GSIQKey, end.PKeys[to.PKeyIndex]
	}
	if to.Global {
		packet.Global, packet.DGID = true, to.GID
		packet.HopLimit, packet.TrafficClass, packet.FlowLabel = to.HopLimit, to.TrafficClass, to.FlowLabel&0xfffff
	}
	if end.Node.LinkLayer == ib.Ethernet {
		if !to.Global || p.Ethernet == nil {
			return syscall.EINVAL
		}
		return p.Ethernet.Frame(to, packet)
	}
	packet.DLID, packet.SLID = to.LID, end.LID|ib.LID(to.PathBits)&(1<<end.LMC-1)
	packet.SGID = end.GID(int(to.GIDIndex))
	switch {
	case !to.Global:
	case to.GIDIndex >= fabric.GUIDCap:
		return syscall.EINVAL
	case packet.SGID.IsZero():
		return syscall.ENODATA
	}
	return nil
}

// wellKnownSA is the GUID by which any port may address the SA.
const wellKnownSA ib.GUID = 0x0200000000000002

// SA returns the address of the subnet administrator, as Linux's update_sm_ah does.
func (p *Port) SA(pkeyIndex uint16) Address {
	to := Address{LID: p.End.SMLID, QPN: 1, SL: p.End.SMSL, PKeyIndex: pkeyIndex}
	if p.End.NeedsGRH {
		to.Global, to.GID = true, ib.MakeGID(p.End.GIDPrefix, wellKnownSA)
	}
	return to
}

// sender returns where a packet came from, or why the port refuses it.
func (p *Port) sender(packet *wire.Packet) (Address, fabric.Reason) {
	end := p.End
	from := Address{LID: packet.SLID, QPN: packet.SrcQP, SL: packet.SL, requester: packet.Requester}
	if end.Owns(packet.DLID) {
		from.PathBits = uint8(packet.DLID) & (1<<end.LMC - 1)
	}
	if packet.DestQP != 0 {
		index := slices.IndexFunc(end.PKeys, packet.PKey.Matches)
		switch {
		case index < 0:
			return from, fabric.BadPKey
		case packet.QKey != ib.GSIQKey:
			return from, fabric.BadQKey
		}
		from.PKeyIndex = uint16(index)
	}
	if !packet.Global {
		return from, 0
	}
	from.Global, from.GID = true, packet.SGID
	from.HopLimit, from.TrafficClass, from.FlowLabel = 0xff, packet.TrafficClass, packet.FlowLabel
	known := packet.DGID.GUID() == wellKnownSA
	if p.Ethernet != nil {
		from.GIDIndex, known = p.Ethernet.GIDIndex(packet)
	} else if index := slices.Index(end.GUIDs[:], packet.DGID.GUID()); index >= 0 && packet.DGID.GUID() != 0 {
		from.GIDIndex, known = uint8(index), true
	}
	if !known {
		return from, fabric.WrongDestination
	}
	return from, 0
}
