package sm

import (
	"errors"
	"fmt"
	"slices"

	"github.com/doorbell-rdma/doorbell/umad/smconf"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// The engines take and refuse the same subnets as OpenSM's, and their routes
// are as long. Among equal ports they make their own choice.

// unreached is the distance to a switch that has no way, and so the rank of one with no root.
const unreached = 255

// chooseEngine prepares the router for the first engine that fits the subnet.
func (s *sweep) chooseEngine(r *router) {
	routing := s.config.Routing
	var refusals []error
	used := smconf.MinHop
	for _, engine := range routing.Engines {
		var err error
		switch engine {
		case smconf.UpDown:
			err = r.rankUpDown(routing.Roots)
		case smconf.FatTree:
			err = r.rankFatTree(routing.Roots, s.config.LMC)
		}
		if err == nil {
			used = engine
			break
		}
		refusals = append(refusals, fmt.Errorf("routing_engine: %s does not fit, because %w", engine, err))
	}
	r.engine = used
	for _, err := range refusals {
		if routing.Origin != "" {
			err = fmt.Errorf("%s: %w", routing.Origin, err)
		}
		s.warn(fmt.Errorf("%w; %s routes the subnet, as in OpenSM", err, used))
	}
}

// rankUpDown follows updn_lid_matrices in OpenSM's osm_ucast_updn.c.
func (r *router) rankUpDown(given []ib.GUID) error {
	roots, none := r.switchesOf(given), "root_guid_file names none of the switches"
	if given == nil {
		roots, none = r.guessRoots(), "no switch is equally far from all adapters, and no root_guid_file names a root"
	}
	if roots == nil {
		return errors.New(none)
	}
	r.rankFrom(roots)
	return nil
}

func (r *router) switchesOf(guids []ib.GUID) []uint16 {
	wanted := map[ib.GUID]bool{}
	for _, guid := range guids {
		wanted[guid] = true
	}
	return r.where(func(v *vertex) bool { return wanted[v.node.Info.NodeGUID] })
}

func (r *router) where(fits func(*vertex) bool) (found []uint16) {
	for i := range r.vertices {
		if fits(&r.vertices[i]) {
			found = append(found, uint16(i))
		}
	}
	return found
}

// guessRoots returns the switches that have over 90% of the adapters at one
// distance, and at most 5% at any other.
func (r *router) guessRoots() (roots []uint16) {
	histograms, total := make([][64]int32, len(r.vertices)), int32(0)
	for _, leaf := range r.where((*vertex).hasAdapters) {
		adapters := int32(len(r.vertices[leaf].adapters))
		total += adapters
		r.rankFrom([]uint16{leaf})
		for i := range r.vertices {
			if hops := int(r.vertices[i].rank); hops < len(histograms[i]) {
				histograms[i][hops] += adapters
			}
		}
	}
	for i := range histograms {
		bars := histograms[i][:]
		slices.Sort(bars)
		if 10*bars[len(bars)-1] > 9*total && 20*bars[len(bars)-2] <= total {
			roots = append(roots, uint16(i))
		}
	}
	return roots
}

// rankFrom gives each switch its distance from the nearest root, and returns the greatest.
func (r *router) rankFrom(roots []uint16) (deepest uint8) {
	for i := range r.vertices {
		r.vertices[i].rank = unreached
	}
	for _, i := range roots {
		r.vertices[i].rank = 0
	}
	r.order = append(r.order[:0], roots...)
	for i := 0; i < len(r.order); i++ {
		v := &r.vertices[r.order[i]]
		deepest = v.rank
		for _, t := range r.trunksOf(v) {
			if to := &r.vertices[t.to]; to.rank == unreached {
				to.rank, r.order = v.rank+1, append(r.order, t.to)
			}
		}
	}
	return deepest
}

// goesDown reports whether traffic from v to its neighbour w goes down. Between
// two roots it does either way, and elsewhere in one rank the lower GUID is above.
func (v *vertex) goesDown(w *vertex) bool {
	if v.rank != w.rank {
		return v.rank < w.rank
	}
	return v.rank == 0 || v.node.Info.NodeGUID < w.node.Info.NodeGUID
}

// searchUpDown is [router.search] for routes that never go up after going down.
// A table cannot tell where a packet has been, so a switch that can go down
// does, and only such a switch is entered from above.
func (r *router) searchUpDown(home uint16) {
	r.startSearch(home)
	for i := 0; i < len(r.order); i++ {
		v, here := &r.vertices[r.order[i]], r.distance[r.order[i]]
		down := func(t trunk) bool { return v.goesDown(&r.vertices[t.to]) }
		v.descends = here == 0 || slices.ContainsFunc(r.trunksOf(v), func(t trunk) bool {
			return r.distance[t.to] == here-1 && r.vertices[t.to].descends && down(t)
		})
		v.firstCloser = int32(len(r.closer))
		for n, t := range r.trunksOf(v) {
			switch w := &r.vertices[t.to]; {
			case r.distance[t.to] == unreached && (v.descends || !w.goesDown(v)):
				r.distance[t.to] = here + 1
				r.order = append(r.order, t.to)
			case r.distance[t.to]+1 == here && here > 0 && down(t) == v.descends && (w.descends || !v.descends):
				r.closer = append(r.closer, v.firstTrunk+int32(n))
			}
		}
		v.ways = int32(len(r.closer)) - v.firstCloser
	}
}
