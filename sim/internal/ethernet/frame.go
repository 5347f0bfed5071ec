package ethernet

import (
	"cmp"

	"github.com/doorbell-rdma/doorbell/sim/internal/mads"
	"github.com/doorbell-rdma/doorbell/sim/internal/wire"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// MaxPriority is the highest SL that Ethernet can carry.
const MaxPriority ib.SL = 7

// Address completes a packet that has its destination GID. The entry at index
// decides between RoCE v1 and v2. If it is empty, or of the other IP version,
// the packet gets no source GID and the port discards it.
func (i *Interface) Address(p *wire.Packet, index uint8, to wire.MAC, udpPort uint16) {
	source := i.GID(int(index))
	p.Global, p.SL, p.SrcMAC, p.DstMAC = true, p.SL&MaxPriority, i.MAC, to
	if source.Type == ib.GIDRoCEv1 {
		p.Framing, p.SGID = wire.RoCEv1, source.GID
		return
	}
	p.Framing, p.SrcPort = wire.RoCEv2, udpPort
	if source.GID.Addr().Is4() == p.DGID.Addr().Is4() {
		p.SGID = source.GID
	}
}

// SourcePort returns the UDP port that Linux gives a flow, by which switches
// spread flows over their links. Without a label, the two QPNs make one.
func SourcePort(flowLabel uint32, local, remote ib.QPN) uint16 {
	if flowLabel == 0 {
		product := uint64(local) * uint64(remote)
		product ^= product >> 20
		flowLabel = uint32(product^product>>40) & 0xfffff
	}
	return 0xc000 | uint16(flowLabel&0x3fff^flowLabel>>14)
}

// Frame implements [mads.Ethernet]. A neighbour that has fallen silent keeps its
// MAC address, so that a retry is lost on the way and not refused.
func (i *Interface) Frame(to mads.Address, p *wire.Packet) error {
	hop, err := i.resolve(to.GIDIndex, to.GID, true)
	if err != nil {
		return err
	}
	p.HopLimit = cmp.Or(hop.HopLimit, p.HopLimit)
	i.Address(p, to.GIDIndex, hop.MAC, SourcePort(p.FlowLabel, 0, 0))
	return nil
}

// GIDIndex returns the entry to which a unicast packet is addressed, and
// reports whether the packet is for this interface.
func (i *Interface) GIDIndex(p *wire.Packet) (uint8, bool) {
	kind := ib.GIDRoCEv2
	if p.Framing == wire.RoCEv1 {
		kind = ib.GIDRoCEv1
	}
	index, found := i.Find(p.DGID, kind)
	return index, found && p.DstMAC == i.MAC
}
