package check

import (
	"fmt"
	"slices"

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
	for _, ofHost := range groupBy(strays, func(l railLink) *topo.Host { return l.host }) {
		var at []*topo.Port
		for _, l := range ofHost {
			at = append(at, l.port)
		}
		c.report(Warning, "wrong-rail", ends(at...), "The host %q is cabled to the wrong rail: %s. Its traffic crosses the spines; move or swap those cables.",
			ofHost[0].host.Name, list(ofHost, func(l railLink) string {
				return fmt.Sprintf("%v is on %v, among adapters like %v", l.port, l.port.Peer, typical[l.port.Peer.Node].port.Node)
			}))
	}
}
