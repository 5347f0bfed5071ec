package sim

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"strconv"
	"strings"
	"syscall"

	"github.com/doorbell-rdma/doorbell/sim/internal/sidenet"
)

var (
	hostName = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9._-]*$`)
	loopback = netip.AddrFrom4([4]byte{127, 0, 0, 1})
)

// christen gives a host a name and an IP address that no other has. Both lead
// to it in byName.
func (f *Fabric) christen(h *Host, index int) {
	h.name, _, _ = strings.Cut(strings.TrimSpace(h.node.Description), " ")
	for n := index; !hostName.MatchString(h.name) || f.byName[strings.ToLower(h.name)] != nil; n++ {
		h.name = fmt.Sprint("host", n)
	}
	h.address = h.node.Ports[1].Address.Addr()
	for n := index + 1; !h.address.IsValid() || f.byName[h.address.String()] != nil; n++ {
		h.address = netip.AddrFrom4([4]byte{10, byte(n >> 16), byte(n >> 8), byte(n)})
	}
	f.byName[strings.ToLower(h.name)], f.byName[h.address.String()] = h, h
}

// Addr returns the host's IP address: that of its first port if the topology
// gives one, and otherwise 10.0.0.1 for the first host and so on.
func (h *Host) Addr() netip.Addr { return h.address }

// LookupIP resolves the names of the fabric's hosts, localhost, and literals.
func (h *Host) LookupIP(_ context.Context, name string) ([]netip.Addr, error) {
	if address, err := netip.ParseAddr(name); err == nil {
		return []netip.Addr{address.Unmap()}, nil
	}
	if other := h.fabric.byName[strings.ToLower(name)]; other != nil {
		return []netip.Addr{other.address}, nil
	}
	if strings.EqualFold(name, "localhost") {
		return []netip.Addr{loopback}, nil
	}
	return nil, &net.DNSError{Err: "no such host", Name: name, IsNotFound: true}
}

// resolve reads host:port. Every way to say "here" gives the host's own address.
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
	return netip.AddrPortFrom(ip, uint16(port)), ctx.Err()
}

// Dial connects to a listener on one of the fabric's hosts. The connection is
// in memory, behaves as TCP does, and does not cross the fabric.
func (h *Host) Dial(ctx context.Context, address string) (net.Conn, error) {
	to, err := h.resolve(ctx, address)
	if err == nil && h.fabric.byName[to.Addr().String()] == nil {
		err = syscall.EHOSTUNREACH
	}
	if err != nil {
		return nil, sidenet.Failure("dial", to, err)
	}
	return h.fabric.side.Dial(h.address, to)
}

// Listen accepts what [Host.Dial] sends. Port 0 picks a free one.
func (h *Host) Listen(ctx context.Context, address string) (net.Listener, error) {
	at, err := h.resolve(ctx, address)
	if err == nil && at.Addr() != h.address {
		err = syscall.EADDRNOTAVAIL
	}
	if err != nil {
		return nil, sidenet.Failure("listen", at, err)
	}
	return h.fabric.side.Listen(at)
}
