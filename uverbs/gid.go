package uverbs

import (
	"cmp"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"syscall"

	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// GIDEntry is a filled slot of a port's GID table.
type GIDEntry struct {
	Port      ib.Port
	Index     int
	GID       ib.GID
	Type      ib.GIDType
	Interface string // the network interface of a RoCE GID
}

func (e GIDEntry) String() string {
	text := fmt.Sprintf("GID index %d (%v, %v", e.Index, e.GID, e.Type)
	if e.Interface != "" {
		text += " on " + e.Interface
	}
	return text + ")"
}

// GIDs returns the filled slots of a port's GID table. On RoCE the table has
// holes, and an address may come back at another index after a link flap.
func (d *Device) GIDs(port ib.Port) (entries []GIDEntry, err error) {
	err = d.do("read GIDs", func() error {
		attrs, err := d.queryPort(port)
		if err != nil {
			return err
		}
		entries, err = d.queryGIDs(&attrs)
		for i := range entries {
			d.nameInterface(&entries[i])
		}
		return err
	})
	return entries, err
}

func (d *Device) queryGIDs(port *PortAttrs) ([]GIDEntry, error) {
	all, err := d.conn.QueryGIDs(max(port.GIDs, 1) * d.attrs.Ports)
	var entries []GIDEntry
	for _, e := range all {
		gid := abi.Decode[ib.GID](abi.Bytes(&e.GID))
		if ib.Port(e.PortNum) == port.Port && !gid.IsZero() && (gid.GUID() != 0 || port.LinkLayer == ib.Ethernet) {
			entries = append(entries, GIDEntry{Port: port.Port, Index: int(e.GIDIndex), GID: gid, Type: ib.GIDType(e.GIDType)})
		}
	}
	return entries, err
}

// nameInterface leaves the name empty if the interface has just gone.
func (d *Device) nameInterface(e *GIDEntry) {
	if e.Type != ib.GIDInfiniBand {
		name, _ := fs.ReadFile(d.host.Sysfs(), fmt.Sprintf("class/infiniband/%s/ports/%d/gid_attrs/ndevs/%d", d.info.Name, e.Port, e.Index))
		e.Interface = strings.TrimSpace(string(name))
	}
}

// Reach says how far a RoCE entry's packets go, and so why it is or is not the
// one that a QP takes by default. It is empty on InfiniBand.
func (e GIDEntry) Reach() string {
	switch {
	case e.Type == ib.GIDInfiniBand:
		return ""
	case e.Type == ib.GIDRoCEv1:
		return "RoCE v1 does not cross a router"
	case !e.routable():
		return "a link-local address does not cross a router"
	}
	return "RoCE v2 with a routable address crosses routers"
}

func (e *GIDEntry) routable() bool {
	return e.Type == ib.GIDRoCEv2 && !e.GID.Addr().IsLinkLocalUnicast()
}

// canAddress reports whether the entry's packets can hold a destination. The
// entry decides the IP version of RoCE v2; a GRH takes any group.
func (e *GIDEntry) canAddress(to ib.GID) bool {
	return e.GID.Addr().Is4() == to.Addr().Is4() || e.Type == ib.GIDInfiniBand || e.Type == ib.GIDRoCEv1 && to.IsMulticast()
}

// rank orders entries by how far their packets go. Lower is further.
func (e *GIDEntry) rank() int {
	rank := 0
	if address := e.GID.Addr(); address.IsLinkLocalUnicast() {
		rank = 2
	} else if !address.Is4() {
		rank = 1
	}
	if e.Type == ib.GIDRoCEv1 {
		rank += 3
	}
	return rank
}

// chooseGID returns the entry at *index or, for nil, the one most likely to
// reach a peer. Among this process's own addresses, that is RoCE v2 before v1,
// and IPv4 before global and link-local IPv6.
func (d *Device) chooseGID(port *PortAttrs, index *int) (GIDEntry, error) {
	entries, err := d.queryGIDs(port)
	if err != nil {
		return GIDEntry{}, err
	}
	if len(entries) == 0 {
		return GIDEntry{}, fmt.Errorf("%w: port %d has no GID; give its network interface an address", syscall.EADDRNOTAVAIL, port.Port)
	}
	var chosen GIDEntry
	switch {
	case index != nil:
		i := slices.IndexFunc(entries, func(e GIDEntry) bool { return e.Index == *index })
		if i < 0 {
			return GIDEntry{}, emptyGIDError(*index, entries)
		}
		chosen = entries[i]
	case port.LinkLayer == ib.Ethernet:
		chosen = furthest(d.inOwnNamespace(entries))
	default:
		chosen = entries[0]
	}
	d.nameInterface(&chosen)
	return chosen, nil
}

// inOwnNamespace returns the entries whose addresses this process's network
// namespace holds. A device that containers share lists the GIDs of them all
// (rdma_query_gid_table in Linux), and routes each in its own namespace. A
// process that holds none of the addresses, or cannot list its own, gets all.
func (d *Device) inOwnNamespace(entries []GIDEntry) []GIDEntry {
	held, _ := d.host.Addrs()
	own := slices.DeleteFunc(slices.Clone(entries), func(e GIDEntry) bool { return !slices.Contains(held, e.GID.Addr()) })
	if len(own) == 0 {
		return entries
	}
	return own
}

// routableIPv6 returns the entry from which a QP whose GID is IPv4 reaches a peer
// that has only IPv6. It is zero if the same interface has no such address.
func (d *Device) routableIPv6(port *PortAttrs, beside GIDEntry) (GIDEntry, error) {
	entries, err := d.queryGIDs(port)
	for _, e := range d.inOwnNamespace(entries) {
		if e.Type != ib.GIDRoCEv2 || !isRoutableIPv6(e.GID) {
			continue
		}
		d.nameInterface(&e)
		if e.Interface == beside.Interface {
			return e, nil
		}
	}
	return GIDEntry{}, err
}

func isRoutableIPv6(gid ib.GID) bool { return gid.Addr().Is6() && gid.Addr().IsGlobalUnicast() }

func furthest(entries []GIDEntry) GIDEntry {
	return slices.MinFunc(entries, func(a, b GIDEntry) int { return cmp.Compare(a.rank(), b.rank()) })
}

// sourceFor returns the best entry of one type from which to send a datagram to a GID.
func (d *Device) sourceFor(port *PortAttrs, to ib.GID, kind ib.GIDType) (GIDEntry, error) {
	entries, err := d.queryGIDs(port)
	if err != nil {
		return GIDEntry{}, err
	}
	if port.LinkLayer == ib.Ethernet {
		entries = d.inOwnNamespace(entries)
	}
	entries = slices.DeleteFunc(entries, func(e GIDEntry) bool { return e.Type != kind || !e.canAddress(to) })
	if len(entries) == 0 {
		return GIDEntry{}, fmt.Errorf("%w: port %d has no %v GID of the same IP version as %v", syscall.EADDRNOTAVAIL, port.Port, kind, to.Addr())
	}
	if i := slices.IndexFunc(entries, func(e GIDEntry) bool { return e.GID.Addr().IsLinkLocalUnicast() }); i >= 0 && to.Addr().IsLinkLocalUnicast() {
		return entries[i], nil
	}
	return furthest(entries), nil
}

func emptyGIDError(index int, entries []GIDEntry) error {
	filled := make([]string, len(entries))
	for i, e := range entries {
		filled[i] = fmt.Sprint(e.Index)
	}
	return fmt.Errorf("%w: GID index %d of port %d is empty; the filled ones are %s",
		syscall.ENODATA, index, entries[0].Port, strings.Join(filled, ", "))
}

// locateGID finds where an entry is now. A VLAN has the same link-local GID as
// its parent, so the interface must match too, if it is known.
func (d *Device) locateGID(port *PortAttrs, wanted GIDEntry) (GIDEntry, error) {
	entries, err := d.queryGIDs(port)
	if err != nil {
		return GIDEntry{}, err
	}
	for _, e := range entries {
		if e.GID != wanted.GID || e.Type != wanted.Type {
			continue
		}
		d.nameInterface(&e)
		if wanted.Interface == "" || e.Interface == wanted.Interface {
			return e, nil
		}
	}
	return GIDEntry{}, fmt.Errorf("%w: port %d does not have %v (%v) at present", syscall.EADDRNOTAVAIL, port.Port, wanted.GID, wanted.Type)
}
