package mlx5ib

import (
	"bytes"
	"encoding/binary"
	"math"
	"slices"
	"syscall"
	"testing"

	"github.com/doorbell-rdma/doorbell/sim/internal/firmware/ifc"
	"github.com/doorbell-rdma/doorbell/sim/internal/kernel"
	"github.com/doorbell-rdma/doorbell/sim/internal/memory"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/abi/mlx5abi"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// The calls here are those of libmlx5's mlx5dv_devx_* functions, with commands as UCX writes them.

var (
	cqUMEM       = ifc.Field{Offset: 0x2c0, Bits: 32}
	cqRecordUMEM = ifc.Field{Offset: 0x20, Bits: 32}
	qpRecordUMEM = ifc.Field{Offset: 0x720, Bits: 32}
)

// Where a command and its answer are among a call's attributes.
const commandAttr, answerAttr = 0, 1

func newDEVXRig(t testing.TB) *rig {
	r := newRig(t)
	r.contextFlags = mlx5abi.AllocUctxDEVX
	return r
}

func varyDEVX(t *testing.T, valid func(*rig) *call, variants ...variant) {
	t.Helper()
	varyFrom(t, func(t *testing.T) *rig { return newDEVXRig(t).start() }, valid, variants...)
}

// firmwareCall carries a command. The attribute after the command's takes the answer.
func firmwareCall(object, method, in uint16, opcode uint64, more ...*attr) *call {
	c := newCall(object, method, append([]*attr{pass(in, [272]byte{}), want[[272]byte](in + 1)}, more...)...)
	c.command().Set(ifc.NopIn.Opcode, opcode)
	return c
}

func (c *call) command() ifc.Struct { return c.attrs[commandAttr].bytes }
func (c *call) answer() ifc.Struct  { return c.attrs[answerAttr].bytes }
func (c *call) number() uint64      { return c.answer().Get(ifc.CreateQpOut.Qpn) }
func (c *call) object() uint64      { return c.attr(mlx5abi.AttrDEVXObjCreateHandle).Data }

func general(opcode uint64) *call {
	return firmwareCall(mlx5abi.ObjectDEVX, mlx5abi.MethodDEVXOther, mlx5abi.AttrDEVXOtherCmdIn, opcode)
}

func creation(opcode uint64) *call {
	return firmwareCall(mlx5abi.ObjectDEVXObj, mlx5abi.MethodDEVXObjCreate, mlx5abi.AttrDEVXObjCreateCmdIn, opcode, refer(mlx5abi.AttrDEVXObjCreateHandle, 0))
}

// about is a call that modifies or queries an object. The two methods number their attributes alike.
func about(method uint16, opcode, handle, number uint64) *call {
	c := firmwareCall(mlx5abi.ObjectDEVXObj, method, mlx5abi.AttrDEVXObjModifyCmdIn, opcode, refer(mlx5abi.AttrDEVXObjModifyHandle, handle))
	c.command().Set(ifc.DestroyQpIn.Qpn, number)
	return c
}

func destroyObject(created *call) *call {
	return newCall(mlx5abi.ObjectDEVXObj, mlx5abi.MethodDEVXObjDestroy, refer(mlx5abi.AttrDEVXObjDestroyHandle, created.object()))
}

func opcode(value uint64) func(*rig, *call) { return inCommand(ifc.NopIn.Opcode, value) }

func inCommand(field ifc.Field, value uint64, inside ...ifc.Field) func(*rig, *call) {
	return func(_ *rig, c *call) {
		s := c.command()
		for _, inner := range inside {
			s = s.At(inner)
		}
		s.Set(field, value)
	}
}

func withoutDEVX(r *rig, _ *call) {
	r.contextFlags = 0
	r.reopen()
	r.start()
}

// A UMEM has a page for a ring, and then one for a doorbell record.
const recordInUMEM = memory.PageSize

func (r *rig) registerUMEM() *call {
	return newCall(mlx5abi.ObjectDEVXUmem, mlx5abi.MethodDEVXUmemReg, refer(mlx5abi.AttrDEVXUmemRegHandle, 0),
		pass(mlx5abi.AttrDEVXUmemRegAddr, r.alloc(2*memory.PageSize, memory.PageSize)), pass[uint64](mlx5abi.AttrDEVXUmemRegLen, 2*memory.PageSize),
		pass[uint32](mlx5abi.AttrDEVXUmemRegAccess, abi.AccessLocalWrite), want[uint32](mlx5abi.AttrDEVXUmemRegOutID))
}

func umemID(registered *call) uint64 {
	return uint64(*value[uint32](registered, mlx5abi.AttrDEVXUmemRegOutID))
}

func (r *rig) queryEQ() *call {
	return newCall(mlx5abi.ObjectDEVX, mlx5abi.MethodDEVXQueryEqn, pass[uint32](mlx5abi.AttrDEVXQueryEqnUserVec, 0), want[uint32](mlx5abi.AttrDEVXQueryEqnDevEqn))
}

func (r *rig) createCQIn(umem *call) *call {
	c := creation(ifc.CmdOpCreateCq)
	c.command().Set(cqUMEM, umemID(umem))
	c.command().At(ifc.CreateCqIn.CqContext).Fill(ifc.Values{
		ifc.Cqc.LogCqSize: 4, ifc.Cqc.UarPage: uint64(r.uar), cqRecordUMEM: umemID(umem), ifc.Cqc.DbrAddr: recordInUMEM,
		ifc.Cqc.CEqnOrApuElement: uint64(*value[uint32](r.must(r.queryEQ()), mlx5abi.AttrDEVXQueryEqnDevEqn)),
	})
	return c
}

func (r *rig) createDEVXCQ() *call { return r.createCQIn(r.must(r.registerUMEM())) }

func (r *rig) createQPWith(umem, cq *call) *call {
	c := creation(ifc.CmdOpCreateQp)
	c.command().Set(ifc.CreateQpIn.WqUmemId, umemID(umem))
	c.command().At(ifc.CreateQpIn.Qpc).Fill(ifc.Values{
		ifc.Qpc.Pd: uint64(*value[uint32](r.must(r.allocPD()), abi.AttrUHWOut)), ifc.Qpc.UarPage: uint64(r.uar),
		ifc.Qpc.CqnSnd: cq.number(), ifc.Qpc.CqnRcv: cq.number(), ifc.Qpc.RqType: ifc.ZeroLenRq, ifc.Qpc.LogSqSize: 4,
		qpRecordUMEM: umemID(umem), ifc.Qpc.DbrAddr: recordInUMEM,
	})
	return c
}

func (r *rig) createDEVXQP() *call {
	return r.createQPWith(r.must(r.registerUMEM()), r.must(r.createDEVXCQ()))
}

func moveDEVXQP(qp *call, opcode uint64) *call {
	c := about(mlx5abi.MethodDEVXObjModify, opcode, qp.object(), qp.number())
	context := c.command().At(ifc.Rst2initQpIn.Qpc)
	context.Fill(ifc.Values{ifc.Qpc.Mtu: uint64(ib.MTU256), ifc.Qpc.RemoteQpn: qp.number()})
	context.At(ifc.Qpc.PrimaryAddressPath).Fill(ifc.Values{ifc.Ads.VhcaPortNum: 1, ifc.Ads.Rlid: testLID})
	return c
}

func (r *rig) createEventChannel() *call {
	return newCall(mlx5abi.ObjectDEVXAsyncEventFD, mlx5abi.MethodDEVXAsyncEventFDAlloc,
		refer(mlx5abi.AttrDEVXAsyncEventFDAllocHandle, 0), pass[uint32](mlx5abi.AttrDEVXAsyncEventFDAllocFlags, 0))
}

// subscribeTo asks for a CQ's completions.
func (r *rig) subscribeTo(cq *call) *call {
	return newCall(mlx5abi.ObjectDEVX, mlx5abi.MethodDEVXSubscribeEvent,
		refer(mlx5abi.AttrDEVXSubscribeEventFDHandle, r.must(r.createEventChannel()).handle()), refer(mlx5abi.AttrDEVXSubscribeEventObjHandle, cq.object()),
		pass[uint16](mlx5abi.AttrDEVXSubscribeEventTypeNumList, 0), pass[uint64](mlx5abi.AttrDEVXSubscribeEventCookie, cqCookie))
}

func TestProbeDEVXCommands(t *testing.T) {
	varyDEVX(t, func(*rig) *call { return general(ifc.CmdOpQueryHcaCap) },
		variant{"any context reads capabilities", ok, withoutDEVX},
		variant{"NOP", ok, opcode(ifc.CmdOpNop)},
		variant{"NOP without DEVX", invalid, both(withoutDEVX, opcode(ifc.CmdOpNop))},
		variant{"a creation", invalid, opcode(ifc.CmdOpAllocPd)},
		variant{"a creation that is not modelled", invalid, opcode(ifc.CmdOpCreateTir)},
		variant{"the kernel's own", invalid, opcode(ifc.CmdOpTeardownHca)},
		variant{"not modelled", errRefused, opcode(ifc.CmdOpQueryVnicEnv)},
		variant{"short command", invalid, sized(mlx5abi.AttrDEVXOtherCmdIn, 15, 0)},
		variant{"short answer", invalid, sized(mlx5abi.AttrDEVXOtherCmdOut, 15, 0)},
	)
	varyDEVX(t, (*rig).queryEQ, variant{"vector", invalid, newer(to[uint32](mlx5abi.AttrDEVXQueryEqnUserVec, 1000))})
}

func TestProbeUMEMs(t *testing.T) {
	readOnly := func(r *rig, c *call) { *value[uint64](c, mlx5abi.AttrDEVXUmemRegAddr) = r.readOnly }
	access := func(flags uint32) func(*rig, *call) { return to(mlx5abi.AttrDEVXUmemRegAccess, flags) }
	varyDEVX(t, (*rig).registerUMEM,
		variant{"without DEVX", invalid, withoutDEVX},
		variant{"empty", invalid, to[uint64](mlx5abi.AttrDEVXUmemRegLen, 0)},
		variant{"wraps", invalid, to[uint64](mlx5abi.AttrDEVXUmemRegLen, math.MaxUint64)},
		variant{"unmapped", syscall.EFAULT, to[uint64](mlx5abi.AttrDEVXUmemRegAddr, memory.PageSize)},
		variant{"read-only for writing", syscall.EFAULT, readOnly},
		variant{"read-only for reading", ok, both(readOnly, access(0))},
		variant{"remote write alone", invalid, access(abi.AccessRemoteWrite)},
		variant{"windows", invalid, access(abi.AccessMWBind)},
		variant{"memlock exceeded", syscall.ENOMEM, memlock(1)},
	)
}

func TestProbeDEVXObjects(t *testing.T) {
	varyDEVX(t, func(*rig) *call { return creation(ifc.CmdOpAllocPd) },
		variant{"without DEVX", invalid, withoutDEVX},
		variant{"no creation", invalid, opcode(ifc.CmdOpNop)},
		variant{"an EQ", invalid, opcode(ifc.CmdOpCreateEq)},
		variant{"not modelled", errRefused, opcode(ifc.CmdOpCreateTir)},
		variant{"a key to the bus", errRefused, opcode(ifc.CmdOpCreateMkey)},
	)
	varyDEVX(t, (*rig).createDEVXCQ,
		variant{"unknown UMEM", errRefused, inCommand(cqUMEM, 0xabcdef)},
		variant{"larger than its UMEM", errRefused, inCommand(ifc.Cqc.LogCqSize, 8, ifc.CreateCqIn.CqContext)},
		variant{"record past its UMEM", errRefused, inCommand(ifc.Cqc.DbrAddr, 2*memory.PageSize, ifc.CreateCqIn.CqContext)},
		variant{"read-only UMEM", errRefused, func(r *rig, c *call) {
			umem := r.registerUMEM()
			umem.drop(mlx5abi.AttrDEVXUmemRegAccess)
			c.command().Set(cqUMEM, umemID(r.must(umem)))
		}},
		variant{"another context's UMEM", errRefused, func(r *rig, c *call) {
			first := r.file
			r.reopen()
			r.start().must(r.registerUMEM())
			c.command().Set(cqUMEM, umemID(r.must(r.registerUMEM())))
			r.file = first
		}},
	)
	varyDEVX(t, (*rig).createDEVXQP,
		variant{"unknown PD", errRefused, inCommand(ifc.Qpc.Pd, 0xabcdef, ifc.CreateQpIn.Qpc)},
		variant{"QP 0", errRefused, inCommand(ifc.Qpc.St, ifc.QpStQp0, ifc.CreateQpIn.Qpc)},
	)
	varyDEVX(t, func(r *rig) *call { return moveDEVXQP(r.must(r.createDEVXQP()), ifc.CmdOpRst2initQp) },
		variant{"another number", invalid, inCommand(ifc.DestroyQpIn.Qpn, 0xabcdef)},
		variant{"a query", invalid, opcode(ifc.CmdOpQueryQp)},
		variant{"a destruction", invalid, opcode(ifc.CmdOpDestroyQp)},
		variant{"a step too far", errRefused, opcode(ifc.CmdOpRtr2rtsQp)},
		variant{"unknown handle", syscall.ENOENT, inAttr(mlx5abi.AttrDEVXObjModifyHandle, func(a *attr) { a.Data = 99 })},
	)
	varyDEVX(t, func(r *rig) *call { // of the verbs
		qp := r.must(r.createQP())
		return about(mlx5abi.MethodDEVXObjQuery, ifc.CmdOpQueryQp, qp.handle(), uint64(*value[uint32](qp, abi.AttrCreateQPRespQPNum)))
	}, variant{"of another kind", invalid, opcode(ifc.CmdOpQueryRmp)})
}

func TestProbeDEVXObjectsInUse(t *testing.T) {
	r := newDEVXRig(t).start()
	umem := r.must(r.registerUMEM())
	cq := r.must(r.createCQIn(umem))
	qp := r.must(r.createQPWith(r.must(r.registerUMEM()), cq))
	deregister := newCall(mlx5abi.ObjectDEVXUmem, mlx5abi.MethodDEVXUmemDereg, refer(mlx5abi.AttrDEVXUmemDeregHandle, umem.handle()))
	r.expect("the UMEM of a CQ", r.do(deregister), invalid)
	r.expect("the CQ of a QP", r.do(destroyObject(cq)), invalid)
	for _, c := range []*call{destroyObject(qp), destroyObject(cq), deregister} {
		r.expect("in order", r.do(c), ok)
	}
}

func TestDestroyedQPIsNoLongerLent(t *testing.T) {
	r := newDEVXRig(t).start()
	cq := r.must(r.createCQ()).handle()
	for range testMaxima {
		r.must(destroyQP(r.must(r.createQPIn(r.newPD(), cq, abi.QPTRC)).handle()))
	}
	r.expect("a QP of DEVX", r.do(r.createDEVXQP()), ok)
}

func TestProbeDEVXEvents(t *testing.T) {
	const types = mlx5abi.AttrDEVXSubscribeEventTypeNumList
	varyDEVX(t, (*rig).createEventChannel, variant{"flags", invalid, to[uint32](mlx5abi.AttrDEVXAsyncEventFDAllocFlags, 2)})
	varyDEVX(t, func(r *rig) *call { return r.subscribeTo(r.must(r.createDEVXCQ())) },
		variant{"half a type", invalid, sized(types, 3, 0)},
		variant{"17 types", invalid, sized(types, 34, 0)},
		variant{"a port's event from a CQ", invalid, to[uint16](types, ifc.EventTypePortChange)},
		variant{"a port's event", ok, both(to[uint16](types, ifc.EventTypePortChange), without(mlx5abi.AttrDEVXSubscribeEventObjHandle))},
		variant{"a completion from nothing", invalid, without(mlx5abi.AttrDEVXSubscribeEventObjHandle)},
		variant{"the async file", syscall.EBADF, func(r *rig, c *call) { c.attr(mlx5abi.AttrDEVXSubscribeEventFDHandle).Data = r.asyncFD }},
	)
}

func TestQueuesOfDEVXRunAndRaiseEvents(t *testing.T) {
	r := newDEVXRig(t).start()
	cqMemory, qpMemory := r.must(r.registerUMEM()), r.must(r.registerUMEM())
	cq := r.must(r.createCQIn(cqMemory))
	qp := r.must(r.createQPWith(qpMemory, cq))
	for _, opcode := range []uint64{ifc.CmdOpRst2initQp, ifc.CmdOpInit2rtrQp, ifc.CmdOpRtr2rtsQp} {
		r.must(moveDEVXQP(qp, opcode))
	}
	channel := r.fds[r.must(r.subscribeTo(cq)).handle()]
	page, err := r.file.Mmap(r.caller(), kernel.MapRequest{Offset: 0x900000, Length: memory.PageSize})
	r.expect("mmap", err, ok)

	in := func(umem *call) []byte {
		return r.at(*value[uint64](umem, mlx5abi.AttrDEVXUmemRegAddr), 2*memory.PageSize)
	}
	clear(in(cqMemory)[recordInUMEM:]) // a first request for an event
	page.Doorbells.Rung(0x20, 8, [8]byte(be.AppendUint64(nil, cq.number())))
	nop := slices.Concat(be.AppendUint64(nil, qp.number()<<8|1), []byte{3: signaled})
	copy(in(qpMemory), nop)
	be.PutUint32(in(qpMemory)[recordInUMEM+4:], 1)
	page.Doorbells.Rung(0x800, 8, [8]byte(nop))
	r.settle()
	if cqe := in(cqMemory)[:64]; be.Uint32(cqe[56:]) != uint32(qp.number()) || cqe[63] != 0 {
		t.Errorf("the CQE is %x", cqe)
	}

	buffer := r.alloc(128, 8)
	n, err := channel.Read(r.caller(), memory.Address(buffer), 128)
	if event := r.at(buffer, 72); n != 72 || binary.NativeEndian.Uint64(event) != cqCookie || be.Uint32(event[8+56:]) != uint32(cq.number()) {
		t.Errorf("read %d bytes, %x, %v", n, event, err)
	}
	r.release() // the queues are younger than what they need
}

// FuzzDEVX gives a command of any bytes to each method. Closing the file must free everything,
// and the adapter may write only to what the program has registered.
func FuzzDEVX(f *testing.F) {
	furnish := func(t testing.TB) (*rig, []*call) {
		r := newDEVXRig(t).start()
		umem, cq, qp := r.must(r.registerUMEM()), r.must(r.createDEVXCQ()), r.must(r.createDEVXQP())
		return r, []*call{
			general(ifc.CmdOpQueryHcaCap), r.createCQIn(umem), r.createQPWith(umem, cq), creation(ifc.CmdOpCreateRmp), creation(ifc.CmdOpCreateMkey),
			moveDEVXQP(qp, ifc.CmdOpRst2initQp), moveDEVXQP(qp, ifc.CmdOpInit2rtrQp), moveDEVXQP(qp, ifc.CmdOp2errQp),
			about(mlx5abi.MethodDEVXObjQuery, ifc.CmdOpQueryQp, qp.object(), qp.number()),
			about(mlx5abi.MethodDEVXObjModify, ifc.CmdOpModifyCq, cq.object(), cq.number()),
		}
	}
	_, calls := furnish(f)
	for i := range len(calls) - 1 {
		f.Add(uint8(i), []byte(calls[i].command()), []byte(calls[i+1].command()))
	}
	f.Fuzz(func(t *testing.T, which uint8, first, second []byte) {
		r, calls := furnish(t)
		for i, command := range [][]byte{first, second} {
			c := calls[(int(which)+i)%len(calls)]
			c.attrs[commandAttr].bytes = command[:min(len(command), memory.PageSize)]
			_ = r.do(c) // most are refused
			r.runBriefly()
		}
		if untouched := r.at(r.readOnly, memory.PageSize); !bytes.Equal(untouched, make([]byte, memory.PageSize)) {
			t.Error("the adapter wrote to a page that no UMEM has")
		}
		r.release()
		card := r.adapter.Inspect()
		if left := len(slices.Collect(card.QPs)) + len(slices.Collect(card.CQs)) + len(slices.Collect(card.Keys)); left > 0 {
			t.Errorf("%d objects outlive the file", left)
		}
	})
}
