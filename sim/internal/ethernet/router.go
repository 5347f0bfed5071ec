package ethernet

import (
	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/sim/internal/wire"
)

// router is the interfaces of one router, port 1 first. It knows the subnets
// that it has an address in, and no others.
type router []*Interface

// forward is nextHop for a router, which rewrites the frame.
func (r router) forward(f *frame) (*port, fabric.Reason) {
	p := f.packet
	to := p.DGID.Addr()
	switch {
	case isGroup(p.DstMAC):
		return nil, 0
	case p.DstMAC != f.at.station.MAC:
		return nil, fabric.WrongDestination
	case p.Framing == wire.RoCEv1:
		return nil, fabric.RoCEv1AtRouter
	case to.IsLinkLocalUnicast() || p.SGID.Addr().IsLinkLocalUnicast():
		return nil, fabric.LinkLocalAtRouter
	case p.HopLimit <= 1:
		return nil, fabric.HopLimitReached
	}
	for _, i := range r {
		if _, direct := i.onLink(to); !direct {
			continue
		}
		next := i.neighbour(to)
		switch next {
		case nil:
			return nil, fabric.NoNeighbour
		case i:
			return nil, fabric.NoSuchQP
		}
		p.SrcMAC, p.DstMAC = i.MAC, next.MAC
		p.HopLimit--
		f.address(i)
		return i.port, 0
	}
	return nil, fabric.Unroutable
}
