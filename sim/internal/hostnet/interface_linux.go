package hostnet

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// Both ends of every link call the other by these addresses, which nobody holds.
var (
	gateway4  = netip.AddrFrom4([4]byte{169, 254, 0, 1})
	gateway6  = netip.AddrFrom16([16]byte{0xfe, 0x80, 15: 1})
	routerMAC = net.HardwareAddr{0x02, 0xdb, 0, 0, 0, 0}
)

// gateways has one address for each family that a new interface supports.
var gateways = sync.OnceValue(func() []netip.Addr {
	if disabled, _ := os.ReadFile("/proc/sys/net/ipv6/conf/default/disable_ipv6"); strings.HasPrefix(string(disabled), "0") {
		return []netip.Addr{gateway4, gateway6}
	}
	return []netip.Addr{gateway4}
})

// routable leaves out link-local addresses, which Linux makes by itself, and IPv6 on a machine without it.
func routable(addresses []netip.Prefix) []netip.Prefix {
	return slices.DeleteFunc(slices.Clone(addresses), func(a netip.Prefix) bool {
		return a.Addr().Is6() && (a.Addr().IsLinkLocalUnicast() || len(gateways()) == 1)
	})
}

// inside calls f on a thread that has entered a network namespace.
func inside(namespace int, f func() error) error {
	result := make(chan error)
	go func() {
		runtime.LockOSThread() // for good, so that the thread ends with the goroutine
		if err := unix.Setns(namespace, unix.CLONE_NEWNET); err != nil {
			result <- fmt.Errorf("enter a network namespace: %w", err)
			return
		}
		result <- f()
	}()
	return <-result
}

const loopbackIndex = 1

func startLoopback() error {
	return netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: loopbackIndex}})
}

// configure brings a host's end of a link up, and returns its index.
func configure(i Interface) (int, error) {
	device, err := netlink.LinkByName(i.Name)
	if err != nil {
		return 0, err
	}
	index := device.Attrs().Index
	err = errors.Join(setIPv4(index, ignoreRoutesWithLinkDown), netlink.LinkSetUp(device), addGateways(index, routerMAC))
	for _, a := range i.Addresses {
		err = errors.Join(err, netlink.AddrAdd(device, &netlink.Addr{IPNet: ipNet(a), Flags: unix.IFA_F_NODAD | unix.IFA_F_NOPREFIXROUTE}))
	}
	return index, err
}

// configurePort routes every subnet by the interface, at a cost that prefers an
// interface on the subnet, and then the first. There is no default route, so a
// socket to any other address fails at once.
func configurePort(i Interface, position int, subnets []netip.Prefix) error {
	const onSubnet, elsewhere = 100, 1000
	index, err := configure(i)
	for _, subnet := range subnets {
		if err != nil || !slices.ContainsFunc(i.Addresses, func(a netip.Prefix) bool { return a.Addr().Is4() == subnet.Addr().Is4() }) {
			continue
		}
		route := routeVia(index, subnet)
		route.Priority = elsewhere + position
		if slices.ContainsFunc(i.Addresses, func(a netip.Prefix) bool { return a.Masked() == subnet }) {
			route.Priority = onSubnet + position
		}
		err = netlink.RouteAdd(route)
	}
	return err
}

// configureManagement makes the address the host's by a route alone. If an
// interface listed it, libraries would offer it to hosts that cannot reach it.
func configureManagement(i Interface) error {
	address := i.Addresses[0].Addr()
	i.Addresses = nil
	index, err := configure(i)
	route := routeVia(index, single(LoginAddress))
	route.Src = address.AsSlice()
	return errors.Join(err, netlink.RouteAdd(localRoute(address)), netlink.RouteAdd(route))
}

func addGateways(index int, mac net.HardwareAddr) (err error) {
	for _, gateway := range gateways() {
		err = errors.Join(err, netlink.NeighSet(&netlink.Neigh{LinkIndex: index, State: netlink.NUD_PERMANENT, IP: gateway.AsSlice(), HardwareAddr: mac}))
	}
	return err
}

func routeVia(index int, to netip.Prefix) *netlink.Route {
	if to.Addr().Is4() {
		return &netlink.Route{LinkIndex: index, Dst: ipNet(to), Gw: gateway4.AsSlice(), Flags: int(netlink.FLAG_ONLINK)}
	}
	return &netlink.Route{LinkIndex: index, Dst: ipNet(to), Gw: gateway6.AsSlice()}
}

func localRoute(a netip.Addr) *netlink.Route {
	return &netlink.Route{LinkIndex: loopbackIndex, Dst: ipNet(single(a)), Table: unix.RT_TABLE_LOCAL, Type: unix.RTN_LOCAL, Scope: netlink.SCOPE_HOST}
}

// The IPV4_DEVCONF numbers of linux/ip.h.
const (
	forwarding               = 1
	reversePathFilter        = 8
	ignoreRoutesWithLinkDown = 29
)

// setIPv4 turns a setting of an interface on, by netlink since containers make
// /proc/sys read-only. It also loosens the reverse path filter, which a namespace
// inherits from the machine: an answer may come by another port.
func setIPv4(index, setting int) error {
	const loose = 2
	request := nl.NewNetlinkRequest(unix.RTM_SETLINK, unix.NLM_F_ACK)
	header := nl.NewIfInfomsg(unix.AF_UNSPEC)
	header.Index = int32(index)
	families := nl.NewRtAttr(unix.IFLA_AF_SPEC, nil)
	settings := families.AddRtAttr(unix.AF_INET, nil).AddRtAttr(unix.IFLA_INET_CONF, nil)
	settings.AddRtAttr(setting, nl.Uint32Attr(1))
	settings.AddRtAttr(reversePathFilter, nl.Uint32Attr(loose))
	request.AddData(header)
	request.AddData(families)
	_, err := request.Execute(unix.NETLINK_ROUTE, 0)
	return err
}

func single(a netip.Addr) netip.Prefix { return netip.PrefixFrom(a, a.BitLen()) }

func ipNet(p netip.Prefix) *net.IPNet {
	return &net.IPNet{IP: p.Addr().AsSlice(), Mask: net.CIDRMask(p.Bits(), p.Addr().BitLen())}
}

func family(a netip.Addr) int { return nl.GetIPFamily(a.AsSlice()) }
