package firmware

import (
	"math"

	"github.com/doorbell-rdma/doorbell/sim/internal/firmware/ifc"
	"github.com/doorbell-rdma/doorbell/sim/internal/hca"
	"github.com/doorbell-rdma/doorbell/sim/internal/memory"
	"github.com/doorbell-rdma/doorbell/sim/internal/transport"
)

// allocNumber gives a number to something that the adapter keeps nothing for.
func allocNumber[T any](used map[uint32]T, v T, limit int, next func() uint32) (uint64, error) {
	if len(used) >= limit {
		return 0, hca.LimitExceeded
	}
	for {
		number := next() & indexMask
		if _, taken := used[number]; number != 0 && !taken {
			used[number] = v
			return uint64(number), nil
		}
	}
}

func deallocNumber(used map[uint32]uid, in ifc.Struct, field ifc.Field) error {
	_, err := find(used, in, field)
	delete(used, in.Number(field))
	return err
}

func (f *Firmware) allocPD(_, out ifc.Struct) error {
	number, err := allocNumber(f.pds, f.caller, hca.MaxPDs, func() uint32 { return uint32(f.adapter.AllocPD()) })
	out.Set(ifc.AllocPdOut.Pd, number)
	return err
}

func (f *Firmware) deallocPD(in, _ ifc.Struct) error {
	return deallocNumber(f.pds, in, ifc.DeallocPdIn.Pd)
}

func (f *Firmware) allocXRCD(_, out ifc.Struct) error {
	number, err := allocNumber(f.xrcds, f.caller, maxXRCDs, func() uint32 { return uint32(f.adapter.AllocXRCD()) })
	out.Set(ifc.AllocXrcdOut.Xrcd, number)
	return err
}

func (f *Firmware) deallocXRCD(in, _ ifc.Struct) error {
	return deallocNumber(f.xrcds, in, ifc.DeallocXrcdIn.Xrcd)
}

// rights gives the field of a context that holds each right.
type rights map[transport.Access]ifc.Field

func (r rights) of(context ifc.Struct) (access transport.Access) {
	for right, field := range r {
		if context.Has(field) {
			access |= right
		}
	}
	return access
}

var keyRights = rights{
	transport.LocalWrite: ifc.Mkc.Lw, transport.RemoteRead: ifc.Mkc.Rr, transport.RemoteWrite: ifc.Mkc.Rw, transport.RemoteAtomic: ifc.Mkc.A,
}

func (f *Firmware) createKey(in, out ifc.Struct) error {
	c := in.At(ifc.CreateMkeyIn.MemoryKeyMkeyEntry)
	if in.Has(ifc.CreateMkeyIn.MkeyUmemValid) || c.Has(ifc.Mkc.BsfEn) {
		return badParameter("keys with a UMEM or a signature are not modelled")
	}
	// Linux makes free keys before it knows their PD.
	if _, err := f.findPD(c, ifc.Mkc.Pd); err != nil && (!c.Has(ifc.Mkc.Free) || f.caller != 0) {
		return err
	}
	k, err := f.newKey(in, c)
	if err != nil {
		return err
	}
	k.SetTag(uint8(c.Get(ifc.Mkc.Mkey70)))
	index := k.Value() >> 8
	f.keys[index] = k
	out.Set(ifc.CreateMkeyOut.MkeyIndex, uint64(index))
	return nil
}

func accessMode(c ifc.Struct) uint64 {
	return c.Get(ifc.Mkc.AccessMode42)<<2 | c.Get(ifc.Mkc.AccessMode10)
}

func (f *Firmware) newKey(in, c ifc.Struct) (*hca.Key, error) {
	region := hca.RegionConfig{PD: hca.PD(c.Get(ifc.Mkc.Pd)), Start: c.Get(ifc.Mkc.StartAddr), Length: c.Get(ifc.Mkc.Len), Access: keyRights.of(c)}
	mode := accessMode(c)
	indirect := mode == ifc.MkcAccessModeKlms || mode == ifc.MkcAccessModeKsm
	switch {
	case !indirect && f.caller != 0:
		return nil, badParameter("a program's key cannot name bus addresses")
	case mode == ifc.MkcAccessModePa:
		if c.Has(ifc.Mkc.Length64) {
			region.Start, region.Length = 0, math.MaxUint64
		}
		region.Memory = memory.Part(f.bus.Memory, region.Start, region.Length)
		return f.adapter.CreateRegion(region)
	case mode == ifc.MkcAccessModeMtt, indirect:
		const octoword = 16
		entries, size := in.At(ifc.CreateMkeyIn.KlmPasMtt), in.Get(ifc.CreateMkeyIn.TranslationsOctwordActualSize)*octoword
		if size > uint64(len(entries)) {
			return nil, refuse(ifc.CmdStatBadInpLenErr, "the input has %d of the list's %d bytes", len(entries), size)
		}
		return f.adapter.CreateListKey(region, hca.ListConfig{
			Bus: f.bus.Memory, Indirect: indirect, EqualParts: mode == ifc.MkcAccessModeKsm, PageShift: uint8(c.Get(ifc.Mkc.LogPageSize)),
			Octowords: c.Number(ifc.Mkc.TranslationsOctwordSize), Entries: entries[:size],
			Free: c.Has(ifc.Mkc.Free), PeerInvalidates: c.Has(ifc.Mkc.EnRinval),
		})
	}
	return nil, badParameter("access mode %d is not modelled", mode)
}

func (f *Firmware) destroyKey(in, _ ifc.Struct) error {
	k, err := find(f.keys, in, ifc.DestroyMkeyIn.MkeyIndex)
	if err == nil {
		k.Destroy()
		delete(f.keys, k.Value()>>8)
	}
	return err
}
