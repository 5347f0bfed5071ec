package cm

import (
	"context"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

const network = "rdma"

// Addr is an IP address and a port of the connection manager, as a [net.Addr].
// Its ports are apart from those of TCP and UDP.
type Addr struct{ netip.AddrPort }

// Network returns "rdma".
func (Addr) Network() string { return network }

// Path is how a peer is reached.
type Path struct {
	Local, Remote netip.AddrPort
	Device        string // to give to uverbs.Open
	Port          ib.Port
	PKey          ib.PKey
	SL            ib.SL  // in force for what this end sends
	MTU           ib.MTU // zero towards a multicast group, and for a lookup that a listener received
}

// lookup turns host:port into addresses. An empty host gives the IPv6 wildcard.
func lookup(ctx context.Context, h host.Host, address string) ([]netip.AddrPort, error) {
	if group, err := netip.ParseAddr(address); err == nil && group.IsMulticast() {
		address = net.JoinHostPort(address, "0")
	}
	name, service, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	port, err := strconv.ParseUint(service, 10, 16)
	if err != nil {
		return nil, &net.AddrError{Err: "the port is not a number from 0 to 65535", Addr: address}
	}
	ips := []netip.Addr{netip.IPv6Unspecified()}
	if literal, err := netip.ParseAddr(name); err == nil {
		ips[0] = literal
	} else if name != "" {
		if ips, err = h.LookupIP(ctx, name); err != nil {
			return nil, err
		}
	}
	if len(ips) == 0 {
		return nil, &net.AddrError{Err: "the name has no address", Addr: name}
	}
	found := make([]netip.AddrPort, len(ips))
	for i, ip := range ips {
		found[i] = netip.AddrPortFrom(ip.Unmap(), uint16(port))
	}
	return found, nil
}

// sockaddr encodes an address, with its zone as the index of that interface.
func sockaddr(h host.Host, a netip.AddrPort) (b [28]byte, err error) {
	ip := a.Addr().Unmap()
	zone := ip.Zone()
	if _, err := strconv.Atoi(zone); err != nil && zone != "" {
		if zone = readLine(h, "class/net/"+zone+"/ifindex"); zone == "" {
			return b, fmt.Errorf("%w: there is no interface %q", syscall.ENODEV, ip.Zone())
		}
	}
	if zone == "" && ip.Is6() && ip.IsLinkLocalUnicast() {
		return b, invalid("a link-local address needs its interface, as in [%v%%eth0]", ip)
	}
	abi.PutSockaddr(b[:], netip.AddrPortFrom(ip.WithZone(zone), a.Port()))
	return b, nil
}

// readLine returns a sysfs file's text, or nothing.
func readLine(h host.Host, path string) string {
	text, _ := fs.ReadFile(h.Sysfs(), path)
	return strings.TrimSpace(string(text))
}

// path asks the kernel what the id is bound to. The device is left out if it has none.
func (i *id) path(config *Config) (Path, error) {
	request, r := abi.CMQuery{ID: i.number}, new(abi.CMQueryRouteResp)
	if err := ask(i, abi.CMCmdQueryRoute, &request, &request.Response, r); err != nil {
		return Path{}, fmt.Errorf("query the route: %w", err)
	}
	record := &r.IBRoute[0]
	p := Path{Port: ib.Port(r.PortNum), PKey: ib.PKey(record.PKey.Get()), SL: ib.SL(record.SL), MTU: ib.MTU(record.MTU)}
	p.Local, _ = abi.Sockaddr(r.SrcAddr[:])
	p.Remote, _ = abi.Sockaddr(r.DstAddr[:])
	if config.SL != nil {
		p.SL = *config.SL
	}
	if p.Port == 0 {
		return p, nil
	}
	var err error
	p.Device, err = deviceName(i.host, ib.GUID(abi.Decode[abi.BE64](abi.Bytes(&r.NodeGUID)).Get()), p.Port, record.SGID)
	return p, err
}

// deviceName finds a device by its node GUID. Virtual functions may share one, and then the GID decides.
func deviceName(h host.Host, guid ib.GUID, port ib.Port, gid ib.GID) (string, error) {
	devices, err := h.Devices()
	if err != nil {
		return "", err
	}
	if len(devices) > 1 {
		devices = slices.DeleteFunc(slices.Clone(devices), func(d host.Device) bool {
			return readLine(h, "class/infiniband/"+d.Name+"/node_guid") != guid.Grouped()
		})
	}
	for _, d := range devices {
		if len(devices) == 1 || hasGID(h, d.Name, port, gid) {
			return d.Name, nil
		}
	}
	return "", fmt.Errorf("%w: the kernel chose the device with node GUID %v and GID %v, which sysfs does not show", syscall.ENODEV, guid, gid)
}

func hasGID(h host.Host, device string, port ib.Port, gid ib.GID) bool {
	folder := fmt.Sprintf("class/infiniband/%s/ports/%d/gids", device, port)
	slots, _ := fs.ReadDir(h.Sysfs(), folder)
	return slices.ContainsFunc(slots, func(slot fs.DirEntry) bool {
		held, err := ib.ParseGID(readLine(h, folder+"/"+slot.Name()))
		return err == nil && held == gid
	})
}
