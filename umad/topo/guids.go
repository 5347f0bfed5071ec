package topo

import (
	"cmp"

	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// firstMadeUpGUID is locally administered, so no real device has one near it.
const firstMadeUpGUID = 0x0200000300000000

// makeUpGUIDs fills in the GUIDs that a file left at zero. It runs once all the
// given ones are known, so that it can avoid them. Port n of an adapter gets
// the adapter's GUID plus n, as on a real one, if that is free.
func (g *Graph) makeUpGUIDs() {
	used := make(map[ib.GUID]bool, 2*len(g.Nodes))
	used[0] = true
	for _, n := range g.Nodes {
		used[n.GUID] = true
		for i := range n.Ports {
			used[n.Ports[i].GUID] = true
		}
	}
	last := ib.GUID(firstMadeUpGUID)
	free := func(wish ib.GUID) ib.GUID {
		for used[wish] {
			last += 0x100 // which leaves room for a node's ports
			wish = last
		}
		used[wish] = true
		return wish
	}
	for _, n := range g.Nodes {
		if n.GUID == 0 {
			n.GUID = free(0)
		}
		n.SystemGUID, n.Ports[0].GUID = cmp.Or(n.SystemGUID, n.GUID), cmp.Or(n.Ports[0].GUID, n.GUID)
		if n.Type == ib.Switch {
			n.setSwitchPortGUID(n.Ports[0].GUID)
		}
		for i := range n.Ports {
			if p := &n.Ports[i]; p.GUID == 0 {
				p.GUID = free(n.GUID + ib.GUID(i))
			}
		}
	}
}

func (n *Node) setSwitchPortGUID(guid ib.GUID) {
	for i := range n.Ports {
		n.Ports[i].GUID = guid
	}
}
