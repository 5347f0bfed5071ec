package kernel

import (
	"fmt"
	"math"
	"math/bits"
	"slices"
	"syscall"
	"unsafe"

	"github.com/doorbell-rdma/doorbell/sim/internal/hca"
	"github.com/doorbell-rdma/doorbell/sim/internal/incident"
	"github.com/doorbell-rdma/doorbell/sim/internal/transport"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/abi/mlx5abi"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

type queuePair struct {
	objectHeader
	*hca.QP
	queueMemory
	events    eventSource
	recvCaps  abi.QPCap
	signalAll bool
	groups    []group
	source    sourceGID

	// known is the state as the kernel last saw it. It goes stale when the
	// adapter fails the queue pair, until a query.
	known transport.State
	// access is as it was set, before a depth of zero masks reads and atomics.
	access       transport.Access
	acceptsReads bool
}

type group struct {
	gid ib.GID
	lid ib.LID
}

func (qp *queuePair) String() string {
	return fmt.Sprintf("%v QP 0x%06x", qp.Service, uint32(qp.Number))
}

func (qp *queuePair) destroy() {
	for _, g := range qp.groups {
		qp.Detach(g.gid)
	}
	qp.source.drop()
	qp.Destroy()
	qp.release()
	qp.events.withdraw()
}

var services = map[uint64]transport.Service{abi.QPTRC: transport.RC, abi.QPTUC: transport.UC, abi.QPTUD: transport.UD}

func (c *command) service() transport.Service {
	kind := input[uint64](c, abi.AttrCreateQPType)
	service, modelled := services[kind]
	switch kind {
	case abi.QPTRawPacket:
		c.require(c.Process.NetRaw, syscall.EPERM)
		fallthrough
	case abi.QPTXRCIni, abi.QPTXRCTgt, abi.QPTDriver:
		c.fail(syscall.EOPNOTSUPP)
	}
	c.require(modelled, syscall.EINVAL)
	return service
}

func (c *command) createFlags(service transport.Service) uint64 {
	const (
		rawOnly  = abi.QPCreateScatterFcs | abi.QPCreateCvlanStripping
		modelled = abi.QPCreateSQSigAll | abi.QPCreateBlockMulticastLoopback
	)
	flags := c.flags(abi.AttrCreateQPFlags, modelled|rawOnly|abi.QPCreatePciWriteEndPadding)
	c.require(flags&rawOnly == 0 && (service == transport.UD || flags&^abi.QPCreateSQSigAll == 0), syscall.EINVAL)
	c.require(flags&^modelled == 0 && !c.has(abi.AttrCreateQPSourceQPN), syscall.EOPNOTSUPP)
	return flags
}

func (c *command) privateQPRequest() mlx5abi.CreateQP {
	const (
		shortest   = int(unsafe.Offsetof(mlx5abi.CreateQP{}.ECEOptions))
		understood = int(unsafe.Offsetof(mlx5abi.CreateQP{}.Reserved))
		knownFlags = mlx5abi.QPFlagSignature | mlx5abi.QPFlagScatterCQE | mlx5abi.QPFlagAllowScatterCQE |
			mlx5abi.QPFlagBfregIndex | mlx5abi.QPFlagUARPageIndex
	)
	c.require(c.driverIn.length >= shortest && c.isZero(c.driverIn.from(understood)), syscall.EINVAL)
	private := read[mlx5abi.CreateQP](c, c.driverIn)
	c.require(private.Flags&^knownFlags == 0, syscall.EINVAL)
	if c.file.context.cqeVersion == 0 {
		c.require(private.Uidx == hca.NoUserIndex, syscall.EINVAL)
	} else {
		c.require(private.Uidx < hca.NoUserIndex, syscall.EINVAL)
	}
	return private
}

// uarOfQP returns the queue pair's UAR page, and its register if the kernel chose.
func (c *command) uarOfQP(private mlx5abi.CreateQP) (register, page uint32) {
	switch choice := private.Flags & (mlx5abi.QPFlagUARPageIndex | mlx5abi.QPFlagBfregIndex); {
	case choice == mlx5abi.QPFlagUARPageIndex:
		return noRegister, private.BfregIndex
	case choice == 0 && !c.file.context.dynamicUARs:
		return c.file.context.takeRegister()
	}
	c.fail(syscall.EINVAL)
	return 0, 0
}

// layOutQP checks the sizes of both rings, and returns that of their buffer.
func (c *command) layOutQP(config *hca.QPConfig, private mlx5abi.CreateQP, caps *abi.QPCap) uint64 {
	c.require(caps.MaxRecvWR <= hca.MaxQueueDepth && private.RQWQEShift < 31, syscall.EINVAL)
	c.require(private.SQWQECount <= hca.MaxQueueDepth && bits.OnesCount32(private.SQWQECount) <= 1, syscall.EINVAL)
	if config.SRQ != nil || caps.MaxRecvWR == 0 {
		c.require(private.RQWQECount == 0 && private.RQWQEShift == 0, syscall.EINVAL)
		caps.MaxRecvWR, caps.MaxRecvSGE = 0, 0
	}
	recvBytes := uint64(private.RQWQECount) << private.RQWQEShift
	total := recvBytes + uint64(private.SQWQECount)*hca.BlockSize
	c.require(total <= math.MaxInt32, syscall.EINVAL)
	if c.failed() {
		return 0
	}
	config.SendBlocks = private.SQWQECount
	if private.RQWQECount > 0 {
		// The adapter is told logarithms, and puts the send ring where they say.
		config.Recv.Entries, config.Recv.Stride = 1<<(bits.Len32(private.RQWQECount)-1), 1<<private.RQWQEShift
		if config.Recv.Entries != private.RQWQECount {
			c.report(incident.Incident{Cause: incident.RecvRingRounded, Got: uint64(private.RQWQECount), Want: uint64(config.Recv.Entries)})
		}
	}
	return total
}

func createQP(c *command) {
	caps, service := input[abi.QPCap](c, abi.AttrCreateQPCap), c.service()
	pd := handle[*protectionDomain](c, abi.AttrCreateQPPDHandle)
	sendCQ := handle[*completionQueue](c, abi.AttrCreateQPSendCQHandle)
	recvCQ := handle[*completionQueue](c, abi.AttrCreateQPRecvCQHandle)
	flags, private := c.createFlags(service), c.privateQPRequest()
	if c.failed() {
		return
	}
	qp := &queuePair{
		events:    c.asyncSource(abi.AttrCreateQPEventFD, abi.AttrCreateQPUserHandle),
		signalAll: flags&abi.QPCreateSQSigAll != 0,
	}
	scatter := private.Flags&mlx5abi.QPFlagScatterCQE != 0
	config := hca.QPConfig{
		Service:          service,
		Origin:           c.Origin,
		PD:               pd.number,
		SendCQ:           sendCQ.CQ,
		RecvCQ:           recvCQ.CQ,
		UserIndex:        private.Uidx,
		Signature:        private.Flags&mlx5abi.QPFlagSignature != 0,
		ScatterReceives:  scatter && service != transport.UD,
		ScatterResponses: scatter && (qp.signalAll || private.Flags&mlx5abi.QPFlagAllowScatterCQE != 0),
		BlockLoopback:    flags&abi.QPCreateBlockMulticastLoopback != 0,
		Notify:           func(e transport.Event) { qp.events.raise(uint32(e)) },
	}
	parents := []object{pd, sendCQ, recvCQ}
	if srq, ok := c.attr(abi.AttrCreateQPSRQHandle).object.(*sharedQueue); ok {
		config.SRQ, parents = srq.SRQ, append(parents, srq)
	}
	size := c.layOutQP(&config, private, &caps)
	var response mlx5abi.CreateQPResp
	response.BfregIndex, config.UAR = c.uarOfQP(private)
	if size == 0 {
		private.BufAddr = 0
	}
	if qp.queueMemory = c.pinQueue(private.BufAddr, size, false, private.DbAddr); !c.failed() {
		config.Recv.Memory, config.Record = qp.ring.Region, qp.record
		qp.QP, c.err = c.file.device.Adapter.CreateQP(config)
	}
	if c.failed() {
		qp.release()
		return
	}
	qp.recvCaps = abi.QPCap{MaxRecvWR: private.RQWQECount, MaxRecvSGE: config.Recv.Stride / hca.SegmentSize}
	c.outputHandle(abi.AttrCreateQPHandle, uint64(c.create(abi.ObjectQP, qp, parents...)))
	c.writeCut(c.driverOut, abi.Bytes(&response))
	output(c, abi.AttrCreateQPRespCap, caps)
	output(c, abi.AttrCreateQPRespQPNum, qp.Number)
}

// groupMember reads an attach or detach request, which have one layout.
func (c *command) groupMember() (*queuePair, group) {
	req := request[abi.AttachMcast](c)
	return find[*queuePair](c, abi.ObjectQP, req.QPHandle), group{req.GID, ib.LID(req.MLID)}
}

func attachGroup(c *command) {
	qp, g := c.groupMember()
	if c.failed() || slices.Contains(qp.groups, g) {
		return
	}
	c.require(g.gid.IsMulticast() && qp.Service == transport.UD, syscall.EINVAL)
	c.require(g.lid.IsMulticast() || qp.Port().LinkLayer() != ib.InfiniBand, syscall.EINVAL)
	if !c.failed() {
		c.fail(qp.Attach(g.gid))
	}
	if !c.failed() {
		qp.groups = append(qp.groups, g)
	}
}

func detachGroup(c *command) {
	qp, g := c.groupMember()
	if c.failed() {
		return
	}
	i := slices.Index(qp.groups, g)
	if c.require(i >= 0, syscall.EINVAL); c.failed() {
		return
	}
	qp.groups = slices.Delete(qp.groups, i, i+1)
	qp.Detach(g.gid)
}
