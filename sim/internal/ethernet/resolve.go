package ethernet

import (
	"net/netip"
	"slices"
	"syscall"

	"github.com/doorbell-rdma/doorbell/sim/internal/wire"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// Hop is the first step towards a GID.
type Hop struct {
	MAC wire.MAC
	// HopLimit is the route's, which Linux puts in place of the caller's. It is
	// zero if no route was needed.
	HopLimit uint8
}

// Source returns the address from which the interface would reach another, and
// reports whether it has a route there.
func (i *Interface) Source(to netip.Addr) (netip.Addr, bool) {
	to = to.Unmap().WithZone("")
	if i.Owns(to) {
		return to, true
	}
	if own, ok := i.onLink(to); ok {
		return own, true
	}
	if !to.IsMulticast() {
		gateway, _ := i.gateway(to)
		return i.onLink(gateway)
	}
	// Any address will do, and the link-local one is the last choice.
	var own netip.Addr
	for _, p := range i.addresses {
		if p.Addr().Is4() == to.Is4() && (!own.IsValid() || own.IsLinkLocalUnicast()) {
			own = p.Addr()
		}
	}
	return own, own.IsValid()
}

// onLink returns the interface's address in the subnet of another, if it has one.
func (i *Interface) onLink(a netip.Addr) (netip.Addr, bool) {
	n := slices.IndexFunc(i.addresses, func(p netip.Prefix) bool { return p.Contains(a) })
	if n < 0 {
		return netip.Addr{}, false
	}
	return i.addresses[n].Addr(), true
}

// gateway returns the default route for an address's family: the first router
// that shares a subnet with the interface.
func (i *Interface) gateway(to netip.Addr) (netip.Addr, bool) {
	for _, g := range i.segment.gateways {
		for _, p := range g.addresses {
			a := p.Addr()
			if _, shared := i.onLink(a); shared && a.Is4() == to.Is4() && !a.IsLinkLocalUnicast() {
				return a, true
			}
		}
	}
	return netip.Addr{}, false
}

// neighbour returns who answers when the interface asks for an address.
func (i *Interface) neighbour(a netip.Addr) *Interface {
	for _, other := range i.segment.holders[a] {
		if i.reaches(other) {
			return other
		}
	}
	return nil
}

// Resolve finds the MAC address for a GID, from the entry at an index, as
// ib_resolve_eth_dmac does. Where Linux would wait for a second and then give
// ETIMEDOUT, this gives it at once.
func (i *Interface) Resolve(index uint8, gid ib.GID) (Hop, error) {
	return i.resolve(index, gid, false)
}

func (i *Interface) resolve(index uint8, gid ib.GID, stale bool) (Hop, error) {
	source, to := i.GID(int(index)), gid.Addr()
	switch {
	case source == GID{}:
		return Hop{}, syscall.ENODATA
	case to.IsMulticast():
		return Hop{MAC: groupMAC(gid)}, nil
	case source.Type == ib.GIDRoCEv1 && gid.Prefix() == ib.DefaultPrefix:
		return Hop{MAC: macIn(gid)}, nil
	case source.GID.Addr().Is4() != to.Is4():
		return Hop{}, syscall.EINVAL
	case i.slot(int(index)).ofNode: // Linux routes in the namespace of the source GID
		return Hop{}, syscall.ETIMEDOUT
	case i.Owns(to):
		return Hop{i.MAC, i.HopLimit}, nil
	}
	next := to
	if _, direct := i.onLink(to); !direct {
		// The lookup is bound to the interface, so with no route IPv4 tries the link.
		if gateway, routed := i.gateway(to); routed {
			next = gateway
		} else if !to.Is4() {
			return Hop{}, syscall.ENETUNREACH
		}
	}
	if other := i.neighbour(next); other != nil {
		i.neighbours[next] = other.MAC
	} else if _, known := i.neighbours[next]; !known || !stale {
		return Hop{}, syscall.ETIMEDOUT
	}
	return Hop{i.neighbours[next], i.HopLimit}, nil
}

// groupMAC maps a multicast address as RFC 1112 and RFC 2464 do.
func groupMAC(g ib.GID) wire.MAC {
	if g.Addr().Is4() {
		return wire.MAC{0x01, 0x00, 0x5e, g[13] & 0x7f, g[14], g[15]}
	}
	return wire.MAC{0x33, 0x33, g[12], g[13], g[14], g[15]}
}

func isGroup(m wire.MAC) bool { return m[0]&1 != 0 }
