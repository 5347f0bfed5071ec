package mlx5ib

import (
	"syscall"

	"github.com/doorbell-rdma/doorbell/sim/internal/hca"
	"github.com/doorbell-rdma/doorbell/sim/internal/kernel"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/abi/mlx5abi"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
)

// firstFreeCommand is the first mmap command that stands for an allocated object.
const firstFreeCommand = 9

// Mmap maps a UAR or the clock's description, as mlx5_ib_mmap does. Bits 8 to 15
// of the page number are a command, and those around them an index.
func (u *userContext) Mmap(c *kernel.Command, request kernel.MapRequest) kernel.Mapping {
	c.Require(uint64(request.Length) <= c.PageSize(), syscall.EINVAL)
	number := request.Offset / c.PageSize()
	index, writable := int(number&0xff), request.Access&host.Writable != 0
	var uar *hca.UAR
	switch number >> 8 & 0xff {
	case mlx5abi.MmapAllocWC: // no context is offered registers of this kind
		c.Require(u.adapter.Profile.WriteCombining, syscall.EPERM)
		c.Fail(syscall.EINVAL)
	case mlx5abi.MmapWCPage:
		c.Require(u.adapter.Profile.WriteCombining, syscall.EPERM)
		fallthrough
	case mlx5abi.MmapRegularPage, mlx5abi.MmapNCPage:
		c.Require(index < len(u.staticUARs), syscall.EINVAL)
		if !c.Failed() {
			uar = u.staticUARs[index]
		}
	case mlx5abi.MmapGetContiguousPages:
		c.Fail(syscall.ENOSYS)
	case mlx5abi.MmapCoreClock: // plain memory cannot tick, so no context is told of this page
		c.Require(!writable, syscall.EPERM)
		c.Fail(syscall.EOPNOTSUPP)
	case mlx5abi.MmapClockInfo:
		c.Require(index == 0, syscall.EOPNOTSUPP)
		c.Require(!writable && !request.Executable, syscall.EPERM)
	default:
		uar = u.mappable[request.Offset]
		c.Require(uar != nil, syscall.EINVAL)
	}
	page := c.Pages(request)
	switch {
	case c.Failed():
		return kernel.Mapping{}
	case uar == nil:
		info := clockInfo(u.adapter)
		copy(page, abi.Bytes(&info))
		return kernel.Mapping{Pages: page}
	}
	return kernel.Mapping{Pages: page, Doorbells: uar.Map(page)}
}

// clockInfo relates the adapter's cycles to the time of day. Linux renews it
// often; the multiplier here is small enough to last for most of a day.
func clockInfo(adapter *hca.Adapter) mlx5abi.ClockInfo {
	const shift = 18
	cycles, now := adapter.Cycles()
	return mlx5abi.ClockInfo{
		Nsec:   uint64(now.UnixNano()),
		Cycles: cycles,
		Mult:   (1_000_000<<shift + hca.ClockKHz/2) / hca.ClockKHz,
		Shift:  shift,
		Mask:   1<<48 - 1,
	}
}
