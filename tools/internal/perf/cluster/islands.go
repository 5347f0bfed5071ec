package cluster

import (
	"slices"

	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// island is switches of the plan that still reach each other.
type island struct {
	shore []*topo.Port // its ends of the dead cables to other islands
}

// findIslands works out whether the cables that are down have split the fabric.
func (w *wiring) findIslands() {
	var dead []*topo.Port
	for _, c := range w.between {
		if p := w.planned[idOf(c.ends[0])]; c.down && p != nil && p.Node.Type != ib.CA && p.Peer.Node.Type != ib.CA {
			dead = append(dead, p, p.Peer)
		}
	}
	w.islands = map[ib.GUID]*island{}
	for _, p := range dead {
		w.explore(p.Node)
	}
	for _, p := range dead {
		if here := w.islands[p.Node.GUID]; here != w.islands[p.Peer.Node.GUID] {
			here.shore = append(here.shore, p)
		}
	}
}

// explore gives an island to all that a switch reaches, unless it has one.
func (w *wiring) explore(start *topo.Node) {
	here := new(island)
	for next := []*topo.Node{start}; len(next) > 0; next = next[1:] {
		if w.islands[next[0].GUID] != nil {
			continue
		}
		w.islands[next[0].GUID] = here
		for p := range next[0].Linked() {
			if c := w.parts[idOf(p)]; p.Peer.Node.Type != ib.CA && (c == nil || !c.down) {
				next = append(next, p.Peer.Node)
			}
		}
	}
}

// gap returns the dead cables that part two adapters: those around whichever island has fewer.
func (w *wiring) gap(from, to *adapter) []*topo.Port {
	here, there := w.islandOf(from), w.islandOf(to)
	if here == nil || there == nil || here == there {
		return nil
	}
	return slices.MinFunc([]*island{here, there}, func(a, b *island) int { return len(a.shore) - len(b.shore) }).shore
}

func (w *wiring) islandOf(a *adapter) *island {
	if p := w.planned[a.id()]; p != nil {
		return w.islands[p.Peer.Node.GUID]
	}
	return nil
}
