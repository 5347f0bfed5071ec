package ethernet

import (
	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/sim/internal/wire"
)

// router is the interfaces of one router, port 1 first. It knows the subnets
// that it has an address in, and no others.
type router []*Interface

func (r router) forward(in *fabric.Port, p *wire.Packet) (out fabric.PortSet, _ fabric.Reason) {
	to := p.DGID.Addr()
	switch {
	case isGroup(p.DstMAC):
		return out, 0 // a group ends at its subnet's edge
	case p.DstMAC != r[in.Number-1].MAC:
		return out, fabric.WrongDestination
	case p.Framing == wire.RoCEv1:
		return out, fabric.RoCEv1AtRouter
	case to.IsLinkLocalUnicast() || p.SGID.Addr().IsLinkLocalUnicast():
		return out, fabric.LinkLocalAtRouter
	case p.HopLimit <= 1:
		return out, fabric.HopLimitReached
	}
	for _, i := range r {
		if _, direct := i.onLink(to); !direct {
			continue
		}
		next := i.neighbour(to)
		switch next {
		case nil:
			return out, fabric.NoNeighbour
		case i:
			return out, fabric.NoSuchQP
		}
		p.SrcMAC, p.DstMAC = i.MAC, next.MAC
		p.HopLimit--
		out.Add(i.Port.Number)
		return out, 0
	}
	return out, fabric.Unroutable
}
