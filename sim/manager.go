package sim

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/sim/internal/sm"
	"github.com/doorbell-rdma/doorbell/sim/internal/subnet"
	"github.com/doorbell-rdma/doorbell/umad/smconf"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// SubnetManager configures the fabric's own subnet manager. The zero value
// behaves as OpenSM does with no configuration, except that ports keep the LIDs
// that the topology records.
type SubnetManager struct {
	// Off runs none. Ports then stay in INIT until a program manages them.
	Off bool
	// Node names the switch or adapter that it runs on. By default that is the
	// first host's switch.
	Node string
	// Settings holds the LMC and QoS options. [smconf.Load] reads them from an
	// opensm.conf.
	Settings smconf.Config
	// Partitions fill the P_Key tables, in this order after the default one.
	Partitions []Partition

	// Progress, unless nil, follows the first sweep through its phases. A total
	// of zero is not known yet. It must not call into the fabric.
	Progress func(phase string, done, total int)
	// Warn, unless nil, hears once of each node that refuses or ignores a
	// request, and of whatever else cannot be configured. It must not call into
	// the fabric.
	Warn func(error)
}

// SetSubnetManager stops the subnet manager and, unless config is Off, starts
// another, whose first sweep has ended when it returns. Without a manager,
// active ports stay active, but a link that comes up stays in INIT and the SA
// is silent. Multicast groups do not carry over.
func (f *Fabric) SetSubnetManager(config SubnetManager) error {
	f.clock.Lock()
	defer f.clock.Unlock()
	if f.clock.Closed() {
		return fmt.Errorf("sim: %w", fs.ErrClosed)
	}
	if err := f.manage(config); err != nil {
		return fmt.Errorf("sim: %w", err)
	}
	return nil
}

func (f *Fabric) manage(config SubnetManager) error {
	home, err := f.managerHome(config.Node)
	if err != nil {
		return err
	}
	keys, err := pKeyTables(f.config.Topology, config.Partitions)
	if err := errors.Join(err, config.Settings.Check()); err != nil {
		return err
	}
	if !config.Off && home != nil && home.Node.Health.Condition != fabric.Working {
		return fmt.Errorf("the subnet manager cannot run on %v, which a fault has stopped", home.Node)
	}
	if f.manager != nil {
		f.manager.stop()
		f.manager = nil
	}
	if config.Off || home == nil {
		return nil
	}
	m := &manager{home: home, config: sm.Config{
		Config: config.Settings, PKeys: keys, LIDs: f.lids(subnet.LIDs(f.config.Topology)), Progress: config.Progress, Warn: config.Warn,
	}}
	if m.running, err = subnet.Manage(home, m.config); err == nil {
		f.manager = m
	}
	return err
}

// lids adds the LIDs that ports have now to those that are known.
func (f *Fabric) lids(known map[ib.GUID]ib.LID) map[ib.GUID]ib.LID {
	for _, n := range f.network.Nodes {
		for p := range n.AllPorts {
			if p.LID != 0 {
				known[p.GUID()] = p.LID
			}
		}
	}
	return known
}

// manager is the fabric's own subnet manager, through its deaths and restarts.
type manager struct {
	home    *fabric.Port
	config  sm.Config // whose LIDs outlive it, as OpenSM's cache does
	running *subnet.Management
	kills   int // faults that keep it dead
}

func (m *manager) stop() {
	if m.running != nil {
		m.running.Stop()
		m.running = nil
	}
}

// recheck is for the end of a fault that has struck management.
func (m *manager) recheck() {
	if m != nil && m.running != nil {
		m.running.Recheck()
	}
}

// killManager stops the manager, if there is one, until every kill is undone.
func (f *Fabric) killManager() (revive func()) {
	m := f.manager
	if m == nil {
		return func() {}
	}
	m.kills++
	m.stop()
	return func() {
		if m.kills--; m.kills > 0 || f.manager != m {
			return
		}
		m.config.LIDs, m.config.Progress = f.lids(m.config.LIDs), nil
		var err error
		if m.running, err = subnet.Start(m.home, m.config); err != nil && m.config.Warn != nil {
			m.config.Warn(fmt.Errorf("cannot start again: %w", err))
		}
	}
}

// managerHome returns the port that a manager on the named node uses.
func (f *Fabric) managerHome(name string) (*fabric.Port, error) {
	if name == "" {
		return subnet.Home(f.network), nil
	}
	node, err := f.config.Topology.Find(name)
	if err != nil {
		return nil, fmt.Errorf("subnet manager's node: %w", err)
	}
	for p := range node.Linked() {
		return f.network.Nodes[slices.Index(f.config.Topology.Nodes, node)].Port(p.Addressed().Number), nil
	}
	return nil, fmt.Errorf("the subnet manager cannot run on %v, which has no link", node)
}
