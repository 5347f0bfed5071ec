package mlx5ib

import (
	"fmt"
	"syscall"

	"github.com/doorbell-rdma/doorbell/sim/internal/hca"
	"github.com/doorbell-rdma/doorbell/sim/internal/kernel"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/abi/mlx5abi"
)

const (
	registersPerUAR   = 2
	maxStaticRegister = 512
	noRegister        = 1 << 31 // MLX5_IB_INVALID_BFREG

	firstVersionRequestSize = 8 // struct mlx5_ib_alloc_ucontext_req
	minRequestSize          = 16
)

// userContext is mlx5_ib's state for one open file.
type userContext struct {
	adapter *hca.Adapter
	devx
	cqeVersion  uint8
	recordPages map[uint64]*recordPage // by address

	// A program either allocates UARs one by one, or gets a fixed set here.
	dynamicUARs  bool
	staticUARs   []*hca.UAR
	nextRegister int

	mappable   map[uint64]*hca.UAR // dynamic UARs by mmap offset
	freeSlots  []uint64            // offsets to use again
	slotsGiven uint64
}

// AllocContext follows mlx5_ib_alloc_ucontext.
func (d driver) AllocContext(c *kernel.Command) kernel.Context {
	c.Require(c.DriverIn.Length == firstVersionRequestSize || c.DriverIn.Length >= minRequestSize, syscall.EINVAL)
	req := kernel.Read[mlx5abi.AllocUcontextReqV2](c, c.DriverIn)
	c.Require(req.Flags&^mlx5abi.AllocUctxDEVX == 0, syscall.EOPNOTSUPP)
	c.Require(req.CompMask == 0 && req.Reserved0 == 0 && req.Reserved1 == 0 && req.Reserved2 == 0, syscall.EOPNOTSUPP)
	registers := (req.TotalNumBfregs + 1) &^ 1
	c.Require(req.NumLowLatencyBfregs <= registers-1, syscall.EINVAL) // zero wraps, and passes

	u := &userContext{
		adapter:     d.Adapter,
		devx:        devx{users: d.devx},
		cqeVersion:  min(req.MaxCQEVersion, d.Profile.CQEVersion),
		recordPages: map[uint64]*recordPage{},
		dynamicUARs: req.LibCaps&mlx5abi.LibCapDynUAR != 0,
		mappable:    map[uint64]*hca.UAR{},
	}
	if !u.dynamicUARs {
		c.Require(registers > 0, syscall.EINVAL)
		c.Require(registers <= maxStaticRegister, syscall.ENOMEM)
		for len(u.staticUARs) < int(registers/registersPerUAR) && !c.Failed() {
			if uar, status := d.AllocUAR(); accepted(c, status) {
				u.staticUARs = append(u.staticUARs, uar)
			}
		}
	}
	response := u.describe()
	response.ResponseLength = uint32(min(c.DriverOut.Length, abi.Size[mlx5abi.AllocUcontextResp]()))
	c.WriteCut(c.DriverOut, abi.Bytes(&response))
	if c.Failed() {
		u.Close()
		return nil
	}
	if req.Flags&mlx5abi.AllocUctxDEVX != 0 {
		u.openDEVX()
	}
	return u
}

// Query implements [kernel.ImportableContext].
func (u *userContext) Query(c *kernel.Command) {
	response := u.describe()
	response.ResponseLength = uint32(abi.Size[mlx5abi.AllocUcontextResp]())
	kernel.Output(c, attrQueryContextResponse, response)
}

func (u *userContext) describe() mlx5abi.AllocUcontextResp {
	response := mlx5abi.AllocUcontextResp{
		QPTabSize:         uint32(u.adapter.Profile.MaxQPs),
		TotBfregs:         uint32(len(u.staticUARs) * registersPerUAR),
		CacheLineSize:     64,
		MaxSQDescSz:       hca.MaxSendWQESize,
		MaxRQDescSz:       hca.MaxRecvWQESize,
		MaxSendWqebb:      hca.MaxQueueDepth,
		MaxRecvWR:         hca.MaxQueueDepth,
		MaxSRQRecvWR:      hca.MaxQueueDepth,
		NumPorts:          uint16(len(u.adapter.Ports)),
		CQEVersion:        u.cqeVersion,
		CmdsSuppUHW:       mlx5abi.UserCmdsSuppUHWQueryDevice | mlx5abi.UserCmdsSuppUHWCreateAH,
		ClockInfoVersions: 1,
		LogUARSize:        12,
		NumUarsPerPage:    uint32(u.adapter.UARsPerPage()),
	}
	if u.adapter.Profile.WriteCombining {
		response.BFRegSize = hca.RegisterSize
	}
	if u.adapter.Ports[0].Ethernet != nil {
		response.EthMinInline = 1 // MLX5_USER_INLINE_MODE_NONE
	}
	return response
}

// Close implements [kernel.Context].
func (u *userContext) Close() {
	u.closeDEVX()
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
	loan
	uar     *hca.UAR
	context *userContext
	offset  uint64
}

func (u *uarObject) String() string { return fmt.Sprint("UAR ", u.uar.Index) }

// Destroy implements [kernel.Resource].
func (u *uarObject) Destroy() {
	delete(u.context.mappable, u.offset)
	u.context.freeSlots = append(u.context.freeSlots, u.offset)
	u.uar.Free()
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

func allocUAR(c *kernel.Command) {
	u := c.Context().(*userContext)
	kind := kernel.Input[uint64](c, mlx5abi.AttrUARObjAllocType)
	c.Require(kind == mlx5abi.UARAllocTypeNC || kind == mlx5abi.UARAllocTypeBF && u.adapter.Profile.WriteCombining, syscall.EOPNOTSUPP)
	if c.Failed() {
		return
	}
	uar, status := u.adapter.AllocUAR()
	if !accepted(c, status) {
		return
	}
	o := &uarObject{loan: loan{u.program.LendUAR(uar)}, uar: uar, context: u, offset: u.newOffset(c.PageSize())}
	u.mappable[o.offset] = uar
	c.Create(mlx5abi.AttrUARObjAllocHandle, mlx5abi.ObjectUAR, o)
	kernel.Output(c, mlx5abi.AttrUARObjAllocMmapOffset, o.offset)
	kernel.Output(c, mlx5abi.AttrUARObjAllocMmapLength, uint32(c.PageSize()))
	kernel.Output(c, mlx5abi.AttrUARObjAllocPageID, uar.Index)
}
