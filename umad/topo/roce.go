package topo

import (
	"fmt"
	"net/netip"

	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

const (
	firstRouterGUID = 0x0200000300000000
	routerHost      = 254 // the last byte of a router's addresses

	// clusterMTU carries the largest RDMA packet, as the networks of real clusters do.
	clusterMTU = 4200
)

// RoCE returns a [Star] of Ethernet ports. Host i has the address 10.0.0.<i+1>/24.
func RoCE(n int) (*Graph, error) {
	g, err := Star(n)
	if err != nil {
		return nil, err
	}
	for i := range n {
		g.Nodes[i].Ports[1].Address = addressIn(0, i+1)
	}
	return overEthernet(g), nil
}

// RoutedRoCE returns Ethernet subnets with that many hosts each, joined by
// router0. Subnet s is 10.0.<s>.0/24, on switch<s>. Hosts are numbered across
// all subnets, and host i has the address 10.0.<s>.<i+1>.
func RoutedRoCE(sizes ...int) (*Graph, error) {
	if len(sizes) < 2 {
		return nil, fmt.Errorf("a router joins at least 2 subnets, not %d", len(sizes))
	}
	var b generator
	var hubs []*Node
	for s, size := range sizes {
		hosts := len(b.hosts.Nodes)
		if size < 1 || size >= routerHost-hosts {
			return nil, fmt.Errorf("routed subnets take at least 1 host each and %d in all; subnet %d has %d", routerHost-1, s, size)
		}
		hub := b.addSwitch(fmt.Sprint("switch", s), max(size+1, minSwitchPorts))
		for i := range size {
			host := b.addHost(fmt.Sprint("host", hosts+i))
			host.Ports[1].Address = addressIn(s, hosts+i+1)
			cable(hub, i+1, host, 1)
		}
		hubs = append(hubs, hub)
	}
	g := b.graph()
	router := g.AddNode(ib.Router, firstRouterGUID, "router0", len(sizes))
	for s, hub := range hubs {
		router.Ports[s+1].Address = addressIn(s, routerHost)
		cable(hub, hub.NumPorts(), router, s+1)
	}
	return overEthernet(g), nil
}

// asCluster turns a generated fabric into one Ethernet subnet, 10.0.0.0/16, with
// jumbo frames. Adapters have the addresses that the simulator gives them on InfiniBand.
func asCluster(g *Graph) {
	address := netip.AddrFrom4([4]byte{10, 0, 0, 0})
	for adapter := range overEthernet(g).OfType(ib.CA) {
		address = address.Next()
		adapter.Ports[1].Address, adapter.Ports[1].MTU = netip.PrefixFrom(address, 16), clusterMTU
	}
}

func addressIn(subnet, host int) netip.Prefix {
	return netip.PrefixFrom(netip.AddrFrom4([4]byte{10, 0, byte(subnet), byte(host)}), 24)
}

func overEthernet(g *Graph) *Graph {
	for _, node := range g.Nodes {
		for p := range node.Ports {
			node.Ports[p].Layer = ib.Ethernet
		}
	}
	return g
}
