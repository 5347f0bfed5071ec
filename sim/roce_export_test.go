package sim

import (
	"slices"

	"github.com/doorbell-rdma/doorbell/umad/topo"
)

// PlugCable pulls a port's cable out or puts it back.
func (f *Fabric) PlugCable(port *topo.Port, plugged bool) {
	f.clock.Lock()
	defer f.clock.Unlock()
	f.network.Nodes[slices.Index(f.config.Topology.Nodes, port.Node)].Port(port.Number).Link.SetPlugged(plugged)
}
