package sim

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/doorbell-rdma/doorbell/sim/internal/clock"
	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/sim/internal/hca"
	"github.com/doorbell-rdma/doorbell/sim/internal/rdmacm"
	"github.com/doorbell-rdma/doorbell/sim/internal/sidenet"
	"github.com/doorbell-rdma/doorbell/sim/internal/subnet"
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// Fabric is a simulated subnet and its hosts. Its methods, and theirs, are safe
// for concurrent use. Fabrics share nothing, so parallel tests can each have one.
type Fabric struct {
	config  Config
	clock   *clock.Clock // its lock guards everything in the fabric
	network *fabric.Fabric
	manager *manager // nil without a subnet manager

	hosts  []*Host
	byName map[string]*Host
	side   *sidenet.Network
	cm     rdmacm.Network
	faults faults

	witness witness
}

// New builds a fabric. When it returns, every port that the subnet manager
// reaches is active.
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
	f := &Fabric{config: config, clock: c, network: fabric.New(c), byName: map[string]*Host{}, side: sidenet.New(c)}
	c.Lock()
	defer c.Unlock()
	if err := f.build(profile); err != nil {
		c.Close()
		return nil, fmt.Errorf("sim: %w", err)
	}
	c.SetJitter(config.Jitter)
	f.observe()
	return f, nil
}

func (f *Fabric) build(profile hca.Profile) error {
	graph := f.config.Topology
	if err := subnet.Build(f.network, graph); err != nil {
		return err
	}
	for i, node := range graph.Nodes {
		if node.Type == ib.CA && node.NumPorts() > 0 {
			f.addHost(node, hca.New(f.network.Nodes[i], len(f.hosts), profile))
		}
	}
	if len(f.hosts) == 0 {
		return errors.New("the topology has no adapter, so there is no host to run on")
	}
	return f.manage(f.config.SubnetManager)
}

// Host returns the host of the topology's i-th adapter. It panics if there is
// none, as a slice would.
func (f *Fabric) Host(i int) *Host {
	if i < 0 || i >= len(f.hosts) {
		panic(fmt.Sprintf("sim: no host %d in a fabric of %d hosts", i, len(f.hosts)))
	}
	return f.hosts[i]
}

// Hosts returns every host, in the topology's order.
func (f *Fabric) Hosts() []*Host { return slices.Clone(f.hosts) }

// FindHost returns the host with that name, or whose adapter has that
// description or GUID.
func (f *Fabric) FindHost(name string) (*Host, error) {
	if h := f.byName[strings.ToLower(strings.TrimSpace(name))]; h != nil {
		return h, nil
	}
	node, err := f.config.Topology.Find(name)
	if err != nil {
		return nil, fmt.Errorf("sim: %w", err)
	}
	i := slices.IndexFunc(f.hosts, func(h *Host) bool { return h.node == node })
	if i < 0 {
		return nil, fmt.Errorf("sim: %v is a %s, not a host", node, strings.ToLower(node.Type.String()))
	}
	return f.hosts[i], nil
}

// Close stops the fabric. Whatever waits on it returns an error that matches
// [io/fs.ErrClosed]; what was opened on its hosts can still be closed.
func (f *Fabric) Close() error {
	f.clock.Lock()
	defer f.clock.Unlock()
	f.clock.Close()
	return nil
}
