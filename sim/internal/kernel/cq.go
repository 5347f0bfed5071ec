package kernel

import (
	"fmt"
	"math/bits"
	"syscall"
	"unsafe"

	"github.com/doorbell-rdma/doorbell/sim/internal/hca"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/abi/mlx5abi"
)

type completionQueue struct {
	objectHeader
	*hca.CQ
	queueMemory
	completions, events eventSource
}

func (cq *completionQueue) String() string { return fmt.Sprintf("CQ %#06x", cq.Number) }

func (cq *completionQueue) destroy() {
	cq.Destroy()
	cq.release()
	cq.completions.withdraw()
	cq.events.withdraw()
}

// Completed and Overran implement hca.CQListener.
func (cq *completionQueue) Completed() { cq.completions.raise(0) }
func (cq *completionQueue) Overran()   { cq.events.raise(abi.EventCQErr) }

func roundUpToPowerOfTwo(n uint64) uint64 { return 1 << bits.Len64(max(n, 1)-1) }

// ringEntries returns the size of the ring that holds the completions asked for.
func (c *command) ringEntries(asked uint32) uint32 {
	entries := roundUpToPowerOfTwo(uint64(asked) + 1)
	c.require(entries-1 <= uint64(c.file.device.Adapter.Profile.MaxCQEs), syscall.EINVAL)
	return uint32(entries)
}

func (c *command) checkEntrySize(size uint32) { c.require(size == 64 || size == 128, syscall.EINVAL) }

func createCQ(c *command) {
	flags := c.flags(abi.AttrCreateCQFlags, abi.CQFlagsTimestampCompletion|abi.CQFlagsIgnoreOverrun)
	c.require(input[uint32](c, abi.AttrCreateCQCompVector) < completionVectors, syscall.EINVAL)
	entries := c.ringEntries(input[uint32](c, abi.AttrCreateCQCQE))

	const knownFlags = mlx5abi.CreateCQFlagsCQE128bPad | mlx5abi.CreateCQFlagsUARPageIndex | mlx5abi.CreateCQFlagsRealTimeTs
	c.require(c.driverIn.length >= int(unsafe.Offsetof(mlx5abi.CreateCQ{}.Flags)), syscall.EINVAL)
	private := read[mlx5abi.CreateCQ](c, c.driverIn)
	c.require(private.Flags&^knownFlags == 0 && private.Reserved0 == 0 && private.Reserved1 == 0, syscall.EINVAL)
	c.checkEntrySize(private.CQESize)

	cq := &completionQueue{events: c.asyncSource(abi.AttrCreateCQEventFD, abi.AttrCreateCQUserHandle)}
	cq.completions = eventSource{file: c.attr(abi.AttrCreateCQCompChannel).events, element: cq.events.element}
	c.checkCQRing(private.BufAddr)
	cq.queueMemory = c.pinQueue(private.BufAddr, uint64(entries)*uint64(private.CQESize), true, private.DbAddr)
	uar := c.uarOfCQ(private)
	// The adapter offers no compression, padding or time-of-day stamps.
	c.require(private.CQECompEn != 1 && private.Flags&^mlx5abi.CreateCQFlagsUARPageIndex == 0, syscall.EOPNOTSUPP)
	if !c.failed() {
		cq.CQ, c.err = c.file.device.Adapter.CreateCQ(hca.CQConfig{
			Ring:          hca.CQRing{Memory: cq.ring.Region, Entries: entries, EntrySize: private.CQESize},
			Record:        cq.record,
			UAR:           uar,
			IgnoreOverrun: flags&abi.CQFlagsIgnoreOverrun != 0,
			Timestamps:    flags&abi.CQFlagsTimestampCompletion != 0,
			Listener:      cq,
			Asked:         input[uint32](c, abi.AttrCreateCQCQE),
			Channel:       ChannelOf(cq.completions.file),
			Origin:        c.Origin,
		})
	}
	if c.failed() {
		cq.release()
		return
	}
	c.outputHandle(abi.AttrCreateCQHandle, uint64(c.create(abi.ObjectCQ, cq)))
	c.respondNumber(cq.Number)
	output(c, abi.AttrCreateCQRespCQE, entries-1)
}

func (c *command) uarOfCQ(private mlx5abi.CreateCQ) uint32 {
	switch {
	case c.has(attrCreateCQUARIndex):
		return input[uint32](c, attrCreateCQUARIndex)
	case private.Flags&mlx5abi.CreateCQFlagsUARPageIndex != 0:
		return uint32(private.UARPageIndex)
	case c.file.context.dynamicUARs:
		c.fail(syscall.EINVAL)
		return 0
	}
	return c.file.context.staticUARs[0].Index
}

func resizeCQ(c *command) {
	req := request[abi.ResizeCQ](c)
	cq := find[*completionQueue](c, abi.ObjectCQ, req.CQHandle)
	c.require(req.CQE > 0, syscall.EINVAL)
	entries := c.ringEntries(req.CQE)
	if !c.failed() && entries != cq.Ring.Entries {
		private := read[mlx5abi.ResizeCQ](c, buffer{c.driverIn.address, abi.Size[mlx5abi.ResizeCQ]()})
		size := uint32(private.CQESize)
		c.require(private.Reserved0 == 0 && private.Reserved1 == 0, syscall.EINVAL)
		c.checkEntrySize(size)
		c.checkCQRing(private.BufAddr)
		unused := c.pinRing(private.BufAddr, uint64(entries)*uint64(size), true)
		if !c.failed() {
			c.fail(cq.Resize(hca.CQRing{Memory: unused.Region, Entries: entries, EntrySize: size}))
		}
		if !c.failed() {
			cq.ring, unused = unused, cq.ring
		}
		unused.release()
	}
	if !c.failed() {
		cq.Asked = req.CQE
	}
	respond(c, abi.ResizeCQResp{CQE: entries - 1})
}

// ChannelOf returns the queues of a completion channel, and nil for any other file.
func ChannelOf(f File) *hca.Channel {
	if events, _ := f.(*eventFile); events != nil && events.kind == abi.ObjectCompChannel {
		return &events.channel
	}
	return nil
}
