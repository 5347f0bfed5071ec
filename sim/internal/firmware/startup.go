package firmware

import (
	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/sim/internal/firmware/ifc"
)

// This file has the commands of mlx5_function_setup in Linux's mlx5/core/main.c, and their reverses.

const (
	// interfaceStep is the version of the command interface, the ISSI. From 1 on an SRQ is an RMP.
	interfaceStep = 1

	// The firmware borrows a few pages and keeps nothing in them.
	bootPages, initPages = 6, 16
	maxPages             = 1 << 16

	mellanoxOUI, mellanoxPCI = 0x0002c9, 0x15b3
)

func (f *Firmware) nop(_, _ ifc.Struct) error { return nil }

func (f *Firmware) enable(in, _ ifc.Struct) error {
	if function := in.Get(ifc.EnableHcaIn.FunctionId); function != 0 {
		return badParameter("there is no function %d", function)
	}
	f.enabled = true
	return nil
}

func (f *Firmware) disable(_, _ ifc.Struct) error {
	f.Reset()
	return nil
}

func (f *Firmware) queryISSI(_, out ifc.Struct) error {
	out.Fill(ifc.Values{ifc.QueryIssiOut.CurrentIssi: interfaceStep, ifc.QueryIssiOut.SupportedIssiDw0: 1 << interfaceStep})
	return nil
}

func (f *Firmware) setISSI(in, _ ifc.Struct) error {
	if step := in.Get(ifc.SetIssiIn.CurrentIssi); step != interfaceStep {
		return badParameter("ISSI %d is not modelled", step)
	}
	return nil
}

func (f *Firmware) queryPages(in, out ifc.Struct) error {
	wanted := bootPages + initPages
	if in.Get(ifc.QueryPagesIn.OpMod) == ifc.QueryPagesInOpModBootPages {
		wanted = bootPages
	}
	out.Set(ifc.QueryPagesOut.NumPages, uint64(max(0, wanted-len(f.pages))))
	return nil
}

func (f *Firmware) managePages(in, out ifc.Struct) error {
	count := in.Get(ifc.ManagePagesIn.InputNumEntries)
	switch mode := in.Get(ifc.ManagePagesIn.OpMod); mode {
	case ifc.ManagePagesInOpModAllocationFail:
	case ifc.ManagePagesInOpModAllocationSuccess:
		if uint64(len(f.pages))+count > maxPages {
			return refuse(ifc.CmdStatLimErr, "%d more pages are too many", count)
		}
		pages, err := addresses(in.At(ifc.ManagePagesIn.Pas), count)
		f.pages = append(f.pages, pages...)
		return err
	case ifc.ManagePagesInOpModHcaReturnPages:
		list := out.At(ifc.ManagePagesOut.Pas)
		n := int(min(count, uint64(len(f.pages)), uint64(len(list)/addressSize)))
		for i, page := range f.pages[:n] {
			be.PutUint64(list[i*addressSize:], page)
		}
		f.pages = f.pages[n:]
		out.Set(ifc.ManagePagesOut.OutputNumEntries, uint64(n))
	default:
		return badParameter("op_mod is %d", mode)
	}
	return nil
}

func (f *Firmware) queryAdapter(_, out ifc.Struct) error {
	block := out.At(ifc.QueryAdapterOut.QueryAdapterStruct)
	block.Fill(ifc.Values{ifc.QueryAdapterParamBlock.IeeeVendorId: mellanoxOUI, ifc.QueryAdapterParamBlock.VsdVendorId: mellanoxPCI})
	copy(block.At(ifc.QueryAdapterParamBlock.VsdContdPsid), fabric.BoardID)
	return nil
}

func (f *Firmware) initialize(_, _ ifc.Struct) error {
	if f.initialized {
		return refuse(ifc.CmdStatBadSysStateErr, "the adapter is running")
	}
	f.objects = newObjects()
	return nil
}

func (f *Firmware) teardown(_, _ ifc.Struct) error {
	f.freeObjects()
	return nil
}
