package kernel

import (
	"syscall"

	"github.com/doorbell-rdma/doorbell/sim/internal/memory"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
)

// DMABuf is an open dma-buf: memory of this process that another driver exports.
type DMABuf struct {
	BaseFile
	Memory []byte
}

// registerDMABuf follows Linux's uverbs_std_types_mr.c and ib_umem_dmabuf_get.
// The exporter has pinned the pages, so they count against no limit.
func registerDMABuf(c *Command) {
	const allowed = abi.AccessLocalWrite | abi.AccessRemoteWrite | abi.AccessRemoteRead | abi.AccessRemoteAtomic | abi.AccessRelaxedOrdering
	offset, pd := Input[uint64](c, abi.AttrRegDmabufMROffset), c.object(abi.AttrRegDmabufMRPDHandle)
	mr := &memoryRegion{Region: Region{
		PD: as[Resource](pd), IOVA: Input[uint64](c, abi.AttrRegDmabufMRIOVA), Length: Input[uint64](c, abi.AttrRegDmabufMRLength),
	}}
	c.Require(c.sameWithinPage(offset, mr.IOVA), syscall.EINVAL)
	mr.Access = c.CheckAccess(uint32(c.Flags(abi.AttrRegDmabufMRAccessFlags, allowed)))
	file := c.Process.FrontEnd.Lookup(host.FD(Input[uint32](c, abi.AttrRegDmabufMRFD)))
	c.Require(file != nil, syscall.EBADF)
	buf, exported := file.(*DMABuf)
	c.Require(exported && mr.Length > 0 && offset <= uint64(len(buf.Memory)) && mr.Length <= uint64(len(buf.Memory))-offset, syscall.EINVAL)
	if c.Failed() {
		return
	}
	var err error
	part := buf.Memory[offset:]
	mr.Memory, err = memory.Lent{part}.Pin(memory.AddressOf(part), mr.Length, mr.writable())
	if c.Fail(err); !c.Failed() {
		mr.MR = c.file.context.RegisterMR(c, mr.Region)
	}
	if mr.MR == nil {
		return
	}
	o := &object{kind: abi.ObjectMR, parents: []*object{pd}}
	c.create(o, mr)
	lkey, rkey := mr.Keys()
	c.outputHandle(abi.AttrRegDmabufMRHandle, uint64(o.handle))
	Output(c, abi.AttrRegDmabufMRRespLKey, lkey)
	Output(c, abi.AttrRegDmabufMRRespRKey, rkey)
}
