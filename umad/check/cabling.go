package check

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/doorbell-rdma/doorbell/umad/topo"
)

// cabling compares the fabric with the plan.
func (c *checker) cabling() {
	if c.plan == nil || c.confused {
		return
	}
	planned := c.plan.links(c.Snapshot)
	if len(planned) == 0 {
		c.report(Error, "missing-node", nil, "None of the plan's linked nodes is here, by GUID or by description. Check that the plan is for this subnet.")
		return
	}
	var orphaned, changed []*topo.Port // links of the plan
	for _, p := range planned {
		a, b := c.plan.found(p), c.plan.found(p.Peer)
		switch {
		case c.plan.inFabric[p.Node] == nil || c.plan.inFabric[p.Peer.Node] == nil:
			orphaned = append(orphaned, p)
		case a == nil || b == nil || a.Peer != b:
			if !c.explained[a] && !c.explained[b] {
				changed = append(changed, p)
			}
		case rateOf(a).Gbps() < rateOf(p).Gbps() && !c.slow[a] && !c.explained[a]:
			c.report(Warning, "slower-link", ends(a), "The link %s runs at %v, but the plan has %v. One end supports no more; check what was replaced.", link(a), rateOf(a), rateOf(p))
			c.slow[a], c.slow[b] = true, true
		}
	}
	c.missingNodes(orphaned)
	c.changedLinks(changed)
	c.additions()
}

// missingNodes gives one finding for nodes that hang together, such as a dead leaf
// and its hosts, or the adapters of one host.
func (c *checker) missingNodes(links []*topo.Port) {
	isMissing := func(p *topo.Port) bool { return c.plan.inFabric[p.Node] == nil }
	together := unions[*topo.Node]{}
	for i, p := range links {
		if !isMissing(p) {
			links[i] = p.Peer
		} else if isMissing(p.Peer) {
			together.join(p.Node, p.Peer.Node)
		}
	}
	for _, host := range c.plan.Graph.Hosts() {
		if !slices.ContainsFunc(host.Adapters, func(a topo.Adapter) bool { return c.plan.inFabric[a.Node] != nil }) {
			for _, adapter := range host.Adapters {
				together.join(adapter.Node, host.Adapters[0].Node)
			}
		}
	}
	for _, group := range groupBy(links, func(p *topo.Port) *topo.Node { return together.find(p.Node) }) {
		all := slices.DeleteFunc(ends(group...), func(p *topo.Port) bool { return !isMissing(p) })
		// The links to what is still here show which nodes are gone, and not merely out of sight.
		edge := slices.DeleteFunc(group, func(p *topo.Port) bool { return isMissing(p.Peer) || c.explained[c.plan.found(p.Peer)] })
		if len(edge) > 0 {
			c.missing(edge, len(groupBy(all, nodeOf)))
		}
	}
}

func nodeOf(p *topo.Port) *topo.Node { return p.Node }

func (c *checker) missing(edge []*topo.Port, total int) {
	nodes := groupBy(edge, nodeOf)
	what := list(nodes, func(ports []*topo.Port) string { return nodeName(ports[0]) })
	if behind := total - len(nodes); behind > 0 {
		what += fmt.Sprintf(", and with that %s behind", count(behind, "node"))
	}
	cure := "Check its power"
	if len(edge) == 1 {
		cure += " and that cable"
	}
	c.report(Error, "missing-node", ends(edge...), "The fabric lacks %s. The plan has %s. %s.", what, list(edge, c.absentLink), cure)
	for _, p := range edge {
		if near := c.plan.found(p.Peer); near != nil && near.Peer == nil {
			c.explain(near)
		}
	}
}

// absentLink describes a planned link, and what its second end shows instead.
func (c *checker) absentLink(p *topo.Port) string {
	switch near := c.plan.found(p.Peer); {
	case near != nil && near.Peer != nil:
		return fmt.Sprintf("%s (which leads to %v)", link(p), near.Peer)
	case c.answered(near):
		return fmt.Sprintf("%s (which is %v)", link(p), c.Ports[near].Info.PhysState)
	}
	return link(p)
}

// changedLinks gives one finding for cables that have traded places.
func (c *checker) changedLinks(links []*topo.Port) {
	tangled := unions[*topo.Port]{}
	for _, p := range links {
		tangled.join(p, p.Peer)
		for _, end := range ends(p) {
			if here := c.plan.found(end); here != nil && c.plan.planned(here.Peer) != nil {
				tangled.join(end, c.plan.planned(here.Peer))
			}
		}
	}
	for _, group := range groupBy(links, tangled.find) {
		var at, actual []*topo.Port
		listed := map[*topo.Port]bool{}
		for _, end := range ends(group...) {
			here := c.plan.found(end)
			at = append(at, cmp.Or(here, end))
			if here != nil && here.Peer != nil && !listed[here.Peer] {
				actual, listed[here] = append(actual, here), true
			}
		}
		if actual == nil {
			c.report(Error, "missing-link", at, "The planned link %s is down. Reseat the cable, and replace it if that does not help.", c.absentLink(group[0]))
		} else {
			c.report(Error, "moved-link", append(ends(actual...), at...), "The fabric has %s, but the plan has %s. Move the cables back, or save a new plan.", list(actual, link), list(group, link))
		}
		c.explain(at...)
	}
}

func (c *checker) additions() {
	const cure = "If that is meant, save a new plan."
	if nodes := c.wholeNodes(func(n *topo.Node) bool { return c.plan.inPlan[n] == nil }); nodes != nil {
		c.report(Info, "new-node", nodes, "The plan lacks %s: %s. %s", count(len(nodes), "node"), list(nodes, name), cure)
	}
	var links []*topo.Port
	for l := range c.Graph.Links() {
		known := c.plan.inPlan[l.A.Node] != nil && c.plan.inPlan[l.B.Node] != nil
		if known && !c.explained[l.A] && c.plan.peerOf(l.A) == nil && c.plan.peerOf(l.B) == nil {
			links = append(links, l.A)
		}
	}
	if links != nil {
		c.report(Info, "new-link", ends(links...), "The plan lacks %s: %s. %s", count(len(links), "link"), list(links, link), cure)
	}
	replaced := c.wholeNodes(func(n *topo.Node) bool {
		for at := range n.Linked() {
			if planned := c.plan.planned(at); planned != nil && planned.GUID == at.GUID {
				return false
			}
		}
		return c.plan.inPlan[n] != nil && c.plan.inPlan[n].GUID != n.GUID
	})
	if replaced != nil {
		c.report(Info, "new-node", replaced, "The plan has another GUID for %s. %s", list(replaced, name), cure)
	}
}
