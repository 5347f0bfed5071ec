package cli

import (
	"cmp"
	"fmt"
	"io/fs"
	"net/netip"
	"slices"
	"strings"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// Port is where one end of a two-sided tool meets the fabric.
type Port struct {
	Device string     // "" is the first with an active port
	Number ib.Port    // 0 is the device's first active port
	Addr   netip.Addr // known only on the simulator
}

// side is a simulated host that one end may run on.
type side struct {
	*sim.Host
	adapterNamed bool // the flag named the selected adapter, and not only its host
}

// place is a cabled port of a simulated host.
type place struct {
	adapter *sim.Host
	port    *topo.Port
}

// placeEnds returns the hosts and ports of a two-sided tool. client and server
// are what --host and --peer named, if anything, and wanted is from -d and -i.
//
// An end that was not named runs on the first host (the client) or the last (the
// server), so that traffic crosses the whole fabric. If that host cannot reach
// the other end, the next that can is taken. If none can, the ends get the flags
// as they are, and the tool fails as it would on real hosts.
func placeEnds(fabric *sim.Fabric, client, server side, wanted Port) (here, there place) {
	hosts := fabric.Hosts()
	first, last := hosts[0], hosts[len(hosts)-1]
	if client.Host == nil && server.Host == nil {
		client.Host = first
	}
	clients, servers := []side{client}, []side{server}
	if server.Host == nil {
		servers = others(client, append([]*sim.Host{last}, hosts...))
	} else if client.Host == nil {
		clients = others(server, append([]*sim.Host{first, last}, hosts...))
	}
	subnets := fabric.Topology().Subnets()
	for _, c := range clients {
		for _, s := range servers {
			if here, there, ok := bestPorts(c, s, wanted, subnets); ok {
				return here, there
			}
		}
	}
	return place{adapter: clients[0].Host}, place{adapter: servers[0].Host}
}

// others returns the hosts but taken, or taken if it is the only one.
func others(taken side, hosts []*sim.Host) (sides []side) {
	for _, h := range hosts {
		if h.Name() != taken.Name() {
			sides = append(sides, side{Host: h})
		}
	}
	if sides == nil {
		return []side{{Host: taken.Host}}
	}
	return sides
}

// bestPorts returns two ports that share a subnet. The client's is one that the
// flags allow. The server's follows the flags only as far as it can.
func bestPorts(client, server side, wanted Port, subnets map[*topo.Port]int) (here, there place, ok bool) {
	client.adapterNamed = client.adapterNamed && wanted.Device == ""
	var best []int
	for _, c := range client.places() {
		if cmp.Or(wanted.Device, c.device()) != c.device() || cmp.Or(wanted.Number, c.port.Number) != c.port.Number {
			continue
		}
		for _, s := range server.places() {
			if subnets[c.port] != subnets[s.port] {
				continue
			}
			merits := []int{ // the weightiest first
				count(s.device() == wanted.Device, s.port.Number == wanted.Number),
				count(c.active(), s.active()),
				count(c.port != s.port),         // on one host, traffic still crosses a cable
				count(c.device() == s.device()), // one rail is the shortest way
			}
			if slices.Compare(merits, best) > 0 {
				here, there, best = c, s, merits
			}
		}
	}
	return here, there, best != nil
}

func count(conditions ...bool) (n int) {
	for _, holds := range conditions {
		if holds {
			n++
		}
	}
	return n
}

func (s side) places() (all []place) {
	for _, adapter := range s.Adapters() {
		if s.adapterNamed && adapter != s.Host {
			continue
		}
		for port := range adapter.Node().Linked() {
			all = append(all, place{adapter, port})
		}
	}
	return all
}

func (p place) device() string { return p.adapter.Device() }

// active asks sysfs, since opening the device would show in a trace and use up its numbers.
func (p place) active() bool {
	state, _ := fs.ReadFile(p.adapter.Sysfs(), fmt.Sprintf("class/infiniband/%s/ports/%d/state", p.device(), p.port.Number))
	return strings.Contains(string(state), "ACTIVE")
}

// chosen reports whether the host had other cabled ports to offer.
func (p place) chosen() bool { return p.port != nil && len(side{Host: p.adapter}.places()) > 1 }

func (p place) String() string {
	return fmt.Sprintf("%s %s port %d", p.adapter.Name(), p.device(), p.port.Number)
}

// orFlags returns the place as a tool sees it, or wanted if no port was found.
func (p place) orFlags(wanted Port) Port {
	if p.port == nil {
		return wanted
	}
	return Port{Device: p.device(), Number: p.port.Number, Addr: p.adapter.PortAddr(p.port.Number)}
}
