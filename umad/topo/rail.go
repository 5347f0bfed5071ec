package topo

import "fmt"

const (
	maxRails     = 32 // the most adapters that libibumad lists
	hostsPerLeaf = 32 // half the ports of a Quantum-2 switch
)

// Rail returns a rail-optimised fabric, as GPU clusters have: the hosts gpu0,
// gpu1 and so on, each with that many adapters from mlx5_0. Adapter K of every
// host is on the leaves of rail K, which are called leaf-K-N.
//
// A leaf takes 32 hosts, or 64 where the spines would run out of ports. Each
// leaf has one link to each spine, and there are as many spines as a leaf has
// hosts. The nodes start with the adapters of rail 0.
func Rail(hosts, rails int) (*Graph, error) { return railed(hosts, rails, 1) }

// railed is oversubscribed by having fewer spines.
func railed(hosts, rails int, ratio oversubscription) (*Graph, error) {
	if rails < 1 || rails > maxRails {
		return nil, fmt.Errorf("a host has 1 to %d rails, not %d", maxRails, rails)
	}
	mostLeaves := maxPorts / rails // on one rail
	if most := mostLeaves * 2 * hostsPerLeaf; hosts < 1 || hosts > most {
		return nil, fmt.Errorf("a fabric of %s takes 1 to %d hosts, not %d", count(rails, "rail", "rails"), most, hosts)
	}
	down := min(hosts, hostsPerLeaf)
	if hosts > mostLeaves*hostsPerLeaf {
		down *= 2
	}
	spines, err := ratio.uplinks(down)
	if err != nil {
		return nil, err
	}
	var b generator
	var leaves []*Node
	for rail := range rails {
		for i := range hosts {
			if i%down == 0 {
				leaves = append(leaves, b.addSwitch(fmt.Sprintf("leaf-%d-%d", rail, i/down), max(2*down, minSwitchPorts)))
			}
			cable(leaves[len(leaves)-1], i%down+1, b.addHost(fmt.Sprintf("gpu%d mlx5_%d", i, rail)), 1)
		}
	}
	for s := range spines {
		spine := b.addSwitch(fmt.Sprint("spine-", s), max(len(leaves), minSwitchPorts))
		for i, leaf := range leaves {
			cable(leaf, down+s+1, spine, i+1)
		}
	}
	return b.graph(), nil
}
