package snapshot

import "github.com/doorbell-rdma/doorbell/umad/topo"

// Rename applies a node name map, also to the silent nodes that the SA remembers.
func (s *Snapshot) Rename(names topo.Names) {
	names.Apply(s.Graph)
	for _, p := range s.Ports {
		if p.Behind != nil {
			p.Behind.Description = names.Of(p.Behind.GUID, p.Behind.Description)
		}
	}
}
