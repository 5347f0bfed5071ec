package sim

import (
	"fmt"
	"io/fs"

	"github.com/doorbell-rdma/doorbell/sim/internal/sm"
	"github.com/doorbell-rdma/doorbell/sim/internal/subnet"
	"github.com/doorbell-rdma/doorbell/umad/smconf"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// SubnetManager configures the fabric's own subnet managers, of which each
// InfiniBand subnet has one. The zero value behaves as OpenSM does with no
// configuration, except that ports keep the LIDs that the topology records.
type SubnetManager struct {
	// Off runs none. Ports then stay in INIT until a program manages them.
	Off bool
	// Node names the switch or adapter on which the managers of that node's
	// subnets run. By default each runs on the switch of its subnet's first adapter.
	Node string
	// Settings holds the LMC, the subnet prefix, the routing engines, QoS and the
	// partitions of a partitions.conf. [smconf.Load] reads them from OpenSM's files.
	Settings smconf.Config
	// Partitions fill the P_Key tables, in this order after the default one and
	// those of Settings.
	Partitions []Partition

	// Progress, unless nil, follows the first sweep through its phases. A total
	// of zero is not known yet. It must not call into the fabric.
	Progress func(phase string, done, total int)
	// Warn, unless nil, hears once of each node that refuses or ignores a
	// request, and of whatever else cannot be configured. It must not call into
	// the fabric.
	Warn func(error)
}

// Partition is a set of ports that may talk to each other. Two limited members
// cannot.
//
// Every port is a full member of the default partition, 0x7fff. If a Partition
// has that key, those that it does not name are limited members of it.
type Partition struct {
	// Key is the P_Key. Its membership bit does not count.
	Key ib.PKey
	// Full and Limited name the members: a host with all its adapters, a node by
	// its description or GUID, one port by its GUID, or ALL. A port that is in
	// both is a full member.
	Full, Limited []string
}

// SetSubnetManager stops the subnet managers and, unless config is Off, starts
// others, whose first sweeps have ended when it returns. Without a manager,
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
	partitions := make([]subnet.Partition, len(config.Partitions))
	for i, p := range config.Partitions {
		partitions[i] = subnet.Partition(p)
	}
	return f.managers.Replace(subnet.Config{
		Each:       sm.Config{Config: config.Settings, Progress: config.Progress, Warn: config.Warn},
		Partitions: partitions, Node: config.Node, Off: config.Off,
	})
}
