package sim

import (
	"context"
	"net"
	"net/netip"
	"strconv"
	"syscall"

	"github.com/doorbell-rdma/doorbell/sim/internal/sidenet"
)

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
