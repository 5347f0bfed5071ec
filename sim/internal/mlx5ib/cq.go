package mlx5ib

import (
	"fmt"
	"syscall"
	"unsafe"

	"github.com/doorbell-rdma/doorbell/sim/internal/hca"
	"github.com/doorbell-rdma/doorbell/sim/internal/kernel"
	"github.com/doorbell-rdma/doorbell/sim/internal/memory"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/abi/mlx5abi"
)

type completionQueue struct {
	*hca.CQ
	queueMemory
	loan
	context *userContext
}

func (cq *completionQueue) String() string { return fmt.Sprintf("CQ %#06x", cq.Number) }

// Depth implements [kernel.CQ].
func (cq *completionQueue) Depth() uint32 { return cq.Ring.Entries - 1 }

// Destroy implements [kernel.Resource].
func (cq *completionQueue) Destroy() {
	cq.CQ.Destroy()
	cq.release()
}

// ringEntries returns the size of the ring that holds that many completions.
func (u *userContext) ringEntries(c *kernel.Command, depth uint32) uint32 {
	entries := roundUpToPowerOfTwo(uint64(depth) + 1)
	c.Require(entries-1 <= uint64(u.adapter.Profile.MaxCQEs), syscall.EINVAL)
	return uint32(entries)
}

func pinCQRing(c *kernel.Command, address uint64, entries, entrySize uint32) (*kernel.Pinned, hca.CQRing) {
	c.Require(entrySize == 64 || entrySize == 128, syscall.EINVAL)
	// A ring that starts inside a large page is refused, as Linux did until
	// commit 4fbc3a52cd4d. Linux 5.10 took it, and wrote to the page's start.
	c.Require(c.PageSize() == memory.PageSize || address%c.PageSize() == 0, syscall.EINVAL)
	pinned := pinRing(c, address, uint64(entries)*uint64(entrySize), true)
	return pinned, hca.CQRing{Memory: pinned.Region, Entries: entries, EntrySize: entrySize}
}

// CreateCQ follows mlx5_ib_create_cq and create_cq_user.
func (u *userContext) CreateCQ(c *kernel.Command, config kernel.CQConfig) kernel.CQ {
	const knownFlags = mlx5abi.CreateCQFlagsCQE128bPad | mlx5abi.CreateCQFlagsUARPageIndex | mlx5abi.CreateCQFlagsRealTimeTs
	entries := u.ringEntries(c, config.Depth)
	c.Require(c.DriverIn.Length >= int(unsafe.Offsetof(mlx5abi.CreateCQ{}.Flags)), syscall.EINVAL)
	private := kernel.Read[mlx5abi.CreateCQ](c, c.DriverIn)
	c.Require(private.Flags&^knownFlags == 0 && private.Reserved0 == 0 && private.Reserved1 == 0, syscall.EINVAL)

	pinned, ring := pinCQRing(c, private.BufAddr, entries, private.CQESize)
	cq := &completionQueue{queueMemory: u.pinQueue(c, pinned, private.DbAddr), context: u}
	uar := u.uarOfCQ(c, private)
	// The adapter offers no compression, padding or time-of-day stamps.
	c.Require(private.CQECompEn != 1 && private.Flags&^mlx5abi.CreateCQFlagsUARPageIndex == 0, syscall.EOPNOTSUPP)
	if c.Failed() {
		return nil
	}
	var status error
	cq.CQ, status = u.adapter.CreateCQ(hca.CQConfig{
		Ring:          ring,
		Record:        cq.record,
		UAR:           uar,
		IgnoreOverrun: config.Flags&abi.CQFlagsIgnoreOverrun != 0,
		Timestamps:    config.Flags&abi.CQFlagsTimestampCompletion != 0,
		Events:        eventQueue{config.Completions, config.Events},
		Asked:         config.Depth,
		Channel:       config.Channel,
		Origin:        c.Origin(),
	})
	if !accepted(c, status) {
		return nil
	}
	cq.hold()
	cq.object = u.program.LendCQ(cq.CQ)
	respondNumber(c, cq.Number)
	return cq
}

func (u *userContext) uarOfCQ(c *kernel.Command, private mlx5abi.CreateCQ) uint32 {
	switch {
	case c.Has(attrCreateCQUARIndex):
		return kernel.Input[uint32](c, attrCreateCQUARIndex)
	case private.Flags&mlx5abi.CreateCQFlagsUARPageIndex != 0:
		return uint32(private.UARPageIndex)
	case u.dynamicUARs:
		c.Fail(syscall.EINVAL)
		return 0
	}
	return u.staticUARs[0].Index
}

// Resize follows mlx5_ib_resize_cq.
func (cq *completionQueue) Resize(c *kernel.Command, depth uint32) {
	c.Require(depth > 0, syscall.EINVAL)
	if entries := cq.context.ringEntries(c, depth); entries != cq.Ring.Entries {
		private := kernel.Read[mlx5abi.ResizeCQ](c, kernel.Buffer{Address: c.DriverIn.Address, Length: abi.Size[mlx5abi.ResizeCQ]()})
		c.Require(private.Reserved0 == 0 && private.Reserved1 == 0, syscall.EINVAL)
		pinned, ring := pinCQRing(c, private.BufAddr, entries, uint32(private.CQESize))
		if !c.Failed() && accepted(c, cq.CQ.Resize(ring)) {
			cq.ring.Release()
			cq.ring = pinned
		}
	}
	if !c.Failed() {
		cq.Asked = depth
	}
}
