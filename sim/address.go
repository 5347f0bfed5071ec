package sim

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// otherPorts is where the addresses of adapters' second and later ports start.
const otherPorts = 128 << 16

// assignAddresses gives each adapter an IP address, and each further InfiniBand
// port that has a cable another. Those in the topology come first.
func (f *Fabric) assignAddresses() {
	for _, h := range f.hosts {
		h.portAddresses = make([]netip.Addr, h.node.NumPorts())
		for i, p := range h.node.Ports[1:] {
			if given := p.Address.Addr(); given.IsValid() && f.byAddress[given] == nil {
				f.byAddress[given], h.portAddresses[i], h.address = h, given, cmp.Or(h.address, given)
			}
		}
	}
	makeUp := func(h *Host, last *int) (address netip.Addr) {
		for !address.IsValid() || f.byAddress[address] != nil {
			*last++
			address = netip.AddrFrom4([4]byte{10, byte(*last >> 16), byte(*last >> 8), byte(*last)})
		}
		f.byAddress[address] = h
		return address
	}
	lastMain, lastOther := 0, otherPorts
	for _, h := range f.hosts {
		ports := h.node.Ports[1:]
		if !h.address.IsValid() {
			lastMain = max(lastMain, h.number)
			h.address = makeUp(h, &lastMain)
			cabled := slices.IndexFunc(ports, func(p topo.Port) bool { return p.Peer != nil })
			h.portAddresses[max(cabled, 0)] = h.address
		}
		for i, p := range ports {
			if p.Layer == ib.Ethernet { // its interface has what the topology gives, and nothing else
				h.portAddresses[i] = p.Address.Addr()
				continue
			}
			if p.Peer != nil && !h.portAddresses[i].IsValid() {
				h.portAddresses[i] = makeUp(h, &lastOther)
			}
			if address := h.portAddresses[i]; address == p.Address.Addr() && address.IsValid() {
				f.cm.Address(h.adapter.Ports[i].Port, p.Address)
			} else if address.IsValid() {
				f.cm.Address(h.adapter.Ports[i].Port, netip.PrefixFrom(address, 24))
			}
		}
	}
}

// Addr returns the selected adapter's IP address: the first that the topology
// gives its ports, and otherwise 10.0.0.1 for adapter 0 and so on.
func (h *Host) Addr() netip.Addr { return h.address }

// PortAddr returns the IP address that a port of the selected adapter started
// with, or the zero value. Every InfiniBand port that has a cable has one.
func (h *Host) PortAddr(port ib.Port) netip.Addr {
	if port < 1 || int(port) > len(h.portAddresses) {
		return netip.Addr{}
	}
	return h.portAddresses[port-1]
}

// addressFor returns an address of h's machine that shares a subnet with the
// caller's, on the selected adapter if it can. Failing that, it returns h.Addr.
func (h *Host) addressFor(caller *Host) netip.Addr {
	near := map[int32]bool{}
	for _, a := range caller.adapters {
		for _, port := range a.adapter.Ports {
			near[port.Subnet] = port.Subnet != 0
		}
	}
	for _, a := range append([]*Host{h}, h.adapters...) {
		for i, address := range a.portAddresses {
			if address.IsValid() && near[a.adapter.Ports[i].Subnet] {
				return address
			}
		}
	}
	return h.address
}
