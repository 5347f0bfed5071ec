package firmware

import (
	"cmp"

	"github.com/doorbell-rdma/doorbell/sim/internal/firmware/ifc"
	"github.com/doorbell-rdma/doorbell/sim/internal/hca"
)

type completionQueue struct {
	*hca.CQ
	held
}

// cqShape returns a ring that has no memory yet.
func (f *Firmware) cqShape(c ifc.Struct) (r hca.CQRing, size uint64, err error) {
	const smallEntry = 64
	logSize, format := c.Get(ifc.Cqc.LogCqSize), c.Get(ifc.Cqc.CqeSz)
	if logSize > f.logMaxCQSize() || format > 1 || c.Has(ifc.Cqc.CqeCompEn) || c.Has(ifc.Cqc.Cc) {
		return r, 0, badParameter("log_cq_size, cqe_sz, cqe_comp_en or cc is past the capabilities")
	}
	return hca.CQRing{Entries: 1 << logSize, EntrySize: smallEntry << format}, smallEntry << format << logSize, nil
}

func cqPages(c, addresses ifc.Struct) pageList {
	return pageList{addresses, c.Get(ifc.Cqc.LogPageSize), c.Get(ifc.Cqc.PageOffset)}
}

func (f *Firmware) createCQ(in, out ifc.Struct) error {
	c := in.At(ifc.CreateCqIn.CqContext)
	eq, noEQ := find(f.eqs, c, ifc.Cqc.CEqnOrApuElement)
	_, noUAR := find(f.uars, c, ifc.Cqc.UarPage)
	config := hca.CQConfig{UAR: c.Number(ifc.Cqc.UarPage), IgnoreOverrun: c.Has(ifc.Cqc.Oi), Timestamps: true, Events: queueEvents{f, eq}}
	r, size, err := f.cqShape(c)
	if err := cmp.Or(noEQ, noUAR, err); err != nil {
		return err
	}
	cq := new(completionQueue)
	r.Memory, config.Record, err = f.place(&cq.held, placement{
		size: size, written: true, inUMEMs: in.Has(ifc.CreateCqIn.CqUmemValid), pages: cqPages(c, in.At(ifc.CreateCqIn.Pas)),
		ring: userPlace{in.Number(cqUMEM), in.Get(cqUMEMOffset)}, record: userPlace{c.Number(cqRecordUMEM), c.Get(ifc.Cqc.DbrAddr)},
	})
	if err != nil {
		return err
	}
	config.Ring, config.Asked = r, r.Entries
	if cq.CQ, err = f.adapter.CreateCQ(config); err != nil {
		return err
	}
	f.cqs[cq.Number] = cq
	f.keep(&cq.held)
	out.Set(ifc.CreateCqOut.Cqn, uint64(cq.Number))
	return nil
}

func (f *Firmware) resizeCQ(in, _ ifc.Struct) error {
	if in.Get(ifc.ModifyCqIn.OpMod) != ifc.CqOpmodResize || in.Has(ifc.ModifyCqIn.CqUmemValid) {
		return badParameter("moderation, and resizing into a UMEM, are not modelled")
	}
	c := in.At(ifc.ModifyCqIn.CqContext)
	cq, noCQ := find(f.cqs, in, ifc.ModifyCqIn.Cqn)
	r, size, err := f.cqShape(c)
	if err := cmp.Or(noCQ, err); err != nil {
		return err
	}
	if r.EntrySize != cq.Ring.EntrySize {
		return badParameter("cqe_sz cannot change")
	}
	var pages int
	if r.Memory, pages, err = f.newRing(cqPages(c, in.At(ifc.ModifyCqIn.Pas)), size); err != nil {
		return err
	}
	if err := cq.Resize(r); err != nil {
		return err
	}
	f.listed += pages - cq.pages
	cq.pages, cq.Asked = pages, r.Entries
	return nil
}

func (f *Firmware) destroyCQ(in, _ ifc.Struct) error {
	cq, err := find(f.cqs, in, ifc.DestroyCqIn.Cqn)
	if err != nil {
		return err
	}
	if err := f.release(&cq.held); err != nil {
		return err
	}
	cq.Destroy()
	delete(f.cqs, cq.Number)
	return nil
}
