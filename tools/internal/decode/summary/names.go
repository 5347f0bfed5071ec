package summary

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"

	"github.com/doorbell-rdma/doorbell/tools/internal/decode/fabric"
)

// named returns the groups in the input's order, with one name for each host,
// whether a line gave its name or an address.
func (c *Collector) named() []*Group {
	groups := slices.SortedFunc(maps.Values(c.groups), func(a, b *Group) int { return cmp.Compare(a.order, b.order) })
	spellings := map[string]string{}
	spell := func(name string) string {
		key := fabric.HostKey(name)
		spellings[key] = cmp.Or(spellings[key], name)
		return spellings[key]
	}
	for _, g := range groups {
		g.Host = cmp.Or(g.host, c.owners[g.address], g.address)
		g.Peer = cmp.Or(c.owners[g.peerAddress], c.owners[g.peer])
		if _, err := netip.ParseAddr(g.peer); err != nil {
			g.Peer = cmp.Or(g.Peer, g.peer)
		}
		if c.fabric != nil {
			g.place(c.fabric)
		}
		g.named = g.Peer != ""
		// A host has one address for setting connections up, and may have many ports.
		g.Host, g.Peer = spell(g.Host), spell(cmp.Or(g.Peer, g.peer, g.peerAddress))
	}
	return groups
}

// place finds the group's two ports in a fabric, and takes their hosts' names from there.
func (g *Group) place(f *fabric.Fabric) {
	g.from = cmp.Or(f.Port(g.address), f.HostPort(g.Host, g.device))
	g.to = cmp.Or(f.Port(g.peerAddress), f.HostPort(g.Peer, ""), f.Port(g.peer))
	if g.from != nil {
		g.Host = f.Host(g.from)
	}
	if g.to != nil {
		g.Peer = f.Host(g.to)
	}
}
