package topo

import (
	"fmt"

	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// The link of a generated fabric, and of a file that does not give one.
const (
	defaultWidth = ib.Width4x
	defaultSpeed = ib.EDR
)

// Generated nodes are ConnectX-5 adapters and Switch-IB 2 switches, with
// locally administered GUIDs.
const (
	deviceConnectX5  = 0x1017
	deviceSwitchIB2  = 0xcf08
	firstAdapterGUID = 0x0200000100000000
	firstSwitchGUID  = 0x0200000200000000

	minSwitchPorts = 8
	maxFatTree     = 56 // the next needs more than 49,151 LIDs
)

// Pair returns host0 and host1, joined by one switch.
func Pair() *Graph { return star(2) }

// Star returns host0 to host<n-1>, on ports 1 to n of one switch.
func Star(n int) (*Graph, error) {
	if n < 1 || n > maxPorts {
		return nil, fmt.Errorf("one switch takes 1 to %d hosts, not %d", maxPorts, n)
	}
	return star(n), nil
}

func star(n int) *Graph {
	var b generator
	hub := b.addSwitch("switch0", max(n, minSwitchPorts))
	for i := range n {
		cable(hub, i+1, b.addHost(fmt.Sprint("host", i)), 1)
	}
	return b.graph()
}

// FatTree returns a three-level fat tree of k-port switches: k pods, each of
// k/2 edge and k/2 aggregation switches, (k/2)² core switches and k³/4 hosts.
// They are called host-POD-EDGE-N, edge-POD-N, agg-POD-N and core-N.
func FatTree(k int) (*Graph, error) { return fatTree(k, 1) }

// fatTree is oversubscribed by having fewer aggregation and core switches.
func fatTree(k int, ratio oversubscription) (*Graph, error) {
	switch {
	case k > maxFatTree:
		return nil, fmt.Errorf("fattree:%d has more nodes than a subnet's %d LIDs; the largest is fattree:%d", k, maxNodes, maxFatTree)
	case k < 2 || k%2 != 0:
		return nil, fmt.Errorf("a fat tree needs an even number of ports from 2 to %d, not %d", maxFatTree, k)
	}
	half := k / 2
	up, err := ratio.uplinks(half)
	if err != nil {
		return nil, err
	}
	var b generator
	core := make([]*Node, up*half)
	for i := range core {
		core[i] = b.addSwitch(fmt.Sprint("core-", i), k)
	}
	for pod := range k {
		aggs := make([]*Node, up)
		for a := range aggs {
			aggs[a] = b.addSwitch(fmt.Sprintf("agg-%d-%d", pod, a), k)
			for c := range half {
				cable(aggs[a], half+c+1, core[a*half+c], pod+1)
			}
		}
		for e := range half {
			edge := b.addSwitch(fmt.Sprintf("edge-%d-%d", pod, e), k)
			for i, agg := range aggs {
				cable(edge, half+i+1, agg, e+1)
			}
			for i := range half {
				cable(edge, i+1, b.addHost(fmt.Sprintf("host-%d-%d-%d", pod, e, i)), 1)
			}
		}
	}
	return b.graph(), nil
}

// generator keeps hosts apart from switches so that they come first: ibsim
// attaches its clients to a file's first node.
type generator struct{ hosts, switches Graph }

func (b *generator) addHost(name string) *Node {
	n := b.hosts.AddNode(ib.CA, firstAdapterGUID+2*ib.GUID(len(b.hosts.Nodes)), name, 1)
	n.VendorID, n.DeviceID = mad.VendorMellanox, deviceConnectX5
	return n
}

func (b *generator) addSwitch(name string, ports int) *Node {
	n := b.switches.AddNode(ib.Switch, firstSwitchGUID+ib.GUID(len(b.switches.Nodes)), name, ports)
	n.VendorID, n.DeviceID = mad.VendorMellanox, deviceSwitchIB2
	return n
}

func (b *generator) graph() *Graph {
	return &Graph{Nodes: append(b.hosts.Nodes, b.switches.Nodes...)}
}

func cable(a *Node, aPort int, b *Node, bPort int) {
	join(&a.Ports[aPort], &b.Ports[bPort], defaultWidth, defaultSpeed)
}
