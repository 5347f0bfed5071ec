package sim

import (
	"cmp"
	"errors"
	"slices"

	"github.com/doorbell-rdma/doorbell/sim/internal/hca"
	"github.com/doorbell-rdma/doorbell/sim/internal/kernel"
	"github.com/doorbell-rdma/doorbell/sim/internal/machine"
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// computer is what the adapters of one host share.
type computer struct {
	name     string
	first    *Host   // as the topology orders them; its address is the computer's on the TCP network
	adapters []*Host // in the order of their devices
	kernel   *kernel.Kernel
	process  process
}

// addHosts gives each adapter of the topology a card, and each host a kernel.
func (f *Fabric) addHosts(profile hca.Profile) error {
	described := f.config.Topology.Hosts()
	if len(described) == 0 {
		return errors.New("the topology has no adapter, so there is no host to run on")
	}
	for _, host := range described {
		c := &computer{name: host.Name}
		for _, a := range host.Adapters {
			h := &Host{computer: c, fabric: f, node: a.Node, device: a.Device}
			c.adapters, f.hostOf[a.Node] = append(c.adapters, h), h
		}
		c.first = c.adapters[0]
		slices.SortFunc(c.adapters, func(a, b *Host) int { // mlx5_9 is before mlx5_10
			return cmp.Or(cmp.Compare(len(a.device), len(b.device)), cmp.Compare(a.device, b.device))
		})
		f.computers = append(f.computers, c)
	}
	f.numberAdapters()
	if err := f.makeAdapters(profile); err != nil {
		return err
	}
	f.assignNames()
	f.assignAddresses()
	for _, c := range f.computers {
		f.boot(c)
	}
	return nil
}

// numberAdapters numbers the cards in the topology's order.
func (f *Fabric) numberAdapters() {
	var aggregationNodes []int
	for _, node := range f.config.Topology.Nodes {
		h := f.hostOf[node]
		switch {
		case h != nil:
			h.number = len(f.numbered)
			h.seeds.Seed(f.config.Seed, uint64(h.number)+1)
			f.hosts, f.numbered = append(f.hosts, h), append(f.numbered, h)
		case node.Type == ib.CA && node.NumPorts() > 0:
			aggregationNodes, f.numbered = append(aggregationNodes, len(f.numbered)), append(f.numbered, nil)
		}
	}
	for i, number := range aggregationNodes {
		f.numbered[number] = f.hosts[len(f.hosts)-1-i%len(f.hosts)]
	}
}

// makeAdapters makes the cards, each of its computer's kind.
func (f *Fabric) makeAdapters(profile hca.Profile) error {
	kinds, err := f.kinds()
	if err != nil {
		return err
	}
	for i, node := range f.config.Topology.Nodes {
		if h := f.hostOf[node]; h != nil {
			profile.Kind = hca.Kind(kinds[h.computer])
			if h.adapter, err = f.newAdapter(h, f.network.Nodes[i], profile); err != nil {
				return err
			}
		}
	}
	return nil
}

// boot starts a computer's kernel, and this program's process on it.
func (f *Fabric) boot(c *computer) {
	m := machine.New(f.clock, &f.cm)
	for i, h := range c.adapters {
		m.Add(h.adapter.Driver, c.name, h.device)
		h.slot = m.Slot(i)
		for j, n := range m.Kernel.Devices[i].NetDevices {
			if nic := h.adapter.Ports[j].Ethernet; nic != nil {
				nic.Name, nic.Index = n.Name, n.Index
			}
		}
	}
	c.kernel = m.Kernel
	c.process.init(f.clock, f.config.Limits.memlock())
}

// Adapters returns this host once for each of its adapters, in the order of
// their device names. Each result has that adapter selected.
func (h *Host) Adapters() []*Host { return slices.Clone(h.adapters) }

// Device returns the name of the selected adapter, such as mlx5_0.
func (h *Host) Device() string { return h.device }

// Node returns the selected adapter in [Fabric.Topology].
func (h *Host) Node() *topo.Node { return h.node }

// String returns the host's name and, if it has several adapters, the selected device.
func (h *Host) String() string {
	if len(h.adapters) == 1 {
		return h.name
	}
	return h.name + " " + h.device
}
