package firmware

import (
	"cmp"

	"github.com/doorbell-rdma/doorbell/sim/internal/firmware/ifc"
	"github.com/doorbell-rdma/doorbell/sim/internal/hca"
)

// held is what the firmware keeps for a queue that others can use.
type held struct{ pages, users int }

// release lets a queue go, unless another needs it.
func (f *Firmware) release(h held) error {
	if h.users > 0 {
		return refuse(ifc.CmdStatBadResStateErr, "%d queues use it", h.users)
	}
	f.listed -= h.pages
	return nil
}

type completionQueue struct {
	*hca.CQ
	held
}

func (f *Firmware) cqRing(c, list ifc.Struct) (_ hca.CQRing, pages int, err error) {
	const smallEntry = 64
	logSize, format := c.Get(ifc.Cqc.LogCqSize), c.Get(ifc.Cqc.CqeSz)
	if logSize > f.logMaxCQSize() || format > 1 || c.Has(ifc.Cqc.CqeCompEn) {
		return hca.CQRing{}, 0, badParameter("log_cq_size, cqe_sz or cqe_comp_en is past the capabilities")
	}
	r, err := f.newRing(list, smallEntry<<format<<logSize, c.Get(ifc.Cqc.LogPageSize), c.Get(ifc.Cqc.PageOffset))
	return hca.CQRing{Memory: r.Region, Entries: 1 << logSize, EntrySize: smallEntry << format}, r.pages, err
}

func (f *Firmware) createCQ(in, out ifc.Struct) error {
	c := in.At(ifc.CreateCqIn.CqContext)
	eq, noEQ := find(f.eqs, c, ifc.Cqc.CEqnOrApuElement)
	_, noUAR := find(f.uars, c, ifc.Cqc.UarPage)
	r, pages, err := f.cqRing(c, in.At(ifc.CreateCqIn.Pas))
	if err := cmp.Or(noEQ, noUAR, err); err != nil {
		return err
	}
	cq, err := f.adapter.CreateCQ(hca.CQConfig{
		Ring: r, Record: f.record(c.Get(ifc.Cqc.DbrAddr)), UAR: c.Number(ifc.Cqc.UarPage),
		IgnoreOverrun: c.Has(ifc.Cqc.Oi), Timestamps: true, Events: queueEvents{f, eq}, Asked: r.Entries,
	})
	if err != nil {
		return err
	}
	f.cqs[cq.Number] = &completionQueue{cq, held{pages: pages}}
	f.listed += pages
	out.Set(ifc.CreateCqOut.Cqn, uint64(cq.Number))
	return nil
}

func (f *Firmware) resizeCQ(in, _ ifc.Struct) error {
	if in.Get(ifc.ModifyCqIn.OpMod) != ifc.CqOpmodResize {
		return badParameter("moderation is not modelled")
	}
	cq, noCQ := find(f.cqs, in, ifc.ModifyCqIn.Cqn)
	r, pages, err := f.cqRing(in.At(ifc.ModifyCqIn.CqContext), in.At(ifc.ModifyCqIn.Pas))
	if err := cmp.Or(noCQ, err); err != nil {
		return err
	}
	if r.EntrySize != cq.Ring.EntrySize {
		return badParameter("cqe_sz cannot change")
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
	if err := f.release(cq.held); err != nil {
		return err
	}
	cq.Destroy()
	delete(f.cqs, cq.Number)
	return nil
}
