package kernel

import (
	"cmp"
	"syscall"

	"github.com/doorbell-rdma/doorbell/sim/internal/ethernet"
	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// gidEntry is one slot of a port's GID table. Its GID is zero if it is empty.
type gidEntry struct {
	gid    ib.GID
	kind   ib.GIDType
	netdev int // its index, on RoCE
}

func (d *Device) gidTableLength(p *fabric.Port) int { return int(d.Ops.QueryPort(p).GIDTblLen) }

// roce returns the interface that a port's GIDs come from, or nil.
func (d *Device) roce(p *fabric.Port) *ethernet.Interface {
	if d.Identity.OwnProtocol {
		return nil
	}
	return ethernet.Of(p)
}

func (d *Device) gidAt(p *fabric.Port, index int) gidEntry {
	if nic := d.roce(p); nic != nil {
		e := nic.GID(index)
		return gidEntry{gid: e.GID, kind: e.Type, netdev: nic.Index}
	}
	// A slot without a GUID still has the prefix, so Linux takes it to be in use.
	return gidEntry{gid: cmp.Or(p.GID(index), ib.MakeGID(p.GIDPrefix, 0)), kind: ib.GIDInfiniBand}
}

func (e gidEntry) encode(p *fabric.Port, index int) abi.GIDEntry {
	entry := abi.GIDEntry{GID: abi.Decode[[2]uint64](e.gid[:]), GIDIndex: uint32(index), PortNum: uint32(p.Number), GIDType: uint32(e.kind)}
	entry.NetdevIfindex = uint32(e.netdev)
	return entry
}

// gid returns an entry that is in use, or fails the command.
func (c *Command) gid(p *fabric.Port, index uint64) gidEntry {
	c.Require(index < uint64(c.file.device.gidTableLength(p)), syscall.EINVAL)
	if c.Failed() {
		return gidEntry{}
	}
	entry := c.file.device.gidAt(p, int(index))
	c.Require(!entry.gid.IsZero(), syscall.ENODATA)
	return entry
}

func queryGIDEntry(c *Command) {
	c.Flags(abi.AttrQueryGIDEntryFlags, 0)
	c.needContext()
	if p := c.port(Input[uint64](c, abi.AttrQueryGIDEntryPort)); p != nil {
		index := Input[uint64](c, abi.AttrQueryGIDEntryGIDIndex)
		Output(c, abi.AttrQueryGIDEntryRespEntry, c.gid(p, index).encode(p, int(index)))
	}
}

// queryGIDTable lists the entries in use on every port, each as long as the
// caller says.
func queryGIDTable(c *Command) {
	c.Flags(abi.AttrQueryGIDTableFlags, 0)
	c.needContext()
	size, room := Input[uint64](c, abi.AttrQueryGIDTableEntrySize), c.attr(abi.AttrQueryGIDTableRespEntries).buffer
	c.Require(size > 0 && room.Length > 0 && uint64(room.Length)%size == 0, syscall.EINVAL)
	var count uint64
	for p := range c.file.device.Ports {
		for index := range c.file.device.gidTableLength(p) {
			if entry := c.file.device.gidAt(p, index); !entry.gid.IsZero() {
				c.Require(room.Length > 0, syscall.EINVAL)
				encoded := entry.encode(p, index)
				c.writePadded(Buffer{room.Address, int(size)}, abi.Bytes(&encoded))
				room = room.From(int(size))
				count++
			}
		}
	}
	c.markWritten(abi.AttrQueryGIDTableRespEntries)
	Output(c, abi.AttrQueryGIDTableRespNumEntries, count)
}
