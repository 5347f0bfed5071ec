package trace

import (
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/abi/mlx5abi"
)

type methodID struct{ object, method uint16 }

// method is a uverbs ioctl, whose arguments are separate attributes.
type method struct {
	name       string
	attributes map[uint16]attribute
}

type attribute struct {
	name    string
	show    func([]byte) string // for a struct, whose fields have names of their own
	created bool                // the kernel puts a new handle in it
}

// invokeWrite carries a written command, whose number is an attribute.
var invokeWrite = methodID{abi.ObjectDevice, abi.MethodInvokeWrite}

var methods = map[methodID]method{
	{abi.ObjectDevice, abi.MethodInvokeWrite}: {name: "INVOKE_WRITE"},
	{abi.ObjectDevice, abi.MethodInfoHandles}: {name: "INFO_HANDLES"},
	{abi.ObjectDevice, abi.MethodQueryPort}: {name: "QUERY_PORT", attributes: map[uint16]attribute{
		abi.AttrQueryPortPortNum: {name: "PortNum"},
		abi.AttrQueryPortResp:    {show: fields[abi.QueryPortRespEx]},
	}},
	{abi.ObjectDevice, abi.MethodGetContext}: {name: "GET_CONTEXT", attributes: map[uint16]attribute{
		abi.AttrGetContextNumCompVectors: {name: "NumCompVectors"},
		abi.AttrGetContextCoreSupport:    {name: "CoreSupport"},
	}},
	{abi.ObjectDevice, abi.MethodQueryContext}: {name: "QUERY_CONTEXT", attributes: map[uint16]attribute{
		abi.AttrQueryContextNumCompVectors: {name: "NumCompVectors"},
		abi.AttrQueryContextCoreSupport:    {name: "CoreSupport"},
	}},
	{abi.ObjectDevice, abi.MethodQueryGIDTable}: {name: "QUERY_GID_TABLE", attributes: map[uint16]attribute{
		abi.AttrQueryGIDTableEntrySize:      {name: "EntrySize"},
		abi.AttrQueryGIDTableFlags:          {name: "Flags"},
		abi.AttrQueryGIDTableRespEntries:    {name: "Entries"},
		abi.AttrQueryGIDTableRespNumEntries: {name: "NumEntries"},
	}},
	{abi.ObjectDevice, abi.MethodQueryGIDEntry}: {name: "QUERY_GID_ENTRY", attributes: map[uint16]attribute{
		abi.AttrQueryGIDEntryPort:      {name: "Port"},
		abi.AttrQueryGIDEntryGIDIndex:  {name: "GIDIndex"},
		abi.AttrQueryGIDEntryFlags:     {name: "Flags"},
		abi.AttrQueryGIDEntryRespEntry: {show: fields[abi.GIDEntry]},
	}},
	{abi.ObjectAsyncEvent, abi.MethodAsyncEventAlloc}: {name: "ASYNC_EVENT_ALLOC", attributes: map[uint16]attribute{0: {name: "FD", created: true}}},
	{abi.ObjectPD, abi.MethodPDDestroy}:               {name: "PD_DESTROY", attributes: map[uint16]attribute{abi.AttrDestroyPDHandle: {name: "Handle"}}},
	{abi.ObjectMR, abi.MethodMRDestroy}:               {name: "MR_DESTROY", attributes: map[uint16]attribute{abi.AttrDestroyMRHandle: {name: "Handle"}}},
	{abi.ObjectMR, abi.MethodAdviseMR}:                {name: "ADVISE_MR"},
	{abi.ObjectMR, abi.MethodQueryMR}: {name: "QUERY_MR", attributes: map[uint16]attribute{
		abi.AttrQueryMRHandle:     {name: "Handle"},
		abi.AttrQueryMRRespLKey:   {name: "LKey"},
		abi.AttrQueryMRRespRKey:   {name: "RKey"},
		abi.AttrQueryMRRespLength: {name: "Length"},
		abi.AttrQueryMRRespIOVA:   {name: "IOVA"},
	}},
	{abi.ObjectMR, abi.MethodRegDmabufMR}: {name: "REG_DMABUF_MR"},
	{abi.ObjectMW, abi.MethodMWDestroy}:   {name: "MW_DESTROY", attributes: map[uint16]attribute{abi.AttrDestroyMWHandle: {name: "Handle"}}},
	{abi.ObjectAH, abi.MethodAHDestroy}:   {name: "AH_DESTROY", attributes: map[uint16]attribute{abi.AttrDestroyAHHandle: {name: "Handle"}}},
	{abi.ObjectCQ, abi.MethodCQCreate}: {name: "CQ_CREATE", attributes: map[uint16]attribute{
		abi.AttrCreateCQHandle:      {name: "Handle", created: true},
		abi.AttrCreateCQCQE:         {name: "CQE"},
		abi.AttrCreateCQUserHandle:  {name: "UserHandle"},
		abi.AttrCreateCQCompChannel: {name: "CompChannel"},
		abi.AttrCreateCQCompVector:  {name: "CompVector"},
		abi.AttrCreateCQFlags:       {name: "Flags"},
		abi.AttrCreateCQRespCQE:     {name: "CQE"},
		abi.AttrCreateCQEventFD:     {name: "EventFD"},
	}},
	{abi.ObjectCQ, abi.MethodCQDestroy}: {name: "CQ_DESTROY", attributes: map[uint16]attribute{
		abi.AttrDestroyCQHandle: {name: "Handle"},
		abi.AttrDestroyCQResp:   {show: fields[abi.DestroyCQResp]},
	}},
	{abi.ObjectQP, abi.MethodQPCreate}: {name: "QP_CREATE", attributes: map[uint16]attribute{
		abi.AttrCreateQPHandle:         {name: "Handle", created: true},
		abi.AttrCreateQPXRCDHandle:     {name: "XRCDHandle"},
		abi.AttrCreateQPPDHandle:       {name: "PDHandle"},
		abi.AttrCreateQPSRQHandle:      {name: "SRQHandle"},
		abi.AttrCreateQPSendCQHandle:   {name: "SendCQHandle"},
		abi.AttrCreateQPRecvCQHandle:   {name: "RecvCQHandle"},
		abi.AttrCreateQPIndTableHandle: {name: "IndTableHandle"},
		abi.AttrCreateQPUserHandle:     {name: "UserHandle"},
		abi.AttrCreateQPCap:            {show: fields[abi.QPCap]},
		abi.AttrCreateQPType:           {name: "Type"},
		abi.AttrCreateQPFlags:          {name: "Flags"},
		abi.AttrCreateQPSourceQPN:      {name: "SourceQPN"},
		abi.AttrCreateQPEventFD:        {name: "EventFD"},
		abi.AttrCreateQPRespCap:        {show: fields[abi.QPCap]},
		abi.AttrCreateQPRespQPNum:      {name: "QPNum"},
	}},
	{abi.ObjectQP, abi.MethodQPDestroy}: {name: "QP_DESTROY", attributes: map[uint16]attribute{
		abi.AttrDestroyQPHandle: {name: "Handle"},
		abi.AttrDestroyQPResp:   {show: fields[abi.DestroyQPResp]},
	}},
	{abi.ObjectSRQ, abi.MethodSRQCreate}: {name: "SRQ_CREATE", attributes: map[uint16]attribute{
		abi.AttrCreateSRQHandle:     {name: "Handle", created: true},
		abi.AttrCreateSRQPDHandle:   {name: "PDHandle"},
		abi.AttrCreateSRQXRCDHandle: {name: "XRCDHandle"},
		abi.AttrCreateSRQCQHandle:   {name: "CQHandle"},
		abi.AttrCreateSRQUserHandle: {name: "UserHandle"},
		abi.AttrCreateSRQMaxWR:      {name: "MaxWR"},
		abi.AttrCreateSRQMaxSGE:     {name: "MaxSGE"},
		abi.AttrCreateSRQLimit:      {name: "Limit"},
		abi.AttrCreateSRQMaxNumTags: {name: "MaxNumTags"},
		abi.AttrCreateSRQType:       {name: "Type"},
		abi.AttrCreateSRQEventFD:    {name: "EventFD"},
		abi.AttrCreateSRQRespMaxWR:  {name: "MaxWR"},
		abi.AttrCreateSRQRespMaxSGE: {name: "MaxSGE"},
		abi.AttrCreateSRQRespSRQNum: {name: "SRQNum"},
	}},
	{abi.ObjectSRQ, abi.MethodSRQDestroy}: {name: "SRQ_DESTROY", attributes: map[uint16]attribute{
		abi.AttrDestroySRQHandle: {name: "Handle"},
		abi.AttrDestroySRQResp:   {show: fields[abi.DestroySRQResp]},
	}},
	{abi.ObjectXRCD, abi.MethodXRCDDestroy}:                               {name: "XRCD_DESTROY", attributes: map[uint16]attribute{abi.AttrDestroyXRCDHandle: {name: "Handle"}}},
	{abi.ObjectWQ, abi.MethodWQCreate}:                                    {name: "WQ_CREATE"},
	{abi.ObjectWQ, abi.MethodWQDestroy}:                                   {name: "WQ_DESTROY"},
	{abi.ObjectFlow, abi.MethodFlowDestroy}:                               {name: "FLOW_DESTROY"},
	{abi.ObjectDM, abi.MethodDMAlloc}:                                     {name: "DM_ALLOC"},
	{abi.ObjectDM, abi.MethodDMFree}:                                      {name: "DM_FREE"},
	{mlx5abi.ObjectDEVX, mlx5abi.MethodDEVXOther}:                         {name: "DEVX_OTHER"},
	{mlx5abi.ObjectDEVX, mlx5abi.MethodDEVXQueryEqn}:                      {name: "DEVX_QUERY_EQN"},
	{mlx5abi.ObjectDEVX, mlx5abi.MethodDEVXSubscribeEvent}:                {name: "DEVX_SUBSCRIBE_EVENT"},
	{mlx5abi.ObjectDEVXObj, mlx5abi.MethodDEVXObjCreate}:                  {name: "DEVX_OBJ_CREATE"},
	{mlx5abi.ObjectDEVXObj, mlx5abi.MethodDEVXObjModify}:                  {name: "DEVX_OBJ_MODIFY"},
	{mlx5abi.ObjectDEVXObj, mlx5abi.MethodDEVXObjQuery}:                   {name: "DEVX_OBJ_QUERY"},
	{mlx5abi.ObjectDEVXObj, mlx5abi.MethodDEVXObjDestroy}:                 {name: "DEVX_OBJ_DESTROY"},
	{mlx5abi.ObjectDEVXUmem, mlx5abi.MethodDEVXUmemReg}:                   {name: "DEVX_UMEM_REG"},
	{mlx5abi.ObjectDEVXUmem, mlx5abi.MethodDEVXUmemDereg}:                 {name: "DEVX_UMEM_DEREG"},
	{mlx5abi.ObjectDEVXAsyncEventFD, mlx5abi.MethodDEVXAsyncEventFDAlloc}: {name: "DEVX_ASYNC_EVENT_FD_ALLOC"},
	{mlx5abi.ObjectUAR, mlx5abi.MethodUARObjAlloc}: {name: "UAR_ALLOC", attributes: map[uint16]attribute{
		mlx5abi.AttrUARObjAllocHandle:     {name: "Handle", created: true},
		mlx5abi.AttrUARObjAllocType:       {name: "Type"},
		mlx5abi.AttrUARObjAllocMmapOffset: {name: "MmapOffset"},
		mlx5abi.AttrUARObjAllocMmapLength: {name: "MmapLength"},
		mlx5abi.AttrUARObjAllocPageID:     {name: "PageID"},
	}},
	{mlx5abi.ObjectUAR, mlx5abi.MethodUARObjDestroy}: {name: "UAR_DESTROY", attributes: map[uint16]attribute{mlx5abi.AttrUARObjDestroyHandle: {name: "Handle"}}},
}
