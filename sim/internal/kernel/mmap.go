package kernel

import (
	"syscall"

	"github.com/doorbell-rdma/doorbell/sim/internal/hca"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/abi/mlx5abi"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
)

// firstFreeCommand is the first mmap command that stands for an allocated object.
const firstFreeCommand = 9

// Mmap maps a UAR or the clock's description. Bits 8 to 15 of the page number
// are a command, and those around them an index.
func (f *uverbsFile) Mmap(call Call, request MapRequest) (Mapping, error) {
	if err := f.refusal(); err != nil {
		return Mapping{}, err
	}
	c := &command{Call: call, file: f}
	c.needContext()
	c.require(!request.Private && request.Offset%c.pageSize() == 0, syscall.EINVAL)
	c.require(request.Length > 0 && uint64(request.Length) <= c.pageSize(), syscall.EINVAL)
	if c.failed() {
		return Mapping{}, c.err
	}

	number := request.Offset / c.pageSize()
	index, writable := int(number&0xff), request.Access&host.Writable != 0
	var uar *hca.UAR
	switch number >> 8 & 0xff {
	case mlx5abi.MmapAllocWC: // no context is offered registers of this kind
		c.require(f.device.Adapter.Profile.WriteCombining, syscall.EPERM)
		c.fail(syscall.EINVAL)
	case mlx5abi.MmapWCPage:
		c.require(f.device.Adapter.Profile.WriteCombining, syscall.EPERM)
		fallthrough
	case mlx5abi.MmapRegularPage, mlx5abi.MmapNCPage:
		if c.require(index < len(f.context.staticUARs), syscall.EINVAL); !c.failed() {
			uar = f.context.staticUARs[index]
		}
	case mlx5abi.MmapGetContiguousPages:
		c.fail(syscall.ENOSYS)
	case mlx5abi.MmapCoreClock: // plain memory cannot tick, so no context is told of this page
		c.require(!writable, syscall.EPERM)
		c.fail(syscall.EOPNOTSUPP)
	case mlx5abi.MmapClockInfo:
		c.require(index == 0, syscall.EOPNOTSUPP)
		c.require(!writable && !request.Executable, syscall.EPERM)
	default:
		uar = f.context.mappable[request.Offset]
		c.require(uar != nil, syscall.EINVAL)
	}
	if c.failed() {
		return Mapping{}, c.err
	}

	page, err := call.Process.FrontEnd.Page(f, request.Offset)
	if err != nil {
		return Mapping{}, err
	}
	if uar == nil {
		info := clockInfo(f.device.Adapter)
		copy(page, abi.Bytes(&info))
		return Mapping{Page: page}, nil
	}
	return Mapping{Page: page, Doorbells: uar.Map(page)}, nil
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
