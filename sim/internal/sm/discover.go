package sm

import (
	"fmt"

	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// The answers decoded here come from whole SMPs, so decoding cannot fail.

// probe finds out what is at the far end of a port's link. With nil, it looks
// at the manager's own port.
func (s *sweep) probe(from *Port) {
	var route mad.Route
	if from != nil {
		if len(from.End().route) == mad.MaxHops {
			s.warn(fmt.Errorf("what lies behind %v port %d is more than %d hops away", from.Node, from.Number, mad.MaxHops))
			return
		}
		route = from.End().route.Via(from.Number)
	}
	s.add(request{route: route, method: mad.Get, attribute: mad.AttrNodeInfo, done: func(answer []byte) {
		var info mad.NodeInfo
		_ = info.Decode(answer)
		if err := s.reached(from, route, &info); err != nil {
			s.stale = true
			s.warn(err)
		}
	}})
}

func (s *sweep) reached(from *Port, route mad.Route, info *mad.NodeInfo) error {
	n := s.found.nodes[info.NodeGUID]
	if n == nil {
		n = s.addNode(route, info)
	}
	duplicate := n.Info.NodeType != info.NodeType || int(info.LocalPort) >= len(n.Ports)
	if !duplicate && n.Ports[info.LocalPort] != nil {
		peer := n.Ports[info.LocalPort].Peer
		duplicate = peer != nil && peer != from
	}
	if duplicate {
		return fmt.Errorf("the node at route %v has GUID %v, as %v does", route, info.NodeGUID, n)
	}
	p := n.Ports[info.LocalPort]
	if p == nil {
		p = &Port{Node: n, Number: info.LocalPort, GUID: info.PortGUID, route: route}
		n.Ports[p.Number] = p
		s.readPort(p, from == nil)
	}
	if from == nil {
		s.found.Local = p.End()
	} else {
		from.Peer, p.Peer = p, from
	}
	return nil
}

func (s *sweep) addNode(route mad.Route, info *mad.NodeInfo) *Node {
	n := &Node{Info: *info, Ports: make([]*Port, int(info.NumPorts)+1)}
	s.found.nodes[info.NodeGUID] = n
	s.found.Nodes = append(s.found.Nodes, n)
	s.report("discovering", len(s.found.Nodes), 0)
	s.add(request{node: n, route: route, method: mad.Get, attribute: mad.AttrNodeDescription, done: func(answer []byte) {
		_ = n.Description.Decode(answer)
	}})
	if info.NodeType != ib.Switch {
		return n
	}
	n.Switch = &Switch{index: len(s.found.switches)}
	s.found.switches = append(s.found.switches, n)
	ports := make([]Port, len(n.Ports))
	for i := range ports {
		ports[i] = Port{Node: n, Number: ib.Port(i), GUID: info.PortGUID}
		n.Ports[i] = &ports[i]
	}
	ports[0].route = route
	s.get(n.Ports[0], mad.AttrSwitchInfo, 0, func(answer []byte) {
		// The flag is cleared before the ports are read, so that no change is missed.
		_ = n.Switch.Info.Decode(answer)
		if n.Switch.Info.PortStateChange {
			s.setSwitchInfo(n, n.Switch.Info)
		}
		for _, p := range n.Ports {
			s.readPort(p, p.Number != 0)
		}
	})
	return n
}

func (s *sweep) readPort(p *Port, follow bool) {
	s.get(p, mad.AttrPortInfo, uint32(p.Number), func(answer []byte) {
		_ = p.Info.Decode(answer)
		if follow && p.Info.State > ib.PortDown && p.Peer == nil {
			s.probe(p)
		}
	})
}

func (s *sweep) setSwitchInfo(n *Node, info mad.SwitchInfo) {
	info.Encode(s.set(n.Ports[0], mad.AttrSwitchInfo, 0, func(answer []byte) { _ = n.Switch.Info.Decode(answer) }))
}
