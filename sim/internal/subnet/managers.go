package subnet

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/sim/internal/sm"
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// Managers is a fabric's own subnet managers, one for each InfiniBand subnet,
// through their deaths and restarts. Its methods need the clock's lock.
type Managers struct {
	network *fabric.Fabric
	graph   *topo.Graph
	all     []*manager
}

// Config is what all the managers of a fabric are told.
type Config struct {
	// Each is every manager's settings. Its LIDs are filled in here, and Partitions are added to its own.
	Each       sm.Config
	Partitions []Partition
	// Node, unless empty, names where the managers of that node's subnets run.
	Node string
	Off  bool
}

type manager struct {
	home    *fabric.Port
	config  sm.Config   // whose LIDs outlive it, as OpenSM's cache does
	running *Management // nil while it is dead
	kills   int         // faults that keep it dead
}

// NewManagers returns the managers of a fabric that [Build] made from g. None runs yet.
func NewManagers(f *fabric.Fabric, g *topo.Graph) *Managers { return &Managers{network: f, graph: g} }

// Replace stops the managers, starts others, and runs their first sweeps to the
// end. A bad config leaves the old ones running.
func (ms *Managers) Replace(config Config) error {
	homes, err := ms.homes(config.Node)
	if err != nil {
		return err
	}
	if err := checkMembers(ms.graph, config.Each.Partitions); err != nil && config.Each.Warn != nil {
		config.Each.Warn(err)
	}
	config.Each.Partitions, err = withNamed(ms.graph, config.Each.Partitions, config.Partitions)
	if err := errors.Join(err, config.Each.Check()); err != nil {
		return err
	}
	if config.Off {
		homes = nil
	}
	for _, home := range homes {
		if home.Node.Health.Condition != fabric.Working {
			return fmt.Errorf("the subnet manager cannot run on %v, which a fault has stopped", home.Node)
		}
	}
	ms.stop()
	lids := map[int32]map[ib.GUID]ib.LID{}
	for _, home := range homes {
		m := &manager{home: home, config: config.Each}
		m.config.LIDs = map[ib.GUID]ib.LID{}
		ms.all, lids[home.Subnet] = append(ms.all, m), m.config.LIDs
	}
	ms.noteLIDs(lids)
	for _, m := range ms.all {
		if m.running, err = Manage(m.home, m.config); err != nil {
			ms.stop()
			return err
		}
	}
	return nil
}

// homes returns the port that each subnet's manager uses.
func (ms *Managers) homes(name string) ([]*fabric.Port, error) {
	homes := Homes(ms.network)
	if name == "" {
		return homes, nil
	}
	node, err := ms.graph.Find(name)
	if err != nil {
		return nil, fmt.Errorf("subnet manager's node: %w", err)
	}
	linked := slices.Collect(node.Linked())
	if len(linked) == 0 {
		return nil, fmt.Errorf("the subnet manager cannot run on %v, which has no link", node)
	}
	simulated := ms.network.Nodes[slices.Index(ms.graph.Nodes, node)]
	for _, p := range slices.Backward(linked) { // of two in one subnet, the first wins
		port := simulated.Port(p.Addressed().Number)
		if i := slices.IndexFunc(homes, func(home *fabric.Port) bool { return home.Subnet == port.Subnet }); i >= 0 {
			homes[i] = port
		}
	}
	return homes, nil
}

// noteLIDs adds to the given subnets' maps the LID that each port has. For a
// port that has none, and is not in the map, it takes the one in the graph.
func (ms *Managers) noteLIDs(bySubnet map[int32]map[ib.GUID]ib.LID) {
	for i, n := range ms.network.Nodes {
		for p := range n.AllPorts {
			lids := bySubnet[p.Subnet]
			if lids == nil || !p.IsEndPort() {
				continue
			}
			if lid := cmp.Or(p.LID, lids[p.GUID()], ms.graph.Nodes[i].Ports[p.Number].LID); lid != 0 {
				lids[p.GUID()] = lid
			}
		}
	}
}

func (ms *Managers) stop() {
	for _, m := range ms.all {
		m.stop()
	}
	ms.all = nil
}

func (m *manager) stop() {
	if m.running != nil {
		m.running.Stop()
		m.running = nil
	}
}

// Any reports whether the fabric has a manager, even a dead one.
func (ms *Managers) Any() bool { return len(ms.all) > 0 }

// Recheck is for the end of a fault that has struck management.
func (ms *Managers) Recheck() {
	for _, m := range ms.all {
		if m.running != nil {
			m.running.Recheck()
		}
	}
}

// Kill stops every manager. One starts again when all its kills are undone,
// unless it has been replaced.
func (ms *Managers) Kill() (revive func()) { return ms.kill(ms.all) }

// KillOn is Kill for the managers that run on one node.
func (ms *Managers) KillOn(n *fabric.Node) (revive func()) {
	return ms.kill(slices.DeleteFunc(slices.Clone(ms.all), func(m *manager) bool { return m.home.Node != n }))
}

func (ms *Managers) kill(victims []*manager) (revive func()) {
	for _, m := range victims {
		m.kills++
		m.stop()
	}
	return func() {
		for _, m := range victims {
			m.kills--
			if m.kills == 0 && slices.Contains(ms.all, m) {
				ms.restart(m)
			}
		}
	}
}

func (ms *Managers) restart(m *manager) {
	ms.noteLIDs(map[int32]map[ib.GUID]ib.LID{m.home.Subnet: m.config.LIDs})
	m.config.Progress = nil
	var err error
	if m.running, err = Start(m.home, m.config); err != nil && m.config.Warn != nil {
		m.config.Warn(fmt.Errorf("cannot start again: %w", err))
	}
}
