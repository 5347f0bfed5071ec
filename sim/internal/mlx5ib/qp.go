package mlx5ib

import (
	"fmt"
	"math"
	"math/bits"
	"syscall"
	"unsafe"

	"github.com/doorbell-rdma/doorbell/sim/internal/hca"
	"github.com/doorbell-rdma/doorbell/sim/internal/incident"
	"github.com/doorbell-rdma/doorbell/sim/internal/kernel"
	"github.com/doorbell-rdma/doorbell/sim/internal/transport"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/abi/mlx5abi"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

type queuePair struct {
	card *hca.QP
	queueMemory
	loan
	adapter  *hca.Adapter
	kind     kernel.QPType
	recvCaps abi.QPCap

	// known is the state as the kernel last saw it. It goes stale when the
	// adapter fails the queue pair, until a query.
	known transport.State
	// access is as it was set, before a depth of zero masks reads and atomics.
	access       transport.Access
	acceptsReads bool
}

func (qp *queuePair) String() string {
	return fmt.Sprintf("%v QP 0x%06x", qp.card.Service, uint32(qp.Number()))
}

// Number implements [kernel.QP].
func (qp *queuePair) Number() ib.QPN { return qp.card.Number }

// Destroy implements [kernel.Resource].
func (qp *queuePair) Destroy() {
	qp.card.Destroy()
	if qp.kind != abi.QPTXRCTgt {
		qp.release()
	}
}

// Attach implements [kernel.MulticastQP].
func (qp *queuePair) Attach(c *kernel.Command, group ib.GID) { accepted(c, qp.card.Attach(group)) }

// Detach implements [kernel.MulticastQP].
func (qp *queuePair) Detach(group ib.GID) { qp.card.Detach(group) }

var services = map[kernel.QPType]transport.Service{
	abi.QPTRC: transport.RC, abi.QPTUC: transport.UC, abi.QPTUD: transport.UD, abi.QPTXRCIni: transport.XRC, abi.QPTXRCTgt: transport.XRC,
}

func (u *userContext) privateQPRequest(c *kernel.Command) mlx5abi.CreateQP {
	const (
		shortest   = int(unsafe.Offsetof(mlx5abi.CreateQP{}.ECEOptions))
		understood = int(unsafe.Offsetof(mlx5abi.CreateQP{}.Reserved))
		knownFlags = mlx5abi.QPFlagSignature | mlx5abi.QPFlagScatterCQE | mlx5abi.QPFlagAllowScatterCQE |
			mlx5abi.QPFlagBfregIndex | mlx5abi.QPFlagUARPageIndex
	)
	c.Require(c.DriverIn.Length >= shortest && c.IsZero(c.DriverIn.From(understood)), syscall.EINVAL)
	private := kernel.Read[mlx5abi.CreateQP](c, c.DriverIn)
	c.Require(private.Flags&^knownFlags == 0, syscall.EINVAL)
	u.checkUserIndex(c, private.Uidx)
	return private
}

// checkUserIndex follows verify_assign_uidx.
func (u *userContext) checkUserIndex(c *kernel.Command, index uint32) {
	if u.cqeVersion == 0 {
		c.Require(index == hca.NoUserIndex, syscall.EINVAL)
	} else {
		c.Require(index < hca.NoUserIndex, syscall.EINVAL)
	}
}

// uarOfQP returns the queue pair's UAR page, and its register if the kernel chose.
func (u *userContext) uarOfQP(c *kernel.Command, private mlx5abi.CreateQP) (register, page uint32) {
	switch choice := private.Flags & (mlx5abi.QPFlagUARPageIndex | mlx5abi.QPFlagBfregIndex); {
	case choice == mlx5abi.QPFlagUARPageIndex:
		return noRegister, private.BfregIndex
	case choice == 0 && !u.dynamicUARs:
		return u.takeRegister()
	}
	c.Fail(syscall.EINVAL)
	return 0, 0
}

// layOutQP checks the sizes of both rings, and returns that of their buffer.
func (u *userContext) layOutQP(c *kernel.Command, config *hca.QPConfig, private mlx5abi.CreateQP, caps *abi.QPCap) uint64 {
	c.Require(caps.MaxRecvWR <= hca.MaxQueueDepth && private.RQWQEShift < 31, syscall.EINVAL)
	c.Require(private.SQWQECount <= hca.MaxQueueDepth && bits.OnesCount32(private.SQWQECount) <= 1, syscall.EINVAL)
	if config.SRQ != nil || caps.MaxRecvWR == 0 {
		c.Require(private.RQWQECount == 0 && private.RQWQEShift == 0, syscall.EINVAL)
		caps.MaxRecvWR, caps.MaxRecvSGE = 0, 0
	}
	recvBytes := uint64(private.RQWQECount) << private.RQWQEShift
	total := recvBytes + uint64(private.SQWQECount)*hca.BlockSize
	c.Require(total <= math.MaxInt32, syscall.EINVAL)
	if c.Failed() {
		return 0
	}
	config.SendBlocks = private.SQWQECount
	if private.RQWQECount > 0 {
		// The adapter is told logarithms, and puts the send ring where they say.
		config.Recv.Entries, config.Recv.Stride = 1<<(bits.Len32(private.RQWQECount)-1), 1<<private.RQWQEShift
		if config.Recv.Entries != private.RQWQECount {
			u.adapter.Report(incident.Incident{Cause: incident.RecvRingRounded, Got: uint64(private.RQWQECount), Want: uint64(config.Recv.Entries)})
		}
	}
	return total
}

// CreateQP follows mlx5_ib_create_qp and _create_user_qp.
func (u *userContext) CreateQP(c *kernel.Command, asked *kernel.QPConfig) kernel.QP {
	service, modelled := services[asked.Type]
	c.Require(modelled && asked.Flags&^(abi.QPCreateSQSigAll|abi.QPCreateBlockMulticastLoopback) == 0, syscall.EOPNOTSUPP)
	private := u.privateQPRequest(c)
	if asked.Type == abi.QPTXRCTgt {
		return u.createTarget(c, asked)
	}
	scatter := private.Flags&mlx5abi.QPFlagScatterCQE != 0 && service != transport.XRC
	config := hca.QPConfig{
		Service:          service,
		Origin:           c.Origin(),
		PD:               numberOf(asked.PD),
		SendCQ:           asked.SendCQ.(*completionQueue).CQ,
		RecvCQ:           asked.RecvCQ.(*completionQueue).CQ,
		UserIndex:        private.Uidx,
		Signature:        private.Flags&mlx5abi.QPFlagSignature != 0,
		ScatterReceives:  scatter && service != transport.UD,
		ScatterResponses: scatter && (asked.Flags&abi.QPCreateSQSigAll != 0 || private.Flags&mlx5abi.QPFlagAllowScatterCQE != 0),
		BlockLoopback:    asked.Flags&abi.QPCreateBlockMulticastLoopback != 0,
		Events:           eventQueue{async: asked.Events},
	}
	if srq, ok := asked.SRQ.(*sharedQueue); ok {
		config.SRQ = srq.card
	}
	size := u.layOutQP(c, &config, private, &asked.Capacity)
	var response mlx5abi.CreateQPResp
	response.BfregIndex, config.UAR = u.uarOfQP(c, private)
	var ring *kernel.Pinned
	if size > 0 {
		ring = pinRing(c, private.BufAddr, size, false)
		config.Recv.Memory = ring.Region
	}
	qp := &queuePair{queueMemory: u.pinQueue(c, ring, private.DbAddr), adapter: u.adapter, kind: asked.Type}
	if c.Failed() {
		return nil
	}
	config.Record = qp.record
	card, status := u.adapter.CreateQP(config)
	if !accepted(c, status) {
		return nil
	}
	qp.hold()
	qp.object = u.program.LendQP(card)
	qp.card, qp.recvCaps = card, abi.QPCap{MaxRecvWR: private.RQWQECount, MaxRecvSGE: config.Recv.Stride / hca.SegmentSize}
	c.WriteCut(c.DriverOut, abi.Bytes(&response))
	return qp
}
