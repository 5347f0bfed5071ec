package check

import (
	"slices"

	"github.com/doorbell-rdma/doorbell/umad/snapshot"
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// comparison pairs the nodes of a plan with those that were found.
type comparison struct {
	*snapshot.Snapshot // the plan
	inPlan, inFabric   map[*topo.Node]*topo.Node
}

// compare pairs nodes by GUID, and the rest by a description that is unique on both
// sides. So a plan may be written by hand, and a replaced adapter is no loss.
func compare(found, plan *snapshot.Snapshot) *comparison {
	p := &comparison{plan, map[*topo.Node]*topo.Node{}, map[*topo.Node]*topo.Node{}}
	pairBy(p, found.Graph, func(n *topo.Node) ib.GUID { return n.GUID })
	pairBy(p, found.Graph, func(n *topo.Node) ib.GUID { // iblinkinfo knows only the GUIDs of an adapter's ports
		for at := range n.Linked() {
			return at.GUID
		}
		return n.GUID
	})
	pairBy(p, found.Graph, func(n *topo.Node) string { return n.Description })
	pairBy(p, found.Graph, (*topo.Node).Name)
	return p
}

func pairBy[K comparable](p *comparison, found *topo.Graph, key func(*topo.Node) K) {
	unpaired := func(g *topo.Graph, pairs map[*topo.Node]*topo.Node) map[K][]*topo.Node {
		byKey := map[K][]*topo.Node{}
		for _, n := range g.Nodes {
			if pairs[n] == nil {
				byKey[key(n)] = append(byKey[key(n)], n)
			}
		}
		return byKey
	}
	planned := unpaired(p.Graph, p.inFabric)
	for k, nodes := range unpaired(found, p.inPlan) {
		if len(nodes) == 1 && len(planned[k]) == 1 && nodes[0].Type == planned[k][0].Type {
			p.inPlan[nodes[0]], p.inFabric[planned[k][0]] = planned[k][0], nodes[0]
		}
	}
}

func counterpart(at *topo.Port, nodes map[*topo.Node]*topo.Node) *topo.Port {
	if at == nil || nodes[at.Node] == nil {
		return nil
	}
	return nodes[at.Node].Port(at.Number)
}

// planned returns the plan's name for a port that was found, or nil.
func (p *comparison) planned(at *topo.Port) *topo.Port { return counterpart(at, p.inPlan) }

// found is the reverse of planned.
func (p *comparison) found(at *topo.Port) *topo.Port { return counterpart(at, p.inFabric) }

// peerOf returns what the plan has at the other end of a port that was found. It
// is nil without a plan.
func (p *comparison) peerOf(at *topo.Port) *topo.Port {
	if p == nil || p.planned(at) == nil {
		return nil
	}
	return p.planned(at).Peer
}

// links returns one end of each planned link in the subnet that was read. A plan
// may hold several subnets, and this is the one with the most ports that were found.
func (p *comparison) links(found *snapshot.Snapshot) []*topo.Port {
	subnets, votes, chosen := p.Graph.Subnets(), map[int]int{}, 0
	for at := range found.All() {
		if number := subnets[p.planned(at)]; number != 0 {
			votes[number]++
			if votes[number] > votes[chosen] {
				chosen = number
			}
		}
	}
	var links []*topo.Port
	for l := range p.Graph.Links() {
		links = append(links, l.A)
	}
	return slices.DeleteFunc(links, func(at *topo.Port) bool { return subnets[at.Addressed()] != chosen })
}
