package madfile

import (
	"encoding/binary"
	"slices"
	"syscall"

	"github.com/doorbell-rdma/doorbell/sim/internal/kernel"
	"github.com/doorbell-rdma/doorbell/sim/internal/mads"
	"github.com/doorbell-rdma/doorbell/sim/internal/memory"
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

func (f *file) Ioctl(c kernel.Call, request uint32, arg memory.Address) error {
	if err := f.device.refusal(); err != nil {
		return err
	}
	switch request {
	case abi.MADRegisterAgent:
		return f.registerFirstForm(c, arg)
	case abi.MADRegisterAgent2:
		return f.registerSecondForm(c, arg)
	case abi.MADUnregisterAgent:
		var id uint32
		if err := c.Memory.Read(arg, abi.Bytes(&id)); err != nil {
			return err
		}
		if id >= maxAgents || f.agents[id] == nil {
			return syscall.EINVAL
		}
		f.agents[id].Close()
		f.agents[id] = nil
		return nil
	case abi.MADEnablePKey:
		if f.used {
			return syscall.EINVAL
		}
		f.longHeader = true
		return nil
	}
	return syscall.ENOTTY
}

func (f *file) registerFirstForm(c kernel.Call, arg memory.Address) error {
	var r abi.MADRegReq
	if err := c.Memory.Read(arg, abi.Bytes(&r)); err != nil {
		return err
	}
	return f.register(c, arg, mads.Registration{
		QPN: ib.QPN(r.QPN), Class: mad.Class(r.MgmtClass), Version: r.MgmtClassVersion, RMPPVersion: r.RMPPVersion,
		Methods: abi.Decode[mads.Methods](abi.Bytes(&r.MethodMask)),
		OUI:     binary.BigEndian.Uint32([]byte{0, r.OUI[0], r.OUI[1], r.OUI[2]}),
	})
}

func (f *file) registerSecondForm(c kernel.Call, arg memory.Address) error {
	var r abi.MADRegReq2
	if err := c.Memory.Read(arg, abi.Bytes(&r)); err != nil {
		return err
	}
	if r.QPN <= 1 && r.Flags&^abi.MADUserRMPP != 0 {
		r.Flags = abi.MADUserRMPP // tells the caller which flags there are
		if err := c.Memory.Write(arg, abi.Bytes(&r)); err != nil {
			return err
		}
		return syscall.EINVAL
	}
	if r.MgmtClass != 0 && r.OUI>>24 != 0 {
		return syscall.EINVAL
	}
	first := !f.used
	err := f.register(c, arg, mads.Registration{
		QPN: ib.QPN(r.QPN), Class: mad.Class(r.MgmtClass), Version: r.MgmtClassVersion, RMPPVersion: r.RMPPVersion,
		Methods: r.MethodMask, OUI: r.OUI, UserRMPP: r.Flags != 0,
	})
	f.longHeader = f.longHeader || first && err == nil
	return err
}

// register adds an agent, and writes its ID to the start of the request.
func (f *file) register(c kernel.Call, arg memory.Address, r mads.Registration) error {
	free := slices.Index(f.agents[:], nil)
	switch {
	case f.orphaned:
		return syscall.EPIPE
	case r.QPN > 1:
		return syscall.EINVAL
	case free < 0:
		return syscall.ENOMEM
	case !f.device.hasQP[r.QPN]: // as in ib_register_mad_agent
		return syscall.EPROTONOSUPPORT
	}
	id := uint32(free)
	r.Receive = func(from mads.Address, m mad.Message) { f.received(id, from, m) }
	agent, err := f.device.port.Register(r)
	if err != nil {
		return err
	}
	if err := c.Memory.Write(arg, abi.Bytes(&id)); err != nil {
		agent.Close()
		return err
	}
	f.agents[id], f.used = agent, true
	return nil
}
