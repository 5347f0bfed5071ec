package firmware

import (
	"cmp"

	"github.com/doorbell-rdma/doorbell/sim/internal/firmware/ifc"
	"github.com/doorbell-rdma/doorbell/sim/internal/hca"
)

// sharedQueue is an SRQ: a plain one, which the commands call an RMP, or one for XRC.
type sharedQueue struct {
	*hca.SRQ
	held
	cq *completionQueue // for XRC
}

// srqShape is what the contexts of both kinds say of the ring.
type srqShape struct{ logSize, logStride, logPageSize, pageOffset, limit uint64 }

func (f *Firmware) addSRQ(config hca.SRQConfig, s srqShape, list ifc.Struct) (*sharedQueue, error) {
	if s.logSize > log2(hca.MaxQueueDepth) || s.logStride < log2(hca.SegmentSize) || s.logStride > log2(hca.MaxRecvWQESize) {
		return nil, badParameter("the ring has 2^%d entries of 2^%d bytes", s.logSize, s.logStride)
	}
	r, err := f.newRing(list, 1<<s.logSize<<s.logStride, s.logPageSize, s.pageOffset)
	if err != nil {
		return nil, err
	}
	config.Ring, config.Events = hca.RecvRing{Memory: r.Region, Entries: 1 << s.logSize, Stride: 1 << s.logStride}, queueEvents{firmware: f}
	srq, err := f.adapter.CreateSRQ(config)
	if err != nil {
		return nil, err
	}
	srq.Limit = uint32(s.limit)
	f.srqs[srq.Number] = &sharedQueue{SRQ: srq, held: held{pages: r.pages}}
	f.listed += r.pages
	return f.srqs[srq.Number], nil
}

func (f *Firmware) destroySRQ(in ifc.Struct, field ifc.Field) error {
	s, err := find(f.srqs, in, field)
	if err != nil {
		return err
	}
	if err := f.release(s.held); err != nil {
		return err
	}
	if s.cq != nil {
		s.cq.users--
	}
	s.Destroy()
	delete(f.srqs, s.Number)
	return nil
}

func (f *Firmware) createRMP(in, out ifc.Struct) error {
	c := in.At(ifc.CreateRmpIn.Ctx).At(ifc.Rmpc.Wq)
	if _, err := find(f.pds, c, ifc.Wq.Pd); err != nil {
		return err
	}
	s, err := f.addSRQ(hca.SRQConfig{PD: hca.PD(c.Get(ifc.Wq.Pd)), Record: f.record(c.Get(ifc.Wq.DbrAddr))}, srqShape{
		c.Get(ifc.Wq.LogWqSz), c.Get(ifc.Wq.LogWqStride), c.Get(ifc.Wq.LogWqPgSz), c.Get(ifc.Wq.PageOffset), c.Get(ifc.Wq.Lwm),
	}, c.At(ifc.Wq.Pas))
	if err == nil {
		out.Set(ifc.CreateRmpOut.Rmpn, uint64(s.Number))
	}
	return err
}

func (f *Firmware) modifyRMP(in, _ ifc.Struct) error {
	s, err := find(f.srqs, in, ifc.ModifyRmpIn.Rmpn)
	switch c := in.At(ifc.ModifyRmpIn.Ctx); {
	case err != nil:
		return err
	case c.Get(ifc.Rmpc.State) != ifc.RmpcStateRdy:
		return badParameter("only the ready state is modelled")
	case in.At(ifc.ModifyRmpIn.Bitmask).Has(ifc.RmpBitmask.Lwm):
		s.Limit = c.At(ifc.Rmpc.Wq).Number(ifc.Wq.Lwm)
	}
	return nil
}

func (f *Firmware) queryRMP(in, out ifc.Struct) error {
	s, err := find(f.srqs, in, ifc.QueryRmpIn.Rmpn)
	if err != nil {
		return err
	}
	c := out.At(ifc.QueryRmpOut.RmpContext)
	c.Set(ifc.Rmpc.State, ifc.RmpcStateRdy)
	c.At(ifc.Rmpc.Wq).Fill(ifc.Values{
		ifc.Wq.Lwm: uint64(s.Limit), ifc.Wq.Pd: uint64(s.PD), ifc.Wq.LogWqSz: log2(int(s.Ring.Entries)), ifc.Wq.LogWqStride: log2(int(s.Ring.Stride)),
	})
	return nil
}

func (f *Firmware) destroyRMP(in, _ ifc.Struct) error { return f.destroySRQ(in, ifc.DestroyRmpIn.Rmpn) }

func (f *Firmware) createXRCSRQ(in, out ifc.Struct) error {
	c := in.At(ifc.CreateXrcSrqIn.XrcSrqContextEntry)
	_, noPD := find(f.pds, c, ifc.XrcSrqc.Pd)
	_, noDomain := find(f.xrcds, c, ifc.XrcSrqc.Xrcd)
	cq, noCQ := find(f.cqs, c, ifc.XrcSrqc.Cqn)
	if err := cmp.Or(noPD, noDomain, noCQ); err != nil {
		return err
	}
	s, err := f.addSRQ(hca.SRQConfig{
		PD: hca.PD(c.Get(ifc.XrcSrqc.Pd)), XRCD: hca.XRCD(c.Get(ifc.XrcSrqc.Xrcd)), CQ: cq.CQ, UserIndex: c.Number(ifc.XrcSrqc.UserIndex),
		Record: f.record(c.Get(ifc.XrcSrqc.DbRecordAddrH)<<32 | c.Get(ifc.XrcSrqc.DbRecordAddrL)<<2),
	}, srqShape{
		c.Get(ifc.XrcSrqc.LogXrcSrqSize), c.Get(ifc.XrcSrqc.LogRqStride) + log2(hca.SegmentSize),
		c.Get(ifc.XrcSrqc.LogPageSize), c.Get(ifc.XrcSrqc.PageOffset), c.Get(ifc.XrcSrqc.Lwm),
	}, in.At(ifc.CreateXrcSrqIn.Pas))
	if err != nil {
		return err
	}
	s.cq = cq
	cq.users++
	out.Set(ifc.CreateXrcSrqOut.XrcSrqn, uint64(s.Number))
	return nil
}

func (f *Firmware) armXRCSRQ(in, _ ifc.Struct) error {
	s, err := find(f.srqs, in, ifc.ArmXrcSrqIn.XrcSrqn)
	if err == nil {
		s.Limit = in.Number(ifc.ArmXrcSrqIn.Lwm)
	}
	return err
}

func (f *Firmware) queryXRCSRQ(in, out ifc.Struct) error {
	s, err := find(f.srqs, in, ifc.QueryXrcSrqIn.XrcSrqn)
	if err == nil {
		out.At(ifc.QueryXrcSrqOut.XrcSrqContextEntry).Fill(ifc.Values{
			ifc.XrcSrqc.Lwm: uint64(s.Limit), ifc.XrcSrqc.Pd: uint64(s.PD), ifc.XrcSrqc.Xrcd: uint64(s.XRCD),
			ifc.XrcSrqc.LogXrcSrqSize: log2(int(s.Ring.Entries)), ifc.XrcSrqc.LogRqStride: log2(int(s.Ring.Stride / hca.SegmentSize)),
		})
	}
	return err
}

func (f *Firmware) destroyXRCSRQ(in, _ ifc.Struct) error {
	return f.destroySRQ(in, ifc.DestroyXrcSrqIn.XrcSrqn)
}
