package sim

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/doorbell-rdma/doorbell/sim/internal/sidenet"
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

var (
	hostName = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9._-]*$`)
	loopback = netip.AddrFrom4([4]byte{127, 0, 0, 1})
)

// otherPorts is where the addresses of adapters' second and later ports start.
const otherPorts = 128 << 16

// assignNames gives each host a name that no other has. The names in the
// topology come first, so that none is lost to one that is made up.
func (f *Fabric) assignNames() {
	claim := func(name string, h *Host) bool {
		key := strings.ToLower(name)
		free := hostName.MatchString(name) && f.byName[key] == nil
		if free {
			f.byName[key] = h
		}
		return free
	}
	for _, c := range f.computers {
		if !claim(c.name, c.first) {
			c.name = ""
		}
	}
	next := 0
	for _, h := range f.hosts {
		if h == h.first && h.name != "" {
			continue
		}
		// Every other adapter answers to host<i>, and to its first word if that is free.
		word, _, _ := strings.Cut(strings.TrimSpace(h.node.Description), " ")
		claim(word, h)
		next = max(next, h.number)
		for !claim(fmt.Sprint("host", next), h) {
			next++
		}
		h.name = cmp.Or(h.name, fmt.Sprint("host", next))
	}
}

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

// named returns the adapter that an IP address, a host's name, or a host's name
// and a device lead to, or nil.
func (f *Fabric) named(text string) *Host {
	if address, err := netip.ParseAddr(text); err == nil {
		return f.byAddress[address]
	}
	name, device, _ := strings.Cut(strings.ToLower(text), " ")
	h := f.byName[name]
	if h == nil || device == "" {
		return h
	}
	for _, other := range h.adapters {
		if other.device == strings.TrimSpace(device) && strings.EqualFold(h.name, name) {
			return other
		}
	}
	return nil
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

// LookupIP resolves literals, localhost, and the names of the fabric's hosts.
// Of a host's addresses it gives one that this host can reach.
func (h *Host) LookupIP(_ context.Context, name string) ([]netip.Addr, error) {
	if address, err := netip.ParseAddr(name); err == nil {
		return []netip.Addr{address.Unmap()}, nil
	}
	if strings.EqualFold(name, "localhost") {
		return []netip.Addr{loopback}, nil
	}
	if other := h.fabric.named(name); other != nil {
		return []netip.Addr{other.addressFor(h)}, nil
	}
	return nil, &net.DNSError{Err: "no such host", Name: name, IsNotFound: true}
}

// resolve reads host:port for the TCP network, on which a host has one address
// that all its others stand for.
func (h *Host) resolve(ctx context.Context, address string) (netip.AddrPort, error) {
	name, service, err := net.SplitHostPort(address)
	if err != nil {
		return netip.AddrPort{}, err
	}
	port, err := strconv.ParseUint(service, 10, 16)
	if err != nil {
		return netip.AddrPort{}, &net.AddrError{Err: "invalid port", Addr: service}
	}
	ip := h.address
	if name != "" {
		found, err := h.LookupIP(ctx, name)
		if err != nil {
			return netip.AddrPort{}, err
		}
		if !found[0].IsLoopback() && !found[0].IsUnspecified() {
			ip = found[0]
		}
	}
	if owner := h.fabric.byAddress[ip]; owner != nil {
		ip = owner.first.address
	}
	return netip.AddrPortFrom(ip, uint16(port)), ctx.Err()
}

// Dial connects to a listener on one of the fabric's hosts. The connection is
// in memory, behaves as TCP does, and does not cross the fabric.
func (h *Host) Dial(ctx context.Context, address string) (net.Conn, error) {
	to, err := h.resolve(ctx, address)
	if err == nil && h.fabric.byAddress[to.Addr()] == nil {
		err = syscall.EHOSTUNREACH
	}
	if err != nil {
		return nil, sidenet.Failure("dial", to, err)
	}
	return h.fabric.side.Dial(h.first.address, to)
}

// Listen accepts what [Host.Dial] sends. Port 0 picks a free one.
func (h *Host) Listen(ctx context.Context, address string) (net.Listener, error) {
	at, err := h.resolve(ctx, address)
	if err == nil && at.Addr() != h.first.address {
		err = syscall.EADDRNOTAVAIL
	}
	if err != nil {
		return nil, sidenet.Failure("listen", at, err)
	}
	return h.fabric.side.Listen(at)
}
