package sm

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

const (
	// MaxGroups is how many multicast groups the switches can hold.
	MaxGroups = 4096

	groupsPerBlock = len(mad.MulticastForwardingTable{}.PortMasks)
	portsPerMask   = 16
)

// Group is a multicast group.
type Group struct {
	Record    mad.MCMemberRecord // without a port or a join state
	Members   map[ib.GUID]Member
	Permanent bool // it outlives its members
}

// Member is a port's membership of a group.
type Member struct {
	State   mad.JoinState
	ByProxy bool // another port joined for it
}

// addPermanentGroups makes the partitions' groups, such as IPoIB's broadcast group.
func (m *Manager) addPermanentGroups() {
	for _, p := range m.config.Partitions {
		for _, r := range p.Groups {
			if !m.config.QoS {
				r.SL = 0
			}
			if !m.AddGroup(&Group{Record: r, Members: map[ib.GUID]Member{}, Permanent: true}) {
				m.warn(fmt.Errorf("the partitions have more than the %d multicast groups that a switch holds", MaxGroups))
			}
		}
	}
}

// AddGroup gives a new group the lowest free MLID. It reports false if there is none.
func (m *Manager) AddGroup(g *Group) bool {
	i := slices.Index(m.Groups, nil)
	if i < 0 {
		i = len(m.Groups)
		if i == MaxGroups {
			return false
		}
		m.Groups = append(m.Groups, nil)
	}
	m.Groups[i], g.Record.MLID = g, ib.MinMulticastLID+ib.LID(i)
	return true
}

// Regroup brings the switches into line with a group's members, and then calls
// done. A group that no full member is left in ends.
func (m *Manager) Regroup(g *Group, done func()) {
	index := int(g.Record.MLID - ib.MinMulticastLID)
	m.expire(index)
	m.pipeline.run(once(func() { m.programGroup(index) }), once(done))
}

func (m *Manager) expire(index int) {
	g := m.Groups[index]
	if g == nil || g.Permanent {
		return
	}
	for _, member := range g.Members {
		if member.State&(mad.FullMember|mad.SendOnlyFullMember) != 0 {
			return
		}
	}
	m.Groups[index] = nil
}

func (m *Manager) dropAbsentMembers() {
	for i, g := range m.Groups {
		if g != nil {
			maps.DeleteFunc(g.Members, func(guid ib.GUID, _ Member) bool { return m.Subnet.byGUID[guid] == nil })
			m.expire(i)
		}
	}
}

func (m *Manager) programGroups() {
	for index := range m.Groups {
		m.programGroup(index)
	}
}

// programGroup writes the parts of the multicast tables that one group changes.
func (m *Manager) programGroup(index int) {
	tree := m.Subnet.tree(m.Groups[index])
	for _, n := range m.Subnet.switches {
		for position := 0; position*portsPerMask < len(n.Ports); position++ {
			var mask uint16
			for _, port := range tree[n] {
				if int(port)/portsPerMask == position {
					mask |= 1 << (port % portsPerMask)
				}
			}
			key := MulticastBlock{uint16(index / groupsPerBlock), uint8(position)}
			table := n.Switch.Multicast[key]
			if table.PortMasks[index%groupsPerBlock] == mask {
				continue
			}
			table.PortMasks[index%groupsPerBlock] = mask
			if n.Switch.Multicast == nil {
				n.Switch.Multicast = map[MulticastBlock]mad.MulticastForwardingTable{}
			}
			n.Switch.Multicast[key] = table
			table.Encode(m.pipeline.set(n.Ports[0], mad.AttrMulticastForwardingTable, mad.MFTModifier(key.Position, key.Block), nil))
		}
	}
}

// tree returns each switch's ports in a group, which may be nil. Unicast routes
// to one LID form a tree, so it joins the members' routes to the first member.
func (s *Subnet) tree(g *Group) map[*Node][]ib.Port {
	if g == nil {
		return nil
	}
	var members []*Port
	for guid := range g.Members {
		if p := s.byGUID[guid]; p != nil && p.switchPort() != nil {
			members = append(members, p)
		}
	}
	slices.SortFunc(members, func(a, b *Port) int { return cmp.Compare(a.lid, b.lid) })
	tree, joined := map[*Node][]ib.Port{}, map[*Node]bool{}
	for _, p := range members {
		entry := p.switchPort()
		if g.Members[p.GUID].State&(mad.FullMember|mad.NonMember) != 0 {
			tree[entry.Node] = append(tree[entry.Node], entry.Number)
		}
		for n := entry.Node; !joined[n]; {
			joined[n] = true
			if up := n.Toward(members[0].lid); up.isTrunk() {
				tree[n] = append(tree[n], up.Number)
				n = up.Peer.Node
				tree[n] = append(tree[n], up.Peer.Number)
			}
		}
	}
	return tree
}

// Toward returns the port by which a switch sends to a LID, or nil.
func (n *Node) Toward(lid ib.LID) *Port {
	if int(lid) >= len(n.Switch.Linear) || int(n.Switch.Linear[lid]) >= len(n.Ports) {
		return nil
	}
	return n.Ports[n.Switch.Linear[lid]]
}
