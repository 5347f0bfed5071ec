package hca

import (
	"github.com/doorbell-rdma/doorbell/sim/internal/inspect"
	"github.com/doorbell-rdma/doorbell/sim/internal/transport"
	"github.com/doorbell-rdma/doorbell/sim/internal/wire"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// mlx5_cqe64 and mlx5_err_cqe, of rdma-core's providers/mlx5/mlx5dv.h. In a
// 128-byte entry they are the second half.
const (
	cqePathBits       = 17
	cqeSourceLID      = 22
	cqeSource         = 24 // GRH flag, SL and source QP
	cqeUserIndex      = 32 // in version 0, the SRQ's number
	cqeImmediate      = 36 // or the invalidated key, or the P_Key index
	cqeByteCount      = 44
	cqeTimestamp      = 48
	cqeVendorSyndrome = 54
	cqeSyndrome       = 55
	cqeOpcodeAndQPN   = 56
	cqeWQECounter     = 60
	cqeKind           = 63
	cqeSize           = 64

	cqeOwnerBit     = 1 << 0
	cqeSolicitedBit = 1 << 1
	cqeInline32     = 1 << 2
	cqeInline64     = 1 << 3

	cqeHasGRH = 1 << 28

	cqeKindShift   = 4
	cqeSLShift     = 24
	cqeOpcodeShift = 24
)

// The kinds of CQE, in the top half of the last byte.
const (
	cqeRequester      = 0x0
	cqeWriteImmediate = 0x1
	cqeSend           = 0x2
	cqeSendImmediate  = 0x3
	cqeSendInvalidate = 0x4
	cqeResize         = 0x5
	cqeRequesterError = 0xd
	cqeResponderError = 0xe
)

// syndromes gives each failure's syndrome, and a vendor syndrome that ConnectX
// adapters are known to report with it.
var syndromes = [...]struct{ standard, vendor uint8 }{
	transport.LocalLength:          {0x01, 0x68},
	transport.LocalOperation:       {0x02, 0x68},
	transport.LocalProtection:      {0x04, 0x51},
	transport.Flushed:              {0x05, 0xf9},
	transport.BindFailed:           {0x06, 0x78},
	transport.BadResponse:          {0x10, 0x00},
	transport.LocalAccess:          {0x11, 0x00},
	transport.RemoteInvalidRequest: {0x12, 0x8a},
	transport.RemoteAccess:         {0x13, 0x88},
	transport.RemoteOperation:      {0x14, 0x89},
	transport.RetryExceeded:        {0x15, 0x81},
	transport.RNRRetryExceeded:     {0x16, 0x87},
}

type cqe = [cqeSize]byte

// newCQE starts the CQE that the next push will write.
func (a *Adapter) newCQE(kind uint8) *cqe {
	clear(a.cqe[:])
	e := (*cqe)(a.cqe[cqeSize:])
	e[cqeKind] = kind << cqeKindShift
	return e
}

// newCQE starts a CQE for one of the queue pair's WQEs.
func (q *QP) newCQE(kind, opcode uint8, index uint16) *cqe {
	e, name := q.adapter.newCQE(kind), q.config.UserIndex
	srq := q.config.SRQ
	if q.isTarget() {
		srq, name = q.filling, q.filling.UserIndex
	}
	if name == NoUserIndex {
		name = 0
		if srq != nil && kind != cqeRequester && kind != cqeRequesterError {
			name = srq.Number
		}
	}
	be.PutUint32(e[cqeUserIndex:], name)
	be.PutUint32(e[cqeOpcodeAndQPN:], uint32(opcode)<<cqeOpcodeShift|uint32(q.Number))
	be.PutUint16(e[cqeWQECounter:], index)
	return e
}

func (q *QP) pushError(cq *CQ, kind, opcode uint8, index uint16, status transport.Status) {
	e := q.newCQE(kind, opcode, index)
	e[cqeSyndrome], e[cqeVendorSyndrome] = syndromes[status].standard, syndromes[status].vendor
	q.push(cq, true)
}

// succeed adds the length, the time, and any data that goes into the CQE itself.
func (a *Adapter) succeed(e *cqe, length uint32, data []byte) {
	be.PutUint32(e[cqeByteCount:], length)
	be.PutUint64(e[cqeTimestamp:], a.cycles())
	switch {
	case len(data) > cqeSize/2:
		e[cqeKind] |= cqeInline64
		copy(a.cqe[:], data)
	case len(data) > 0:
		e[cqeKind] |= cqeInline32
		copy(e[:], data)
	}
}

// Complete implements [transport.Card].
func (q *QP) Complete(r *transport.Request, status transport.Status) {
	q.adapter.Monitor.Release(&q.audit.sends, r.Index)
	q.endedUnsignaled = status == transport.Success && !r.Signaled
	switch {
	case status != transport.Success:
		q.reportFailure(inspect.WorkOf(r), status)
		q.pushError(q.config.SendCQ, cqeRequesterError, r.Opcode, r.Index, status)
	case r.Signaled:
		var data []byte
		if r.ResponseInline {
			data = r.Data
			q.auditScatter(r.Segments, len(data), false)
		}
		q.adapter.succeed(q.newCQE(cqeRequester, r.Opcode, r.Index), uint32(r.Length), data)
		q.push(q.config.SendCQ, false)
	default:
		q.unsignaled = inspect.WorkOf(r)
		q.adapter.Monitor.FinishedUnsignaled()
	}
}

// FailReceive implements [transport.Card].
func (q *QP) FailReceive(r *transport.Receive, status transport.Status) {
	q.adapter.Monitor.ReleaseAll(&q.audit.filling, false)
	q.reportFailure(inspect.Work{Receive: true, Length: r.Length}, status)
	if cq := q.recvCQ(); cq != nil {
		q.pushError(cq, cqeResponderError, 0, r.Index, status)
	}
}

// Deliver implements [transport.Card].
func (q *QP) Deliver(r *transport.Receive, p *wire.Packet, length uint32, inline bool) {
	q.adapter.Monitor.ReleaseAll(&q.audit.filling, false)
	kind, extra := uint8(cqeSend), uint32(q.PKeyIndex())
	switch {
	case p.Opcode.Has(wire.Write):
		kind, extra = cqeWriteImmediate, p.Immediate
	case p.Opcode.Has(wire.ImmDt):
		kind, extra = cqeSendImmediate, p.Immediate
	case p.Opcode.Has(wire.IETH):
		kind, extra = cqeSendInvalidate, p.InvalidateKey
	}
	e := q.newCQE(kind, 0, r.Index)
	be.PutUint32(e[cqeImmediate:], extra)
	q.describeSource(e, p)
	if p.Solicited {
		e[cqeKind] |= cqeSolicitedBit
	}
	var data []byte
	if inline {
		data = p.Payload
		q.auditScatter(r.Segments, len(data), true)
	}
	q.adapter.succeed(e, length, data)
	q.push(q.recvCQ(), p.Solicited)
}

// networkHeader is what a RoCE CQE has in place of the SL.
func networkHeader(p *wire.Packet) uint32 {
	const grh, ipv6, ipv4 = 0, 1, 2 // MLX5_CQE_ROCE_L3_HEADER_TYPE
	switch {
	case p.Framing == wire.RoCEv1:
		return grh
	case p.DGID.Addr().Is4():
		return ipv4
	}
	return ipv6
}

func (q *QP) describeSource(e *cqe, p *wire.Packet) {
	source := uint32(p.SL&ib.MaxSL) << cqeSLShift
	if p.Framing != wire.InfiniBand {
		source = networkHeader(p) << cqeSLShift
	}
	if q.Service == transport.UD {
		source |= uint32(p.SrcQP)
		if p.Global {
			source |= cqeHasGRH
		}
	}
	be.PutUint32(e[cqeSource:], source)
	be.PutUint16(e[cqeSourceLID:], uint16(p.SLID))
	if !p.IsMulticast() {
		e[cqePathBits] = uint8(p.DLID & q.port.pathBits())
	}
}
