package kernel

import (
	"syscall"

	"github.com/doorbell-rdma/doorbell/uverbs/abi"
)

// createSRQ takes no notice of the limit, which counts only once the SRQ is modified.
func createSRQ(c *Command) {
	kind := Input[uint64](c, abi.AttrCreateSRQType)
	c.Require(kind <= abi.SRQTTM, syscall.EINVAL)
	c.Require(kind == abi.SRQTBasic, syscall.EOPNOTSUPP)
	driver, pd := offered[SRQContext](c, c.file.context), c.object(abi.AttrCreateSRQPDHandle)
	o := &object{kind: abi.ObjectSRQ, parents: []*object{pd}, events: c.asyncSource(abi.AttrCreateSRQEventFD, abi.AttrCreateSRQUserHandle)}
	config := SRQConfig{
		PD: as[Resource](pd), Events: &o.events,
		Depth: Input[uint32](c, abi.AttrCreateSRQMaxWR), SGEs: Input[uint32](c, abi.AttrCreateSRQMaxSGE),
	}
	if c.Failed() {
		return
	}
	if srq := driver.CreateSRQ(c, config); c.create(o, srq) {
		c.outputHandle(abi.AttrCreateSRQHandle, uint64(o.handle))
		Output(c, abi.AttrCreateSRQRespMaxWR, srq.Query().MaxWR)
		Output(c, abi.AttrCreateSRQRespMaxSGE, srq.Query().MaxSGE)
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
