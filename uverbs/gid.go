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

// reach ranks an entry by how far its packets go. Lower is further.
func (e *GIDEntry) reach() int {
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
// reach a peer: RoCE v2 before v1, and IPv4 before global and link-local IPv6.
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
		chosen = slices.MinFunc(entries, func(a, b GIDEntry) int { return cmp.Compare(a.reach(), b.reach()) })
	default:
		chosen = entries[0]
	}
	d.nameInterface(&chosen)
	return chosen, nil
}

func emptyGIDError(index int, entries []GIDEntry) error {
	filled := make([]string, len(entries))
	for i, e := range entries {
		filled[i] = fmt.Sprint(e.Index)
	}
	return fmt.Errorf("%w: GID index %d of port %d is empty; the filled ones are %s",
		syscall.ENODATA, index, entries[0].Port, strings.Join(filled, ", "))
}

// locateGID finds where an entry is now.
func (d *Device) locateGID(port *PortAttrs, gid ib.GID, kind ib.GIDType) (GIDEntry, error) {
	entries, err := d.queryGIDs(port)
	if err != nil {
		return GIDEntry{}, err
	}
	i := slices.IndexFunc(entries, func(e GIDEntry) bool { return e.GID == gid && e.Type == kind })
	if i < 0 {
		return GIDEntry{}, fmt.Errorf("%w: port %d does not have %v (%v) at present", syscall.EADDRNOTAVAIL, port.Port, gid, kind)
	}
	d.nameInterface(&entries[i])
	return entries[i], nil
}
