package snapshot

import (
	"slices"

	"github.com/doorbell-rdma/doorbell/umad/topo"
)

// Uplink is a port by which a switch sends its hosts' traffic to other switches.
type Uplink struct {
	Port *topo.Port
	LIDs int // how many LIDs of hosts the table sends this way
}

// EqualUplinks returns, for each switch with hosts, the groups of its uplinks that
// are a shortest way to the same hosts. Good routes share those hosts out evenly.
func (r *Routes) EqualUplinks() (groups [][]Uplink) {
	// A channel's key is a hash of the switches with hosts that it is a shortest way to.
	const multiplier = 1099511628211 // FNV's prime
	keys, loads := make([]uint64, len(r.channels)), make([]int, len(r.channels))
	for _, home := range r.leaves {
		distance := r.distances(home)
		for _, leaf := range r.leaves {
			for _, e := range leaf.exits {
				if e.next != nil && distance[e.next.index] < distance[leaf.index] {
					keys[e.channel] = keys[e.channel]*multiplier + uint64(home.index) + 1
				}
			}
			leaf.countLoads(home.hosts, loads)
		}
	}
	for _, leaf := range r.leaves {
		var seen []uint64
		first := len(groups)
		for _, e := range leaf.exits {
			if e.next == nil || keys[e.channel] == 0 {
				continue
			}
			i := slices.Index(seen, keys[e.channel])
			if i < 0 {
				i, seen, groups = len(seen), append(seen, keys[e.channel]), append(groups, nil)
			}
			groups[first+i] = append(groups[first+i], Uplink{r.channels[e.channel], loads[e.channel]})
		}
	}
	return groups
}

func (at *router) countLoads(hosts []*topo.Port, loads []int) {
	for _, to := range hosts {
		for lid := range lids(to) {
			if out, next, _ := at.step(lid, to); next != nil {
				loads[at.exits[out].channel]++
			}
		}
	}
}

// distances returns each switch's hops from one, counting from 1. It is 0 out of reach.
func (r *Routes) distances(from *router) []int32 {
	distance, queue := make([]int32, len(r.routers)), make([]*router, 1, len(r.routers))
	distance[from.index], queue[0] = 1, from
	for ; len(queue) > 0; queue = queue[1:] {
		for _, e := range queue[0].exits {
			if e.next != nil && distance[e.next.index] == 0 {
				distance[e.next.index], queue = distance[queue[0].index]+1, append(queue, e.next)
			}
		}
	}
	return distance
}
