package check

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// railLink is the link of one adapter of a host that has several.
type railLink struct {
	host   *topo.Host
	device string
	port   *topo.Port
}

// rails finds hosts that are cabled unlike their neighbours. In a rail-optimised
// fabric a leaf holds the same adapter of each host, so the rail of a leaf is the
// device name that more than half of its adapters have.
func (c *checker) rails() {
	var links []railLink
	for _, host := range c.Graph.Hosts() {
		for _, adapter := range host.Adapters {
			for p := range adapter.Node.Linked() {
				if len(host.Adapters) > 1 && p.Peer.Node.Type == ib.Switch {
					links = append(links, railLink{&host, adapter.Device, p})
				}
			}
		}
	}
	typical, leafOf := map[*topo.Node]railLink{}, map[string]*topo.Node{}
	for _, onLeaf := range groupBy(links, func(l railLink) *topo.Node { return l.port.Peer.Node }) {
		if most := largest(groupBy(onLeaf, func(l railLink) string { return l.device })); len(most) > 1 && 2*len(most) > len(onLeaf) {
			leaf := most[0].port.Peer.Node
			typical[leaf], leafOf[most[0].device] = most[0], leaf
		}
	}
	strays := slices.DeleteFunc(links, func(l railLink) bool {
		usual, isRail := typical[l.port.Peer.Node]
		// A host of another kind, such as a file server, has no rails to keep to.
		return !isRail || l.device == usual.device || leafOf[l.device] == nil || c.explained[l.port] || 2*len(l.host.Adapters) <= len(usual.host.Adapters) ||
			!slices.ContainsFunc(l.host.Adapters, func(a topo.Adapter) bool { return a.Device == usual.device })
	})
	for _, group := range bySwap(strays, func(l railLink) string { return typical[l.port.Peer.Node].device }) {
		var at []*topo.Port
		for _, l := range group {
			at = append(at, l.port)
		}
		who := fmt.Sprintf("The host %q is", group[0].host.Name)
		if hosts := groupBy(group, func(l railLink) *topo.Host { return l.host }); len(hosts) > 1 {
			who = fmt.Sprintf("The hosts %s are", list(hosts, func(own []railLink) string { return strconv.Quote(own[0].host.Name) }))
		}
		c.report(Warning, "wrong-rail", ends(at...), "%s cabled to the wrong rail: %s. That traffic crosses the spines; move or swap those cables.",
			who, list(group, func(l railLink) string {
				return fmt.Sprintf("%v is on %v, among adapters like %v", l.port, l.port.Peer, typical[l.port.Peer.Node].port.Node)
			}))
	}
}

// bySwap groups stray links by host. Two hosts that each have one stray, on the
// other's rail, have traded cables, and so are one group.
func bySwap(strays []railLink, railOf func(railLink) string) (groups [][]railLink) {
	type mistake struct{ device, rail string }
	unmatched := map[mistake]int{}
	for _, own := range groupBy(strays, func(l railLink) *topo.Host { return l.host }) {
		if len(own) == 1 {
			mirror := mistake{railOf(own[0]), own[0].device}
			if i, found := unmatched[mirror]; found {
				groups[i] = append(groups[i], own[0])
				delete(unmatched, mirror)
				continue
			}
			unmatched[mistake{own[0].device, railOf(own[0])}] = len(groups)
		}
		groups = append(groups, own)
	}
	return groups
}
