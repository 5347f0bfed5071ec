package kernel

import (
	"syscall"

	"github.com/doorbell-rdma/doorbell/sim/internal/ethernet"
	"github.com/doorbell-rdma/doorbell/sim/internal/fabric"
	"github.com/doorbell-rdma/doorbell/sim/internal/transport"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

const (
	standardQPAttrs = 1<<21 - 1 // IB_QP_ATTR_STANDARD_BITS
	privilegedQKey  = 1 << 31
)

func modifyQP(c *Command) {
	req := request[abi.ModifyQP](c)
	c.Require(req.AttrMask&^standardQPAttrs == 0, syscall.EOPNOTSUPP)
	c.modify(&req)
}

func modifyQPExtended(c *Command) {
	req := request[abi.ExModifyQP](c).Base
	c.Require(req.AttrMask&^(standardQPAttrs|abi.QPAttrRateLimit) == 0, syscall.EOPNOTSUPP)
	c.modify(&req)
	respond(c, abi.ExModifyQPResp{ResponseLength: uint32(abi.Size[abi.ExModifyQPResp]())})
}

// modify follows modify_qp in Linux's uverbs_cmd.c, and _ib_modify_qp in verbs.c.
func (c *Command) modify(req *abi.ModifyQP) {
	o := c.find(abi.ObjectQP, uint64(req.QPHandle))
	if c.Failed() {
		return
	}
	has := func(bit uint32) bool { return req.AttrMask&bit != 0 }
	qp := as[*queuePair](o)
	req.AttrMask &^= ignoredAttrs[qp.kind]
	number := qp.port
	if has(abi.QPAttrPort) {
		number = ib.Port(req.PortNum)
		c.port(uint64(number))
	}
	c.Require(!has(abi.QPAttrAV) || ib.Port(req.Dest.PortNum) == number, syscall.EINVAL)
	c.Require(!has(abi.QPAttrQKey) || req.QKey&privilegedQKey == 0 || c.Process.NetRaw, syscall.EPERM)
	var path transport.Path
	var port *fabric.Port
	if has(abi.QPAttrAV) {
		port, path = c.path(req.Dest)
		if qp.kind.IsConnected() {
			c.resolve(port, &path)
			path.UDPPort = ethernet.SourcePort(path.FlowLabel, qp.Number(), ib.QPN(req.DestQPNum))
		}
	}
	if !c.Failed() {
		qp.Modify(c, req, path)
	}
	if c.Failed() {
		return
	}
	qp.port = number
	if has(abi.QPAttrAV) {
		qp.source.hold(port, path)
	}
}
