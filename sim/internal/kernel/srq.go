package kernel

import (
	"syscall"

	"github.com/doorbell-rdma/doorbell/uverbs/abi"
)

// createSRQ takes no notice of the limit, which counts only once the SRQ is modified.
func createSRQ(c *Command) {
	kind := Input[uint64](c, abi.AttrCreateSRQType)
	c.Require(kind <= abi.SRQTTM, syscall.EINVAL)
	c.Require(kind != abi.SRQTTM || c.Has(abi.AttrCreateSRQCQHandle), syscall.ENOENT)
	c.Require(kind != abi.SRQTTM, syscall.EOPNOTSUPP)
	driver, pd := offered[SRQContext](c, c.file.context), c.object(abi.AttrCreateSRQPDHandle)
	o := &object{kind: abi.ObjectSRQ, parents: []*object{pd}, events: c.asyncSource(abi.AttrCreateSRQEventFD, abi.AttrCreateSRQUserHandle)}
	config := SRQConfig{
		PD: as[Resource](pd), Events: &o.events,
		Depth: Input[uint32](c, abi.AttrCreateSRQMaxWR), SGEs: Input[uint32](c, abi.AttrCreateSRQMaxSGE),
	}
	if kind == abi.SRQTXRC {
		offered[XRCContext](c, c.file.context)
		c.Require(c.Has(abi.AttrCreateSRQXRCDHandle) && c.Has(abi.AttrCreateSRQCQHandle), syscall.ENOENT)
	}
	if c.Failed() {
		return
	}
	if kind == abi.SRQTXRC {
		domain, cq := c.object(abi.AttrCreateSRQXRCDHandle), c.object(abi.AttrCreateSRQCQHandle)
		config.XRCD, config.CQ, o.parents = as[*xrcDomain](domain).Resource, cq.Resource, append(o.parents, domain, cq)
	}
	if srq := driver.CreateSRQ(c, config); c.create(o, srq) {
		c.outputHandle(abi.AttrCreateSRQHandle, uint64(o.handle))
		Output(c, abi.AttrCreateSRQRespMaxWR, srq.Query().MaxWR)
		Output(c, abi.AttrCreateSRQRespMaxSGE, srq.Query().MaxSGE)
		if kind == abi.SRQTXRC {
			Output(c, abi.AttrCreateSRQRespSRQNum, srq.Number())
		}
	}
}

func modifySRQ(c *Command) {
	req := request[abi.ModifySRQ](c)
	if srq := as[SRQ](c.find(abi.ObjectSRQ, uint64(req.SRQHandle))); !c.Failed() {
		srq.Modify(c, req)
	}
}

func querySRQ(c *Command) {
	req := request[abi.QuerySRQ](c)
	if srq := as[SRQ](c.find(abi.ObjectSRQ, uint64(req.SRQHandle))); !c.Failed() {
		respond(c, srq.Query())
	}
}
