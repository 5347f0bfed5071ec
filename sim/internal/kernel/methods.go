package kernel

import (
	"math"

	"github.com/doorbell-rdma/doorbell/uverbs/abi"
)

// methods is every ioctl method of the core. One that the driver does not
// have either is EPROTONOSUPPORT.
var methods = map[MethodID]Method{
	{abi.ObjectDevice, abi.MethodInvokeWrite}: {invokeWrite, []AttrSpec{
		In[uint64](abi.AttrWriteCmd),
		Optional(InAtLeast(abi.AttrCoreIn, 4)),
		Optional(OutAtLeast(abi.AttrCoreOut, 0)),
		driverInput, driverOutput,
	}},
	{abi.ObjectDevice, abi.MethodGetContext}: {getContext, []AttrSpec{
		Optional(Out[uint32](abi.AttrGetContextNumCompVectors)),
		Optional(Out[uint64](abi.AttrGetContextCoreSupport)),
		driverInput, driverOutput,
	}},
	{abi.ObjectDevice, abi.MethodQueryContext}: {queryContext, []AttrSpec{
		Optional(Out[uint32](abi.AttrQueryContextNumCompVectors)),
		Optional(Out[uint64](abi.AttrQueryContextCoreSupport)),
	}},
	{abi.ObjectDevice, abi.MethodQueryPort}: {queryPort, []AttrSpec{
		In[uint64](abi.AttrQueryPortPortNum),
		OutAtLeast(abi.AttrQueryPortResp, 44),
	}},
	{abi.ObjectDevice, abi.MethodQueryGIDTable}: {queryGIDTable, []AttrSpec{
		In[uint64](abi.AttrQueryGIDTableEntrySize),
		Optional(InFlags(abi.AttrQueryGIDTableFlags)),
		OutAtLeast(abi.AttrQueryGIDTableRespEntries, 0),
		Out[uint64](abi.AttrQueryGIDTableRespNumEntries),
	}},
	{abi.ObjectDevice, abi.MethodQueryGIDEntry}: {queryGIDEntry, []AttrSpec{
		In[uint64](abi.AttrQueryGIDEntryPort),
		In[uint64](abi.AttrQueryGIDEntryGIDIndex),
		InFlags(abi.AttrQueryGIDEntryFlags),
		OutAtLeast(abi.AttrQueryGIDEntryRespEntry, abi.Size[abi.GIDEntry]()),
	}},
	{abi.ObjectAsyncEvent, abi.MethodAsyncEventAlloc}: {allocAsyncFile, []AttrSpec{
		NewFile(abi.AttrAsyncEventAllocFDHandle),
	}},
	{abi.ObjectMR, abi.MethodQueryMR}: {queryMR, []AttrSpec{
		HandleOf(abi.AttrQueryMRHandle, abi.ObjectMR),
		Out[uint32](abi.AttrQueryMRRespLKey),
		Out[uint32](abi.AttrQueryMRRespRKey),
		Out[uint64](abi.AttrQueryMRRespLength),
		Optional(Out[uint64](abi.AttrQueryMRRespIOVA)),
	}},
	{abi.ObjectMR, abi.MethodRegDmabufMR}: {registerDMABuf, []AttrSpec{
		NewHandle(abi.AttrRegDmabufMRHandle),
		HandleOf(abi.AttrRegDmabufMRPDHandle, abi.ObjectPD),
		In[uint64](abi.AttrRegDmabufMROffset),
		In[uint64](abi.AttrRegDmabufMRLength),
		In[uint64](abi.AttrRegDmabufMRIOVA),
		In[uint32](abi.AttrRegDmabufMRFD),
		Optional(InFlags(abi.AttrRegDmabufMRAccessFlags)),
		Out[uint32](abi.AttrRegDmabufMRRespLKey),
		Out[uint32](abi.AttrRegDmabufMRRespRKey),
	}},
	{abi.ObjectCQ, abi.MethodCQCreate}: {createCQ, []AttrSpec{
		NewHandle(abi.AttrCreateCQHandle),
		In[uint32](abi.AttrCreateCQCQE),
		In[uint64](abi.AttrCreateCQUserHandle),
		In[uint32](abi.AttrCreateCQCompVector),
		Optional(InFlags(abi.AttrCreateCQFlags)),
		Optional(fdOf(abi.AttrCreateCQCompChannel, abi.ObjectCompChannel)),
		Optional(fdOf(abi.AttrCreateCQEventFD, abi.ObjectAsyncEvent)),
		Out[uint32](abi.AttrCreateCQRespCQE),
		driverInput, driverOutput,
	}},
	{abi.ObjectSRQ, abi.MethodSRQCreate}: {createSRQ, []AttrSpec{
		NewHandle(abi.AttrCreateSRQHandle),
		HandleOf(abi.AttrCreateSRQPDHandle, abi.ObjectPD),
		In[uint64](abi.AttrCreateSRQType),
		In[uint64](abi.AttrCreateSRQUserHandle),
		In[uint32](abi.AttrCreateSRQMaxWR),
		In[uint32](abi.AttrCreateSRQMaxSGE),
		In[uint32](abi.AttrCreateSRQLimit),
		Optional(HandleOf(abi.AttrCreateSRQXRCDHandle, abi.ObjectXRCD)),
		Optional(HandleOf(abi.AttrCreateSRQCQHandle, abi.ObjectCQ)),
		Optional(In[uint32](abi.AttrCreateSRQMaxNumTags)),
		Optional(fdOf(abi.AttrCreateSRQEventFD, abi.ObjectAsyncEvent)),
		Out[uint32](abi.AttrCreateSRQRespMaxWR),
		Out[uint32](abi.AttrCreateSRQRespMaxSGE),
		Optional(Out[uint32](abi.AttrCreateSRQRespSRQNum)),
		driverInput, driverOutput,
	}},
	{abi.ObjectQP, abi.MethodQPCreate}: {createQP, []AttrSpec{
		NewHandle(abi.AttrCreateQPHandle),
		Optional(HandleOf(abi.AttrCreateQPXRCDHandle, abi.ObjectXRCD)),
		Optional(HandleOf(abi.AttrCreateQPPDHandle, abi.ObjectPD)),
		Optional(HandleOf(abi.AttrCreateQPSRQHandle, abi.ObjectSRQ)),
		Optional(HandleOf(abi.AttrCreateQPSendCQHandle, abi.ObjectCQ)),
		Optional(HandleOf(abi.AttrCreateQPRecvCQHandle, abi.ObjectCQ)),
		Optional(HandleOf(abi.AttrCreateQPIndTableHandle, abi.ObjectRwqIndTbl)),
		In[uint64](abi.AttrCreateQPUserHandle),
		extensible(In[abi.QPCap](abi.AttrCreateQPCap)),
		In[uint64](abi.AttrCreateQPType),
		Optional(InFlags(abi.AttrCreateQPFlags)),
		Optional(In[uint32](abi.AttrCreateQPSourceQPN)),
		Optional(fdOf(abi.AttrCreateQPEventFD, abi.ObjectAsyncEvent)),
		extensible(Out[abi.QPCap](abi.AttrCreateQPRespCap)),
		Out[uint32](abi.AttrCreateQPRespQPNum),
		driverInput, driverOutput,
	}},

	{abi.ObjectPD, abi.MethodPDDestroy}:     Destroyer(abi.AttrDestroyPDHandle, abi.ObjectPD),
	{abi.ObjectXRCD, abi.MethodXRCDDestroy}: Destroyer(abi.AttrDestroyXRCDHandle, abi.ObjectXRCD),
	{abi.ObjectMR, abi.MethodMRDestroy}:     Destroyer(abi.AttrDestroyMRHandle, abi.ObjectMR),
	{abi.ObjectMW, abi.MethodMWDestroy}:     Destroyer(abi.AttrDestroyMWHandle, abi.ObjectMW),
	{abi.ObjectAH, abi.MethodAHDestroy}:     Destroyer(abi.AttrDestroyAHHandle, abi.ObjectAH),
	{abi.ObjectCQ, abi.MethodCQDestroy}: reportingDestroyer(abi.AttrDestroyCQHandle, abi.ObjectCQ, abi.AttrDestroyCQResp,
		func(cq *object) abi.DestroyCQResp {
			return abi.DestroyCQResp{CompEventsReported: cq.completions.reported, AsyncEventsReported: cq.events.reported}
		}),
	{abi.ObjectQP, abi.MethodQPDestroy}: reportingDestroyer(abi.AttrDestroyQPHandle, abi.ObjectQP, abi.AttrDestroyQPResp,
		func(qp *object) abi.DestroyQPResp { return abi.DestroyQPResp{EventsReported: qp.events.reported} }),
	{abi.ObjectSRQ, abi.MethodSRQDestroy}: reportingDestroyer(abi.AttrDestroySRQHandle, abi.ObjectSRQ, abi.AttrDestroySRQResp,
		func(srq *object) abi.DestroySRQResp { return abi.DestroySRQResp{EventsReported: srq.events.reported} }),
}

// Destroyer returns the method that destroys the object whose handle is attribute id.
func Destroyer(id, kind uint16) Method {
	handle := AttrSpec{id: id, kind: kindHandle, object: kind, destroys: true}
	return Method{func(c *Command) { c.destroy(c.object(id)) }, []AttrSpec{handle}}
}

// reportingDestroyer also says how many of the object's events were read, which
// libibverbs waits to see acknowledged.
func reportingDestroyer[Response any](id, kind, responseID uint16, report func(*object) Response) Method {
	return Method{func(c *Command) {
		o := c.object(id)
		c.destroy(o)
		Output(c, responseID, report(o))
	}, append(Destroyer(id, kind).Attrs, Out[Response](responseID))}
}

var (
	driverInput  = Optional(InAtLeast(abi.AttrUHWIn, 0))
	driverOutput = Optional(OutAtLeast(abi.AttrUHWOut, 0))
)

// In is an input that is a T.
func In[T any](id uint16) AttrSpec {
	return AttrSpec{id: id, kind: kindInput, min: abi.Size[T](), max: abi.Size[T]()}
}

// Out is an output that is a T.
func Out[T any](id uint16) AttrSpec {
	return AttrSpec{id: id, kind: kindOutput, min: abi.Size[T](), max: abi.Size[T]()}
}

// InAtLeast is an input of at least length bytes.
func InAtLeast(id uint16, length int) AttrSpec {
	return AttrSpec{id: id, kind: kindInput, min: length, max: math.MaxUint16}
}

// InFlags is an input for [Command.Flags].
func InFlags(id uint16) AttrSpec { return AttrSpec{id: id, kind: kindInput, min: 4, max: 8} }

// OutAtLeast is an output with room for at least length bytes.
func OutAtLeast(id uint16, length int) AttrSpec {
	return AttrSpec{id: id, kind: kindOutput, min: length, max: math.MaxUint16}
}

// HandleOf is the handle of an object of that kind.
func HandleOf(id, kind uint16) AttrSpec { return AttrSpec{id: id, kind: kindHandle, object: kind} }

// NewHandle is where the handle of a new object goes.
func NewHandle(id uint16) AttrSpec { return AttrSpec{id: id, kind: kindNewHandle} }

// NewFile is where a new descriptor goes.
func NewFile(id uint16) AttrSpec { return AttrSpec{id: id, kind: kindNewFD} }

// DriverFile is a descriptor for [Command.File].
func DriverFile(id uint16) AttrSpec { return AttrSpec{id: id, kind: kindDriverFD} }

func fdOf(id, kind uint16) AttrSpec { return AttrSpec{id: id, kind: kindFD, object: kind} }

// Optional is spec, but the caller may leave it out.
func Optional(spec AttrSpec) AttrSpec {
	spec.optional = true
	return spec
}

func extensible(spec AttrSpec) AttrSpec {
	spec.extensible = true
	return spec
}
