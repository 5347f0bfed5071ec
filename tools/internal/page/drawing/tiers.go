package drawing

import "slices"

// assignTiers numbers the switches by their distance from the leaves, and returns the top tier.
func (m *model) assignTiers() (top int) {
	for _, n := range m.nodes {
		if i := slices.IndexFunc(n.peers, (*node).isSwitch); i >= 0 && !n.isSwitch() {
			n.parent = n.peers[i]
			n.parent.hosts = append(n.parent.hosts, n)
		}
	}
	spread := func(queue []*node) {
		for _, n := range queue {
			n.tier = 1
		}
		for ; len(queue) > 0; queue = queue[1:] {
			top = max(top, queue[0].tier)
			for _, peer := range queue[0].peers {
				if peer.isSwitch() && peer.tier == 0 {
					peer.tier, queue = queue[0].tier+1, append(queue, peer)
				}
			}
		}
	}
	spread(m.leaves())
	for _, n := range m.nodes {
		if n.isSwitch() && n.tier == 0 { // no host leads to it
			spread([]*node{n})
		}
	}
	return top
}

// leaves returns the switches that serve hosts. A manager's host often hangs from a
// spine, so a switch is no leaf if a neighbour has many more hosts.
func (m *model) leaves() (leaves []*node) {
	const manyMore = 2
	served := map[*node]int{}
	for _, n := range m.nodes {
		if n.parent != nil && !n.IsAggregationNode() {
			served[n.parent]++
		}
	}
	for _, n := range m.nodes {
		if served[n] > 0 && !slices.ContainsFunc(n.peers, func(peer *node) bool { return served[peer] > manyMore*served[n] }) {
			leaves = append(leaves, n)
		}
	}
	return leaves
}

// pods splits the switches below a tier into the groups that are joined without it.
// Each group lists its switches by name, and the groups are in the order of their first.
func (m *model) pods(below int) (pods [][]*node) {
	switches := slices.DeleteFunc(slices.Clone(m.nodes), func(n *node) bool { return !n.isSwitch() || n.tier >= below })
	sortByName(switches)
	taken := map[*node]bool{}
	for _, first := range switches {
		if taken[first] {
			continue
		}
		pod := []*node{first}
		taken[first] = true
		for i := 0; i < len(pod); i++ {
			for _, peer := range pod[i].peers {
				if peer.isSwitch() && peer.tier < below && !taken[peer] {
					pod, taken[peer] = append(pod, peer), true
				}
			}
		}
		sortByName(pod)
		pods = append(pods, pod)
	}
	return pods
}
