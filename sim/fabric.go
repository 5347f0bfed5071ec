package sim

import (
	"fmt"
	"net/netip"
	"strconv"
	"strings"

	"github.com/doorbell-rdma/doorbell/sim/internal/clock"
	"github.com/doorbell-rdma/doorbell/sim/internal/diagnosis"
	"github.com/doorbell-rdma/doorbell/sim/internal/ethernet"
	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/sim/internal/fault"
	"github.com/doorbell-rdma/doorbell/sim/internal/hca"
	"github.com/doorbell-rdma/doorbell/sim/internal/misuse"
	"github.com/doorbell-rdma/doorbell/sim/internal/rdmacm"
	"github.com/doorbell-rdma/doorbell/sim/internal/sidenet"
	"github.com/doorbell-rdma/doorbell/sim/internal/subnet"
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// Fabric is a simulated network and its hosts. Its methods, and theirs, are safe
// for concurrent use. Fabrics share nothing, so parallel tests can each have one.
type Fabric struct {
	config   Config
	clock    *clock.Clock // its lock guards everything in the fabric
	network  *fabric.Fabric
	ethernet *ethernet.Network // nil if there is none
	managers *subnet.Managers

	computers []*computer
	hosts     []*Host // one for each adapter, in the topology's order
	numbered  []*Host // the same, and a stand-in for each aggregation node
	hostOf    map[*topo.Node]*Host
	byName    map[string]*Host // in lower case
	byAddress map[netip.Addr]*Host

	side   *sidenet.Network
	cm     rdmacm.Network
	faults fault.Injector

	checker  misuse.Checker
	recorder *diagnosis.Recorder
}

// New builds a fabric. When it returns, every port that has a link is active,
// unless the subnet managers are off.
func New(config Config) (*Fabric, error) {
	profile, err := config.profile()
	if err != nil {
		return nil, err
	}
	if config.Jitter < 0 || config.Jitter > mostJitter {
		return nil, fmt.Errorf("sim: Jitter is %v; it must be from 0s to %v", config.Jitter, mostJitter)
	}
	if config.Topology == nil {
		config.Topology = topo.Pair()
	}
	c := clock.New(config.Seed)
	f := &Fabric{
		config: config, clock: c, network: fabric.New(c), side: sidenet.New(c),
		hostOf: map[*topo.Node]*Host{}, byName: map[string]*Host{}, byAddress: map[netip.Addr]*Host{},
	}
	c.Lock()
	defer c.Unlock()
	if err := f.build(profile); err != nil {
		c.Close()
		return nil, fmt.Errorf("sim: %w", err)
	}
	c.SetJitter(config.Jitter)
	f.faults = fault.Injector{Network: f.network, Managers: f.managers, Seed: config.Seed}
	f.observe()
	return f, nil
}

func (f *Fabric) build(profile hca.Profile) error {
	if err := subnet.Build(f.network, f.config.Topology); err != nil {
		return err
	}
	if err := f.configureEthernet(); err != nil {
		return err
	}
	if err := f.addHosts(profile); err != nil {
		return err
	}
	f.managers = subnet.NewManagers(f.network, f.config.Topology)
	return f.manage(f.config.SubnetManager)
}

// Host returns the host of the topology's i-th adapter, with that adapter
// selected. An aggregation node has no host, so its number stands for an adapter
// from the end of the topology. Host panics if i is out of range, as a slice would.
func (f *Fabric) Host(i int) *Host {
	if i < 0 || i >= len(f.numbered) {
		panic(fmt.Sprintf("sim: no host %d in a fabric of %d adapters", i, len(f.numbered)))
	}
	return f.numbered[i]
}

// Hosts returns every host once, in the topology's order. Each has selected the
// adapter that the topology lists first.
func (f *Fabric) Hosts() []*Host {
	hosts := make([]*Host, len(f.computers))
	for i, c := range f.computers {
		hosts[i] = c.first
	}
	return hosts
}

// FindHost returns the host with that name. It also takes an adapter's number,
// IP address, description or GUID, or a host's name and a device as in
// "gpu3 mlx5_1", and then selects that adapter.
func (f *Fabric) FindHost(name string) (*Host, error) {
	name = strings.TrimSpace(name)
	if i, err := strconv.Atoi(name); err == nil && strconv.Itoa(i) == name && i >= 0 && i < len(f.numbered) {
		return f.numbered[i], nil
	}
	if h := f.named(name); h != nil {
		return h, nil
	}
	node, err := f.config.Topology.Find(name)
	switch {
	case err != nil:
		return nil, fmt.Errorf("sim: %w", err)
	case f.hostOf[node] != nil:
		return f.hostOf[node], nil
	case node.Type == ib.CA:
		return nil, fmt.Errorf("sim: %v is part of a switch, not a host", node)
	}
	return nil, fmt.Errorf("sim: %v is a %s, not a host", node, strings.ToLower(node.Type.String()))
}

// Close stops the fabric. Whatever waits on it returns an error that matches
// [io/fs.ErrClosed]; what was opened on its hosts can still be closed, and
// if it is not, the garbage collector frees it with the fabric.
func (f *Fabric) Close() error {
	f.clock.Lock()
	defer f.clock.Unlock()
	f.clock.Close()
	return nil
}
