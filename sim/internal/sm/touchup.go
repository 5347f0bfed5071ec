package sm

import (
	"slices"

	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// touchUp stands in for a sweep when links that the last one found go down or come back. It asks only
// the switches that sent a trap and those on the way to them, and changes the picture in place.
// Whatever it does not expect makes it give way to a sweep.
type touchUp struct {
	*sweep
	wanted   []*Node // switches that it will send to
	examined map[*Node]bool
	lost     []*Port    // links that have gone down, and are still in the picture
	arrived  [][2]*Port // links in Init
	linked   int        // how many of them are in the picture
	changes  tableChanges

	treeBroken bool // a directed route used a link that has gone
	gaveUp     bool
}

// onlyLinksChanged reports whether the picture is right but for what traps have told of.
// [fabric.Fabric.Edits] stands in for the periodic sweep that would find other changes.
func (m *Manager) onlyLinksChanged() bool {
	return m.Subnet != nil && !m.stale && !m.troubled && m.lastEdits == *m.pipeline.edits
}

func (s *sweep) touchUp(reporters []ib.LID) {
	s.found = s.before
	t := &touchUp{sweep: s, examined: map[*Node]bool{}}
	for _, lid := range reporters {
		if p := s.found.ByLID(lid); p != nil && p.Node.Switch != nil {
			t.wanted = append(t.wanted, p.Node)
		} else {
			t.gaveUp = true
		}
	}
	t.survey()
}

// survey takes the next step, when the requests of the last have been answered.
func (t *touchUp) survey() {
	if t.treeBroken && !t.found.findRoutes() {
		t.gaveUp = true
	}
	switch t.treeBroken = false; {
	case t.gaveUp || t.troubled:
		t.giveUp()
	case t.examineNext():
		t.then(once(t.survey))
	case len(t.lost) > 0 || t.linked < len(t.arrived):
		t.redraw()
		t.then(once(t.survey))
	default:
		t.then(once(t.writeTables), t.eachEnd(t.programPorts), t.eachEnd(t.arm), once(t.announce), t.eachEnd(t.activate), once(t.end))
	}
}

// examineNext goes one hop towards each wanted switch, so that no request enters a dead link.
func (t *touchUp) examineNext() (more bool) {
	var next []*Node
	for _, n := range t.wanted {
		var nearest *Node
		for ; n != nil; n = n.upstream() {
			if !t.examined[n] {
				nearest = n
			}
		}
		next = append(next, nearest)
	}
	for _, n := range next {
		if n != nil && !t.examined[n] {
			t.examine(n)
			more = true
		}
	}
	return more
}

func (t *touchUp) examine(n *Node) {
	t.examined[n] = true
	t.get(n.Ports[0], mad.AttrSwitchInfo, 0, func(answer []byte) {
		var info mad.SwitchInfo
		switch _ = info.Decode(answer); {
		case info.LinearFDBTop != n.Switch.Info.LinearFDBTop: // it has been reset
			t.gaveUp = true
		case info.PortStateChange:
			t.setSwitchInfo(n, info)
			for _, p := range n.Ports[1:] {
				t.get(p, mad.AttrPortInfo, uint32(p.Number), func(answer []byte) {
					_ = p.Info.Decode(answer)
					t.compare(p)
				})
			}
		}
	})
}

// compare notes how a switch's port differs from the picture.
func (t *touchUp) compare(p *Port) {
	switch peer := p.Peer; {
	case p.Info.State == ib.PortActive:
		t.gaveUp = t.gaveUp || peer == nil
	case p.Info.State > ib.PortDown:
		t.recognize(p)
	case peer != nil:
		peer.Info.State = ib.PortDown
		t.lost = append(t.lost, p)
		if p.isTrunk() {
			t.wanted = append(t.wanted, peer.Node) // which may have lost every link
			t.treeBroken = t.treeBroken || p.isUpstream() || peer.isUpstream()
		}
	}
}

// recognize makes sure that a link which has come up leads where it did.
func (t *touchUp) recognize(p *Port) {
	peer, route := t.found.formerPeer(p), p.End().route.Via(p.Number)
	if peer == nil || len(route) > mad.MaxHops {
		t.gaveUp = true
		return
	}
	t.add(request{route: route, method: mad.Get, attribute: mad.AttrNodeInfo, done: func(answer []byte) {
		var info mad.NodeInfo
		if _ = info.Decode(answer); info.PortGUID != peer.GUID || info.LocalPort != peer.Number {
			t.gaveUp = true
			return
		}
		t.add(request{route: route, method: mad.Get, attribute: mad.AttrPortInfo, modifier: uint32(peer.Number), done: func(answer []byte) {
			_ = peer.Info.Decode(answer)
			t.arrived = append(t.arrived, [2]*Port{p, peer})
			if peer.Node.Switch != nil {
				t.wanted = append(t.wanted, peer.Node)
			}
		}})
	}})
}

// redraw brings the picture's links and tables into line with what has been found.
func (t *touchUp) redraw() {
	for _, p := range t.lost {
		switch peer := p.Peer; {
		case peer == nil: // both ends have told of it
		case !t.found.canLose(p):
			t.gaveUp = true
		default:
			t.found.lose(p, &t.changes)
			if peer.Node.Switch == nil {
				t.found.remove(peer)
			}
		}
	}
	for _, link := range t.arrived[t.linked:] {
		if p, peer := link[0], link[1]; p.Peer == nil && p.Info.State > ib.PortDown && peer.Info.State > ib.PortDown {
			t.found.regain(p, &t.changes)
			peer.Node.Ports[peer.Number] = peer
		}
	}
	t.lost, t.linked = nil, len(t.arrived)
	for _, b := range t.changes.changed() {
		t.wanted = append(t.wanted, b.node)
	}
}

func (t *touchUp) writeTables() {
	for _, b := range t.changes.changed() {
		t.writeLinear(b.node, b.first)
	}
}

// eachEnd visits, once each, the nodes at both ends of the links that are in Init.
func (t *touchUp) eachEnd(visit func(*Node)) step {
	return once(func() {
		var visited []*Node
		for _, link := range t.arrived {
			for _, p := range link {
				if p.Peer == nil || slices.Contains(visited, p.Node) {
					continue
				}
				if p.Node.Switch == nil {
					p.route = p.Peer.End().route.Via(p.Peer.Number)
				}
				visited = append(visited, p.Node)
				visit(p.Node)
			}
		}
	})
}

// announce is [sweep.publish].
func (t *touchUp) announce() {
	for _, link := range t.arrived {
		if p := link[1]; p.Peer != nil && t.found.byGUID[p.GUID] == nil {
			t.found.restore(p)
		}
	}
	if len(t.changes.blocks) > 0 {
		t.publish()
	}
}

// giveUp leaves the picture's tables as the switches have them, and new links for the sweep to find.
func (t *touchUp) giveUp() {
	t.changes.revert()
	for _, link := range t.arrived {
		link[0].Peer, link[1].Peer = nil, nil
	}
	t.lookAtEverything()
}
