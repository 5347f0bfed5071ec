package sim

import (
	"errors"
	"fmt"
	"slices"

	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/umad/inspect"
	"github.com/doorbell-rdma/doorbell/umad/topo"
)

// Topology returns the graph that the fabric was built from. Its ports name the
// fabric's. It must not be changed.
func (f *Fabric) Topology() *topo.Graph { return f.config.Topology }

// graphPort returns the topology's name for a simulated port.
func (f *Fabric) graphPort(p *fabric.Port) *topo.Port {
	return f.config.Topology.Nodes[p.Node.Index].Port(p.Number)
}

// simulatedNode returns the node that one of the topology's names.
func (f *Fabric) simulatedNode(node *topo.Node) (*fabric.Node, error) {
	if node == nil {
		return nil, errors.New("the node is nil")
	}
	i := slices.Index(f.config.Topology.Nodes, node)
	if i < 0 {
		return nil, fmt.Errorf("%v is not in this fabric's topology", node)
	}
	return f.network.Nodes[i], nil
}

// cabledPort is simulatedNode for a port, which must have a link.
func (f *Fabric) cabledPort(port *topo.Port) (*fabric.Port, error) {
	if port == nil {
		return nil, errors.New("the port is nil, as Node.Port gives for a number that the node lacks; ports count from 1")
	}
	node, err := f.simulatedNode(port.Node)
	if err != nil {
		return nil, err
	}
	p := node.Port(port.Number)
	if p == nil || p.Link == nil {
		return nil, fmt.Errorf("%v has no link", port)
	}
	return p, nil
}

// LinkRates returns the rate at which each port of [Fabric.Topology] runs now,
// whatever faults limit it. A port whose link is down is left out.
func (f *Fabric) LinkRates() map[*topo.Port]inspect.Rate {
	f.clock.Lock()
	defer f.clock.Unlock()
	rates := map[*topo.Port]inspect.Rate{}
	for i, node := range f.config.Topology.Nodes {
		for port := range node.Linked() {
			if p := f.network.Nodes[i].Port(port.Number); p.Link != nil && p.Link.Up() {
				rates[port] = inspect.Rate{Width: p.Width, Speed: p.Speed}
			}
		}
	}
	return rates
}
