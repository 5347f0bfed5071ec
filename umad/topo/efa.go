package topo

import (
	"errors"
	"fmt"

	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// An EFA's PCI identity. Each generation has the next device number.
const (
	vendorAmazon  = 0x1d0f
	firstEFA      = 0xefa0
	efaGeneration = 2 // unless a spec says otherwise
	lastEFA       = 4
)

// EFA returns host0, host1 and so on, each with that many of AWS's Elastic Fabric
// Adapters from efa_0. Every adapter reaches every other: through one switch while
// it has the ports, and beyond that through the network of [Rail].
func EFA(hosts, adapters int) (*Graph, error) { return cloud(hosts, adapters, 1) }

func cloud(hosts, adapters int, ratio oversubscription) (*Graph, error) {
	if adapters < 1 || adapters > maxRails {
		return nil, fmt.Errorf("a host has 1 to %d EFAs, not %d", maxRails, adapters)
	}
	var g *Graph
	var err error
	if hosts >= 1 && hosts <= maxPorts/adapters {
		g = star(hosts * adapters)
	} else if g, err = railed(hosts, adapters, ratio); err != nil {
		return nil, err
	}
	asCluster(g)
	for i, n := range g.Nodes[:hosts*adapters] {
		n.Description = fmt.Sprintf("host%d efa_%d", i%hosts, i/hosts)
		n.VendorID, n.DeviceID, n.Ports[1].MTU = vendorAmazon, firstEFA+efaGeneration-1, 0
	}
	return g, nil
}

// IsEFA reports whether the node is an Elastic Fabric Adapter.
func (n *Node) IsEFA() bool {
	return n.Type == ib.CA && n.VendorID == vendorAmazon && n.DeviceID&^0xf == firstEFA
}

func setGeneration(g *Graph, generation int) error {
	for n := range g.OfType(ib.CA) {
		if !n.IsEFA() {
			return errors.New("generation is for EFA, as in efa:2,generation=1")
		}
		n.DeviceID = firstEFA + uint16(generation) - 1
	}
	return nil
}
