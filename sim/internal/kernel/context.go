package kernel

import (
	"syscall"

	"github.com/doorbell-rdma/doorbell/sim/internal/memory"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
)

func getContext(c *Command) {
	Output(c, abi.AttrGetContextNumCompVectors, c.file.device.Identity.CompletionVectors)
	Output(c, abi.AttrGetContextCoreSupport, uint64(abi.CoreSupportOptionalMRAccess))
	c.Require(c.file.context == nil, syscall.EINVAL)
	if !c.Failed() {
		c.file.context = c.file.device.Ops.AllocContext(c)
	}
	if !c.Failed() {
		c.file.id = c.file.device.nextID(abi.ObjectDevice)
	}
}

func queryContext(c *Command) {
	c.needContext()
	importable := offered[ImportableContext](c, c.file.context)
	Output(c, abi.AttrQueryContextNumCompVectors, c.file.device.Identity.CompletionVectors)
	Output(c, abi.AttrQueryContextCoreSupport, uint64(abi.CoreSupportOptionalMRAccess))
	if !c.Failed() {
		importable.Query(c)
	}
}

func (c *Command) needContext() { c.Require(c.file.context != nil, syscall.EINVAL) }

// Context returns what the driver's AllocContext made for the caller's file.
func (c *Command) Context() Context { return c.file.context }

// Mmap leaves the meaning of the offset to the driver.
func (f *uverbsFile) Mmap(call Call, request MapRequest) (Mapping, error) {
	if err := f.refusal(); err != nil {
		return Mapping{}, err
	}
	c := &Command{Call: call, file: f}
	c.needContext()
	c.Require(!request.Private && request.Offset%c.PageSize() == 0 && request.Length > 0, syscall.EINVAL)
	if c.Failed() {
		return Mapping{}, c.err
	}
	mapping := f.context.Mmap(c, request)
	return mapping, c.finish()
}

// Pages returns the memory that the caller is about to map, in whole pages.
func (c *Command) Pages(request MapRequest) []byte {
	if c.Failed() {
		return nil
	}
	length := memory.Pages(0, uint64(request.Length), c.PageSize()) * c.PageSize()
	pages, err := c.Process.FrontEnd.Pages(c.file, request.Offset, int(length))
	c.Fail(err)
	return pages
}
