package kernel

import (
	"syscall"

	"github.com/doorbell-rdma/doorbell/sim/internal/ethernet"
	"github.com/doorbell-rdma/doorbell/sim/internal/hca"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// gidEntry is one slot of a port's GID table. Its GID is zero if it is empty.
type gidEntry struct {
	gid  ib.GID
	kind ib.GIDType
}

func gidTableLength(p *hca.Port) int {
	if p.Ethernet != nil {
		return ethernet.TableSize
	}
	return len(p.GUIDs)
}

func gidAt(p *hca.Port, index int) gidEntry {
	if p.Ethernet != nil {
		e := p.Ethernet.GID(index)
		return gidEntry{gid: e.GID, kind: e.Type}
	}
	return gidEntry{gid: p.GID(index), kind: ib.GIDInfiniBand}
}

func (e gidEntry) encode(p *hca.Port, index int) abi.GIDEntry {
	entry := abi.GIDEntry{GID: abi.Decode[[2]uint64](e.gid[:]), GIDIndex: uint32(index), PortNum: uint32(p.Number), GIDType: uint32(e.kind)}
	if p.Ethernet != nil {
		entry.NetdevIfindex = uint32(p.Ethernet.Index)
	}
	return entry
}

// gid returns an entry that is in use, or fails the command.
func (c *command) gid(p *hca.Port, index uint64) gidEntry {
	if c.require(index < uint64(gidTableLength(p)), syscall.EINVAL); c.failed() {
		return gidEntry{}
	}
	entry := gidAt(p, int(index))
	c.require(!entry.gid.IsZero(), syscall.ENODATA)
	return entry
}

func queryGIDEntry(c *command) {
	c.flags(abi.AttrQueryGIDEntryFlags, 0)
	c.needContext()
	if p := c.port(input[uint64](c, abi.AttrQueryGIDEntryPort)); p != nil {
		index := input[uint64](c, abi.AttrQueryGIDEntryGIDIndex)
		output(c, abi.AttrQueryGIDEntryRespEntry, c.gid(p, index).encode(p, int(index)))
	}
}

// queryGIDTable lists the entries in use on every port, each as long as the
// caller says.
func queryGIDTable(c *command) {
	c.flags(abi.AttrQueryGIDTableFlags, 0)
	c.needContext()
	size, room := input[uint64](c, abi.AttrQueryGIDTableEntrySize), c.attr(abi.AttrQueryGIDTableRespEntries).buffer
	c.require(size > 0 && room.length > 0 && uint64(room.length)%size == 0, syscall.EINVAL)
	var count uint64
	for _, p := range c.file.device.Adapter.Ports {
		for index := 0; index < gidTableLength(p) && !c.failed(); index++ {
			if entry := gidAt(p, index); !entry.gid.IsZero() {
				c.require(room.length > 0, syscall.EINVAL)
				encoded := entry.encode(p, index)
				c.writePadded(buffer{room.address, int(size)}, abi.Bytes(&encoded))
				room = room.from(int(size))
				count++
			}
		}
	}
	c.markWritten(abi.AttrQueryGIDTableRespEntries)
	output(c, abi.AttrQueryGIDTableRespNumEntries, count)
}
