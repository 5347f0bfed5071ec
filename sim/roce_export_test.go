package sim

import (
	"fmt"
	"slices"

	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/sim/internal/incident"
	"github.com/doorbell-rdma/doorbell/umad/topo"
)

// RecordDrops returns a function that gives the text of every drop so far, and
// of every failure within an adapter.
func (f *Fabric) RecordDrops() func() []string {
	f.clock.Lock()
	defer f.clock.Unlock()
	var drops []string
	f.network.OnDrop = func(d fabric.Drop) { drops = append(drops, d.String()) }
	for _, h := range f.hosts {
		h.adapter.OnIncident = func(i incident.Incident) {
			drops = append(drops, fmt.Sprintf("%s: %v: %d against %d", h.name, i.Cause, i.Got, i.Want))
		}
	}
	return func() []string {
		f.clock.Lock()
		defer f.clock.Unlock()
		return slices.Clone(drops)
	}
}

// PlugCable pulls a port's cable out or puts it back.
func (f *Fabric) PlugCable(port *topo.Port, plugged bool) {
	f.clock.Lock()
	defer f.clock.Unlock()
	f.network.Nodes[slices.Index(f.config.Topology.Nodes, port.Node)].Port(port.Number).Link.SetPlugged(plugged)
}
