package check

import (
	"fmt"
	"slices"

	"github.com/doorbell-rdma/doorbell/umad/inspect"
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// badLinks returns the links that fail a test, each by one of its ends, grouped by
// cause. If a node has several and no other link that is known to be good, the
// node is the cause, and the group lists its own ends. Any other link is alone.
func (c *checker) badLinks(isBad, isKnown func(*topo.Port) bool) (groups [][]*topo.Port) {
	var links []*topo.Port
	bad := map[*topo.Port]bool{}
	for l := range c.Graph.Links() {
		if !c.explained[l.A] && (isBad(l.A) || isBad(l.B)) {
			links, bad[l.A], bad[l.B] = append(links, l.A), true, true
		}
	}
	if links == nil {
		return nil
	}
	for _, n := range c.Graph.Nodes {
		var own []*topo.Port
		sound := false
		for p := range n.Linked() {
			if bad[p] {
				own = append(own, p)
			}
			sound = sound || !bad[p] && (isKnown(p) || isKnown(p.Peer))
		}
		if len(own) > 1 && !sound {
			groups = append(groups, own)
			for _, p := range ends(own...) {
				delete(bad, p)
			}
		}
	}
	for _, p := range links {
		if bad[p] {
			groups = append(groups, []*topo.Port{p})
		}
	}
	return groups
}

func (c *checker) answered(p *topo.Port) bool { return c.Ports[p] != nil }

// moved returns how far one of a port's counters moved between the readings.
func (c *checker) moved(at *topo.Port, counter inspect.Counter) uint64 {
	if !c.measured(at) {
		return 0
	}
	moved, _ := c.Ports[at].Moved()
	return moved.Values[counter].N
}

func (c *checker) measured(at *topo.Port) bool {
	p := c.Ports[at]
	return p != nil && p.Counters != nil && p.Earlier != nil && p.Counters.Err == nil && p.Earlier.Err == nil
}

func (c *checker) flapped(at *topo.Port) bool {
	return c.moved(at, inspect.LinkDowned)|c.moved(at.Peer, inspect.LinkDowned) != 0
}

func (c *checker) flappingLinks() {
	const cure = "Unless a node was restarting, reseat the cable, and replace it if that does not help."
	times := func(p *topo.Port) string {
		return count(int(max(c.moved(p, inspect.LinkDowned), c.moved(p.Peer, inspect.LinkDowned))), "time")
	}
	for _, group := range c.badLinks(c.flapped, c.measured) {
		p := group[0]
		if len(group) == 1 {
			c.report(Error, "flapping-link", ends(p), "The link %s went down %s during the check. %s", link(p), times(p), cure)
		} else {
			c.report(Error, "flapping-link", ends(group...), "%s of %v went down during the check: %s. The node restarted or lost power; check its supply and its log.",
				count(len(group), "link"), p.Node, list(group, link))
		}
		c.explain(group...)
		c.unsettled = c.unsettled || slices.ContainsFunc(group, isTrunk)
	}

	// A link that was down when the fabric was walked shows as ports with no peer.
	var loose []*topo.Port
	for at := range c.All() {
		if at.Peer == nil && c.flapped(at) {
			loose = append(loose, at)
		}
	}
	for _, group := range groupBy(loose, c.uncrossedCable) { // a link between switches has two loose ends
		p, far := group[0], c.behind(group[0])
		if far.GUID == 0 {
			c.report(Error, "flapping-link", group, "The link at %s came up and went down %s during the check. %s", list(group, name), times(p), cure)
		} else {
			f := c.report(Error, "flapping-link", group[:1], "The link %v <-> %v went down %s during the check. %s", p, far, times(p), cure)
			f.Ports = append(f.Ports, far)
		}
		c.explain(group...)
		c.unsettled = c.unsettled || len(group) > 1
	}
}

// uncrossedCable identifies a link that the walk did not cross, alike from both
// its ends. It is zero if the far end is not known.
func (c *checker) uncrossedCable(at *topo.Port) [2]Port {
	near, far := Port{GUID: at.Node.GUID, Port: at.Number}, c.behind(at)
	far.Description = ""
	switch {
	case far.GUID == 0:
		return [2]Port{}
	case far.GUID < near.GUID:
		return [2]Port{far, near}
	}
	return [2]Port{near, far}
}

// deadCables reports each link that is up and passes no request either way, while
// the nodes at both ends answer by other ways.
func (c *checker) deadCables() {
	for _, both := range groupBy(portsOf(c.flawsOf(topo.LeftOut)), c.uncrossedCable) {
		if len(both) == 2 && c.behind(both[0]).GUID != 0 {
			f := c.report(Error, "dead-link", both, "The link %v <-> %v is up, but passes no request in either direction. %s", both[0], both[1], badCable)
			if c.pastBadCable[both[0].Node] && c.pastBadCable[both[1].Node] {
				f.blameCable()
			}
			c.explain(both...)
			c.dead[both[0]], c.dead[both[1]] = true, true
		}
	}
}

func isTrunk(p *topo.Port) bool { return p.Node.Type == ib.Switch && p.Peer.Node.Type == ib.Switch }

func (c *checker) isInactive(p *topo.Port) bool {
	return c.State(p) == ib.PortInit || c.State(p) == ib.PortArmed
}

func (c *checker) inactiveLinks() {
	const cure = "The subnet manager has not activated it; read the manager's log, and check the M_Key."
	for _, group := range c.badLinks(c.isInactive, c.answered) {
		if p := group[0]; len(group) == 1 {
			c.report(Error, "stuck-link", ends(p), "The link %s is up, but stuck in %v. %s", link(p), min(c.State(p), c.State(p.Peer)), cure)
		} else {
			c.report(Error, "stuck-link", ends(group...), "%v is up, but none of its %d links is active: %s. %s", p.Node, len(group), list(group, link), cure)
		}
		c.explain(group...)
	}
}

func rateOf(p *topo.Port) inspect.Rate { return inspect.Rate{Width: p.Width, Speed: p.Speed} }

func isBelow(r, other inspect.Rate) bool {
	return r.Width.Lanes() < other.Width.Lanes() || r.Speed < other.Speed
}

// bestRates returns the most that both ends of a link support, and the most that both allow.
func (c *checker) bestRates(p *topo.Port) (supported, enabled inspect.Rate) {
	a, b := c.Ports[p], c.Ports[p.Peer]
	if a == nil || b == nil || min(a.Info.State, b.Info.State) <= ib.PortDown {
		return supported, enabled
	}
	return a.Supported.Best(b.Supported), a.Enabled.Best(b.Enabled)
}

func (c *checker) slowLinks() {
	isSlow := func(p *topo.Port) bool {
		supported, _ := c.bestRates(p)
		return isBelow(rateOf(p), supported)
	}
	for _, group := range c.badLinks(isSlow, c.answered) {
		p, cure := group[0], "Reseat the cable, and replace it if that does not help."
		supported, enabled := c.bestRates(p)
		switch {
		case isBelow(enabled, supported) && !isBelow(rateOf(p), enabled):
			cure = "One end has the better rate switched off; check the ports' enabled widths and speeds, and the subnet manager's force_link_speed."
		case len(group) > 1:
			cure = fmt.Sprintf("All %d links of %v fall short, so check that node's settings, firmware and type of cable.", len(group), p.Node)
		}
		c.report(Warning, "slow-link", ends(group...), "The link %s runs at %v (%g Gb/s), but both ends support %v (%g Gb/s). %s",
			link(p), rateOf(p), rateOf(p).Gbps(), supported, supported.Gbps(), cure)
		for _, end := range ends(group...) {
			c.slow[end] = true
		}
	}
}

// lostLinks reports the ports that once had a link, which is all that a dead switch
// or a cut cable leaves behind. They are one finding, since only a plan can tell
// which belong together.
func (c *checker) lostLinks() {
	var lost []*topo.Port
	for at, p := range c.All() {
		if p.Info.State == ib.PortDown && !c.explained[at] && p.Counters != nil && p.Counters.Values[inspect.LinkDowned].N > 0 {
			lost = append(lost, at)
		}
	}
	if lost == nil || c.plan != nil {
		return
	}
	severity := Warning
	mayShareCause := func(f Finding) bool { return f.Check == "flapping-link" || f.Check == "unreachable" }
	if slices.ContainsFunc(c.findings, mayShareCause) || c.hostLostALink() {
		severity = Info
	}
	c.report(severity, "link-down", lost, "%s once had a link and now none: %s. Check the cables and the power of what was there; a plan would name it. "+
		"If it is meant to be gone, %s.", count(len(lost), "port"), list(lost, name), clearCounters)
}

// hostLostALink reports whether [Host] has an error for an InfiniBand port, whose cable or switch may be what is lost.
func (c *checker) hostLostALink() bool {
	if c.Host == nil {
		return false
	}
	for _, p := range c.Host.Ports() {
		if !p.IsEthernet() && p.Latest.State == ib.PortDown && hasLostLink(p) {
			return true
		}
	}
	return false
}
