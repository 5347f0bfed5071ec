package hca

import (
	"github.com/doorbell-rdma/doorbell/sim/internal/incident"
	"github.com/doorbell-rdma/doorbell/sim/internal/memory"
)

// A firmware command gives a key no Region but a list: of pages on the bus (MTTs),
// or of parts of other keys (indirect.go). UMR WQEs rewrite the list.

// The parts of a UMR WQE that only a kernel uses, from mlx5_wqe_umr_ctrl_seg in
// Linux's include/linux/mlx5/qp.h and mlx5_mkey_seg in device.h.
const (
	umrOffsetLow  = 22
	umrOffsetHigh = 32
	umrFlagsAndPD = umrContext + 12
	umrPageShift  = umrContext + 59

	umrFlagOffset = 1 << 4

	umrMaskPageShift       = 1 << 1
	umrMaskPD              = 1 << 7
	umrMaskPeerInvalidates = 1 << 8

	contextPeerInvalidates = 1 << 24
	contextPD              = 1<<24 - 1
	contextPageShift       = 1<<6 - 1
)

const (
	octoword      = 16 // the unit of a list's length
	pageEntrySize = 8
	pageFlags     = 7 // the low bits of an entry

	// maxListBytes bounds what a guest can make the simulator hold. It maps 128 GiB in 4 KiB pages.
	maxListBytes = 256 << 20
	// MaxIndirectEntries is the longest list of other keys.
	MaxIndirectEntries = 1 << 9
)

// ListConfig describes the list of a key.
type ListConfig struct {
	Bus      memory.Region
	Indirect bool // the entries name other keys, and not pages
	// EqualParts gives each of those parts the size of a page, whatever its entry says.
	EqualParts bool
	PageShift  uint8  // the logarithm of a page's size
	Octowords  uint32 // the room for entries
	Entries    []byte

	Free, PeerInvalidates bool
}

// translations is a key's list. It grows as it is written, since Linux keeps
// thousands of large, empty keys ready.
type translations struct {
	bus       memory.Region
	indirect  bool
	equal     bool
	pageShift uint8
	room      uint64
	entries   []byte
}

// CreateListKey makes a key whose memory is given by a list.
func (a *Adapter) CreateListKey(region RegionConfig, c ListConfig) (*Key, error) {
	if c.Indirect && c.Octowords > MaxIndirectEntries || c.EqualParts && c.PageShift > maxPartShift {
		return nil, BadParameter
	}
	k, err := a.addKey(&Key{RegionConfig: region, free: c.Free, peerInvalidates: c.PeerInvalidates})
	if err != nil {
		return nil, err
	}
	k.list = &translations{bus: c.Bus, indirect: c.Indirect, equal: c.EqualParts, pageShift: c.PageShift, room: uint64(c.Octowords) * octoword}
	k.Memory = memory.Scattered(k.findPage)
	if c.Indirect {
		k.Memory = memory.Scattered(k.findPart)
	}
	part := k.listPart(0, uint64(len(c.Entries)))
	if len(part) < len(c.Entries) {
		k.Destroy()
		return nil, LimitExceeded
	}
	copy(part, c.Entries)
	k.noteEntries()
	return k, nil
}

// SetTag gives the key the tag that its driver chose.
func (k *Key) SetTag(tag uint8) { k.tag = tag }

// listPart returns some of the list for writing, or nil if there is no room.
func (k *Key) listPart(offset, length uint64) []byte {
	l, end := k.list, offset+length
	if end > l.room || end > maxListBytes {
		return nil
	}
	if more := int(end) - len(l.entries); more > 0 {
		if k.adapter.listBytes+more > maxListBytes {
			return nil
		}
		k.adapter.listBytes += more
		l.entries = append(l.entries, make([]byte, more)...)
	}
	return l.entries[offset:end]
}

func (k *Key) findPage(offset uint64, _ bool) (memory.Region, uint64, uint64) {
	l := k.list
	size := uint64(1) << l.pageShift
	offset += k.Start & (size - 1)
	page, within := offset>>l.pageShift, offset&(size-1)
	if page >= uint64(len(l.entries)/pageEntrySize) {
		return nil, 0, 0
	}
	entry := be.Uint64(l.entries[page*pageEntrySize:])
	if entry == 0 { // how Linux marks a page that is not present
		return nil, 0, 0
	}
	return l.bus, entry&^pageFlags + within, size - within
}

// changeList does the part of a UMR WQE that changeKey leaves.
func (q *QP) changeList(k *Key, wqe []byte) incident.Cause {
	if length := uint64(be.Uint16(wqe[umrOctowords:])) * octoword; length > 0 {
		if cause := q.loadEntries(k, wqe, length); cause != 0 {
			return cause
		}
	}
	mask, flagsAndPD := be.Uint64(wqe[umrMask:]), be.Uint32(wqe[umrFlagsAndPD:])
	if mask&umrMaskPageShift != 0 {
		k.list.pageShift = wqe[umrPageShift] & contextPageShift
	}
	if mask&umrMaskPD != 0 && q.config.Privileged {
		k.PD = PD(flagsAndPD & contextPD)
	}
	if mask&umrMaskPeerInvalidates != 0 {
		k.peerInvalidates = flagsAndPD&contextPeerInvalidates != 0
	}
	k.noteEntries()
	return 0
}

// loadEntries copies entries from a WQE, or from the memory that it points to.
func (q *QP) loadEntries(k *Key, wqe []byte, length uint64) incident.Cause {
	var offset uint64
	if wqe[umrFlags]&umrFlagOffset != 0 {
		offset = (uint64(be.Uint32(wqe[umrOffsetHigh:]))<<16 | uint64(be.Uint16(wqe[umrOffsetLow:]))) * octoword
	}
	// Drivers pad a list to 64 bytes, whatever room the key has.
	part := k.listPart(offset, min(length, k.list.room-min(offset, k.list.room)))
	if len(part) == 0 || length-uint64(len(part)) >= BlockSize {
		return incident.OutOfRange
	}
	if wqe[umrFlags]&umrFlagInline != 0 {
		clear(part[copy(part, wqe[umrTranslated:]):])
		return 0
	}
	source := parseSegment(wqe[umrTranslated:])
	source.Length = uint32(len(part))
	span, cause := q.Translate(source, 0, false)
	if cause == 0 && span.Memory.Read(span.Offset, part) != nil {
		return incident.MemoryGone
	}
	return cause
}
