package firmware

import (
	"cmp"

	"github.com/doorbell-rdma/doorbell/sim/internal/firmware/ifc"
	"github.com/doorbell-rdma/doorbell/sim/internal/hca"
	"github.com/doorbell-rdma/doorbell/sim/internal/memory"
)

// With DEVX a program writes commands itself. Its kernel stamps each with the program's
// uid, and makes it name memory by UMEMs, which the kernel has pinned, and not by bus addresses.

// uid says on whose behalf a command runs. The kernel's own is zero.
type uid uint16

// callerUID is where every command has it.
var callerUID = ifc.AllocPdIn.Uid

const (
	maxUsers = 1 << 15
	maxUMEMs = 1 << 20
)

// Fields that Linux's header leaves reserved, from UCX's src/uct/ib/mlx5/dv/ib_mlx5_ifc.h.
var (
	cqUMEMOffset = ifc.Field{Name: "cq_umem_offset", Offset: 0x280, Bits: 64} // in create_cq_in
	cqUMEM       = ifc.Field{Name: "cq_umem_id", Offset: 0x2c0, Bits: 32}
	cqRecordUMEM = ifc.Field{Name: "dbr_umem_id", Offset: 0x20, Bits: 32}  // in cqc
	qpRecordUMEM = ifc.Field{Name: "dbr_umem_id", Offset: 0x720, Bits: 32} // in qpc
)

// umem is memory that a program may put its queues in.
type umem struct {
	memory.Region
	held
	size     uint64
	writable bool
}

func (f *Firmware) createUser(_, out ifc.Struct) error {
	number, err := allocNumber(f.users, 0, maxUsers, func() uint32 { return f.nextNumber() % (1<<16 - 1) }) // the last is for shared resources
	out.Set(ifc.CreateUctxOut.Uid, number)
	return err
}

func (f *Firmware) destroyUser(in, _ ifc.Struct) error {
	return deallocNumber(f.users, in, ifc.DestroyUctxIn.Uid)
}

func (f *Firmware) nextNumber() uint32 {
	f.lastNumber++
	return f.lastNumber
}

func (f *Firmware) addUMEM(m *umem) (uint32, error) {
	number, err := allocNumber(f.umems, m, maxUMEMs, f.nextNumber)
	if err == nil {
		f.keep(&m.held)
	}
	return uint32(number), err
}

func (f *Firmware) createUMEM(in, out ifc.Struct) error {
	const writeFlag = 2 // MLX5_IB_MTT_WRITE
	c := in.At(ifc.CreateUmemIn.Umem)
	list := c.At(ifc.Umem.Mtt)
	pages, err := f.listedPages(list, c.Get(ifc.Umem.NumOfMtt))
	if err != nil {
		return err
	}
	page, start := pageSize(c.Get(ifc.Umem.LogPageSize)), c.Get(ifc.Umem.PageOffset)
	if len(pages) == 0 || start >= page {
		return badParameter("the memory is empty")
	}
	size := uint64(len(pages))*page - start
	number, err := f.addUMEM(&umem{f.paged(pages, page, start, size), held{pages: len(pages)}, size, pages[0]&writeFlag != 0})
	out.Set(ifc.CreateUmemOut.UmemId, uint64(number))
	return err
}

func (f *Firmware) destroyUMEM(in, _ ifc.Struct) error {
	m, err := find(f.umems, in, ifc.DestroyUmemIn.UmemId)
	if err != nil {
		return err
	}
	if err := f.release(&m.held); err != nil {
		return err
	}
	delete(f.umems, in.Number(ifc.DestroyUmemIn.UmemId))
	return nil
}

// partOfUMEM gives a queue some of a UMEM, which must then outlast it.
func (f *Firmware) partOfUMEM(queue *held, p userPlace, size uint64, write bool) (memory.Region, error) {
	switch m := f.umems[p.umem]; {
	case m == nil:
		return nil, refuse(ifc.CmdStatBadResErr, "UMEM %#x does not exist", p.umem)
	case p.offset > m.size || size > m.size-p.offset:
		return nil, badParameter("UMEM %#x has %d bytes, and the queue needs %d from offset %d", p.umem, m.size, size, p.offset)
	case write && !m.writable:
		return nil, badParameter("UMEM %#x is not writable", p.umem)
	default:
		queue.uses = append(queue.uses, &m.held)
		return memory.Part(m.Region, p.offset, size), nil
	}
}

// placeForUser is place for a queue that a program describes. All that the queue uses must be the program's.
func (f *Firmware) placeForUser(queue *held, p placement) (ring, record memory.Region, err error) {
	ring, noRing := f.partOfUMEM(queue, p.ring, p.size, p.written)
	record, noRecord := f.partOfUMEM(queue, p.record, recordSize, false)
	for _, used := range queue.uses {
		if used.owner != f.caller {
			return nil, nil, refuse(ifc.CmdStatBadResErr, "the queue names memory or a queue of another user")
		}
	}
	return ring, record, cmp.Or(noRing, noRecord)
}

// findPD returns the protection domain that a field names. Only the kernel may name another user's.
func (f *Firmware) findPD(s ifc.Struct, field ifc.Field) (hca.PD, error) {
	owner, err := find(f.pds, s, field)
	if err == nil && f.caller != 0 && owner != f.caller {
		err = refuse(ifc.CmdStatBadResErr, "pd %#x is another user's", s.Number(field))
	}
	return hca.PD(s.Get(field)), err
}
