package kernel

import (
	"syscall"

	"github.com/doorbell-rdma/doorbell/uverbs/abi"
)

func createCQ(c *Command) {
	o := &object{kind: abi.ObjectCQ, events: c.asyncSource(abi.AttrCreateCQEventFD, abi.AttrCreateCQUserHandle)}
	o.completions = EventSource{file: c.attr(abi.AttrCreateCQCompChannel).events, element: o.events.element}
	config := CQConfig{
		Depth:       Input[uint32](c, abi.AttrCreateCQCQE),
		Flags:       c.Flags(abi.AttrCreateCQFlags, abi.CQFlagsTimestampCompletion|abi.CQFlagsIgnoreOverrun),
		Channel:     ChannelOf(o.completions.file),
		Completions: &o.completions,
		Events:      &o.events,
	}
	c.Require(Input[uint32](c, abi.AttrCreateCQCompVector) < c.file.device.Identity.CompletionVectors, syscall.EINVAL)
	if c.Failed() {
		return
	}
	if cq := c.file.context.CreateCQ(c, config); c.create(o, cq) {
		c.outputHandle(abi.AttrCreateCQHandle, uint64(o.handle))
		Output(c, abi.AttrCreateCQRespCQE, cq.Depth())
	}
}

func resizeCQ(c *Command) {
	req := request[abi.ResizeCQ](c)
	cq := as[CQ](c.find(abi.ObjectCQ, uint64(req.CQHandle)))
	if resizable := offered[ResizableCQ](c, cq); !c.Failed() {
		resizable.Resize(c, req.CQE)
		c.keepPinned()
		respond(c, abi.ResizeCQResp{CQE: cq.Depth()})
	}
}
