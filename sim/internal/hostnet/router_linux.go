package hostnet

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

const (
	// Linux reports a new carrier up to a second late if both ends of a veth have
	// one index, so the router's ends are numbered far above the hosts'.
	firstIndex = 1000

	firstIslandTable = 1000

	// The priorities of the router's rules.
	toLogin, fromHost = 1, 2
)

// Router joins the hosts. It lives in the network namespace of its process.
type Router struct {
	subnets []netip.Prefix
	hosts   map[int][]*link
	links   int
}

// link is the router's end of an interface.
type link struct {
	far    Interface
	device netlink.Link
	table  int // of the island that it is in, and zero while it is down
}

// NewRouter takes the addresses of all hosts. Until a host is attached the router
// answers for it, so a connection is refused as by a host where nobody listens.
func NewRouter(addresses []netip.Prefix) (*Router, error) {
	r := &Router{hosts: map[int][]*link{}}
	if err := startLoopback(); err != nil {
		return nil, err
	}
	// Only IPv6 has no other way to ask. Containers refuse, and then have IPv4 alone.
	_ = os.WriteFile("/proc/sys/net/ipv6/conf/all/forwarding", []byte("1"), 0)
	for _, a := range routable(addresses) {
		r.subnets = append(r.subnets, a.Masked())
		if err := netlink.RouteReplace(localRoute(a.Addr())); err != nil {
			return nil, fmt.Errorf("answer for %v: %w", a.Addr(), err)
		}
	}
	slices.SortFunc(r.subnets, netip.Prefix.Compare)
	r.subnets = slices.Compact(r.subnets)

	rule := netlink.NewRule()
	rule.Priority, rule.Dst, rule.Table = toLogin, ipNet(single(LoginAddress)), unix.RT_TABLE_MAIN
	return r, errors.Join(netlink.RuleAdd(rule), dropTheRest(unix.RT_TABLE_MAIN))
}

// AttachLogin sets up the login node's network namespace.
func (r *Router) AttachLogin(namespace int) error {
	l, err := r.attachManagement(namespace, LoginAddress)
	if err != nil {
		return err
	}
	return inside(namespace, func() error {
		index, err := configure(l.far)
		for _, to := range append(slices.Clone(r.subnets), netip.PrefixFrom(LoginAddress, 16).Masked()) {
			if err == nil && to.Addr().Is4() {
				err = netlink.RouteReplace(routeVia(index, to))
			}
		}
		return errors.Join(err, startLoopback())
	})
}

// Attach sets up a host's network namespace. Its links are down until [Router.Connect].
func (r *Router) Attach(host, namespace int, interfaces []Interface) error {
	for _, far := range interfaces {
		far.Addresses = routable(far.Addresses)
		l, err := r.addLink(namespace, far)
		if err != nil {
			return err
		}
		r.hosts[host] = append(r.hosts[host], l)
		for _, a := range far.Addresses {
			_ = netlink.RouteDel(localRoute(a.Addr())) // a topology may give two hosts one address
		}
	}
	management, err := r.attachManagement(namespace, ManagementAddress(host))
	if err != nil {
		return err
	}
	return inside(namespace, func() error {
		err := errors.Join(startLoopback(), configureManagement(management.far))
		for position, l := range r.hosts[host] {
			err = errors.Join(err, configurePort(l.far, position, r.subnets))
		}
		return err
	})
}

func (r *Router) attachManagement(namespace int, address netip.Addr) (*link, error) {
	const mtu = 1500
	mac := append(net.HardwareAddr{0x02, 0xdb}, address.AsSlice()...)
	l, err := r.addLink(namespace, Interface{Name: Management, MAC: mac, MTU: mtu, Addresses: []netip.Prefix{single(address)}})
	if err != nil {
		return nil, err
	}
	return l, l.raise()
}

func (r *Router) addLink(namespace int, far Interface) (*link, error) {
	const leastForIPv6 = 1280
	veth := netlink.NewVeth(netlink.NewLinkAttrs())
	veth.Name, veth.Index, veth.HardwareAddr = fmt.Sprint("link", r.links), firstIndex+r.links, routerMAC
	veth.MTU, veth.NumTxQueues, veth.NumRxQueues = max(far.MTU, leastForIPv6), 1, 1
	veth.PeerName, veth.PeerHardwareAddr, veth.PeerNamespace = far.Name, far.MAC, netlink.NsFd(namespace)
	r.links++
	if err := netlink.LinkAdd(veth); err != nil {
		return nil, fmt.Errorf("create the veth %s: %w", far.Name, err)
	}
	// On a link with no address the reverse path filter is always strict (Linux's __fib_validate_source).
	err := netlink.AddrAdd(veth, &netlink.Addr{IPNet: ipNet(single(gateway4.Next()))})
	return &link{far: far, device: veth}, errors.Join(err, setIPv4(veth.Index, forwarding))
}

// Connect makes a host's links follow the fabric. What cannot be delivered is
// dropped in silence.
func (r *Router) Connect(host int, state State) (err error) {
	for i, l := range r.hosts[host] {
		table := 0
		if state.Up[i] {
			table = firstIslandTable + state.Island
		}
		err = errors.Join(err, l.moveTo(table))
	}
	return err
}

func (l *link) moveTo(table int) (err error) {
	switch {
	case table == l.table:
		return nil
	case l.table == 0:
		err = l.raise()
	default:
		l.leaveIsland()
	}
	l.table = table
	if table == 0 {
		return netlink.LinkSetDown(l.device)
	}
	err = errors.Join(err, dropTheRest(table))
	for _, a := range l.far.Addresses {
		err = errors.Join(err, netlink.RouteReplace(l.route(a.Addr(), table)))
	}
	for _, rule := range l.rules() {
		err = errors.Join(err, netlink.RuleAdd(rule))
	}
	return err
}

// raise brings the link up, with the routes that the login node uses. Linux
// removes them and the neighbours when the link goes down.
func (l *link) raise() error {
	err := errors.Join(netlink.LinkSetUp(l.device), addGateways(l.device.Attrs().Index, l.far.MAC))
	for _, a := range l.far.Addresses {
		err = errors.Join(err, netlink.RouteReplace(l.route(a.Addr(), unix.RT_TABLE_MAIN)))
	}
	return err
}

func (l *link) leaveIsland() {
	for _, a := range l.far.Addresses {
		_ = netlink.RouteDel(l.route(a.Addr(), l.table)) // a namesake may have replaced it
	}
	for _, rule := range l.rules() {
		_ = netlink.RuleDel(rule) // moveTo has reported a rule that is missing
	}
}

func (l *link) route(to netip.Addr, table int) *netlink.Route {
	route := routeVia(l.device.Attrs().Index, single(to))
	route.Table = table
	return route
}

// rules confine what arrives by the link to its island.
func (l *link) rules() (rules []*netlink.Rule) {
	for _, gateway := range gateways() {
		rule := netlink.NewRule()
		rule.Priority, rule.Family, rule.IifName, rule.Table = fromHost, family(gateway), l.device.Attrs().Name, l.table
		rules = append(rules, rule)
	}
	return rules
}

// dropTheRest gives a table a default route that discards.
func dropTheRest(table int) (err error) {
	for _, gateway := range gateways() {
		everything := netip.PrefixFrom(gateway, 0).Masked()
		err = errors.Join(err, netlink.RouteReplace(&netlink.Route{Dst: ipNet(everything), Table: table, Type: unix.RTN_BLACKHOLE}))
	}
	return err
}
