package ethernet

import (
	"net/netip"

	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// EnterContainer makes the interface a macvlan in a network namespace of its
// own. Linux lists the GIDs of all namespaces that share a device, oldest first,
// so the node's take the first slots. The node is on a network of its own.
func (i *Interface) EnterContainer(rank int) {
	nodeMAC := i.MAC
	nodeMAC[1]++
	nodeIPv4 := netip.AddrFrom4([4]byte{172, 16 + byte(rank>>15), byte(rank >> 7), byte(rank<<1) + 1})
	var slots []slot
	for _, a := range []netip.Addr{linkLocal(nodeMAC), nodeIPv4} {
		for _, kind := range []ib.GIDType{ib.GIDRoCEv1, ib.GIDRoCEv2} {
			slots = append(slots, slot{entry: GID{ib.GIDFromAddr(a), kind}, ofNode: true})
		}
	}
	i.gids = append(slots, i.gids...)
}

// NameAt returns the name of the network interface that a GID belongs to.
func (i *Interface) NameAt(index int) string {
	if i.slot(index).ofNode {
		return "node-" + i.Name
	}
	return i.Name
}
