package sim

import (
	"fmt"
	"strings"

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
	given := map[ib.PKey]bool{}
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
			if err := m.add(g, names, key|ib.PKey(held)*fullMember); err != nil {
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

// membership holds the keys of one partition's members.
type membership struct {
	everyone ib.PKey
	ports    map[ib.GUID]ib.PKey
}

func (m *membership) add(g *topo.Graph, names []string, key ib.PKey) error {
	for _, name := range names {
		if strings.EqualFold(name, "ALL") {
			m.everyone |= key
			continue
		}
		node, err := g.Find(name)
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
