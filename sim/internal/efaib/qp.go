package efaib

import (
	"fmt"
	"syscall"
	"unsafe"

	"github.com/doorbell-rdma/doorbell/sim/internal/efacard"
	"github.com/doorbell-rdma/doorbell/sim/internal/kernel"
	"github.com/doorbell-rdma/doorbell/sim/internal/transport"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/abi/efaabi"
	"github.com/doorbell-rdma/doorbell/uverbs/abi/efaio"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// createQP is struct efa_ibv_create_qp as Linux 6.12 has it.
type createQP struct {
	efaabi.CreateQP
	Flags    uint16
	Reserved [6]byte
}

type queuePair struct {
	card     *efacard.QP
	context  *userContext
	offered  []*offer
	capacity abi.QPCap
	// known is the state that the kernel last set. It goes stale when the card fails the queue pair.
	known transport.State
}

func (qp *queuePair) String() string {
	return fmt.Sprintf("%v QP 0x%06x", qp.card.Service, uint32(qp.Number()))
}

// Number implements [kernel.QP].
func (qp *queuePair) Number() ib.QPN { return qp.card.Number }

// Destroy implements [kernel.Resource].
func (qp *queuePair) Destroy() {
	qp.card.Destroy()
	qp.context.withdraw(qp.offered)
}

// checkQP follows efa_create_qp up to the firmware's command.
func (u *userContext) checkQP(c *kernel.Command, asked *kernel.QPConfig) createQP {
	room := asked.Capacity
	c.Require(room.MaxSendWR <= efacard.MaxSends && room.MaxRecvWR <= efacard.MaxRecvDescs && room.MaxInlineData <= efaio.MaxInline &&
		room.MaxSendSGE <= efaio.MaxBuffers && room.MaxRecvSGE <= efacard.MaxRecvBuffers, syscall.EINVAL)
	c.Require((asked.Type == abi.QPTUD || asked.Type == abi.QPTDriver) && asked.SRQ == nil && asked.Flags&^abi.QPCreateSQSigAll == 0, syscall.EOPNOTSUPP)
	private := request[createQP](c, unsafe.Offsetof(createQP{}.Flags))
	c.Require(private.CompMask == 0 && private.Reserved == [6]byte{}, syscall.EINVAL)
	c.Require(private.Flags == 0 || private.Flags == efaabi.CreateQPWithUnsolicitedWriteRecv && u.Writes(), syscall.EOPNOTSUPP)
	c.Require(asked.Type == abi.QPTUD || private.DriverQPType == efaabi.QPDriverTypeSRD, syscall.EOPNOTSUPP)
	return private
}

// CreateQP follows efa_create_qp.
func (u *userContext) CreateQP(c *kernel.Command, asked *kernel.QPConfig) kernel.QP {
	private := u.checkQP(c, asked)
	if c.Failed() {
		return nil
	}
	config := efacard.QPConfig{
		Service: transport.SRD, PD: asked.PD.(protectionDomain).PD, Origin: c.Origin(),
		SendCQ: asked.SendCQ.(*completionQueue).card, RecvCQ: asked.RecvCQ.(*completionQueue).card,
		SendBytes: private.SQRingSize, RecvBytes: private.RQRingSize, Unsolicited: private.Flags != 0,
	}
	if asked.Type == abi.QPTUD {
		config.Service = transport.UD
	}
	q, status := u.Card.CreateQP(config)
	if !accepted(c, status) {
		return nil
	}
	doorbell, ring := u.offerDoorbell(&q.Send.Doorbell), u.offerRing(&q.Send.Ring)
	qp := &queuePair{card: q, context: u, offered: []*offer{doorbell, ring}, capacity: asked.Capacity}
	response := efaabi.CreateQPResp{
		SQDbMmapKey: doorbell.key, SQDbOffset: q.Send.Doorbell.Offset, LlqDescMmapKey: ring.key,
		SendSubCQIdx: q.Send.SubCQ, RecvSubCQIdx: q.Recv.SubCQ,
	}
	if config.RecvBytes > 0 {
		doorbell, ring = u.offerDoorbell(&q.Recv.Doorbell), u.offerRing(&q.Recv.Ring)
		qp.offered = append(qp.offered, doorbell, ring)
		response.RQDbMmapKey, response.RQDbOffset, response.RQMmapKey, response.RQMmapSize = doorbell.key, q.Recv.Doorbell.Offset, ring.key, ring.length
	}
	respond(c, response)
	return qp
}

const sharedAttrs = abi.QPAttrState | abi.QPAttrPKeyIndex | abi.QPAttrPort | abi.QPAttrQKey | abi.QPAttrSQPSN | abi.QPAttrRNRRetry

// Modify follows efa_modify_qp.
func (qp *queuePair) Modify(c *kernel.Command, req *abi.ModifyQP, _ transport.Path) {
	const mostRNRRetries = 7
	has := func(bit uint32) bool { return req.AttrMask&bit != 0 }
	change := kernel.Transition{From: qp.known}
	if has(abi.QPAttrCurState) {
		change.From = transport.State(req.CurQPState)
	}
	if change.To = change.From; has(abi.QPAttrState) {
		change.To = transport.State(req.QPState)
	}
	mask := req.AttrMask
	if qp.card.Service == transport.SRD && change == (kernel.Transition{From: transport.RTR, To: transport.RTS}) {
		mask &^= abi.QPAttrRNRRetry // all that srd_qp_state_table adds to UD's
	}
	c.Require(c.IsZero(c.DriverIn), syscall.EINVAL)
	c.Require(req.AttrMask&^(sharedAttrs|abi.QPAttrCurState|abi.QPAttrEnSQDAsyncNotify) == 0, syscall.EOPNOTSUPP)
	c.Require(change.Allows(abi.QPTUD, mask), syscall.EINVAL)
	c.Require(!has(abi.QPAttrPKeyIndex) || req.PKeyIndex == 0, syscall.EOPNOTSUPP)
	// The rest is the firmware's, which knows the real state.
	stops := change.To == transport.Reset || change.To == transport.Error
	state := qp.card.State()
	c.Require(stops || state == change.From || state == transport.SQE && change.From == transport.RTS, syscall.EINVAL)
	if c.Require(!has(abi.QPAttrRNRRetry) || req.RNRRetry <= mostRNRRetries, syscall.EINVAL); c.Failed() {
		return
	}
	attrs := qp.card.Attributes()
	if has(abi.QPAttrQKey) {
		attrs.QKey = ib.QKey(req.QKey)
	}
	if has(abi.QPAttrSQPSN) {
		attrs.SendPSN = ib.PSN(req.SQPSN)
	}
	if has(abi.QPAttrRNRRetry) {
		attrs.RNRRetries = req.RNRRetry
	}
	if qp.known = change.To; has(abi.QPAttrState) {
		state = change.To
	}
	qp.card.Modify(state, attrs)
}

// Queryable implements [kernel.TerseQP], after efa_query_qp.
func (*queuePair) Queryable() uint32 { return sharedAttrs | abi.QPAttrCap }

// Query implements [kernel.QP].
func (qp *queuePair) Query() abi.QueryQPResp {
	a, room := qp.card.Attributes(), qp.capacity
	return abi.QueryQPResp{
		QPState: uint8(qp.card.State()), QKey: uint32(a.QKey), SQPSN: uint32(a.SendPSN), RNRRetry: a.RNRRetries, PortNum: 1,
		MaxSendWR: room.MaxSendWR, MaxRecvWR: room.MaxRecvWR, MaxSendSGE: room.MaxSendSGE, MaxRecvSGE: room.MaxRecvSGE, MaxInlineData: room.MaxInlineData,
	}
}
