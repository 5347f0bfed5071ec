package check

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

func (c *checker) flawsOf(kind topo.FlawKind) []topo.Flaw {
	return slices.DeleteFunc(slices.Clone(c.Flaws), func(f topo.Flaw) bool { return f.Kind != kind })
}

func portsOf(flaws []topo.Flaw) (ports []*topo.Port) {
	for _, f := range flaws {
		ports = append(ports, f.Port)
	}
	return ports
}

func (c *checker) duplicateGUIDs() {
	owners := map[ib.GUID]*topo.Port{}
	for at := range c.All() {
		if at == at.Addressed() {
			owners[at.GUID], owners[at.Node.GUID] = at, cmp.Or(owners[at.Node.GUID], at)
		}
	}
	for _, flaws := range groupBy(c.flawsOf(topo.Duplicate), func(f topo.Flaw) ib.GUID { return f.GUID }) {
		before, first := portsOf(flaws), "a node that did not answer"
		at := before
		if owner := owners[flaws[0].GUID]; owner != nil {
			at, first = append(ends(owner), before...), name(owner)
			c.confused = c.confused || owner.Node.Type == ib.Switch
			c.explain(owner)
		}
		c.report(Error, "duplicate-guid", at, "The GUID %v belongs to %s, and also to the node behind %s. The subnet manager serves only one of them; burn a new GUID into the other.",
			flaws[0].GUID, first, list(before, name))
		c.explain(before...)
	}
}

// behind returns the far end of a link that the walk did not cross, as the snapshot
// or else the plan knows it. It is zero if neither does.
func (c *checker) behind(at *topo.Port) Port {
	if p := c.Ports[at]; p != nil && p.Behind != nil {
		return Port{p.Behind.Description, p.Behind.GUID, p.Behind.Port}
	}
	if planned := c.plan.peerOf(at); planned != nil {
		return portOf(planned)
	}
	return Port{}
}

func (c *checker) silentNodes() {
	const cure = "Check the M_Key and the cables on the way; if those are right, restart the node."
	leftOut := slices.DeleteFunc(c.flawsOf(topo.LeftOut), func(f topo.Flaw) bool { return c.dead[f.Port] })
	for _, flaws := range groupBy(leftOut, func(f topo.Flaw) ib.GUID { return c.behind(f.Port).GUID }) {
		before, who := portsOf(flaws), "The node"
		if far := c.behind(before[0]); far.GUID != 0 {
			who = Port{far.Description, far.GUID, 0}.String()
		}
		f := c.report(Error, "silent-node", nil, "%s behind %s has a link, but gives no usable answer (%s). %s", who, list(before, name), flaws[0].Reason, cure)
		if !slices.ContainsFunc(before, func(p *topo.Port) bool { return !c.pastBadCable[p.Node] && !c.damagesPackets(p) }) {
			f.blameCable()
		}
		for _, p := range before {
			f.Ports = append(f.Ports, portOf(p))
			if far := c.behind(p); far.GUID != 0 {
				f.Ports = append(f.Ports, far)
			}
		}
		c.explain(before...)
	}
	for _, flaw := range c.flawsOf(topo.Unread) {
		n := flaw.Port.Node
		f := c.report(Error, "silent-node", []*topo.Port{&n.Ports[0]}, "%v failed a request, so not all of it was checked (%s). %s", n, flaw.Reason, cure)
		if c.pastBadCable[n] {
			f.blameCable()
		}
		for i := range n.Ports {
			if p := &n.Ports[i]; !c.answered(p) || p == p.Addressed() {
				c.explain(p)
			}
		}
	}
}

func (f *Finding) blameCable() {
	f.Severity, f.Message = Info, f.Message+" A link on the way damages packets, so mend that first."
}

func (c *checker) lids() {
	var without, all []*topo.Port
	owners, shared := map[ib.LID]*topo.Port{}, unions[*topo.Port]{}
	for at := range c.All() {
		switch {
		case at != at.Addressed() || !c.hasActiveLink(at):
			continue
		case at.LID == 0 || at.LID > ib.MaxUnicastLID:
			without = append(without, at)
			continue
		}
		all = append(all, at)
		for i := range ib.LID(1) << at.LMC {
			lid := at.LID>>at.LMC<<at.LMC + i
			if owner := owners[lid]; owner != nil {
				shared.join(at, owner)
			}
			owners[lid] = at
		}
	}
	const cure = "Have the subnet manager sweep; opensm -r assigns all LIDs anew, which disrupts traffic."
	for _, group := range groupBy(all, shared.find) {
		if len(group) > 1 {
			c.report(Error, "duplicate-lid", group, "LID %d belongs to %d ports: %s. %s", max(group[0].LID, group[1].LID), len(group), list(group, name), cure)
			c.explain(group...)
		}
	}
	if without != nil {
		c.report(Error, "no-lid", without, "No valid LID is set on %s, in spite of an active link. %s", list(without, name), cure)
		c.explain(without...)
	}
}

// hasActiveLink looks at the outer ports of a switch, since its port 0 may always be Active.
func (c *checker) hasActiveLink(at *topo.Port) bool {
	for p := range at.Node.Linked() {
		if p.Addressed() == at && c.State(p) == ib.PortActive {
			return true
		}
	}
	return false
}

// wholeNodes returns port 0 of each node that passes a test, which stands for the node.
func (c *checker) wholeNodes(wanted func(*topo.Node) bool) (nodes []*topo.Port) {
	for _, n := range c.Graph.Nodes {
		if wanted(n) {
			nodes = append(nodes, &n.Ports[0])
		}
	}
	return nodes
}

func (c *checker) firmware() {
	type model struct {
		kind   ib.NodeType
		device uint16
		board  string
	}
	version := func(p *topo.Port) string { return c.Nodes[p.Node].Firmware }
	known := c.wholeNodes(func(n *topo.Node) bool { return c.Nodes[n].Firmware != "" })
	for _, alike := range groupBy(known, func(p *topo.Port) model { return model{p.Node.Type, p.Node.DeviceID, c.Nodes[p.Node].Board} }) {
		usual := largest(groupBy(alike, version))
		odd := slices.DeleteFunc(alike, func(p *topo.Port) bool { return version(p) == version(usual[0]) })
		if len(odd) > 0 {
			c.report(Warning, "mixed-firmware", odd, "Boards of type %q run firmware %s on %s, but %s. Update them to one version.",
				c.Nodes[odd[0].Node].Board, version(usual[0]), count(len(usual), "node"),
				list(odd, func(p *topo.Port) string { return fmt.Sprint(version(p), " on ", p.Node) }))
		}
	}
}

// descriptions gives only a note, since adapters and unmanaged switches leave the factory with one name.
func (c *checker) descriptions() {
	var repeated, examples []*topo.Port
	all := c.wholeNodes(func(n *topo.Node) bool { return strings.TrimSpace(n.Name()) != "" })
	for _, group := range groupBy(all, func(p *topo.Port) string { return p.Node.Name() }) {
		if len(group) > 1 {
			repeated, examples = append(repeated, group...), append(examples, group[0])
		}
	}
	if repeated != nil {
		c.report(Info, "same-description", repeated, "%d nodes share a description with another: %s. To tell them apart, set node_desc on the hosts or use a node name map.",
			len(repeated), list(examples, nodeName))
	}
}
