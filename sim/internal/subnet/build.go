// Package subnet puts the simulated network together: nodes and links from a
// graph, management on every port, and a subnet manager with its SA.
package subnet

import (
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
			if guid := described.Ports[p.Number].GUID; p.IsEndPort() && guid != 0 {
				p.GUIDs[0] = guid
			}
			if p.IsEndPort() {
				mads.Of(p)
			}
		}
	}
	for link := range g.Links() {
		a, b := nodes[link.A.Node].Port(link.A.Number), nodes[link.B.Node].Port(link.B.Number)
		if a.Node.LinkLayer != b.Node.LinkLayer {
			return fmt.Errorf("%v is %v, but %v is %v", a, a.Node.LinkLayer, b, b.Node.LinkLayer)
		}
		if _, err := f.Connect(a, b, fabric.LinkConfig{Width: link.A.Width, Speed: link.A.Speed}); err != nil {
			return err
		}
	}
	return ethernet.Build(f, g)
}

// LIDs returns the LIDs that a graph records, by port GUID.
func LIDs(g *topo.Graph) map[ib.GUID]ib.LID {
	lids := map[ib.GUID]ib.LID{}
	for _, n := range g.Nodes {
		for i := range n.Ports {
			if p := &n.Ports[i]; p.LID != 0 && p == p.Addressed() {
				lids[p.GUID] = p.LID
			}
		}
	}
	return lids
}
