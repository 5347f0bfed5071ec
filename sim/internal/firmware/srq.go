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
}

// srqShape is what the contexts of both kinds say of the ring.
type srqShape struct{ logSize, logStride, limit uint64 }

func (f *Firmware) addSRQ(s *sharedQueue, config hca.SRQConfig, shape srqShape, p placement) (err error) {
	if shape.logSize > log2(hca.MaxQueueDepth) || shape.logStride < log2(hca.SegmentSize) || shape.logStride > log2(hca.MaxRecvWQESize) {
		return badParameter("the ring has 2^%d entries of 2^%d bytes", shape.logSize, shape.logStride)
	}
	config.Ring, config.Events = hca.RecvRing{Entries: 1 << shape.logSize, Stride: 1 << shape.logStride}, queueEvents{firmware: f}
	p.size = 1 << shape.logSize << shape.logStride
	if config.Ring.Memory, config.Record, err = f.place(&s.held, p); err != nil {
		return err
	}
	if s.SRQ, err = f.adapter.CreateSRQ(config); err != nil {
		return err
	}
	s.Limit = uint32(shape.limit)
	f.srqs[s.Number] = s
	f.keep(&s.held)
	return nil
}

func (f *Firmware) destroySRQ(in ifc.Struct, field ifc.Field) error {
	s, err := find(f.srqs, in, field)
	if err != nil {
		return err
	}
	if err := f.release(&s.held); err != nil {
		return err
	}
	s.Destroy()
	delete(f.srqs, s.Number)
	return nil
}

func (f *Firmware) createRMP(in, out ifc.Struct) error {
	context := in.At(ifc.CreateRmpIn.Ctx)
	c := context.At(ifc.Rmpc.Wq)
	pd, err := f.findPD(c, ifc.Wq.Pd)
	switch {
	case err != nil:
		return err
	case c.Get(ifc.Wq.WqType) > ifc.WqTypeCyclic, context.Has(ifc.Rmpc.BasicCyclicRcvWqe):
		return badParameter("striding queues and basic WQEs are not modelled")
	}
	s := new(sharedQueue)
	err = f.addSRQ(s, hca.SRQConfig{PD: pd, Cyclic: c.Get(ifc.Wq.WqType) == ifc.WqTypeCyclic},
		srqShape{c.Get(ifc.Wq.LogWqSz), c.Get(ifc.Wq.LogWqStride), c.Get(ifc.Wq.Lwm)},
		placement{
			inUMEMs: c.Has(ifc.Wq.WqUmemValid), pages: pageList{c.At(ifc.Wq.Pas), c.Get(ifc.Wq.LogWqPgSz), c.Get(ifc.Wq.PageOffset)},
			ring:   userPlace{c.Number(ifc.Wq.WqUmemId), c.Get(ifc.Wq.WqUmemOffset)},
			record: userPlace{c.Number(ifc.Wq.DbrUmemId), c.Get(ifc.Wq.DbrAddr)},
		})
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
	if in.Has(ifc.CreateXrcSrqIn.XrcSrqUmemValid) {
		return badParameter("an XRC SRQ in a UMEM is not modelled")
	}
	pd, noPD := f.findPD(c, ifc.XrcSrqc.Pd)
	_, noDomain := find(f.xrcds, c, ifc.XrcSrqc.Xrcd)
	cq, noCQ := find(f.cqs, c, ifc.XrcSrqc.Cqn)
	if err := cmp.Or(noPD, noDomain, noCQ); err != nil {
		return err
	}
	s := &sharedQueue{held: held{uses: []*held{&cq.held}}}
	err := f.addSRQ(s, hca.SRQConfig{PD: pd, XRCD: hca.XRCD(c.Get(ifc.XrcSrqc.Xrcd)), CQ: cq.CQ, UserIndex: c.Number(ifc.XrcSrqc.UserIndex)},
		srqShape{c.Get(ifc.XrcSrqc.LogXrcSrqSize), c.Get(ifc.XrcSrqc.LogRqStride) + log2(hca.SegmentSize), c.Get(ifc.XrcSrqc.Lwm)},
		placement{
			pages:  pageList{in.At(ifc.CreateXrcSrqIn.Pas), c.Get(ifc.XrcSrqc.LogPageSize), c.Get(ifc.XrcSrqc.PageOffset)},
			record: userPlace{offset: c.Get(ifc.XrcSrqc.DbRecordAddrH)<<32 | c.Get(ifc.XrcSrqc.DbRecordAddrL)<<2},
		})
	if err == nil {
		out.Set(ifc.CreateXrcSrqOut.XrcSrqn, uint64(s.Number))
	}
	return err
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
