package sim

import (
	"fmt"
	"strings"
	"sync"

	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// Partition is a set of ports that may talk to each other. Two limited members
// cannot.
//
// Every port is a full member of the default partition, 0x7fff. If a Partition
// has that key, those that it does not name are limited members of it.
type Partition struct {
	// Key is the P_Key. Its membership bit does not count.
	Key ib.PKey
	// Full and Limited name the members: a node, as [topo.Graph.Find] takes it,
	// one port by its GUID, or ALL. A port that is in both is a full member.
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
		for held, names := range [][]string{p.Limited, p.Full} {
			if err := m.add(find, names, key|ib.PKey(held)*fullMember); err != nil {
				return nil, fmt.Errorf("partition %v: %w", key, err)
			}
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

// nodeFinder returns g.Find with an index in front, since a partition may name
// every node of a large fabric.
func nodeFinder(g *topo.Graph) func(name string) (*topo.Node, error) {
	index := sync.OnceValue(func() map[string]*topo.Node {
		nodes := map[string]*topo.Node{} // nil where a name fits several
		for _, n := range g.Nodes {
			word, _, _ := strings.Cut(n.Description, " ")
			names := []string{n.Description, word, n.GUID.String()}
			for p := range n.Linked() {
				names = append(names, p.GUID.String())
			}
			for _, name := range names {
				if other, taken := nodes[name]; !taken {
					nodes[name] = n
				} else if other != n {
					nodes[name] = nil
				}
			}
		}
		return nodes
	})
	return func(name string) (*topo.Node, error) {
		if n := index()[name]; n != nil && name != "" {
			return n, nil
		}
		return g.Find(name)
	}
}

// membership holds the keys of one partition's members.
type membership struct {
	everyone ib.PKey
	ports    map[ib.GUID]ib.PKey
}

func (m *membership) add(find func(string) (*topo.Node, error), names []string, key ib.PKey) error {
	for _, name := range names {
		if strings.EqualFold(name, "ALL") {
			m.everyone |= key
			continue
		}
		node, err := find(name)
		if err != nil {
			return err
		}
		guid, _ := ib.ParseGUID(name)
		ports := node.Ports
		for i := 1; i < len(node.Ports) && guid != node.GUID; i++ {
			if node.Ports[i].GUID == guid {
				ports = node.Ports[i : i+1]
			}
		}
		for _, p := range ports {
			if node.Port(p.Number) != nil {
				m.ports[p.GUID] |= key
			}
		}
	}
	return nil
}
