package sa

import (
	"cmp"
	"maps"
	"slices"

	"github.com/doorbell-rdma/doorbell/sim/internal/sm"
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// tables offers, for each attribute, the records that may match a query.
var tables = map[mad.AttributeID]func(*query){
	mad.AttrClassPortInfo:    classPortInfo,
	mad.AttrNodeRecord:       nodeRecords,
	mad.AttrPortInfoRecord:   portInfoRecords,
	mad.AttrSLtoVLRecord:     slToVLRecords,
	mad.AttrVLArbRecord:      arbitrationRecords,
	mad.AttrSwitchInfoRecord: switchInfoRecords,
	mad.AttrLFTRecord:        linearRecords,
	mad.AttrMFTRecord:        multicastRecords,
	mad.AttrSMInfoRecord:     smInfoRecords,
	mad.AttrLinkRecord:       linkRecords,
	mad.AttrGUIDInfoRecord:   guidInfoRecords,
	mad.AttrPKeyTableRecord:  pKeyRecords,
	mad.AttrPathRecord:       pathRecords,
	mad.AttrMCMemberRecord:   memberRecords,
	// Nobody can register a service or subscribe to traps, so these stay empty.
	mad.AttrServiceRecord:    func(*query) {},
	mad.AttrInformInfoRecord: func(*query) {},
}

func classPortInfo(q *query) {
	const (
		optionalRecords, multicast, capabilityMatch = 1 << 8, 1 << 9, 1 << 13
		qos, extendedSpeeds, sendOnlyFullMembers    = 1 << 1, 1 << 7, 1 << 12
	)
	info := mad.ClassPortInfo{
		BaseVersion: 1, ClassVersion: mad.ClassSA.Version(), ResponseTime: 16,
		CapabilityMask: optionalRecords | multicast | capabilityMatch, CapabilityMask2: extendedSpeeds | sendOnlyFullMembers,
		RedirectQP: 1, RedirectQKey: ib.GSIQKey, TrapQKey: ib.GSIQKey,
	}
	if q.QoS {
		info.CapabilityMask2 |= qos
	}
	q.mask = 0
	q.offer(&info)
}

func nodeRecords(q *query) {
	var asked mad.NodeRecord
	q.asked(&asked)
	for _, p := range q.ends("LID", asked.LID) {
		r := mad.NodeRecord{LID: p.LID(), NodeInfo: p.Node.Info, NodeDescription: p.Node.Description}
		r.NodeInfo.PortGUID, r.NodeInfo.LocalPort = p.GUID, p.Number
		q.offer(&r)
	}
}

// portsOf returns the ports that an end port's LID stands for. Of a switch it
// is only the numbered one, if that is selected.
func portsOf(end *sm.Port, selected bool, number ib.Port) []*sm.Port {
	switch ports := end.Node.Ports; {
	case end.Node.Switch == nil:
		return []*sm.Port{end}
	case !selected:
		return ports
	case int(number) < len(ports):
		return ports[number : int(number)+1]
	}
	return nil
}

func portInfoRecords(q *query) {
	var asked mad.PortInfoRecord
	q.asked(&asked)
	var needed mad.Capabilities
	if q.request.Modifier()>>31 != 0 && q.takes("CapabilityMask") {
		needed = asked.PortInfo.CapabilityMask
	}
	q.takes("Options")
	byPort := q.takes("Port")
	for _, end := range q.ends("EndportLID", asked.EndportLID) {
		for _, p := range portsOf(end, byPort, asked.Port) {
			r := mad.PortInfoRecord{EndportLID: end.LID(), Port: p.Number, PortInfo: p.Info}
			if !q.trusted {
				r.PortInfo.MKey = 0
			}
			if p.Info.CapabilityMask&needed == needed && (!byPort || p.Number == asked.Port) {
				q.offer(&r)
			}
		}
	}
}

func slToVLRecords(q *query) {
	var asked mad.SLtoVLRecord
	q.asked(&asked)
	byIn, byOut := q.takes("InPort"), q.takes("OutPort")
	for _, end := range q.ends("LID", asked.LID) {
		for _, out := range portsOf(end, byOut, asked.OutPort) {
			r := mad.SLtoVLRecord{LID: end.LID()}
			if out.QoS != nil {
				r.Table = out.QoS.SLToVL
			}
			for _, in := range portsOf(end, byIn, asked.InPort) {
				if end.Node.Switch != nil {
					r.InPort, r.OutPort = in.Number, out.Number
				}
				q.offer(&r)
			}
		}
	}
}

func arbitrationRecords(q *query) {
	var asked mad.VLArbRecord
	q.asked(&asked)
	byPort := q.takes("Port")
	for _, end := range q.ends("LID", asked.LID) {
		for _, p := range portsOf(end, byPort, asked.Port) {
			r := mad.VLArbRecord{LID: end.LID(), Port: p.Number}
			for r.Block = 1; r.Block <= 4; r.Block++ {
				if p.QoS != nil {
					r.Table = p.QoS.Block(r.Block)
				}
				q.offer(&r)
			}
		}
	}
}

func (q *query) switches(lid ib.LID) []*sm.Port {
	return slices.DeleteFunc(q.ends("LID", lid), func(p *sm.Port) bool { return p.Node.Switch == nil })
}

func switchInfoRecords(q *query) {
	var asked mad.SwitchInfoRecord
	q.asked(&asked)
	for _, p := range q.switches(asked.LID) {
		q.offer(&mad.SwitchInfoRecord{LID: p.LID(), SwitchInfo: p.Node.Switch.Info})
	}
}

func linearRecords(q *query) {
	var asked mad.LFTRecord
	q.asked(&asked)
	for _, p := range q.switches(asked.LID) {
		r := mad.LFTRecord{LID: p.LID()}
		for ports := range slices.Chunk(p.Node.Switch.Linear, len(r.Table.Ports)) {
			copy(r.Table.Ports[:], ports)
			q.offer(&r)
			r.Block++
		}
	}
}

func multicastRecords(q *query) {
	var asked mad.MFTRecord
	q.asked(&asked)
	for _, p := range q.switches(asked.LID) {
		blocks := p.Node.Switch.Multicast
		for _, key := range slices.SortedFunc(maps.Keys(blocks), func(a, b sm.MulticastBlock) int {
			return cmp.Or(cmp.Compare(a.Block, b.Block), cmp.Compare(a.Position, b.Position))
		}) {
			q.offer(&mad.MFTRecord{LID: p.LID(), Position: key.Position, Block: key.Block, Table: blocks[key]})
		}
	}
}

func smInfoRecords(q *query) {
	var asked mad.SMInfoRecord
	q.asked(&asked)
	if slices.Contains(q.ends("LID", asked.LID), q.Local) {
		q.offer(&mad.SMInfoRecord{LID: q.Local.LID(), SMInfo: q.manager.Info()})
	}
}

func linkRecords(q *query) {
	var asked mad.LinkRecord
	q.asked(&asked)
	byTarget := q.takes("ToLID")
	for _, end := range q.ends("FromLID", asked.FromLID) {
		for _, p := range portsOf(end, false, 0) {
			if to := p.Peer; to != nil && q.sees(to) && (!byTarget || to.End() == q.ByLID(asked.ToLID)) {
				q.offer(&mad.LinkRecord{FromLID: p.LID(), FromPort: p.Number, ToPort: to.Number, ToLID: to.LID()})
			}
		}
	}
}

func guidInfoRecords(q *query) {
	var asked mad.GUIDInfoRecord
	q.asked(&asked)
	for _, p := range q.ends("LID", asked.LID) {
		q.offer(&mad.GUIDInfoRecord{LID: p.LID(), GUIDInfo: mad.GUIDInfo{GUIDs: [8]ib.GUID{p.GUID}}})
	}
}

func pKeyRecords(q *query) {
	var asked mad.PKeyTableRecord
	q.asked(&asked)
	q.takes("Port") // only end ports have keys
	for _, p := range q.ends("LID", asked.LID) {
		r := mad.PKeyTableRecord{LID: p.LID(), Port: p.Number}
		for first := 0; first < int(p.Node.Info.PartitionCap); first += len(r.Table.PKeys) {
			r.Table = mad.PKeyTable{}
			copy(r.Table.PKeys[:], p.PKeys[min(first, len(p.PKeys)):])
			q.offer(&r)
			r.Block++
		}
	}
}
