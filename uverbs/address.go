package uverbs

import (
	"cmp"
	"errors"
	"fmt"
	"syscall"

	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// Address is a path to another port, as in struct ibv_ah_attr.
type Address struct {
	Port     ib.Port // the local port; the first active one if zero
	LID      ib.LID
	SL       ib.SL
	PathBits uint8 // the low bits of the source LID, where LMC is above zero
	Rate     ib.Rate

	// GID, unless zero, makes packets carry a global header with the fields
	// below. RoCE and EFA always need one.
	GID          ib.GID
	GIDIndex     int // of the source GID
	HopLimit     uint8
	TrafficClass uint8
	FlowLabel    uint32
}

const defaultHopLimit = 64

// RouteError says that the kernel could not find a RoCE peer's Ethernet address.
type RouteError struct {
	Source GIDEntry
	Peer   ib.GID
}

func (e *RouteError) Error() string {
	if e.Peer.Addr().IsLinkLocalUnicast() {
		return fmt.Sprintf("neighbour resolution for %v failed, from %v; a link-local peer must be in the same subnet", e.Peer, e.Source)
	}
	return fmt.Sprintf("neighbour resolution for %v failed, from %v; check the peer's address and the route to it", e.Peer, e.Source)
}

// resolvedAddress is an address that has been checked against its port.
type resolvedAddress struct {
	Address
	ethernet bool
	source   GIDEntry
}

func (d *Device) resolve(a Address) (resolvedAddress, error) {
	port, err := d.knownPort(a.Port)
	if err != nil {
		return resolvedAddress{}, err
	}
	a.Port = port.Port
	r := resolvedAddress{Address: a, ethernet: port.LinkLayer == ib.Ethernet}
	switch {
	case a.SL > ib.MaxSL:
		err = fmt.Errorf("%w: SL %d is outside 0-%d", syscall.EINVAL, a.SL, ib.MaxSL)
	case a.FlowLabel > 0xfffff:
		err = fmt.Errorf("%w: flow label %#x has more than 20 bits", syscall.EINVAL, a.FlowLabel)
	case a.GID.IsZero() && r.ethernet:
		err = fmt.Errorf("%w: Ethernet ports need a GID, and the peer's is missing", syscall.EINVAL)
	case a.GID.IsZero() && port.NeedsGRH:
		err = fmt.Errorf("%w: port %d needs a GID, and the peer's is missing", syscall.EINVAL, a.Port)
	case a.LID == 0 && port.LinkLayer == ib.InfiniBand:
		err = fmt.Errorf("%w: the peer has no LID: it is a RoCE port, or has no subnet manager", syscall.EINVAL)
	case !a.GID.IsZero():
		r.source, err = d.chooseGID(&port, &a.GIDIndex)
		r.HopLimit = cmp.Or(a.HopLimit, defaultHopLimit)
	}
	if err == nil && r.ethernet && !r.source.canAddress(a.GID) {
		err = fmt.Errorf("%w: %v cannot reach %v: one is IPv4 and one is not; both ends need an address of one version", syscall.EINVAL, r.source, a.GID)
	}
	return r, err
}

// cause explains a refusal of the address by the kernel.
func (r *resolvedAddress) cause(err error) error {
	if r.ethernet && (errors.Is(err, syscall.ETIMEDOUT) || errors.Is(err, syscall.ENETUNREACH) || errors.Is(err, syscall.EHOSTUNREACH)) {
		return &RouteError{Source: r.source, Peer: r.GID}
	}
	return nil
}

func (a *Address) global() uint8 {
	if a.GID.IsZero() {
		return 0
	}
	return 1
}

func (a *Address) ahAttr() abi.AHAttr {
	return abi.AHAttr{
		GRH:  abi.GlobalRoute{DGID: a.GID, FlowLabel: a.FlowLabel, SGIDIndex: uint8(a.GIDIndex), HopLimit: a.HopLimit, TrafficClass: a.TrafficClass},
		DLID: uint16(a.LID), SL: uint8(a.SL), SrcPathBits: a.PathBits, StaticRate: uint8(a.Rate), IsGlobal: a.global(), PortNum: uint8(a.Port),
	}
}

func (a *Address) dest() abi.QPDest {
	return abi.QPDest{
		DGID: a.GID, FlowLabel: a.FlowLabel, SGIDIndex: uint8(a.GIDIndex), HopLimit: a.HopLimit, TrafficClass: a.TrafficClass,
		DLID: uint16(a.LID), SL: uint8(a.SL), SrcPathBits: a.PathBits, StaticRate: uint8(a.Rate), IsGlobal: a.global(), PortNum: uint8(a.Port),
	}
}

func addressOf(d *abi.QPDest) Address {
	a := Address{Port: ib.Port(d.PortNum), LID: ib.LID(d.DLID), SL: ib.SL(d.SL), PathBits: d.SrcPathBits, Rate: ib.Rate(d.StaticRate)}
	if d.IsGlobal != 0 {
		a.GID, a.GIDIndex, a.HopLimit, a.TrafficClass, a.FlowLabel = d.DGID, int(d.SGIDIndex), d.HopLimit, d.TrafficClass, d.FlowLabel
	}
	return a
}
