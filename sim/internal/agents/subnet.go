package agents

import (
	"slices"

	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

const (
	vendorMellanox = 0x2c9
	revision       = 0xa0

	linearCap    = int(ib.MinMulticastLID)
	multicastCap = 4096

	// An SLtoVL Set with these bits in its modifier is for every port.
	allOutputs = 1 << 16
	allInputs  = 1 << 17
)

func (r *request) subnet(id mad.AttributeID) mad.Status {
	node := r.end.Node
	switch {
	case id == mad.AttrNodeDescription && !r.set:
		(&mad.NodeDescription{Description: mad.MakeText(node.Description)}).Encode(r.data)
		return mad.StatusOK
	case id == mad.AttrNodeInfo && !r.set:
		return r.nodeInfo()
	case id == mad.AttrPortInfo:
		return r.portInfo()
	case id == mad.AttrGUIDInfo:
		return r.guidInfo()
	case id == mad.AttrPKeyTable:
		return r.pKeyTable()
	case id == mad.AttrSLtoVLMappingTable:
		return r.slToVL()
	case id == mad.AttrVLArbitrationTable:
		return r.arbitration()
	case id == mad.AttrMellanoxPortInfo && node.VendorID == vendorMellanox:
		return r.mellanoxPortInfo()
	case node.Switch == nil:
	case id == mad.AttrSwitchInfo:
		return r.switchSettings(node.Switch)
	case id == mad.AttrLinearForwardingTable:
		return r.linearTable(node.Switch)
	case id == mad.AttrMulticastForwardingTable:
		return r.multicastTable(node.Switch)
	}
	return mad.StatusUnsupportedAttribute
}

func (r *request) nodeInfo() mad.Status {
	n := r.end.Node
	info := mad.NodeInfo{
		BaseVersion: 1, ClassVersion: 1, NodeType: n.Type, NumPorts: uint8(n.Ports),
		SystemGUID: n.SystemGUID, NodeGUID: n.GUID, PortGUID: r.end.GUID(),
		PartitionCap: uint16(len(r.end.PKeys)), DeviceID: n.DeviceID, Revision: revision,
		LocalPort: r.in.Number, VendorID: n.VendorID,
	}
	clear(r.data)
	info.Encode(r.data)
	return mad.StatusOK
}

func (r *request) guidInfo() mad.Status {
	if r.modifier != 0 {
		return mad.StatusInvalidValue
	}
	var info mad.GUIDInfo
	if r.set {
		_ = info.Decode(r.data)
		info.GUIDs[0] = r.end.GUID()
		if info.GUIDs != r.end.GUIDs {
			r.end.GUIDs = info.GUIDs
			r.end.Changed(fabric.GIDsChanged)
		}
	}
	info.GUIDs = r.end.GUIDs
	info.Encode(r.data)
	return mad.StatusOK
}

func (r *request) pKeyTable() mad.Status {
	var table mad.PKeyTable
	first := int(uint16(r.modifier)) * len(table.PKeys)
	external := r.end.Node.Switch != nil && r.modifier>>16 != 0 // they enforce no partitions
	if first >= len(r.end.PKeys) || external {
		return mad.StatusInvalidValue
	}
	keys := r.end.PKeys[first:min(first+len(table.PKeys), len(r.end.PKeys))]
	if r.set {
		_ = table.Decode(r.data)
		if !slices.Equal(keys, table.PKeys[:len(keys)]) {
			copy(keys, table.PKeys[:])
			r.end.Changed(fabric.PKeysChanged)
		}
	}
	table = mad.PKeyTable{}
	copy(table.PKeys[:], keys)
	table.Encode(r.data)
	return mad.StatusOK
}

// qosPort returns the port whose QoS tables a request is for, or nil.
func (r *request) qosPort(number ib.Port) *fabric.Port {
	n := r.end.Node
	switch {
	case n.Switch == nil:
		return r.end
	case number == 0 && !n.EnhancedPort0:
		return nil
	}
	return n.Port(number)
}

func (r *request) slToVL() mad.Status {
	n, modifier := r.end.Node, r.modifier
	if n.Switch == nil {
		modifier = 0
	}
	in, number := ib.Port(modifier>>8), ib.Port(modifier)
	if modifier&allInputs != 0 {
		in = 0
	}
	if modifier&allOutputs != 0 {
		number = 1
	}
	out := r.qosPort(number)
	if out == nil || int(in) > n.Ports {
		return mad.StatusInvalidValue
	}
	var table mad.SLtoVLMappingTable
	if r.set {
		_ = table.Decode(r.data)
		for p := range n.AllPorts {
			switch {
			case p != out && modifier&allOutputs == 0:
			case modifier&allInputs != 0:
				p.SetEverySLToVL(table.VLs)
			default:
				p.SetSLToVL(in, table.VLs)
			}
		}
	}
	table.VLs = out.SLToVL(in)
	clear(r.data)
	table.Encode(r.data)
	return mad.StatusOK
}

func (r *request) arbitration() mad.Status {
	p, block := r.qosPort(ib.Port(r.modifier)), r.modifier>>16
	if p == nil || block != mad.VLArbLowBlock && block != mad.VLArbHighBlock {
		return mad.StatusInvalidValue
	}
	entries := &p.Arbiter.Low.Entries
	if block == mad.VLArbHighBlock {
		entries = &p.Arbiter.High.Entries
	}
	var table mad.VLArbitrationTable
	if r.set {
		_ = table.Decode(r.data)
		for i := range entries {
			entries[i] = fabric.Weight{VL: table.Entries[i].VL, Blocks: table.Entries[i].Weight}
		}
		p.Changed(0)
	}
	table = mad.VLArbitrationTable{}
	for i, w := range entries {
		table.Entries[i] = mad.VLArbEntry{VL: w.VL, Weight: w.Blocks}
	}
	table.Encode(r.data)
	return mad.StatusOK
}

func (r *request) switchSettings(s *fabric.Switch) mad.Status {
	if r.set {
		var set mad.SwitchInfo
		_ = set.Decode(r.data)
		if int(set.LinearFDBTop) >= linearCap {
			return mad.StatusInvalidValue
		}
		r.switchInfo, s.LinearTop = set, set.LinearFDBTop
		s.PortStateChange = s.PortStateChange && !set.PortStateChange
		s.Linear = slices.Grow(s.Linear, max(int(s.LinearTop|63)+1-len(s.Linear), 0))
	}
	kept := &r.switchInfo
	info := mad.SwitchInfo{
		LinearFDBCap: uint16(linearCap), MulticastFDBCap: multicastCap, LinearFDBTop: s.LinearTop,
		DefaultPort: kept.DefaultPort, LifeTime: kept.LifeTime,
		DefaultMulticastPrimaryPort:    kept.DefaultMulticastPrimaryPort,
		DefaultMulticastNotPrimaryPort: kept.DefaultMulticastNotPrimaryPort,
		PortStateChange:                s.PortStateChange, OptimizedSLtoVL: 1, EnhancedPort0: r.end.Node.EnhancedPort0,
	}
	clear(r.data)
	info.Encode(r.data)
	return mad.StatusOK
}

func (r *request) linearTable(s *fabric.Switch) mad.Status {
	const size = len(mad.LinearForwardingTable{}.Ports)
	if r.modifier >= uint32(linearCap/size) {
		return mad.StatusInvalidValue
	}
	var table mad.LinearForwardingTable
	first := int(r.modifier) * size
	if r.set {
		_ = table.Decode(r.data)
		for len(s.Linear) < first+size {
			s.Linear = append(s.Linear, fabric.NoRoute)
		}
		copy(s.Linear[first:], table.Ports[:])
		return mad.StatusOK
	}
	for i := copy(table.Ports[:], s.Linear[min(first, len(s.Linear)):]); i < size; i++ {
		table.Ports[i] = fabric.NoRoute
	}
	table.Encode(r.data)
	return mad.StatusOK
}

func (r *request) multicastTable(s *fabric.Switch) mad.Status {
	var table mad.MulticastForwardingTable
	position, first := int(r.modifier>>28), int(r.modifier&0x1ff)*len(table.PortMasks)
	if first >= multicastCap || position*16 > r.end.Node.Ports {
		return mad.StatusInvalidValue
	}
	if r.set {
		_ = table.Decode(r.data)
		s.Multicast = append(s.Multicast, make([]fabric.PortSet, max(first+len(table.PortMasks)-len(s.Multicast), 0))...)
		for i, mask := range table.PortMasks {
			s.Multicast[first+i][position] = mask
		}
		return mad.StatusOK
	}
	for i := range table.PortMasks {
		if first+i < len(s.Multicast) {
			table.PortMasks[i] = s.Multicast[first+i][position]
		}
	}
	table.Encode(r.data)
	return mad.StatusOK
}
