package mlx5ib

import (
	"github.com/doorbell-rdma/doorbell/sim/internal/hca"
	"github.com/doorbell-rdma/doorbell/sim/internal/memory"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/abi/mlx5abi"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// Each function here returns a valid call as libmlx5 44 makes it, after making
// what that call needs.

const (
	allRights = abi.AccessLocalWrite | abi.AccessRemoteWrite | abi.AccessRemoteRead | abi.AccessRemoteAtomic

	cqCookie, qpCookie, srqCookie = 0xc0, 0x90, 0x50
	ringEntries                   = 16
)

func (r *rig) getContext() *call {
	return newCall(abi.ObjectDevice, abi.MethodGetContext,
		want[uint32](abi.AttrGetContextNumCompVectors), want[uint64](abi.AttrGetContextCoreSupport),
		pass(abi.AttrUHWIn, mlx5abi.AllocUcontextReqV2{
			Flags: r.contextFlags, TotalNumBfregs: 16, NumLowLatencyBfregs: 4, MaxCQEVersion: r.cqeVersion, LibCaps: mlx5abi.LibCap4kUAR | mlx5abi.LibCapDynUAR,
		}),
		want[mlx5abi.AllocUcontextResp](abi.AttrUHWOut))
}

func (r *rig) allocUAR() *call {
	return newCall(mlx5abi.ObjectUAR, mlx5abi.MethodUARObjAlloc,
		refer(mlx5abi.AttrUARObjAllocHandle, 0), pass[uint64](mlx5abi.AttrUARObjAllocType, mlx5abi.UARAllocTypeNC),
		want[uint64](mlx5abi.AttrUARObjAllocMmapOffset), want[uint32](mlx5abi.AttrUARObjAllocMmapLength), want[uint32](mlx5abi.AttrUARObjAllocPageID))
}

func (r *rig) allocAsync() *call {
	return newCall(abi.ObjectAsyncEvent, abi.MethodAsyncEventAlloc, refer(abi.AttrAsyncEventAllocFDHandle, 0))
}

func (r *rig) queryDevice() *call {
	return invoke[abi.ExQueryDevice, abi.ExQueryDeviceResp](abi.CmdFlagExtended|abi.CmdQueryDevice, abi.ExQueryDevice{},
		want[mlx5abi.QueryDeviceResp](abi.AttrUHWOut))
}

func (r *rig) maxCQEs() uint32 {
	return value[abi.ExQueryDeviceResp](r.must(r.queryDevice()), abi.AttrCoreOut).Base.MaxCQE
}

func (r *rig) queryPort() *call {
	return newCall(abi.ObjectDevice, abi.MethodQueryPort, pass[uint64](abi.AttrQueryPortPortNum, 1), want[abi.QueryPortRespEx](abi.AttrQueryPortResp))
}

func (r *rig) queryGID() *call {
	return newCall(abi.ObjectDevice, abi.MethodQueryGIDEntry,
		pass[uint64](abi.AttrQueryGIDEntryPort, 1), pass[uint64](abi.AttrQueryGIDEntryGIDIndex, 0),
		pass[uint32](abi.AttrQueryGIDEntryFlags, 0), want[abi.GIDEntry](abi.AttrQueryGIDEntryRespEntry))
}

func (r *rig) queryGIDs() *call {
	return newCall(abi.ObjectDevice, abi.MethodQueryGIDTable,
		pass(abi.AttrQueryGIDTableEntrySize, uint64(abi.Size[abi.GIDEntry]())),
		want[[16]abi.GIDEntry](abi.AttrQueryGIDTableRespEntries), want[uint64](abi.AttrQueryGIDTableRespNumEntries))
}

func (r *rig) allocPD() *call {
	return invoke[abi.AllocPD, abi.AllocPDResp](abi.CmdAllocPD, abi.AllocPD{}, want[uint32](abi.AttrUHWOut))
}

func (r *rig) newPD() uint32 { return r.must(r.allocPD()).reply() }

func (r *rig) registerIn(pd uint32) *call {
	start := r.alloc(memory.PageSize, memory.PageSize)
	return invoke[abi.RegMR, abi.RegMRResp](abi.CmdRegMR, abi.RegMR{
		Start: start, HCAVA: start, Length: memory.PageSize, PDHandle: pd, AccessFlags: allRights | abi.AccessMWBind | abi.AccessRelaxedOrdering,
	})
}

func (r *rig) register() *call { return r.registerIn(r.newPD()) }

func (r *rig) reregister() *call {
	start := r.alloc(memory.PageSize, memory.PageSize)
	return invoke[abi.ReregMR, abi.ReregMRResp](abi.CmdReregMR, abi.ReregMR{
		MRHandle: r.must(r.register()).reply(), Flags: abi.ReregMRChangeTranslation | abi.ReregMRChangePD | abi.ReregMRChangeAccess,
		Start: start, HCAVA: start, Length: memory.PageSize, PDHandle: r.newPD(), AccessFlags: allRights,
	})
}

func (r *rig) allocMW() *call {
	return invoke[abi.AllocMW, abi.AllocMWResp](abi.CmdAllocMW, abi.AllocMW{PDHandle: r.newPD(), MWType: abi.MWType1})
}

func (r *rig) createAH() *call {
	return invoke[abi.CreateAH, abi.CreateAHResp](abi.CmdCreateAH, abi.CreateAH{PDHandle: r.newPD(), Attr: abi.AHAttr{DLID: testLID, PortNum: 1, IsGlobal: 1}})
}

func (r *rig) createChannel() *call {
	return invoke[abi.CreateCompChannel, abi.CreateCompChannelResp](abi.CmdCreateCompChannel, abi.CreateCompChannel{})
}

func (r *rig) createCQ() *call {
	return newCall(abi.ObjectCQ, abi.MethodCQCreate,
		refer(abi.AttrCreateCQHandle, 0), pass[uint32](abi.AttrCreateCQCQE, ringEntries-1), pass[uint64](abi.AttrCreateCQUserHandle, cqCookie),
		pass[uint32](abi.AttrCreateCQCompVector, 0), want[uint32](abi.AttrCreateCQRespCQE),
		pass(abi.AttrUHWIn, mlx5abi.CreateCQ{
			BufAddr: r.alloc(memory.PageSize, memory.PageSize), DbAddr: r.alloc(8, 64), CQESize: 64,
			Flags: mlx5abi.CreateCQFlagsUARPageIndex, UARPageIndex: uint16(r.uar),
		}),
		want[mlx5abi.CreateCQResp](abi.AttrUHWOut))
}

func (r *rig) resize(cq uint64) *call {
	return invoke[abi.ResizeCQ, abi.ResizeCQResp](abi.CmdResizeCQ, abi.ResizeCQ{CQHandle: uint32(cq), CQE: 63},
		pass(abi.AttrUHWIn, mlx5abi.ResizeCQ{BufAddr: r.alloc(memory.PageSize, memory.PageSize), CQESize: 64}))
}

func (r *rig) resizeCQ() *call { return r.resize(r.must(r.createCQ()).handle()) }

func (r *rig) createSRQ() *call {
	return newCall(abi.ObjectSRQ, abi.MethodSRQCreate,
		refer(abi.AttrCreateSRQHandle, 0), refer(abi.AttrCreateSRQPDHandle, uint64(r.newPD())),
		pass[uint64](abi.AttrCreateSRQType, abi.SRQTBasic), pass[uint64](abi.AttrCreateSRQUserHandle, srqCookie),
		pass[uint32](abi.AttrCreateSRQMaxWR, ringEntries-1), pass[uint32](abi.AttrCreateSRQMaxSGE, 1), pass[uint32](abi.AttrCreateSRQLimit, 0),
		want[uint32](abi.AttrCreateSRQRespMaxWR), want[uint32](abi.AttrCreateSRQRespMaxSGE),
		pass(abi.AttrUHWIn, mlx5abi.CreateSRQ{BufAddr: r.alloc(memory.PageSize, memory.PageSize), DbAddr: r.alloc(8, 64)}),
		want[mlx5abi.CreateSRQResp](abi.AttrUHWOut))
}

func (r *rig) modifySRQ() *call {
	return invoke[abi.ModifySRQ, noResponse](abi.CmdModifySRQ, abi.ModifySRQ{
		SRQHandle: uint32(r.must(r.createSRQ()).handle()), AttrMask: abi.SRQLimit, SRQLimit: ringEntries - 1,
	})
}

func (r *rig) createQPIn(pd uint32, cq, kind uint64) *call {
	userIndex := uint32(7)
	if r.cqeVersion == 0 {
		userIndex = hca.NoUserIndex
	}
	return newCall(abi.ObjectQP, abi.MethodQPCreate,
		refer(abi.AttrCreateQPHandle, 0), refer(abi.AttrCreateQPPDHandle, uint64(pd)),
		refer(abi.AttrCreateQPSendCQHandle, cq), refer(abi.AttrCreateQPRecvCQHandle, cq),
		pass[uint64](abi.AttrCreateQPUserHandle, qpCookie), pass(abi.AttrCreateQPType, kind),
		pass(abi.AttrCreateQPCap, abi.QPCap{MaxSendWR: 4, MaxRecvWR: ringEntries, MaxSendSGE: 1, MaxRecvSGE: 1}),
		want[abi.QPCap](abi.AttrCreateQPRespCap), want[uint32](abi.AttrCreateQPRespQPNum),
		pass(abi.AttrUHWIn, mlx5abi.CreateQP{
			BufAddr: r.alloc(memory.PageSize, memory.PageSize), DbAddr: r.alloc(8, 64), SQWQECount: ringEntries, RQWQECount: ringEntries, RQWQEShift: 4,
			Flags: mlx5abi.QPFlagUARPageIndex | mlx5abi.QPFlagScatterCQE, Uidx: userIndex, BfregIndex: r.uar,
		}),
		want[mlx5abi.CreateQPResp](abi.AttrUHWOut))
}

func (r *rig) createQPOf(kind uint64) *call {
	return r.createQPIn(r.newPD(), r.must(r.createCQ()).handle(), kind)
}

func (r *rig) createQP() *call { return r.createQPOf(abi.QPTRC) }

// requiredMasks are the masks that take each type of queue pair to INIT, RTR and RTS.
var requiredMasks = map[uint64][3]uint32{
	abi.QPTRC: {0x39, 0x129181, 0x12e01},
	abi.QPTUC: {0x39, 0x101181, 0x10001},
	abi.QPTUD: {0x71, 0x1, 0x10001},
}

// step returns the call that moves a queue pair, which talks to itself, to a state.
func step(created *call, state uint8) *call {
	mask := uint32(abi.QPAttrState)
	if state >= abi.QPStateInit && state <= abi.QPStateRTS {
		mask = requiredMasks[*value[uint64](created, abi.AttrCreateQPType)][state-1]
	}
	return invoke[abi.ModifyQP, noResponse](abi.CmdModifyQP, abi.ModifyQP{
		QPHandle: uint32(created.handle()), AttrMask: mask, QPState: state, PortNum: 1, QKey: 1, QPAccessFlags: allRights,
		Dest: abi.QPDest{DLID: testLID, PortNum: 1}, DestQPNum: *value[uint32](created, abi.AttrCreateQPRespQPNum), PathMTU: uint8(ib.MTU256),
		RQPSN: 0xfffffe, SQPSN: 0xfffffe, MaxRdAtomic: 1, MaxDestRdAtomic: 1, MinRNRTimer: 1, Timeout: 14, RetryCnt: 7,
	})
}

// stepTo makes a queue pair, and returns the last call on its way to a state.
func stepTo(kind uint64, state uint8) func(*rig) *call {
	return func(r *rig) *call {
		created := r.must(r.createQPOf(kind))
		for before := uint8(abi.QPStateInit); before < state; before++ {
			r.must(step(created, before))
		}
		return step(created, state)
	}
}

func (r *rig) attach() *call {
	return invoke[abi.AttachMcast, noResponse](abi.CmdAttachMcast, abi.AttachMcast{
		GID: [16]byte{0xff, 0x12, 15: 1}, MLID: 0xc001, QPHandle: uint32(r.must(r.createQPOf(abi.QPTUD)).handle()),
	})
}

func destroyPD(handle uint64) *call {
	return newCall(abi.ObjectPD, abi.MethodPDDestroy, refer(abi.AttrDestroyPDHandle, handle))
}

func destroyCQ(handle uint64) *call {
	return newCall(abi.ObjectCQ, abi.MethodCQDestroy, refer(abi.AttrDestroyCQHandle, handle), want[abi.DestroyCQResp](abi.AttrDestroyCQResp))
}

func destroySRQ(handle uint64) *call {
	return newCall(abi.ObjectSRQ, abi.MethodSRQDestroy, refer(abi.AttrDestroySRQHandle, handle), want[uint32](abi.AttrDestroySRQResp))
}

func destroyQP(handle uint64) *call {
	return newCall(abi.ObjectQP, abi.MethodQPDestroy, refer(abi.AttrDestroyQPHandle, handle), want[uint32](abi.AttrDestroyQPResp))
}
