package subnet

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/sim/internal/sm"
	"github.com/doorbell-rdma/doorbell/umad/smconf"
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// Partition is sim.Partition, which describes it.
type Partition struct {
	Key           ib.PKey
	Full, Limited []string
}

// withNamed returns the partitions of a partitions.conf, or the default one,
// followed by those whose members are given by name.
func withNamed(g *topo.Graph, fromFile []smconf.Partition, named []Partition) ([]smconf.Partition, error) {
	all := slices.Clone(fromFile)
	if len(all) == 0 {
		all = append(all, smconf.DefaultPartition())
	}
	given, find := map[ib.PKey]bool{}, nodeFinder(g)
	for _, p := range named {
		key := p.Key.Partition()
		if given[key] {
			return nil, fmt.Errorf("partition %v is given twice", key)
		}
		given[key] = true
		limited, limitedErr := members(find, p.Limited, false)
		full, fullErr := members(find, p.Full, true)
		if err := cmp.Or(limitedErr, fullErr); err != nil {
			return nil, fmt.Errorf("partition %v: %w", key, err)
		}
		if key == ib.DefaultPKey.Partition() {
			limited = []smconf.Member{{}} // all of them
		}
		all = append(all, smconf.Partition{Key: p.Key, Members: append(limited, full...)})
	}
	if len(named) < fabric.AdapterPKeys {
		return all, nil
	}
	return all, checkTableSizes(g, sm.NewPartitions(all))
}

func checkTableSizes(g *topo.Graph, partitions *sm.Partitions) error {
	for n := range g.OfType(ib.CA) {
		for p := range n.Linked() {
			if count := len(partitions.Table(ib.CA, p.GUID, false)); count > fabric.AdapterPKeys {
				return fmt.Errorf("%v is in %d partitions, and its table holds %d", p, count, fabric.AdapterPKeys)
			}
		}
	}
	return nil
}

// checkMembers reports members that are no port of the fabric, which OpenSM passes over in silence.
func checkMembers(g *topo.Graph, partitions []smconf.Partition) error {
	if partitions == nil {
		return nil
	}
	ports, nodes := map[ib.GUID]bool{0: true}, map[ib.GUID]*topo.Node{}
	for _, n := range g.Nodes {
		nodes[n.GUID] = n
		for _, p := range namedPorts(n, "") {
			ports[p.GUID] = true
		}
	}
	var strangers []ib.GUID
	for _, p := range partitions {
		for _, m := range p.Members {
			if n := nodes[m.Port]; !ports[m.Port] && n != nil && n.NumPorts() > 0 {
				return fmt.Errorf("partition %v: %v is the GUID of the node %v, and is ignored; a member is a port, such as %v", p.Key, m.Port, n, n.Ports[1].GUID)
			}
			if !ports[m.Port] {
				strangers = append(strangers, m.Port)
			}
		}
	}
	if strangers != nil {
		return fmt.Errorf("the partitions have members that are no port of this fabric: %d, such as %v", len(strangers), strangers[0])
	}
	return nil
}

// finder returns the nodes that a member's name stands for.
type finder func(name string) ([]*topo.Node, error)

// nodeFinder is g.Find, except that a host's name gives all its adapters. It has
// an index in front, since a partition may name every node of a large fabric.
func nodeFinder(g *topo.Graph) finder {
	index := sync.OnceValue(func() map[string][]*topo.Node {
		nodes := map[string][]*topo.Node{} // nil where a name is ambiguous
		add := func(name string, meant ...*topo.Node) {
			if other, taken := nodes[name]; taken && !slices.Equal(other, meant) {
				meant = nil
			}
			nodes[name] = meant
		}
		for _, n := range g.Nodes {
			add(n.Description, n)
			add(n.GUID.String(), n)
			for p := range n.Linked() {
				add(p.GUID.String(), n)
			}
		}
		for _, host := range g.Hosts() {
			var adapters []*topo.Node
			for _, a := range host.Adapters {
				adapters = append(adapters, a.Node)
			}
			add(host.Name, adapters...)
		}
		return nodes
	})
	return func(name string) ([]*topo.Node, error) {
		if nodes := index()[name]; nodes != nil && name != "" {
			return nodes, nil
		}
		node, err := g.Find(name)
		return []*topo.Node{node}, err
	}
}

func members(find finder, names []string, full bool) (found []smconf.Member, _ error) {
	for _, name := range names {
		if strings.EqualFold(name, "ALL") {
			found = append(found, smconf.Member{Full: full})
			continue
		}
		nodes, err := find(name)
		if err != nil {
			return nil, err
		}
		for _, node := range nodes {
			for _, p := range namedPorts(node, name) {
				found = append(found, smconf.Member{Port: p.GUID, Full: full})
			}
		}
	}
	return found, nil
}

// namedPorts returns the one port of a node whose GUID is name, or else all of them.
func namedPorts(node *topo.Node, name string) []topo.Port {
	guid, _ := ib.ParseGUID(name)
	if node.Type == ib.Switch {
		return node.Ports[:1]
	}
	ports := node.Ports[1:]
	if i := slices.IndexFunc(ports, func(p topo.Port) bool { return p.GUID == guid }); i >= 0 && guid != node.GUID {
		return ports[i : i+1]
	}
	return ports
}
