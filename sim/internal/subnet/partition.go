package subnet

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// Partition is sim.Partition, which describes it.
type Partition struct {
	Key           ib.PKey
	Full, Limited []string
}

const fullMember ib.PKey = 0x8000

// pKeyTables returns a function that gives each port's P_Key table.
func pKeyTables(g *topo.Graph, partitions []Partition) (func(ib.GUID) []ib.PKey, error) {
	defaultKey := ib.DefaultPKey.Partition()
	keys := []ib.PKey{defaultKey}
	members := map[ib.PKey]*membership{defaultKey: {everyone: ib.DefaultPKey}}
	given, find := map[ib.PKey]bool{}, nodeFinder(g)
	for _, p := range partitions {
		key := p.Key.Partition()
		switch {
		case key == 0:
			return nil, fmt.Errorf("partition %v: a P_Key's low 15 bits cannot be zero", p.Key)
		case given[key]:
			return nil, fmt.Errorf("partition %v is given twice", key)
		}
		m := &membership{ports: map[ib.GUID]ib.PKey{}}
		if key == defaultKey {
			m.everyone = key
		} else {
			keys = append(keys, key)
		}
		given[key], members[key] = true, m
		if err := cmp.Or(m.add(find, p.Limited, key), m.add(find, p.Full, key|fullMember)); err != nil {
			return nil, fmt.Errorf("partition %v: %w", key, err)
		}
	}
	table := func(port ib.GUID) (held []ib.PKey) {
		for _, key := range keys {
			if k := members[key].everyone | members[key].ports[port]; k != 0 {
				held = append(held, k)
			}
		}
		return held
	}
	return table, checkTableSizes(g, len(keys), table)
}

func checkTableSizes(g *topo.Graph, partitions int, table func(ib.GUID) []ib.PKey) error {
	if partitions <= fabric.AdapterPKeys {
		return nil
	}
	for n := range g.OfType(ib.CA) {
		for p := range n.Linked() {
			if count := len(table(p.GUID)); count > fabric.AdapterPKeys {
				return fmt.Errorf("%v is in %d partitions, and its table holds %d", p, count, fabric.AdapterPKeys)
			}
		}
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

// membership holds the keys of one partition's members.
type membership struct {
	everyone ib.PKey
	ports    map[ib.GUID]ib.PKey
}

func (m *membership) add(find finder, names []string, key ib.PKey) error {
	for _, name := range names {
		if strings.EqualFold(name, "ALL") {
			m.everyone |= key
			continue
		}
		nodes, err := find(name)
		if err != nil {
			return err
		}
		for _, node := range nodes {
			for _, p := range namedPorts(node, name) {
				m.ports[p.GUID] |= key
			}
		}
	}
	return nil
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
