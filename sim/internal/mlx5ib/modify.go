package mlx5ib

import (
	"syscall"

	"github.com/doorbell-rdma/doorbell/sim/internal/incident"
	"github.com/doorbell-rdma/doorbell/sim/internal/kernel"
	"github.com/doorbell-rdma/doorbell/sim/internal/transport"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/abi/mlx5abi"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// Modify follows mlx5_ib_modify_qp.
func (qp *queuePair) Modify(c *kernel.Command, req *abi.ModifyQP, path transport.Path) {
	has := func(bit uint32) bool { return req.AttrMask&bit != 0 }
	checkRate(c, path.Rate)
	if c.DriverIn.Length > 0 {
		c.Require(c.DriverIn.Length >= abi.Size[mlx5abi.ModifyQP](), syscall.EINVAL)
		private := kernel.ReadExtensible[mlx5abi.ModifyQP](c, c.DriverIn)
		c.Require(private.CompMask == 0 && private.BurstInfo.Reserved == 0, syscall.EOPNOTSUPP)
	}

	change := kernel.Transition{From: qp.known, To: qp.known}
	if has(abi.QPAttrCurState) {
		change = kernel.Transition{From: transport.State(req.CurQPState), To: transport.State(req.CurQPState)}
	}
	if has(abi.QPAttrState) {
		change.To = transport.State(req.QPState)
	}
	c.Require(change.Allows(qp.kind, req.AttrMask), syscall.EINVAL)
	c.Require(!has(abi.QPAttrPathMTU) || ib.MTU(req.PathMTU).Bytes() > 0, syscall.EINVAL)
	c.Require(!has(abi.QPAttrMaxQPRdAtomic) || req.MaxRdAtomic <= transport.MaxReads, syscall.EINVAL)
	c.Require(!has(abi.QPAttrMaxDestRdAtomic) || req.MaxDestRdAtomic <= transport.MaxReads, syscall.EINVAL)
	// The firmware refuses path migration, which is not modelled.
	c.Require(!has(abi.QPAttrAltPath) && (!has(abi.QPAttrPathMigState) || req.PathMigState == 0), syscall.EINVAL)
	if c.Failed() {
		return
	}
	changed, attrs := *qp, qp.card.Attributes()
	changed.apply(req, path, &attrs)
	if accepted(c, qp.card.Modify(change.From, change.To, attrs)) {
		*qp = changed
		qp.known = change.To
	}
}

// apply copies the attributes that the mask names, as wide as the adapter keeps them.
func (qp *queuePair) apply(req *abi.ModifyQP, path transport.Path, a *transport.Attributes) {
	cut := func(name string, value uint32, width int) uint32 {
		kept := value & (1<<width - 1)
		if kept != value {
			qp.adapter.Report(incident.Incident{Cause: incident.AttributeCut, QPN: qp.Number(), Field: name, Got: uint64(value), Want: uint64(kept)})
		}
		return kept
	}
	for mask := req.AttrMask; mask != 0; mask &= mask - 1 {
		switch mask & -mask {
		case abi.QPAttrPort:
			a.Port = ib.Port(req.PortNum)
		case abi.QPAttrAV:
			a.Path = path
		case abi.QPAttrPKeyIndex:
			a.PKeyIndex = req.PKeyIndex
		case abi.QPAttrQKey:
			a.QKey = ib.QKey(req.QKey)
		case abi.QPAttrAccessFlags:
			qp.access = transport.Access(req.QPAccessFlags) & (transport.RemoteWrite | transport.RemoteRead | transport.RemoteAtomic)
		case abi.QPAttrPathMTU:
			a.MTU = ib.MTU(req.PathMTU)
		case abi.QPAttrDestQPN:
			a.DestQPN = ib.QPN(cut("dest_qp_num", req.DestQPNum, 24))
		case abi.QPAttrRQPSN:
			a.RecvPSN = ib.PSN(cut("rq_psn", req.RQPSN, 24))
		case abi.QPAttrSQPSN:
			a.SendPSN = ib.PSN(cut("sq_psn", req.SQPSN, 24))
		case abi.QPAttrTimeout:
			a.Timeout = ib.Timeout(cut("timeout", uint32(req.Timeout), 5))
		case abi.QPAttrRetryCnt:
			a.Retries = uint8(cut("retry_cnt", uint32(req.RetryCnt), 3))
		case abi.QPAttrRNRRetry:
			a.RNRRetries = uint8(cut("rnr_retry", uint32(req.RNRRetry), 3))
		case abi.QPAttrMinRNRTimer:
			a.RNRTimer = ib.RNRTimer(cut("min_rnr_timer", uint32(req.MinRNRTimer), 5))
		case abi.QPAttrMaxQPRdAtomic:
			a.Reads = uint8(roundUpToPowerOfTwo(uint64(req.MaxRdAtomic)))
		case abi.QPAttrMaxDestRdAtomic:
			a.PeerReads = uint8(roundUpToPowerOfTwo(uint64(req.MaxDestRdAtomic)))
			qp.acceptsReads = req.MaxDestRdAtomic > 0
		}
	}
	a.Access = qp.access
	if !qp.acceptsReads {
		a.Access &= transport.RemoteWrite
	}
}

// Query reports no send capacities: for a program's queue pair, only the
// program knows them.
func (qp *queuePair) Query() abi.QueryQPResp {
	qp.known = qp.card.State()
	a := qp.card.Attributes()
	response := abi.QueryQPResp{
		MaxRecvWR:       qp.recvCaps.MaxRecvWR,
		MaxRecvSGE:      qp.recvCaps.MaxRecvSGE,
		QKey:            uint32(a.QKey),
		RQPSN:           uint32(a.RecvPSN),
		SQPSN:           uint32(a.SendPSN),
		DestQPNum:       uint32(a.DestQPN),
		QPAccessFlags:   uint32(a.Access),
		PKeyIndex:       a.PKeyIndex,
		QPState:         uint8(qp.known),
		CurQPState:      uint8(qp.known),
		PathMTU:         uint8(a.MTU),
		MaxRdAtomic:     max(a.Reads, 1),
		MaxDestRdAtomic: max(a.PeerReads, 1),
		MinRNRTimer:     uint8(a.RNRTimer),
		PortNum:         uint8(a.Port),
		Timeout:         uint8(a.Timeout),
		RetryCnt:        a.Retries,
		RNRRetry:        a.RNRRetries,
	}
	if qp.kind.IsConnected() {
		response.Dest = describePath(a.Path, a.Port)
	}
	if qp.card.Port().Ethernet != nil { // mlx5_ib writes the priority to eth_prio, but reads sl
		response.Dest.SL = 0
	}
	return response
}

func describePath(p transport.Path, port ib.Port) abi.QPDest {
	dest := abi.QPDest{
		DGID: p.DGID, FlowLabel: p.FlowLabel, SGIDIndex: p.SGIDIndex, HopLimit: p.HopLimit, TrafficClass: p.TrafficClass,
		DLID: uint16(p.DLID), SL: uint8(p.SL), SrcPathBits: p.SourceBits, StaticRate: uint8(p.Rate), PortNum: uint8(port),
	}
	if p.Global {
		dest.IsGlobal = 1
	}
	return dest
}
