package kernel

import (
	"fmt"
	"syscall"

	"github.com/doorbell-rdma/doorbell/sim/internal/hca"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/abi/mlx5abi"
)

const (
	completionVectors = 8

	registersPerUAR   = 2
	maxStaticRegister = 512
	noRegister        = 1 << 31 // MLX5_IB_INVALID_BFREG

	firstVersionRequestSize = 8 // struct mlx5_ib_alloc_ucontext_req
	minRequestSize          = 16
)

// userContext is mlx5_ib's state for one open file.
type userContext struct {
	cqeVersion uint8

	// A program either allocates UARs one by one, or gets a fixed set here.
	dynamicUARs  bool
	staticUARs   []*hca.UAR
	nextRegister int

	mappable   map[uint64]*hca.UAR // dynamic UARs by mmap offset
	freeSlots  []uint64            // offsets to use again
	slotsGiven uint64
}

func getContext(c *command) {
	output(c, abi.AttrGetContextNumCompVectors, uint32(completionVectors))
	output(c, abi.AttrGetContextCoreSupport, uint64(abi.CoreSupportOptionalMRAccess))
	c.require(c.file.context == nil, syscall.EINVAL)
	c.require(c.driverIn.length == firstVersionRequestSize || c.driverIn.length >= minRequestSize, syscall.EINVAL)
	req := read[mlx5abi.AllocUcontextReqV2](c, c.driverIn)
	c.require(req.Flags&^mlx5abi.AllocUctxDEVX == 0, syscall.EOPNOTSUPP)
	c.require(req.CompMask == 0 && req.Reserved0 == 0 && req.Reserved1 == 0 && req.Reserved2 == 0, syscall.EOPNOTSUPP)
	registers := (req.TotalNumBfregs + 1) &^ 1
	c.require(req.NumLowLatencyBfregs <= registers-1, syscall.EINVAL) // zero wraps, and passes
	c.require(req.Flags&mlx5abi.AllocUctxDEVX == 0, syscall.EINVAL)   // as on firmware without DEVX

	adapter := c.file.device.Adapter
	context := &userContext{
		cqeVersion:  min(req.MaxCQEVersion, adapter.Profile.CQEVersion),
		dynamicUARs: req.LibCaps&mlx5abi.LibCapDynUAR != 0,
		mappable:    map[uint64]*hca.UAR{},
	}
	if !context.dynamicUARs {
		c.require(registers > 0, syscall.EINVAL)
		c.require(registers <= maxStaticRegister, syscall.ENOMEM)
		for len(context.staticUARs) < int(registers/registersPerUAR) && !c.failed() {
			uar, err := adapter.AllocUAR()
			if c.fail(err); err == nil {
				context.staticUARs = append(context.staticUARs, uar)
			}
		}
	}
	response := context.describe(adapter)
	response.ResponseLength = uint32(min(c.driverOut.length, abi.Size[mlx5abi.AllocUcontextResp]()))
	if c.writeCut(c.driverOut, abi.Bytes(&response)); c.failed() {
		context.close()
		return
	}
	c.file.context = context
}

// queryContext describes the context again, to a process that imports the file.
func queryContext(c *command) {
	if c.needContext(); c.failed() {
		return
	}
	output(c, abi.AttrQueryContextNumCompVectors, uint32(completionVectors))
	output(c, abi.AttrQueryContextCoreSupport, uint64(abi.CoreSupportOptionalMRAccess))
	response := c.file.context.describe(c.file.device.Adapter)
	response.ResponseLength = uint32(abi.Size[mlx5abi.AllocUcontextResp]())
	output(c, attrQueryContextResponse, response)
}

func (u *userContext) describe(adapter *hca.Adapter) mlx5abi.AllocUcontextResp {
	response := mlx5abi.AllocUcontextResp{
		QPTabSize:         hca.QPTableSize,
		TotBfregs:         uint32(len(u.staticUARs) * registersPerUAR),
		CacheLineSize:     64,
		MaxSQDescSz:       hca.MaxSendWQESize,
		MaxRQDescSz:       hca.MaxRecvWQESize,
		MaxSendWqebb:      hca.MaxQueueDepth,
		MaxRecvWR:         hca.MaxQueueDepth,
		MaxSRQRecvWR:      hca.MaxQueueDepth,
		NumPorts:          uint16(len(adapter.Ports)),
		CQEVersion:        u.cqeVersion,
		CmdsSuppUHW:       mlx5abi.UserCmdsSuppUHWQueryDevice | mlx5abi.UserCmdsSuppUHWCreateAH,
		ClockInfoVersions: 1,
		LogUARSize:        12,
		NumUarsPerPage:    uint32(adapter.UARsPerPage()),
	}
	if adapter.Profile.WriteCombining {
		response.BFRegSize = hca.RegisterSize
	}
	return response
}

func (u *userContext) close() {
	for _, uar := range u.staticUARs {
		uar.Free()
	}
}

// takeRegister shares the static registers among queue pairs, in turn.
func (u *userContext) takeRegister() (register, page uint32) {
	n := u.nextRegister % (len(u.staticUARs) * registersPerUAR)
	u.nextRegister++
	return uint32(n), u.staticUARs[n/registersPerUAR].Index
}

// uarObject is a UAR that the program allocated.
type uarObject struct {
	objectHeader
	*hca.UAR
	context *userContext
	offset  uint64
}

func (u *uarObject) String() string { return fmt.Sprint("UAR ", u.Index) }

func (u *uarObject) destroy() {
	delete(u.context.mappable, u.offset)
	u.context.freeSlots = append(u.context.freeSlots, u.offset)
	u.Free()
}

// newOffset returns an unused mmap offset. Its slot number's low byte is the
// index of the mmap command, and the rest counts up from the first free command.
func (u *userContext) newOffset(pageSize uint64) uint64 {
	if last := len(u.freeSlots) - 1; last >= 0 {
		offset := u.freeSlots[last]
		u.freeSlots = u.freeSlots[:last]
		return offset
	}
	slot := u.slotsGiven
	u.slotsGiven++
	return (firstFreeCommand<<8 | slot&0xff | slot>>8<<16) * pageSize
}

func allocUAR(c *command) {
	adapter := c.file.device.Adapter
	kind := input[uint64](c, mlx5abi.AttrUARObjAllocType)
	c.require(kind == mlx5abi.UARAllocTypeNC || kind == mlx5abi.UARAllocTypeBF && adapter.Profile.WriteCombining, syscall.EOPNOTSUPP)
	if c.failed() {
		return
	}
	uar, err := adapter.AllocUAR()
	if c.fail(err); c.failed() {
		return
	}
	context := c.file.context
	o := &uarObject{UAR: uar, context: context, offset: context.newOffset(c.pageSize())}
	context.mappable[o.offset] = uar
	c.outputHandle(mlx5abi.AttrUARObjAllocHandle, uint64(c.create(mlx5abi.ObjectUAR, o)))
	output(c, mlx5abi.AttrUARObjAllocMmapOffset, o.offset)
	output(c, mlx5abi.AttrUARObjAllocMmapLength, uint32(c.pageSize()))
	output(c, mlx5abi.AttrUARObjAllocPageID, uar.Index)
}
