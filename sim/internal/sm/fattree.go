package sm

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

const maxTreeLevels = 8

// rankFatTree follows construct_fabric in OpenSM's osm_ucast_ftree.c.
func (r *router) rankFatTree(given []ib.GUID, lmc uint8) error {
	leaves := r.where((*vertex).hasAdapters)
	switch {
	case lmc > 0:
		return errors.New("lmc is above 0")
	case len(r.vertices) < 2 || len(leaves) == 0 || len(leaves) == 1 && len(r.vertices[leaves[0]].adapters) < 2:
		return errors.New("the subnet has fewer than two switches or two adapters")
	}
	roots := r.switchesOf(given)
	if roots == nil {
		top := r.rankFrom(leaves)
		roots = r.where(func(v *vertex) bool { return v.rank == top })
	}
	r.rankFrom(roots)
	first := &r.vertices[leaves[0]]
	for _, i := range leaves {
		if v := &r.vertices[i]; v.rank != first.rank {
			return fmt.Errorf("%v and %v have adapters, and are on different levels", first.node, v.node)
		}
	}
	if levels := int(first.rank) + 1; levels < 2 || levels > maxTreeLevels {
		return fmt.Errorf("a fat tree has 2 to %d levels of switches, and this subnet has %d", maxTreeLevels, levels)
	}
	if given == nil {
		return r.checkRegular(first.rank)
	}
	return nil
}

// checkRegular makes sure that the switches of each level are cabled alike. Adapters may be missing.
func (r *router) checkRegular(leafRank uint8) error {
	type shape struct{ above, below, fewestCables, mostCables int }
	firsts, shapes := map[uint8]*vertex{}, map[uint8]shape{}
	for i := range r.vertices {
		v, cables := &r.vertices[i], map[uint16]int{}
		for _, t := range r.trunksOf(v) {
			cables[t.to]++
		}
		var s shape
		for to, n := range cables {
			if rank := r.vertices[to].rank; rank < v.rank {
				s.above, s.fewestCables, s.mostCables = s.above+1, min(cmp.Or(s.fewestCables, n), n), max(s.mostCables, n)
			} else if rank > v.rank && v.rank != leafRank {
				s.below++
			}
		}
		switch first := firsts[v.rank]; {
		case s.fewestCables != s.mostCables:
			return fmt.Errorf("%v has more cables to one switch above it than to another, and there is no root_guid_file", v.node)
		case first == nil:
			firsts[v.rank], shapes[v.rank] = v, s
		case s != shapes[v.rank]:
			return fmt.Errorf("%v and %v are on one level but not cabled alike, and there is no root_guid_file", first.node, v.node)
		}
	}
	return nil
}

// orderTree returns the switches so that the leaves under one switch follow each
// other. It also lists each switch's ways up in the order of the roots that they lead
// to, so that the nth adapter of every leaf is reached through the same part of the tree.
func (r *router) orderTree() (order []uint16) {
	firstRoot := map[uint16]uint16{}
	var visit func(i, root uint16)
	visit = func(i, root uint16) {
		if _, seen := firstRoot[i]; seen {
			return
		}
		firstRoot[i], order = root, append(order, i)
		for _, t := range r.trunksOf(&r.vertices[i]) {
			if r.vertices[t.to].rank > r.vertices[i].rank {
				visit(t.to, root)
			}
		}
	}
	for _, root := range r.where(func(v *vertex) bool { return v.rank == 0 }) {
		visit(root, root)
	}
	for i := range r.vertices {
		v := &r.vertices[i]
		v.kept = nil // the balance depends on the whole order
		for n, t := range r.trunksOf(v) {
			if r.vertices[t.to].rank < v.rank {
				v.up = append(v.up, climb{trunk: v.firstTrunk + int32(n)})
			}
		}
		slices.SortStableFunc(v.up, func(a, b climb) int {
			return cmp.Compare(firstRoot[r.trunks[a.trunk].to], firstRoot[r.trunks[b.trunk].to])
		})
	}
	return order
}

// climb is a way up from a switch, and how many adapters are reached down it.
type climb struct{ trunk, adapters int32 }

// reserve gives a LID its own way down from a root, over the least used links.
// It then marks the switches from which a route can join that way.
func (r *router) reserve(home uint16, lid ib.LID) {
	v := &r.vertices[home]
	for len(v.up) > 0 {
		best := &v.up[0]
		for i := range v.up {
			if v.up[i].adapters < best.adapters {
				best = &v.up[i]
			}
		}
		best.adapters++
		t := r.trunks[best.trunk]
		above := &r.vertices[t.to]
		above.joins, above.reserved = lid, v.node.Ports[t.port].Peer.Number
		v = above
	}
	for _, i := range r.order[1:] {
		if v := &r.vertices[i]; !v.descends && slices.ContainsFunc(r.waysOf(v), func(t int32) bool { return r.vertices[r.trunks[t].to].joins == lid }) {
			v.joins = lid
		}
	}
}

// joining returns those of a switch's ways that lead to a LID's reserved way, or are it.
func (r *router) joining(v *vertex, lid ib.LID) []int32 {
	r.joined = r.joined[:0]
	for _, way := range r.waysOf(v) {
		if t := r.trunks[way]; v.descends && t.port == v.reserved || !v.descends && r.vertices[t.to].joins == lid {
			r.joined = append(r.joined, way)
		}
	}
	if len(r.joined) == 0 {
		return r.waysOf(v)
	}
	return r.joined
}

// routeFatTree routes adapters in the tree's order. A leaf with fewer adapters
// than others counts as full, so that the leaves stay in step.
func (r *router) routeFatTree(done func()) {
	fullest := 0
	for i := range r.vertices {
		fullest = max(fullest, len(r.vertices[i].adapters))
	}
	for _, home := range r.orderTree() {
		v := &r.vertices[home]
		r.searchUpDown(home)
		for i := 0; v.hasAdapters() && i < fullest; i++ {
			if i >= len(v.adapters) {
				r.reserve(home, ib.PermissiveLID)
				continue
			}
			r.reserve(home, v.adapters[i].lid)
			r.routeTo(v, v.adapters[i])
		}
		r.routeTo(v, v.node.Ports[0])
		done()
	}
}
