package topo

import "github.com/doorbell-rdma/doorbell/uverbs/ib"

// Subnets says which ports can reach each other: those that it gives the same
// number. Adapters forward nothing, so a cable between two of them is a subnet
// of its own. Ethernet subnets that a router joins count as one.
//
// The keys are port 0 of each switch and the linked ports of other nodes.
// Numbers start at 1, so a port with no link has 0.
func (g *Graph) Subnets() map[*Port]int {
	numbers, last := make(map[*Port]int, len(g.Nodes)), 0
	var todo []*Port
	reach := func(p *Port) {
		p = p.Addressed()
		if numbers[p] == 0 {
			numbers[p], todo = last, append(todo, p)
		}
	}
	for _, n := range g.Nodes {
		for i := range n.Ports {
			if first := &n.Ports[i]; first.needsLID() && numbers[first] == 0 {
				last++
				reach(first)
			}
			for len(todo) > 0 {
				p := todo[len(todo)-1]
				todo = todo[:len(todo)-1]
				if p.Peer != nil {
					reach(p.Peer)
				}
				if p.Node.Type == ib.Switch || p.Node.Type == ib.Router && p.Layer == ib.Ethernet {
					for out := range p.Node.Linked() {
						reach(out)
						reach(out.Peer)
					}
				}
			}
		}
	}
	return numbers
}
