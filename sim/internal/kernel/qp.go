package kernel

import (
	"slices"
	"syscall"

	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// QPType is abi.QPTRC or the like.
type QPType uint64

// IsConnected reports whether a queue pair of the type has one peer.
func (t QPType) IsConnected() bool { return t == abi.QPTRC || t == abi.QPTUC }

// queuePair adds what the core keeps in struct ib_qp to a driver's queue pair.
type queuePair struct {
	QP
	kind      QPType
	signalAll bool
	port      ib.Port // zero until one is set
	groups    []group
}

type group struct {
	gid ib.GID
	lid ib.LID
}

// Destroy leaves the groups that the program did not.
func (qp *queuePair) Destroy() {
	for _, g := range qp.groups {
		qp.QP.(MulticastQP).Detach(g.gid)
	}
	qp.QP.Destroy()
}

func (c *Command) qpType() QPType {
	kind := Input[QPType](c, abi.AttrCreateQPType)
	switch kind {
	case abi.QPTRC, abi.QPTUC, abi.QPTUD, abi.QPTDriver:
	case abi.QPTRawPacket:
		c.Require(c.Process.NetRaw, syscall.EPERM)
		c.Fail(syscall.EOPNOTSUPP)
	case abi.QPTXRCIni, abi.QPTXRCTgt:
		c.Fail(syscall.EOPNOTSUPP)
	default:
		c.Fail(syscall.EINVAL)
	}
	return kind
}

// qpFlags follows check_creation_flags in Linux's uverbs_std_types_qp.c.
func (c *Command) qpFlags(kind QPType) uint64 {
	const (
		rawOnly = abi.QPCreateScatterFcs | abi.QPCreateCvlanStripping
		known   = rawOnly | abi.QPCreateSQSigAll | abi.QPCreateBlockMulticastLoopback | abi.QPCreatePciWriteEndPadding
	)
	flags := c.flags(abi.AttrCreateQPFlags, known)
	c.Require(!kind.IsConnected() || flags&^abi.QPCreateSQSigAll == 0, syscall.EINVAL)
	c.Require(kind != abi.QPTUD || flags&rawOnly == 0, syscall.EINVAL)
	c.Require(!c.Has(abi.AttrCreateQPSourceQPN), syscall.EOPNOTSUPP)
	return flags
}

func createQP(c *Command) {
	config := QPConfig{Capacity: Input[abi.QPCap](c, abi.AttrCreateQPCap), Type: c.qpType()}
	pd, sendCQ, recvCQ := c.object(abi.AttrCreateQPPDHandle), c.object(abi.AttrCreateQPSendCQHandle), c.object(abi.AttrCreateQPRecvCQHandle)
	config.Flags = c.qpFlags(config.Type)
	o := &object{kind: abi.ObjectQP, parents: []*object{pd, sendCQ, recvCQ}, events: c.asyncSource(abi.AttrCreateQPEventFD, abi.AttrCreateQPUserHandle)}
	if c.Failed() {
		return
	}
	config.PD, config.SendCQ, config.RecvCQ, config.Events = pd.Resource, sendCQ.Resource, recvCQ.Resource, &o.events
	if srq := c.attr(abi.AttrCreateQPSRQHandle).object; srq != nil {
		config.SRQ, o.parents = srq.Resource, append(o.parents, srq)
	}
	qp := c.file.context.CreateQP(c, &config)
	if qp == nil {
		return
	}
	c.create(o, &queuePair{QP: qp, kind: config.Type, signalAll: config.Flags&abi.QPCreateSQSigAll != 0})
	c.outputHandle(abi.AttrCreateQPHandle, uint64(o.handle))
	Output(c, abi.AttrCreateQPRespCap, config.Capacity)
	Output(c, abi.AttrCreateQPRespQPNum, qp.Number())
}

func queryQP(c *Command) {
	req := request[abi.QueryQP](c)
	qp := as[*queuePair](c.find(abi.ObjectQP, uint64(req.QPHandle)))
	if c.Failed() {
		return
	}
	response := qp.Query()
	if qp.signalAll {
		response.SQSigAll = 1
	}
	respond(c, response)
}

// groupMember reads an attach or detach request, which have one layout.
func (c *Command) groupMember() (*object, *queuePair, group) {
	req := request[abi.AttachMcast](c)
	o := c.find(abi.ObjectQP, uint64(req.QPHandle))
	return o, as[*queuePair](o), group{req.GID, ib.LID(req.MLID)}
}

// attachGroup follows Linux's ib_attach_mcast.
func attachGroup(c *Command) {
	o, qp, g := c.groupMember()
	if c.Failed() || slices.Contains(qp.groups, g) {
		return
	}
	member := offered[MulticastQP](c, qp.QP)
	c.Require(g.gid.IsMulticast() && qp.kind == abi.QPTUD, syscall.EINVAL)
	c.Require(g.lid.IsMulticast() || c.file.device.Identity.Node.LinkLayer != ib.InfiniBand, syscall.EINVAL)
	if !c.Failed() {
		member.Attach(c, g.gid)
	}
	if !c.Failed() {
		qp.groups = append(qp.groups, g)
		o.users++
	}
}

func detachGroup(c *Command) {
	o, qp, g := c.groupMember()
	c.Require(c.Failed() || slices.Contains(qp.groups, g), syscall.EINVAL)
	if c.Failed() {
		return
	}
	qp.groups = slices.DeleteFunc(qp.groups, func(other group) bool { return other == g })
	o.users--
	qp.QP.(MulticastQP).Detach(g.gid)
}
