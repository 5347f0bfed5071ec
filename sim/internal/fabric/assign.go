package fabric

import "github.com/doorbell-rdma/doorbell/uverbs/ib"

// AssignLIDs gives every end port a LID, routes by shortest paths and activates
// every link, with no subnet manager.
func (f *Fabric) AssignLIDs() {
	var ends []*Port
	for _, n := range f.Nodes {
		for p := range n.AllPorts {
			if p.IsEndPort() {
				ends = append(ends, p)
				p.LID, p.SMLID = ib.LID(len(ends)), 1
			}
			if p.State == ib.PortInit {
				p.SetState(ib.PortActive)
			}
		}
	}
	for _, n := range f.Nodes {
		if s := n.Switch; s != nil {
			s.LinearTop, s.Linear = ib.LID(len(ends)), make([]ib.Port, len(ends)+1)
		}
	}
	for _, end := range ends {
		seen := map[*Node]bool{end.Node: true}
		for todo := []*Node{end.Node}; len(todo) > 0; todo = todo[1:] {
			for p := range todo[0].AllPorts {
				if in := p.Peer; in != nil && in.Node.Switch != nil && !seen[in.Node] && (p == end || !p.IsEndPort()) {
					seen[in.Node], in.Node.Switch.Linear[end.LID] = true, in.Number
					todo = append(todo, in.Node)
				}
			}
		}
	}
}
