package snapshot

import (
	"slices"

	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// Waits is a graph in which a link points to those that its packets take next. A
// packet keeps its buffer until the next link has room, so a cycle can deadlock
// (Dally and Seitz's channel dependency graph).
type Waits [][]int32

func (w Waits) add(from, to int32) {
	if !slices.Contains(w[from], to) {
		w[from] = append(w[from], to)
	}
}

// fedByCycle marks the vertices that are on a cycle or that one leads to. It
// removes each vertex that nothing points to, until none is left.
func (w Waits) fedByCycle() []bool {
	pointers := make([]int32, len(w))
	for _, next := range w {
		for _, to := range next {
			pointers[to]++
		}
	}
	var free []int32
	for v, n := range pointers {
		if n == 0 {
			free = append(free, int32(v))
		}
	}
	for i := 0; i < len(free); i++ {
		for _, to := range w[free[i]] {
			pointers[to]--
			if pointers[to] == 0 {
				free = append(free, to)
			}
		}
	}
	left := make([]bool, len(w))
	for v, n := range pointers {
		left[v] = n > 0
	}
	return left
}

// circular marks the vertices that are on a cycle or between two. It returns nil
// if there is no cycle.
func (w Waits) circular() []bool {
	marked := w.fedByCycle()
	if !slices.Contains(marked, true) {
		return nil
	}
	reversed := make(Waits, len(w))
	for from, next := range w {
		for _, to := range next {
			reversed[to] = append(reversed[to], int32(from))
		}
	}
	for v, feeds := range reversed.fedByCycle() {
		marked[v] = marked[v] && feeds
	}
	return marked
}

// cycle returns the shortest cycle through one of the vertices that are on any, or nil.
func (w Waits) cycle() []int32 {
	marked := w.circular()
	if marked == nil {
		return nil
	}
	// Each marked vertex points to another, so going on must come back somewhere.
	start := int32(slices.Index(marked, true))
	for seen := map[int32]bool{}; !seen[start]; {
		seen[start] = true
		start = w[start][slices.IndexFunc(w[start], func(to int32) bool { return marked[to] })]
	}
	cameFrom := map[int32]int32{}
	for queue := []int32{start}; len(queue) > 0; queue = queue[1:] {
		for _, to := range w[queue[0]] {
			if _, seen := cameFrom[to]; !seen && marked[to] {
				cameFrom[to], queue = queue[0], append(queue, to)
			}
		}
	}
	cycle := []int32{start}
	for v := cameFrom[start]; v != start; v = cameFrom[v] {
		cycle = append(cycle, v)
	}
	slices.Reverse(cycle[1:])
	return cycle
}

// Lane is one virtual lane of a link, in one direction.
type Lane struct {
	Out *topo.Port
	VL  ib.VL
}

const lanesOfLink = int32(ib.ManagementVL)

// CreditLoop returns a circle of lanes that each wait for the next, or nil if the
// routes between hosts have none. It takes what [Routes.Walk] returned.
//
// Each lane has its own buffers, so links that wait in a circle are safe if the
// paths change lanes, as those of LASH and torus-2QoS do.
func (r *Routes) CreditLoop(links Waits) (loop []Lane) {
	circular := links.circular()
	if circular == nil {
		return nil
	}
	lanes := make(Waits, int32(len(r.channels))*lanesOfLink)
	for _, leaf := range r.leaves {
		levels := r.snapshot.Nodes[leaf.node].PathSLs
		for home, to := range r.destinations {
			for lid := range lids(to) {
				var sl ib.SL
				if int(lid) < len(levels) {
					sl = levels[lid]
				}
				if home != leaf {
					r.addPath(lanes, circular, leaf, to, lid, sl)
				}
			}
		}
	}
	for _, v := range lanes.cycle() {
		loop = append(loop, Lane{r.channels[v/lanesOfLink], ib.VL(v % lanesOfLink)})
	}
	return loop
}

// addPath adds the waits between the circular links of one path, if it arrives.
func (r *Routes) addPath(lanes Waits, circular []bool, at *router, to *topo.Port, lid ib.LID, sl ib.SL) {
	const elsewhere = -1
	path, in := make([]int32, 0, 16), at.hosts[0].Peer.Number
	for {
		out, next, kind := at.step(lid, to)
		if kind != Reached || len(path) > len(r.routers) {
			return
		}
		if next == nil {
			break
		}
		lane, port := int32(elsewhere), &at.node.Ports[out]
		if channel := at.exits[out].channel; circular[channel] {
			vl := r.snapshot.Ports[port].SLtoVL[in].VLs[sl&ib.MaxSL]
			if vl >= ib.ManagementVL { // which drops the packet
				break
			}
			lane = channel*lanesOfLink + int32(vl)
		}
		path, at, in = append(path, lane), next, port.Peer.Number
	}
	for i := 1; i < len(path); i++ {
		if path[i-1] != elsewhere && path[i] != elsewhere {
			lanes.add(path[i-1], path[i])
		}
	}
}
