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
	if f.management != nil {
		f.management.Stop()
		f.management = nil
	}
	if config.Off || home == nil {
		return nil
	}
	lids := subnet.LIDs(f.config.Topology)
	for _, n := range f.network.Nodes {
		for p := range n.AllPorts {
			if p.LID != 0 {
				lids[p.GUID()] = p.LID
			}
		}
	}
	f.management, err = subnet.Manage(home, sm.Config{
		Config: config.Settings, PKeys: keys, LIDs: lids, Progress: config.Progress, Warn: config.Warn,
	})
	return err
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
