package sm

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/umad/smconf"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// Subnet is the manager's picture of the fabric.
type Subnet struct {
	Nodes  []*Node // in the order of discovery
	Ends   []*Port // the ports that have a LID, in its order
	Local  *Port   // the manager's own
	QoS    bool
	Prefix uint64 // of every GID

	nodes    map[ib.GUID]*Node
	byGUID   map[ib.GUID]*Port
	switches []*Node
	engine   smconf.Engine
	outages  []*outage // in their order
}

// Node is a node as discovery found it.
type Node struct {
	Info        mad.NodeInfo
	Description mad.NodeDescription
	// Ports is indexed by number. A port that was not reached is nil.
	Ports  []*Port
	Switch *Switch // nil unless the node is one

	silent   bool // it let a request time out, and gets no more in this sweep
	doubtful bool // a request failed, so its tables may not be what was sent
}

// Switch is what a switch has been given.
type Switch struct {
	Info      mad.SwitchInfo
	Linear    []ib.Port // in whole blocks
	Multicast map[MulticastBlock]mad.MulticastForwardingTable

	index int // in Subnet.switches
}

// MulticastBlock names a part of a multicast forwarding table.
type MulticastBlock struct {
	Block    uint16
	Position uint8
}

// Port is a port as discovery found it, and as it has been set since.
type Port struct {
	Node   *Node
	Peer   *Port
	Number ib.Port
	GUID   ib.GUID
	Info   mad.PortInfo
	PKeys  []ib.PKey
	// QoS holds the tables that the port has accepted. It is nil with QoS off.
	QoS *smconf.Tables

	route mad.Route // of an end port
	lid   ib.LID
	lmc   uint8
}

func (n *Node) String() string {
	if text := n.Description.Description.String(); text != "" {
		return fmt.Sprintf("%q", text)
	}
	return n.Info.NodeGUID.String()
}

// Known yields the ports that discovery reached.
func (n *Node) Known(yield func(*Port) bool) {
	for _, p := range n.Ports {
		if p != nil && !yield(p) {
			return
		}
	}
}

// End returns the port whose LID reaches p: port 0 on a switch, else p.
func (p *Port) End() *Port {
	if p.Node.Switch != nil {
		return p.Node.Ports[0]
	}
	return p
}

// LID returns the base LID that reaches p.
func (p *Port) LID() ib.LID { return p.End().lid }

// LIDs returns how many LIDs an end port has.
func (p *Port) LIDs() int { return 1 << p.lmc }

// GID returns an end port's GID.
func (p *Port) GID() ib.GID { return ib.MakeGID(uint64(p.Info.GIDPrefix), p.GUID) }

// PKeyFor returns p's key for a partition, or zero if it is no member.
func (p *Port) PKeyFor(key ib.PKey) ib.PKey {
	if i := slices.IndexFunc(p.PKeys, func(k ib.PKey) bool { return k.Partition() == key.Partition() }); i >= 0 {
		return p.PKeys[i]
	}
	return 0
}

func (p *Port) isBasePort0() bool { return p.Number == 0 && !p.Node.Switch.Info.EnhancedPort0 }

// ByLID returns the end port that has a LID, or nil.
func (s *Subnet) ByLID(lid ib.LID) *Port {
	i, found := slices.BinarySearchFunc(s.Ends, lid, func(p *Port, lid ib.LID) int { return cmp.Compare(p.lid>>p.lmc, lid>>p.lmc) })
	if !found {
		return nil
	}
	return s.Ends[i]
}

// ByGID returns the end port that has a GID, or nil.
func (s *Subnet) ByGID(gid ib.GID) *Port {
	if gid.Prefix() != s.Prefix && gid.Prefix() != ib.DefaultPrefix { // the link-local GID is always valid
		return nil
	}
	return s.byGUID[gid.GUID()]
}

// remove takes an adapter's port out, and with its last port the adapter.
func (s *Subnet) remove(p *Port) {
	n := p.Node
	n.Ports[p.Number] = nil
	delete(s.byGUID, p.GUID)
	if i := slices.Index(s.Ends, p); i >= 0 {
		s.Ends = slices.Delete(s.Ends, i, i+1)
	}
	if i := slices.Index(s.Nodes, n); i >= 0 && !slices.ContainsFunc(n.Ports, func(p *Port) bool { return p != nil }) {
		s.Nodes = slices.Delete(s.Nodes, i, i+1)
		delete(s.nodes, n.Info.NodeGUID)
	}
}

// restore undoes remove, for a port that its node has again.
func (s *Subnet) restore(p *Port) {
	if n := p.Node; s.nodes[n.Info.NodeGUID] == nil {
		s.Nodes, s.nodes[n.Info.NodeGUID] = append(s.Nodes, n), n
	}
	i, _ := slices.BinarySearchFunc(s.Ends, p, func(a, b *Port) int { return cmp.Compare(a.lid, b.lid) })
	s.Ends, s.byGUID[p.GUID] = slices.Insert(s.Ends, i, p), p
}

// former returns p as an earlier sweep s knew it, or nil. s may be nil too.
func (s *Subnet) former(p *Port) *Port {
	if s == nil {
		return nil
	}
	if n := s.nodes[p.Node.Info.NodeGUID]; n != nil && len(n.Ports) == len(p.Node.Ports) {
		return n.Ports[p.Number]
	}
	return nil
}

// doubt has the next sweep write every table again. s may be nil.
func (s *Subnet) doubt() {
	if s == nil {
		return
	}
	for _, n := range s.Nodes {
		n.doubtful = true
	}
}
