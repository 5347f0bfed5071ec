package command

import (
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// Tag is our name for an object, which the kernel puts in its events.
type Tag uint64

// CQ is a request for a completion queue.
type CQ struct {
	Tag     Tag
	Depth   uint32
	Vector  uint32
	Flags   uint32
	Channel host.File
}

// CreateCQ creates a completion queue and returns its depth.
func (c *Conn) CreateCQ(r CQ, p Private) (h Handle, depth uint32, err error) {
	call := c.Method(abi.ObjectCQ, abi.MethodCQCreate).New(abi.AttrCreateCQHandle).
		In32(abi.AttrCreateCQCQE, r.Depth).
		In64(abi.AttrCreateCQUserHandle, uint64(r.Tag)).
		File(abi.AttrCreateCQCompChannel, r.Channel).
		In32(abi.AttrCreateCQCompVector, r.Vector).
		Out(abi.AttrCreateCQRespCQE, abi.Bytes(&depth)).
		File(abi.AttrCreateCQEventFD, c.Events).Optional()
	if r.Flags != 0 {
		call.In32(abi.AttrCreateCQFlags, r.Flags)
	}
	h, err = call.Private(p).Create()
	return h, depth, err
}

// ResizeCQ changes a completion queue's depth, and returns the new one.
func (c *Conn) ResizeCQ(h Handle, depth uint32, p Private) (uint32, error) {
	r, err := invoke[abi.ResizeCQResp](c, abi.CmdResizeCQ, abi.ResizeCQ{CQHandle: uint32(h), CQE: depth}, p)
	return r.CQE, err
}

// DestroyCQ frees a completion queue.
func (c *Conn) DestroyCQ(h Handle) error {
	return c.Method(abi.ObjectCQ, abi.MethodCQDestroy).Object(abi.AttrDestroyCQHandle, h).
		Out(abi.AttrDestroyCQResp, abi.Bytes(new(abi.DestroyCQResp))).Run()
}

// SRQ is a request for a shared receive queue.
type SRQ struct {
	Tag           Tag
	PD            Handle
	MaxWR, MaxSGE uint32
	XRCD, CQ      *Handle // both nil, unless the queue is for XRC
}

// CreateSRQ creates a shared receive queue, and updates the request's sizes.
func (c *Conn) CreateSRQ(r *SRQ, p Private) (Handle, error) {
	kind := uint64(abi.SRQTBasic)
	if r.XRCD != nil {
		kind = abi.SRQTXRC
	}
	call := c.Method(abi.ObjectSRQ, abi.MethodSRQCreate).New(abi.AttrCreateSRQHandle).
		Object(abi.AttrCreateSRQPDHandle, r.PD).
		In64(abi.AttrCreateSRQType, kind).
		In64(abi.AttrCreateSRQUserHandle, uint64(r.Tag)).
		In32(abi.AttrCreateSRQMaxWR, r.MaxWR).
		In32(abi.AttrCreateSRQMaxSGE, r.MaxSGE).
		In32(abi.AttrCreateSRQLimit, 0).
		File(abi.AttrCreateSRQEventFD, c.Events).Optional().
		Out(abi.AttrCreateSRQRespMaxWR, abi.Bytes(&r.MaxWR)).
		Out(abi.AttrCreateSRQRespMaxSGE, abi.Bytes(&r.MaxSGE))
	if r.XRCD != nil {
		call.Object(abi.AttrCreateSRQXRCDHandle, *r.XRCD).Object(abi.AttrCreateSRQCQHandle, *r.CQ).
			Out(abi.AttrCreateSRQRespSRQNum, abi.Bytes(new(uint32))) // which the driver's response repeats
	}
	return call.Private(p).Create()
}

// SetSRQLimit arms a shared receive queue's limit event.
func (c *Conn) SetSRQLimit(h Handle, limit uint32, p Private) error {
	request := abi.ModifySRQ{SRQHandle: uint32(h), AttrMask: abi.SRQLimit, SRQLimit: limit}
	return c.Write(abi.CmdModifySRQ, abi.Bytes(&request), nil).Private(p).Run()
}

// QuerySRQ asks for a shared receive queue's attributes.
func (c *Conn) QuerySRQ(h Handle) (abi.QuerySRQResp, error) {
	return invoke[abi.QuerySRQResp](c, abi.CmdQuerySRQ, abi.QuerySRQ{SRQHandle: uint32(h)}, Private{})
}

// DestroySRQ frees a shared receive queue.
func (c *Conn) DestroySRQ(h Handle) error {
	return c.Method(abi.ObjectSRQ, abi.MethodSRQDestroy).Object(abi.AttrDestroySRQHandle, h).
		Out(abi.AttrDestroySRQResp, abi.Bytes(new(abi.DestroySRQResp))).Run()
}

// QP is a request for a queue pair.
type QP struct {
	Tag                Tag
	PD, SendCQ, RecvCQ Handle
	SRQ                *Handle
	XRCD               Handle
	Type               uint8
	Cap                abi.QPCap
}

// CreateQP creates a queue pair, and updates the request's capacity.
func (c *Conn) CreateQP(r *QP, p Private) (h Handle, number ib.QPN, err error) {
	asked := r.Cap
	call := c.Method(abi.ObjectQP, abi.MethodQPCreate).New(abi.AttrCreateQPHandle)
	switch r.Type {
	case abi.QPTXRCTgt:
		call.Object(abi.AttrCreateQPXRCDHandle, r.XRCD)
	case abi.QPTXRCIni:
		call.Object(abi.AttrCreateQPPDHandle, r.PD).Object(abi.AttrCreateQPSendCQHandle, r.SendCQ)
	default:
		call.Object(abi.AttrCreateQPPDHandle, r.PD).Object(abi.AttrCreateQPSendCQHandle, r.SendCQ).Object(abi.AttrCreateQPRecvCQHandle, r.RecvCQ)
	}
	call.In64(abi.AttrCreateQPUserHandle, uint64(r.Tag)).
		In(abi.AttrCreateQPCap, abi.Bytes(&asked)).
		In64(abi.AttrCreateQPType, uint64(r.Type)).
		File(abi.AttrCreateQPEventFD, c.Events).Optional().
		Out(abi.AttrCreateQPRespCap, abi.Bytes(&r.Cap)).
		Out(abi.AttrCreateQPRespQPNum, abi.Bytes(&number))
	if r.SRQ != nil {
		call.Object(abi.AttrCreateQPSRQHandle, *r.SRQ)
	}
	h, err = call.Private(p).Create()
	return h, number, err
}

// ModifyQP changes a queue pair's state or attributes.
func (c *Conn) ModifyQP(h Handle, request abi.ModifyQP) error {
	request.QPHandle = uint32(h)
	return c.Write(abi.CmdModifyQP, abi.Bytes(&request), nil).Run()
}

// ModifyQPExtended is ModifyQP with the driver's own data.
func (c *Conn) ModifyQPExtended(h Handle, request abi.ModifyQP, p Private) error {
	request.QPHandle = uint32(h)
	_, err := invoke[abi.ExModifyQPResp](c, abi.CmdFlagExtended|abi.CmdModifyQP, abi.ExModifyQP{Base: request}, p)
	return err
}

// QueryQP asks for a queue pair's attributes.
func (c *Conn) QueryQP(h Handle, mask uint32) (abi.QueryQPResp, error) {
	return invoke[abi.QueryQPResp](c, abi.CmdQueryQP, abi.QueryQP{QPHandle: uint32(h), AttrMask: mask}, Private{})
}

// Multicast attaches a queue pair to a group or detaches it, by command.
func (c *Conn) Multicast(command uint32, h Handle, gid ib.GID, lid ib.LID) error {
	request := abi.AttachMcast{GID: gid, QPHandle: uint32(h), MLID: uint16(lid)}
	return c.Write(command, abi.Bytes(&request), nil).Run()
}

// DestroyQP frees a queue pair.
func (c *Conn) DestroyQP(h Handle) error {
	return c.Method(abi.ObjectQP, abi.MethodQPDestroy).Object(abi.AttrDestroyQPHandle, h).
		Out(abi.AttrDestroyQPResp, abi.Bytes(new(abi.DestroyQPResp))).Run()
}
