// Package subnet puts the simulated network together: nodes and links from a
// graph, management on every port, and for each subnet a manager with its SA.
package subnet

import (
	"cmp"
	"fmt"

	"github.com/doorbell-rdma/doorbell/sim/internal/ethernet"
	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/sim/internal/mads"
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// Build adds a graph to an empty fabric, so that f.Nodes[i] is g.Nodes[i].
// InfiniBand links come up in INIT.
func Build(f *fabric.Fabric, g *topo.Graph) error {
	subnets := g.Subnets()
	if err := checkSize(g, subnets); err != nil {
		return err
	}
	nodes := make(map[*topo.Node]*fabric.Node, len(g.Nodes))
	for _, described := range g.Nodes {
		kind, layer := described.Type, described.Ports[described.NumPorts()].Layer
		if kind == ib.Router && layer == ib.Ethernet {
			kind = ib.Switch // it queues and forwards as one does
		}
		n := f.AddNode(fabric.NodeConfig{
			Type: kind, GUID: described.GUID, SystemGUID: described.SystemGUID,
			Description: described.Description, VendorID: described.VendorID, DeviceID: described.DeviceID,
			Ports: described.NumPorts(), LinkLayer: layer,
			EnhancedPort0: described.EnhancedPort0,
		})
		nodes[described] = n
		for p := range n.AllPorts {
			if p.IsEndPort() {
				port := &described.Ports[p.Number]
				p.GUIDs[0], p.Subnet = cmp.Or(port.GUID, p.GUID()), int32(subnets[port])
				mads.Of(p)
			}
		}
	}
	for link := range g.Links() {
		a, b := nodes[link.A.Node].Port(link.A.Number), nodes[link.B.Node].Port(link.B.Number)
		if a.Node.LinkLayer != b.Node.LinkLayer {
			return fmt.Errorf("%v is %v, but %v is %v", a, a.Node.LinkLayer, b, b.Node.LinkLayer)
		}
		running := fabric.LinkConfig{Width: link.A.Width, Speed: link.A.Speed}
		best := fabric.LinkConfig{Width: cmp.Or(link.A.BestWidth, running.Width), Speed: cmp.Or(link.A.BestSpeed, running.Speed)}
		cable, err := f.Connect(a, b, best)
		if err != nil {
			return err
		}
		if link.A.BestWidth != 0 || link.A.BestSpeed != 0 {
			cable.Limit(running.Width, running.Speed)
		}
	}
	return ethernet.Build(f, g)
}

// What the simulator takes, so that the largest fabric stays under 1 GiB. Each
// switch has a forwarding table as long as the highest LID.
const (
	maxSwitches     = 4096
	maxSwitchPorts  = 1 << 18
	maxAdapterPorts = 1 << 16
	maxSubnets      = 1 << 13
)

func checkSize(g *topo.Graph, subnets map[*topo.Port]int) error {
	var switches, switchPorts, adapterPorts, lastSubnet int
	for _, n := range g.Nodes {
		if n.Type == ib.Switch {
			switches, switchPorts = switches+1, switchPorts+n.NumPorts()
		} else {
			adapterPorts += n.NumPorts()
		}
	}
	for _, number := range subnets {
		lastSubnet = max(lastSubnet, number)
	}
	for _, limit := range []struct {
		what      string
		has, most int
	}{
		{"switches", switches, maxSwitches},
		{"switch ports", switchPorts, maxSwitchPorts},
		{"adapter ports", adapterPorts, maxAdapterPorts},
		{"subnets", lastSubnet, maxSubnets},
	} {
		if limit.has > limit.most {
			return fmt.Errorf("the topology has %d %s, and the simulator's limit is %d", limit.has, limit.what, limit.most)
		}
	}
	return nil
}
