package sm

import (
	"cmp"
	"slices"

	"github.com/doorbell-rdma/doorbell/umad/smconf"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// FullMember is the bit of a P_Key that lets it talk to limited members.
const FullMember ib.PKey = 0x8000

// Partitions gives each port its P_Key table. It is an index of the members, since
// both they and the ports may be many thousands.
type Partitions struct {
	byPort map[ib.GUID][]grant
	byType map[ib.NodeType][]grant // 0 is for every type
	self   []grant
	levels map[ib.PKey]ib.SL
}

// grant is a member's key.
type grant struct {
	place, order int // of the partition in the tables, and of the member among all
	key          ib.PKey
	first        bool
}

// NewPartitions indexes a list, in which a key may occur more than once.
// Every port is at least a limited member of the default partition.
func NewPartitions(list []smconf.Partition) *Partitions {
	defaultKey := ib.DefaultPKey.Partition()
	ps := &Partitions{
		byPort: map[ib.GUID][]grant{}, byType: map[ib.NodeType][]grant{0: {{key: defaultKey}}}, levels: map[ib.PKey]ib.SL{},
	}
	places, order := map[ib.PKey]int{defaultKey: 0}, 0
	for _, p := range list {
		key := p.Key.Partition()
		if _, known := places[key]; !known {
			places[key] = len(places)
		}
		ps.levels[key] = max(ps.levels[key], p.SL)
		for _, m := range p.Members {
			order++
			g := grant{places[key], order, key, m.First}
			if m.Full {
				g.key |= FullMember
			}
			switch {
			case m.Self:
				ps.self = append(ps.self, g)
			case m.Port != 0:
				ps.byPort[m.Port] = append(ps.byPort[m.Port], g)
			default:
				ps.byType[m.Type] = append(ps.byType[m.Type], g)
			}
		}
	}
	for kind, grants := range ps.byType {
		ps.byType[kind] = lastOfEach(grants)
	}
	return ps
}

// lastOfEach returns the last grant of each partition, in the tables' order.
func lastOfEach(grants []grant) []grant {
	slices.SortFunc(grants, func(a, b grant) int { return cmp.Or(a.place-b.place, b.order-a.order) })
	return slices.CompactFunc(grants, func(a, b grant) bool { return a.place == b.place })
}

// Table returns a port's keys. self says that the manager runs on the port.
func (ps *Partitions) Table(kind ib.NodeType, port ib.GUID, self bool) []ib.PKey {
	grants := slices.Concat(ps.byType[0], ps.byType[kind], ps.byPort[port])
	if self {
		grants = append(grants, ps.self...)
	}
	grants = lastOfEach(grants)
	keys, first := make([]ib.PKey, len(grants)), 0
	for i, g := range grants {
		keys[i] = g.key
		if g.first && (!grants[first].first || g.order > grants[first].order) {
			first = i
		}
	}
	if self {
		keys[0] = ib.DefaultPKey // everyone must reach the SA
	}
	if first == 0 {
		return keys
	}
	return slices.Concat(keys[first:first+1], keys[1:first], keys[first+1:], keys[:1]) // OpenSM then has the default key last
}

// PartitionSL returns the service level that a partition's paths should have.
func (m *Manager) PartitionSL(key ib.PKey) ib.SL {
	if !m.config.QoS {
		return 0
	}
	return m.partitions.levels[key.Partition()]
}
