//go:build amd64 || arm64

package bridge

import (
	"slices"

	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/sim/internal/hostnet"
)

// followLinks keeps the hosts' IP network like the fabric, until the run has ended.
func (k *cluster) followLinks(ended <-chan struct{}) error {
	changed := make(chan struct{}, 1)
	changed <- struct{}{} // a host may have been booted already
	k.fabric.Clock.Lock()
	unwatch := k.fabric.WatchLinks(func() {
		select {
		case changed <- struct{}{}:
		default:
		}
	})
	k.fabric.Clock.Unlock()
	defer func() {
		k.fabric.Clock.Lock()
		defer k.fabric.Clock.Unlock()
		unwatch()
	}()
	for {
		select {
		case <-ended:
			return nil
		case <-changed:
			if err := k.updateLinks(); err != nil {
				return err
			}
		}
	}
}

// updateLinks tells the keeper of each booted host whose links have changed.
func (k *cluster) updateLinks() error {
	k.linking.Lock()
	defer k.linking.Unlock()
	for _, o := range k.changedLinks() {
		if _, err := k.child.order(o); err != nil {
			return err
		}
	}
	return nil
}

func (k *cluster) changedLinks() (orders []order) {
	k.fabric.Clock.Lock()
	defer k.fabric.Clock.Unlock()
	island := k.islands()
	for _, h := range k.hosts {
		if h.links == nil {
			continue
		}
		now := hostnet.State{Island: island[h.interfaces[0].Port.Node.Index]}
		for _, i := range h.interfaces {
			now.Up = append(now.Up, isLinked(i.Port))
		}
		if now.Island != h.links.Island || !slices.Equal(now.Up, h.links.Up) {
			h.links = &now
			orders = append(orders, order{Task: taskConnect, Rank: h.rank, State: now})
		}
	}
	return orders
}

func isLinked(p *fabric.Port) bool { return p.Link != nil && p.Link.Up() }

// islands gives each node, by index, a number that it shares with all to which
// working links lead. A host joins its adapters. The number is that of a switch
// if there is one, so that it stays when a host leaves.
func (k *cluster) islands() []int {
	parent := make([]int, len(k.fabric.Nodes))
	for i := range parent {
		parent[i] = i
	}
	root := func(i int) int {
		for parent[i] != i {
			parent[i] = parent[parent[i]]
			i = parent[i]
		}
		return i
	}
	join := func(a, b *fabric.Node) {
		first, second := root(a.Index), root(b.Index)
		first, second = min(first, second), max(first, second)
		if k.fabric.Nodes[first].Switch == nil && k.fabric.Nodes[second].Switch != nil {
			first, second = second, first
		}
		parent[second] = first
	}
	for _, n := range k.fabric.Nodes {
		for p := range n.AllPorts {
			if isLinked(p) {
				join(n, p.Peer.Node)
			}
		}
	}
	for _, h := range k.hosts {
		for _, i := range h.interfaces {
			join(h.interfaces[0].Port.Node, i.Port.Node)
		}
	}
	for i := range parent {
		parent[i] = root(i)
	}
	return parent
}
