package ethernet

import (
	"fmt"
	"net/netip"
	"slices"
	"syscall"

	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

const (
	// TableSize is how many slots a GID table has.
	TableSize = 255
	// defaultSlots are kept for the address that comes from the MAC.
	defaultSlots = 2
)

// GID is an entry of the table. It is zero if the slot is empty.
type GID struct {
	GID  ib.GID
	Type ib.GIDType
}

type slot struct {
	entry GID
	users int // queue pairs and address handles
	// ofNode marks an address of the network namespace round a container.
	ofNode bool
}

func (s slot) free() bool { return s == slot{} }

// GID returns the entry at an index.
func (i *Interface) GID(index int) GID { return i.slot(index).entry }

func (i *Interface) slot(index int) slot {
	if index < 0 || index >= len(i.gids) {
		return slot{}
	}
	return i.gids[index]
}

// Find returns the index of an entry.
func (i *Interface) Find(gid ib.GID, kind ib.GIDType) (uint8, bool) {
	index := slices.IndexFunc(i.gids, func(s slot) bool { return s.entry == GID{gid, kind} })
	return uint8(index), index >= 0
}

// Hold keeps a filled slot from being given to another entry until release is
// called, even if its address is removed. That is why an address can come back
// at another index.
func (i *Interface) Hold(index uint8) (release func()) {
	i.gids[index].users++
	return func() { i.gids[index].users-- }
}

func (i *Interface) set(index int, entry GID) {
	if missing := index + 1 - len(i.gids); missing > 0 {
		i.gids = append(i.gids, make([]slot, missing)...)
	}
	i.gids[index].entry, i.gids[index].ofNode = entry, false
	i.Port.Changed(fabric.GIDsChanged)
}

func (i *Interface) addGIDs(a netip.Addr) error {
	kinds := [...]ib.GIDType{ib.GIDRoCEv1, ib.GIDRoCEv2}
	index := defaultSlots
	if a == linkLocal(i.MAC) {
		index = 0
	}
	var free []int
	for ; index < TableSize && len(free) < len(kinds); index++ {
		if i.slot(index).free() {
			free = append(free, index)
		}
	}
	if len(free) < len(kinds) {
		return fmt.Errorf("the %d slots of %s's GID table have no room for %v: %w", TableSize, i.Name, a, syscall.ENOSPC)
	}
	for n, kind := range kinds {
		i.set(free[n], GID{ib.GIDFromAddr(a), kind})
	}
	return nil
}

func (i *Interface) removeGIDs(a netip.Addr) {
	for index, s := range i.gids {
		if s.entry.GID == ib.GIDFromAddr(a) {
			i.set(index, GID{})
		}
	}
}

// MoveGID puts an entry into a free slot, and leaves its old one empty.
func (i *Interface) MoveGID(from, to int) error {
	entry := i.GID(from)
	switch {
	case min(from, to) < 0 || max(from, to) >= TableSize:
		return fmt.Errorf("GID indexes are from 0 to %d, not %d and %d: %w", TableSize-1, from, to, syscall.EINVAL)
	case entry == GID{}:
		return fmt.Errorf("GID index %d of %s is empty: %w", from, i.Name, syscall.ENODATA)
	case from == to:
		return nil
	case !i.slot(to).free():
		return fmt.Errorf("GID index %d of %s is filled, or still used by a QP or AH: %w", to, i.Name, syscall.EBUSY)
	}
	ofNode := i.gids[from].ofNode
	i.set(from, GID{})
	i.set(to, entry)
	i.gids[to].ofNode = ofNode
	return nil
}
