package sm

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/umad/smconf"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// OpenSM's defaults.
const (
	// PacketLife is how long a packet may take to cross the subnet: about a second.
	PacketLife ib.Timeout = 18

	trunkHeadOfQueue ib.Timeout = 18
	leafHeadOfQueue  ib.Timeout = 16
	stallCount                  = 7
	errorThreshold              = 8

	everyInput = 1 << 17 // in the modifier of an SLtoVL Set
)

// program writes a node's tables. What an earlier sweep wrote to a port that
// has stayed up, on a node that was not reset, is left alone.
func (s *sweep) program(n *Node) {
	s.programPorts(n)
	if n.Switch != nil && n.Ports[0].lid != 0 {
		s.programLinear(n)
	}
}

func (s *sweep) programPorts(n *Node) {
	for p := range n.Known {
		old := s.before.former(p)
		if p.Info.State != ib.PortActive || p.End().Info.LID == 0 || old != nil && old.Node.doubtful {
			old = nil
		}
		if p == p.End() && p.lid != 0 {
			s.programPKeys(p, old)
		}
		if s.config.QoS && p.isUsable() && !p.isBasePort0() {
			s.programQoS(p, old)
		}
	}
}

// isUsable reports whether a port is up and can be given an address.
func (p *Port) isUsable() bool {
	return p.Info.State > ib.PortDown && p.LID() != 0 &&
		(p.Number == 0 || p.Peer != nil && p.Peer.Info.State > ib.PortDown && p.Peer.LID() != 0)
}

func (s *sweep) programPKeys(p, old *Port) {
	keys := s.partitions.Table(p.Node.Info.NodeType, p.GUID, p == s.found.Local)
	p.PKeys = slices.Clone(keys[:min(len(keys), int(p.Node.Info.PartitionCap))])
	if len(p.PKeys) < len(keys) && p.Node.Switch == nil {
		s.warn(fmt.Errorf("an adapter is in more partitions than the %d that its table holds, and loses those from %v on", len(p.PKeys), keys[len(p.PKeys)]))
	}
	if old != nil && slices.Equal(old.PKeys, p.PKeys) {
		return
	}
	for first := 0; first < len(p.PKeys); first += len(mad.PKeyTable{}.PKeys) {
		var table mad.PKeyTable
		copy(table.PKeys[:], p.PKeys[first:])
		table.Encode(s.set(p, mad.AttrPKeyTable, uint32(first/len(table.PKeys)), nil))
	}
}

func (s *sweep) operationalVLs(p *Port) mad.VLs {
	vls := min(p.Info.VLCap, cmp.Or(s.config.MaxOpVLs, p.Info.VLCap))
	if p.Peer != nil {
		return min(vls, p.Peer.Info.VLCap)
	}
	return vls
}

// tablesKey is all that a port's QoS tables depend on, so that ports share them.
type tablesKey struct {
	node      ib.NodeType
	port      ib.Port // 0 or 1
	vls       mad.VLs
	high, low uint8
}

func (s *sweep) tablesFor(p *Port) *smconf.Tables {
	info := p.Info
	info.OperationalVLs = s.operationalVLs(p)
	key := tablesKey{p.Node.Info.NodeType, min(p.Number, 1), info.OperationalVLs, info.VLArbHighCap, info.VLArbLowCap}
	if s.tables[key] == nil {
		s.tables[key] = new(s.config.Tables(key.node, key.port, &info))
	}
	return s.tables[key]
}

func (s *sweep) programQoS(p, old *Port) {
	tables := s.tablesFor(p)
	if old != nil && old.QoS != nil {
		p.QoS = tables
		return
	}
	missing := 0
	accepted := func([]byte) {
		missing--
		if missing == 0 {
			p.QoS = tables
		}
	}
	set := func(id mad.AttributeID, modifier uint32) []byte {
		missing++
		return s.set(p, id, modifier, accepted)
	}
	for block, entries := range [...]int{1: len(tables.Low), len(tables.Low) - 32, len(tables.High), len(tables.High) - 32} {
		if entries > 0 {
			table := tables.Block(uint8(block))
			table.Encode(set(mad.AttrVLArbitrationTable, mad.VLArbModifier(p.Number, uint8(block))))
		}
	}
	switch {
	case p.Node.Switch == nil:
		tables.SLToVL.Encode(set(mad.AttrSLtoVLMappingTable, 0))
	case p.Node.Switch.Info.OptimizedSLtoVL&1 != 0:
		tables.SLToVL.Encode(set(mad.AttrSLtoVLMappingTable, everyInput|uint32(p.Number)))
	default:
		for in := range p.Node.Ports {
			tables.SLToVL.Encode(set(mad.AttrSLtoVLMappingTable, mad.SLtoVLModifier(ib.Port(in), p.Number)))
		}
	}
}

func (s *sweep) programLinear(n *Node) {
	var written []ib.Port
	info, top := n.Switch.Info, s.found.topLID()
	if old := s.before.former(n.Ports[0]); old != nil && !old.Node.doubtful && old.Node.Switch.Info.LinearFDBTop == info.LinearFDBTop {
		written, n.Switch.Multicast = old.Node.Switch.Linear, old.Node.Switch.Multicast
	}
	if info.LinearFDBTop != top || info.LifeTime != PacketLife {
		info.LinearFDBTop, info.LifeTime, info.PortStateChange = top, PacketLife, false
		s.setSwitchInfo(n, info)
	}
	for first := 0; first < len(n.Switch.Linear); first += linearBlock {
		if first >= len(written) || [linearBlock]ib.Port(n.Switch.Linear[first:]) != [linearBlock]ib.Port(written[first:]) {
			s.writeLinear(n, first)
		}
	}
}

func (s *sweep) writeLinear(n *Node, first int) {
	table := mad.LinearForwardingTable{Ports: [linearBlock]ib.Port(n.Switch.Linear[first:])}
	table.Encode(s.set(n.Ports[0], mad.AttrLinearForwardingTable, uint32(first/linearBlock), nil))
}

// arm gives a node's ports their addresses and link parameters, and arms them.
func (s *sweep) arm(n *Node) {
	for p := range n.Known {
		if !p.isUsable() {
			continue
		}
		want := p.Info.Unchanged()
		if p == p.End() {
			want.LID, want.LMC, want.SMLID = p.lid, p.lmc, s.found.Local.lid
			want.GIDPrefix, want.SubnetTimeout = mad.Hex64(s.found.Prefix), PacketLife
			want.ClientReregister = s.before == nil && p.Info.State == ib.PortActive && p.Info.CapabilityMask&mad.HasClientReregister != 0
		}
		if !p.isBasePort0() {
			s.linkParameters(p, &want)
		}
		if p.Info.State == ib.PortInit {
			want.State = ib.PortArmed
		}
		if want != p.Info.Unchanged() {
			s.setPortInfo(p, &want)
		}
	}
}

func (s *sweep) linkParameters(p *Port, want *mad.PortInfo) {
	want.OperationalVLs, want.NeighborMTU = s.operationalVLs(p), p.Info.MTUCap
	want.LocalPhysErrors, want.OverrunErrors = errorThreshold, errorThreshold
	if s.config.QoS {
		want.VLHighLimit = s.tablesFor(p).HighLimit
	}
	if p.Peer != nil {
		want.NeighborMTU = min(want.NeighborMTU, p.Peer.Info.MTUCap)
	}
	if p != p.End() {
		want.HOQLife, want.VLStallCount = leafHeadOfQueue, stallCount
		if p.isTrunk() {
			want.HOQLife = trunkHeadOfQueue
		}
	}
}

func (s *sweep) activate(n *Node) {
	for p := range n.Known {
		if p.Info.State == ib.PortArmed && (p.Peer == nil || p.Peer.Info.State >= ib.PortArmed) {
			want := p.Info.Unchanged()
			want.State = ib.PortActive
			s.setPortInfo(p, &want)
		}
	}
}

func (s *sweep) setPortInfo(p *Port, info *mad.PortInfo) {
	info.Encode(s.set(p, mad.AttrPortInfo, uint32(p.Number), func(answer []byte) { _ = p.Info.Decode(answer) }))
}
