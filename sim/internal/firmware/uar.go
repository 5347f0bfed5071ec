package firmware

import (
	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/sim/internal/firmware/ifc"
	"github.com/doorbell-rdma/doorbell/sim/internal/hca"
)

const (
	uarSize = 4096
	// FirstUAR is where the UARs start in the BAR. Each lies at 4 KiB times its number.
	FirstUAR = 0x10 * uarSize

	// The words of a UAR that name a queue. A CQ's and a QP's are each the second
	// of a doorbell's two, and the doorbell record repeats what the first says.
	cqNumberWord   = 0x24
	eqArmWord      = 0x40 // eq_update_ci in Linux's mlx5/core/lib/eq.h
	eqUpdateWord   = 0x48
	firstQPWord    = 0x804
	qpWordInterval = hca.RegisterSize / 2
)

func (f *Firmware) allocUAR(_, out ifc.Struct) error {
	uar, err := f.adapter.AllocUAR()
	if err != nil {
		return err
	}
	if uar.Index >= hca.MaxUARs {
		uar.Free()
		return refuse(ifc.CmdStatLimErr, "the BAR is full")
	}
	f.uars[uar.Index] = uar
	out.Set(ifc.AllocUarOut.Uar, uint64(uar.Index))
	return nil
}

func (f *Firmware) deallocUAR(in, _ ifc.Struct) error {
	uar, err := find(f.uars, in, ifc.DeallocUarIn.Uar)
	if err == nil {
		uar.Free()
		delete(f.uars, uar.Index)
	}
	return err
}

// Store takes a write to the BAR, from FirstUAR on. A doorbell for a queue of another UAR is ignored.
func (f *Firmware) Store(offset uint64, data []byte) {
	if f.adapter.Node.Health.Condition != fabric.Working {
		return
	}
	for ; len(data) >= 4; offset, data = offset+4, data[4:] {
		if uar := uint32(offset / uarSize); f.uars[uar] != nil {
			f.storeWord(uar, offset%uarSize, be.Uint32(data))
		}
	}
}

func (f *Firmware) storeWord(uar uint32, at uint64, word uint32) {
	switch {
	case at == cqNumberWord:
		if cq := f.cqs[word&indexMask]; cq != nil {
			f.counts.Doorbells++
			cq.Arm(uar)
		}
	case at == eqArmWord, at == eqUpdateWord:
		if eq := f.eqs[word>>24]; eq != nil && eq.uar == uar {
			eq.consumed, eq.armed = word&indexMask, eq.armed || at == eqArmWord
			eq.interrupt()
		}
	case at >= firstQPWord && (at-firstQPWord)%qpWordInterval == 0:
		if q := f.qps[word>>8]; q != nil {
			f.counts.Doorbells++
			q.Ring(uar)
		}
	}
}
