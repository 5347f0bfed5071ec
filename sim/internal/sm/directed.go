package sm

import (
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// The directed routes to the switches form a tree. A switch's NodeInfo names the port by which it is reached.

func (p *Port) isUpstream() bool { return len(p.End().route) > 0 && p.Number == p.Node.Info.LocalPort }

// upstream returns the switch before this one on its directed route, or nil.
func (n *Node) upstream() *Node {
	if p := n.Ports[n.Info.LocalPort]; p.isUpstream() && p.isTrunk() {
		return p.Peer.Node
	}
	return nil
}

// findRoutes makes a new tree of the links that are up, and reports whether it reaches every switch.
func (s *Subnet) findRoutes() bool {
	reached := make([]bool, len(s.switches))
	order := append(make([]*Node, 0, len(s.switches)), s.switches[0])
	reached[0] = true
	for i := 0; i < len(order); i++ {
		route := order[i].Ports[0].route
		for _, p := range order[i].Ports {
			if !p.isTrunk() || p.Info.State == ib.PortDown || reached[p.Peer.Node.Switch.index] || len(route) == mad.MaxHops {
				continue
			}
			n := p.Peer.Node
			n.Ports[0].route, n.Info.LocalPort = route.Via(p.Number), p.Peer.Number
			reached[n.Switch.index], order = true, append(order, n)
		}
	}
	return len(order) == len(s.switches)
}
