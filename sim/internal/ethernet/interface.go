package ethernet

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"syscall"

	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/sim/internal/mads"
	"github.com/doorbell-rdma/doorbell/sim/internal/wire"
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// Interface is the network interface of a host's or router's port.
type Interface struct {
	Port  *fabric.Port
	Name  string
	Index int // as if_nametoindex gives it
	MAC   wire.MAC
	// HopLimit is that of every route, as net.ipv4.ip_default_ttl sets it.
	HopLimit uint8

	lastSent destination // spares a lookup in another host's memory
	network  *Network
	port     *port
	gids     []slot

	exit       ib.Port // the port of a switch that it is cabled to
	edge       int32   // that switch's index in the segment, or noEdge
	segment    *segment
	addresses  []netip.Prefix
	neighbours map[netip.Addr]wire.MAC // next hops that have answered

	marked, cnpsSent, cnpsHandled, cnpsIgnored uint64
}

// Of returns the interface of a host's port, or nil if that is not Ethernet.
func Of(p *fabric.Port) *Interface {
	i, _ := mads.Of(p).Ethernet.(*Interface)
	return i
}

func newInterface(p *port) *Interface {
	const usualHopLimit = 64
	return &Interface{
		Port: p.Port, Name: fmt.Sprint("eth", p.Number-1), Index: int(p.Number) + 1, // the first is lo
		MAC: macOf(p.Port), HopLimit: usualHopLimit, network: p.network, port: p, edge: noEdge,
		lastSent: destination{edge: noEdge}, neighbours: map[netip.Addr]wire.MAC{},
	}
}

// setUp gives the interface what the topology says of its port.
func (i *Interface) setUp(described *topo.Port) error {
	if i.port.bridge == nil {
		if err := i.serveHost(cmp.Or(described.MTU, DefaultMTU)); err != nil {
			return err
		}
	}
	return i.configure(described.Address)
}

// serveHost makes the port what mlx5_ib shows on Ethernet.
func (i *Interface) serveHost(mtu int) error {
	i.Port.PKeys = i.Port.PKeys[:1]
	i.Port.Capabilities = abi.PCFCMSup | abi.PCFIPBasedGids
	mads.Of(i.Port).Ethernet = i
	i.SetMTU(mtu)
	return CheckMTU(mtu)
}

// configure gives the interface its link-local address, and then the
// topology's. An IPv4 one brings an IPv6 one with it.
func (i *Interface) configure(address netip.Prefix) error {
	all := []netip.Prefix{netip.PrefixFrom(linkLocal(i.MAC), 64)}
	if address.IsValid() {
		all = append(all, address)
	}
	if address.Addr().Is4() {
		all = append(all, Companion(address))
	}
	for _, a := range all {
		if err := i.AddAddress(a); err != nil {
			return err
		}
	}
	return nil
}

// linkLocal is the modified EUI-64 address of RFC 4291, appendix A.
func linkLocal(m wire.MAC) netip.Addr {
	return netip.AddrFrom16([16]byte{0xfe, 0x80, 8: m[0] ^ 2, m[1], m[2], 0xff, 0xfe, m[3], m[4], m[5]})
}

// macIn undoes linkLocal.
func macIn(g ib.GID) wire.MAC { return wire.MAC{g[8] ^ 2, g[9], g[10], g[13], g[14], g[15]} }

// Companion puts an IPv4 subnet and host number under the documentation prefix:
// 10.0.1.2/24 gives 2001:db8:a00:100::2/64.
func Companion(v4 netip.Prefix) netip.Prefix {
	v6 := [16]byte{0x20, 0x01, 0x0d, 0xb8}
	whole, subnet := v4.Addr().As4(), v4.Masked().Addr().As4()
	for n := range whole {
		v6[4+n], v6[12+n] = subnet[n], whole[n]^subnet[n]
	}
	return netip.PrefixFrom(netip.AddrFrom16(v6), 64)
}

// SetMTU sets the size of the largest IP packet, from MinMTU to MaxMTU. The
// port's active MTU follows it.
func (i *Interface) SetMTU(mtu int) {
	p := i.Port
	i.port.setFrameLimit(mtu + frameOverhead)
	p.MTU = fabric.MaxMTU
	for p.MTU > ib.MTU256 && p.MTU.Bytes() > mtu-roceOverhead {
		p.MTU--
	}
}

// MTU returns the size of the largest IP packet.
func (i *Interface) MTU() int { return i.Port.FrameLimit - frameOverhead }

// Addresses returns the addresses, oldest first. The caller must not change them.
func (i *Interface) Addresses() []netip.Prefix { return i.addresses }

// Owns reports whether an address is the interface's.
func (i *Interface) Owns(a netip.Addr) bool {
	return slices.Contains(i.segment.holders[a.Unmap().WithZone("")], i)
}

// AddAddress adds an address, and its GIDs in the first free slots.
func (i *Interface) AddAddress(prefix netip.Prefix) error {
	a := prefix.Addr()
	switch {
	case !prefix.IsValid() || a.Is4In6() || !a.IsGlobalUnicast() && !a.IsLinkLocalUnicast():
		return fmt.Errorf("%v is not a unicast address with the length of its subnet: %w", prefix, syscall.EINVAL)
	case i.Owns(a):
		return fmt.Errorf("%s has %v already: %w", i.Name, a, syscall.EEXIST)
	}
	if err := i.addGIDs(a); err != nil {
		return err
	}
	i.addresses = append(i.addresses, prefix)
	i.segment.holders[a] = append(i.segment.holders[a], i)
	return nil
}

// RemoveAddress removes an address and its GIDs.
func (i *Interface) RemoveAddress(a netip.Addr) error {
	if a = a.Unmap().WithZone(""); !i.Owns(a) {
		return fmt.Errorf("%s does not have %v: %w", i.Name, a, syscall.EADDRNOTAVAIL)
	}
	i.addresses = slices.DeleteFunc(i.addresses, func(p netip.Prefix) bool { return p.Addr() == a })
	i.segment.holders[a] = slices.DeleteFunc(i.segment.holders[a], func(other *Interface) bool { return other == i })
	i.removeGIDs(a)
	return nil
}
