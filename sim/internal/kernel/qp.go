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
func (t QPType) IsConnected() bool { return t == abi.QPTRC || t == abi.QPTUC || t.isXRC() }

func (t QPType) isXRC() bool { return t == abi.QPTXRCIni || t == abi.QPTXRCTgt }

// queuePair adds what the core keeps in struct ib_qp to a driver's queue pair.
type queuePair struct {
	QP
	kind      QPType
	signalAll bool
	port      ib.Port // zero until one is set
	groups    []group
	source    sourceGID

	// An XRC target lives until the last program that opened it lets go.
	domain       *xrcDomain
	handles      int
	sharedEvents EventSource
}

// Free implements [NeededResource] for a driver's queue pair that does.
func (qp *queuePair) Free() error {
	if needed, ok := qp.QP.(NeededResource); ok {
		return needed.Free()
	}
	return nil
}

type group struct {
	gid ib.GID
	lid ib.LID
}

// Destroy leaves the groups that the program did not.
func (qp *queuePair) Destroy() {
	if qp.domain != nil {
		qp.handles--
		if qp.handles > 0 {
			return
		}
		delete(qp.domain.targets, qp.Number())
	}
	qp.source.drop()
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
		offered[XRCContext](c, c.file.context)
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
	flags := c.Flags(abi.AttrCreateQPFlags, known)
	c.Require(!kind.IsConnected() || flags&^abi.QPCreateSQSigAll == 0, syscall.EINVAL)
	c.Require(kind != abi.QPTUD || flags&rawOnly == 0, syscall.EINVAL)
	c.Require(!c.Has(abi.AttrCreateQPSourceQPN), syscall.EOPNOTSUPP)
	return flags
}

func createQP(c *Command) {
	config := QPConfig{Capacity: Input[abi.QPCap](c, abi.AttrCreateQPCap), Type: c.qpType()}
	config.Flags = c.qpFlags(config.Type)
	if config.Type == abi.QPTXRCTgt {
		c.createTarget(&config)
		return
	}
	pd, sendCQ := c.object(abi.AttrCreateQPPDHandle), c.object(abi.AttrCreateQPSendCQHandle)
	recvCQ, srq := sendCQ, c.attr(abi.AttrCreateQPSRQHandle).object
	o := &object{kind: abi.ObjectQP, parents: []*object{pd, sendCQ}, events: c.asyncSource(abi.AttrCreateQPEventFD, abi.AttrCreateQPUserHandle)}
	if config.Type == abi.QPTXRCIni {
		c.Require(srq == nil, syscall.EINVAL)
		config.Capacity.MaxRecvWR, config.Capacity.MaxRecvSGE = 0, 0
	} else {
		recvCQ = c.object(abi.AttrCreateQPRecvCQHandle)
		o.parents = append(o.parents, recvCQ)
	}
	c.Require(!c.Has(abi.AttrCreateQPXRCDHandle), syscall.EINVAL)
	c.Require(srq == nil || srq.parent(abi.ObjectXRCD) == nil, syscall.EINVAL)
	if c.Failed() {
		return
	}
	config.PD, config.SendCQ, config.RecvCQ, config.Events = pd.Resource, sendCQ.Resource, recvCQ.Resource, &o.events
	if srq != nil {
		config.SRQ, o.parents = srq.Resource, append(o.parents, srq)
	}
	qp := c.file.context.CreateQP(c, &config)
	if qp == nil {
		return
	}
	c.create(o, &queuePair{QP: qp, kind: config.Type, signalAll: config.Flags&abi.QPCreateSQSigAll != 0})
	c.describeNewQP(o, config.Capacity)
}

func (c *Command) describeNewQP(o *object, capacity abi.QPCap) {
	c.outputHandle(abi.AttrCreateQPHandle, uint64(o.handle))
	Output(c, abi.AttrCreateQPRespCap, capacity)
	Output(c, abi.AttrCreateQPRespQPNum, as[QP](o).Number())
}

func queryQP(c *Command) {
	req := request[abi.QueryQP](c)
	qp := as[*queuePair](c.find(abi.ObjectQP, uint64(req.QPHandle)))
	if c.Failed() {
		return
	}
	if terse, ok := qp.QP.(TerseQP); ok {
		c.Require(req.AttrMask&^terse.Queryable() == 0, syscall.EOPNOTSUPP)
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
