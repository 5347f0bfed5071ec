package host

import (
	"context"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
)

// Local returns the machine that this process runs on. It has devices only on
// Linux.
func Local() Host { return local{} }

// local has its devices in the _linux.go files, and Base's lack of them elsewhere.
type local struct{ Base }

func (local) Name() string {
	name, err := os.Hostname()
	if err != nil {
		return "localhost"
	}
	return name
}

func (local) Addrs() ([]netip.Addr, error) {
	subnets, err := net.InterfaceAddrs()
	var addrs []netip.Addr
	for _, subnet := range subnets {
		if prefix, err := netip.ParsePrefix(subnet.String()); err == nil {
			addrs = append(addrs, prefix.Addr())
		}
	}
	return addrs, err
}

func (local) LookupIP(ctx context.Context, name string) ([]netip.Addr, error) {
	addrs, err := net.DefaultResolver.LookupNetIP(ctx, "ip", name)
	for i, addr := range addrs {
		addrs[i] = addr.Unmap()
	}
	return addrs, err
}

func (local) Dial(ctx context.Context, address string) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, "tcp", address)
}

func (local) Listen(ctx context.Context, address string) (net.Listener, error) {
	return new(net.ListenConfig).Listen(ctx, "tcp", address)
}

func (local) Seed() uint64 { return rand.Uint64() }
