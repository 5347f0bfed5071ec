package kernel

import (
	"math"

	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/abi/mlx5abi"
)

// attrCreateCQUARIndex is MLX5_IB_ATTR_CREATE_CQ_UAR_INDEX, which lies in the
// second block of a driver's attributes because driver data has the first.
const attrCreateCQUARIndex = 0x1002

// What mlx5_ib adds for a process that imports another's context.
const (
	attrQueryContextResponse = 0x1000 // MLX5_IB_ATTR_QUERY_CONTEXT_RESP_UCTX
	methodQueryPD            = 0x1000 // MLX5_IB_METHOD_PD_QUERY
	attrQueryPDHandle        = 0x1000 // MLX5_IB_ATTR_QUERY_PD_HANDLE
	attrQueryPDNumber        = 0x1001 // MLX5_IB_ATTR_QUERY_PD_RESP_PDN
)

// methods is every ioctl method that the kernel knows. Any other is
// EPROTONOSUPPORT.
var methods = map[methodID]method{
	{abi.ObjectDevice, abi.MethodInvokeWrite}: {invokeWrite, []attrSpec{
		in[uint64](abi.AttrWriteCmd),
		optional(attrSpec{id: abi.AttrCoreIn, kind: kindInput, min: 4, max: math.MaxUint16}),
		optional(outAtLeast(abi.AttrCoreOut, 0)),
		driverInput, driverOutput,
	}},
	{abi.ObjectDevice, abi.MethodGetContext}: {getContext, []attrSpec{
		optional(out[uint32](abi.AttrGetContextNumCompVectors)),
		optional(out[uint64](abi.AttrGetContextCoreSupport)),
		driverInput, driverOutput,
	}},
	{abi.ObjectDevice, abi.MethodQueryContext}: {queryContext, []attrSpec{
		optional(out[uint32](abi.AttrQueryContextNumCompVectors)),
		optional(out[uint64](abi.AttrQueryContextCoreSupport)),
		outAtLeast(attrQueryContextResponse, abi.Size[mlx5abi.AllocUcontextResp]()),
	}},
	{abi.ObjectDevice, abi.MethodQueryPort}: {queryPort, []attrSpec{
		in[uint64](abi.AttrQueryPortPortNum),
		outAtLeast(abi.AttrQueryPortResp, 44),
	}},
	{abi.ObjectDevice, abi.MethodQueryGIDTable}: {queryGIDTable, []attrSpec{
		in[uint64](abi.AttrQueryGIDTableEntrySize),
		optional(inFlags(abi.AttrQueryGIDTableFlags)),
		outAtLeast(abi.AttrQueryGIDTableRespEntries, 0),
		out[uint64](abi.AttrQueryGIDTableRespNumEntries),
	}},
	{abi.ObjectDevice, abi.MethodQueryGIDEntry}: {queryGIDEntry, []attrSpec{
		in[uint64](abi.AttrQueryGIDEntryPort),
		in[uint64](abi.AttrQueryGIDEntryGIDIndex),
		inFlags(abi.AttrQueryGIDEntryFlags),
		outAtLeast(abi.AttrQueryGIDEntryRespEntry, abi.Size[abi.GIDEntry]()),
	}},
	{abi.ObjectAsyncEvent, abi.MethodAsyncEventAlloc}: {allocAsyncFile, []attrSpec{
		{id: abi.AttrAsyncEventAllocFDHandle, kind: kindNewFD},
	}},
	{mlx5abi.ObjectUAR, mlx5abi.MethodUARObjAlloc}: {allocUAR, []attrSpec{
		{id: mlx5abi.AttrUARObjAllocHandle, kind: kindNewHandle},
		in[uint64](mlx5abi.AttrUARObjAllocType),
		out[uint64](mlx5abi.AttrUARObjAllocMmapOffset),
		out[uint32](mlx5abi.AttrUARObjAllocMmapLength),
		out[uint32](mlx5abi.AttrUARObjAllocPageID),
	}},
	{abi.ObjectPD, methodQueryPD}: {queryPD, []attrSpec{handleOf(attrQueryPDHandle, abi.ObjectPD), out[uint32](attrQueryPDNumber)}},
	{abi.ObjectMR, abi.MethodQueryMR}: {queryMR, []attrSpec{
		handleOf(abi.AttrQueryMRHandle, abi.ObjectMR),
		out[uint32](abi.AttrQueryMRRespLKey),
		out[uint32](abi.AttrQueryMRRespRKey),
		out[uint64](abi.AttrQueryMRRespLength),
		optional(out[uint64](abi.AttrQueryMRRespIOVA)),
	}},
	{abi.ObjectCQ, abi.MethodCQCreate}: {createCQ, []attrSpec{
		{id: abi.AttrCreateCQHandle, kind: kindNewHandle},
		in[uint32](abi.AttrCreateCQCQE),
		in[uint64](abi.AttrCreateCQUserHandle),
		in[uint32](abi.AttrCreateCQCompVector),
		optional(inFlags(abi.AttrCreateCQFlags)),
		optional(in[uint32](attrCreateCQUARIndex)),
		optional(fdOf(abi.AttrCreateCQCompChannel, abi.ObjectCompChannel)),
		optional(fdOf(abi.AttrCreateCQEventFD, abi.ObjectAsyncEvent)),
		out[uint32](abi.AttrCreateCQRespCQE),
		driverInput, driverOutput,
	}},
	{abi.ObjectSRQ, abi.MethodSRQCreate}: {createSRQ, []attrSpec{
		{id: abi.AttrCreateSRQHandle, kind: kindNewHandle},
		handleOf(abi.AttrCreateSRQPDHandle, abi.ObjectPD),
		in[uint64](abi.AttrCreateSRQType),
		in[uint64](abi.AttrCreateSRQUserHandle),
		in[uint32](abi.AttrCreateSRQMaxWR),
		in[uint32](abi.AttrCreateSRQMaxSGE),
		in[uint32](abi.AttrCreateSRQLimit),
		optional(handleOf(abi.AttrCreateSRQXRCDHandle, abi.ObjectXRCD)),
		optional(handleOf(abi.AttrCreateSRQCQHandle, abi.ObjectCQ)),
		optional(in[uint32](abi.AttrCreateSRQMaxNumTags)),
		optional(fdOf(abi.AttrCreateSRQEventFD, abi.ObjectAsyncEvent)),
		out[uint32](abi.AttrCreateSRQRespMaxWR),
		out[uint32](abi.AttrCreateSRQRespMaxSGE),
		optional(out[uint32](abi.AttrCreateSRQRespSRQNum)),
		driverInput, driverOutput,
	}},
	{abi.ObjectQP, abi.MethodQPCreate}: {createQP, []attrSpec{
		{id: abi.AttrCreateQPHandle, kind: kindNewHandle},
		optional(handleOf(abi.AttrCreateQPXRCDHandle, abi.ObjectXRCD)),
		optional(handleOf(abi.AttrCreateQPPDHandle, abi.ObjectPD)),
		optional(handleOf(abi.AttrCreateQPSRQHandle, abi.ObjectSRQ)),
		optional(handleOf(abi.AttrCreateQPSendCQHandle, abi.ObjectCQ)),
		optional(handleOf(abi.AttrCreateQPRecvCQHandle, abi.ObjectCQ)),
		optional(handleOf(abi.AttrCreateQPIndTableHandle, abi.ObjectRwqIndTbl)),
		in[uint64](abi.AttrCreateQPUserHandle),
		extensible(in[abi.QPCap](abi.AttrCreateQPCap)),
		in[uint64](abi.AttrCreateQPType),
		optional(inFlags(abi.AttrCreateQPFlags)),
		optional(in[uint32](abi.AttrCreateQPSourceQPN)),
		optional(fdOf(abi.AttrCreateQPEventFD, abi.ObjectAsyncEvent)),
		extensible(out[abi.QPCap](abi.AttrCreateQPRespCap)),
		out[uint32](abi.AttrCreateQPRespQPNum),
		driverInput, driverOutput,
	}},

	{abi.ObjectPD, abi.MethodPDDestroy}:              destroyer(abi.AttrDestroyPDHandle, abi.ObjectPD),
	{abi.ObjectMR, abi.MethodMRDestroy}:              destroyer(abi.AttrDestroyMRHandle, abi.ObjectMR),
	{abi.ObjectMW, abi.MethodMWDestroy}:              destroyer(abi.AttrDestroyMWHandle, abi.ObjectMW),
	{abi.ObjectAH, abi.MethodAHDestroy}:              destroyer(abi.AttrDestroyAHHandle, abi.ObjectAH),
	{mlx5abi.ObjectUAR, mlx5abi.MethodUARObjDestroy}: destroyer(mlx5abi.AttrUARObjDestroyHandle, mlx5abi.ObjectUAR),
	{abi.ObjectCQ, abi.MethodCQDestroy}: reportingDestroyer(abi.AttrDestroyCQHandle, abi.ObjectCQ, abi.AttrDestroyCQResp,
		func(cq *completionQueue) abi.DestroyCQResp {
			return abi.DestroyCQResp{CompEventsReported: cq.completions.reported, AsyncEventsReported: cq.events.reported}
		}),
	{abi.ObjectQP, abi.MethodQPDestroy}: reportingDestroyer(abi.AttrDestroyQPHandle, abi.ObjectQP, abi.AttrDestroyQPResp,
		func(qp *queuePair) abi.DestroyQPResp { return abi.DestroyQPResp{EventsReported: qp.events.reported} }),
	{abi.ObjectSRQ, abi.MethodSRQDestroy}: reportingDestroyer(abi.AttrDestroySRQHandle, abi.ObjectSRQ, abi.AttrDestroySRQResp,
		func(srq *sharedQueue) abi.DestroySRQResp {
			return abi.DestroySRQResp{EventsReported: srq.events.reported}
		}),
}

func destroyer(id, kind uint16) method {
	return method{func(c *command) { c.fail(c.file.destroy(c.attr(id).object)) }, []attrSpec{handleOf(id, kind)}}
}

// reportingDestroyer also says how many of the object's events were read, which
// libibverbs waits to see acknowledged.
func reportingDestroyer[T object, Response any](id, kind, responseID uint16, report func(T) Response) method {
	return method{func(c *command) {
		o := handle[T](c, id)
		c.fail(c.file.destroy(o))
		output(c, responseID, report(o))
	}, []attrSpec{handleOf(id, kind), out[Response](responseID)}}
}

var (
	driverInput  = optional(attrSpec{id: abi.AttrUHWIn, kind: kindInput, max: math.MaxUint16})
	driverOutput = optional(outAtLeast(abi.AttrUHWOut, 0))
)

func in[T any](id uint16) attrSpec {
	return attrSpec{id: id, kind: kindInput, min: abi.Size[T](), max: abi.Size[T]()}
}

func out[T any](id uint16) attrSpec {
	return attrSpec{id: id, kind: kindOutput, min: abi.Size[T](), max: abi.Size[T]()}
}

func inFlags(id uint16) attrSpec { return attrSpec{id: id, kind: kindInput, min: 4, max: 8} }

func outAtLeast(id uint16, length int) attrSpec {
	return attrSpec{id: id, kind: kindOutput, min: length, max: math.MaxUint16}
}

func handleOf(id, kind uint16) attrSpec { return attrSpec{id: id, kind: kindHandle, object: kind} }
func fdOf(id, kind uint16) attrSpec     { return attrSpec{id: id, kind: kindFD, object: kind} }

func optional(spec attrSpec) attrSpec {
	spec.optional = true
	return spec
}

func extensible(spec attrSpec) attrSpec {
	spec.extensible = true
	return spec
}
