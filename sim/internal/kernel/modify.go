package kernel

import (
	"syscall"

	"github.com/doorbell-rdma/doorbell/sim/internal/ethernet"
	"github.com/doorbell-rdma/doorbell/sim/internal/hca"
	"github.com/doorbell-rdma/doorbell/sim/internal/incident"
	"github.com/doorbell-rdma/doorbell/sim/internal/transport"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/abi/mlx5abi"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

const (
	standardQPAttrs = 1<<21 - 1
	privilegedQKey  = 1 << 31
)

func modifyQP(c *command) {
	req := request[abi.ModifyQP](c)
	c.require(req.AttrMask&^standardQPAttrs == 0, syscall.EOPNOTSUPP)
	c.modify(&req)
}

func modifyQPExtended(c *command) {
	req := request[abi.ExModifyQP](c).Base
	c.require(req.AttrMask&^(standardQPAttrs|abi.QPAttrRateLimit) == 0, syscall.EOPNOTSUPP)
	c.modify(&req)
	respond(c, abi.ExModifyQPResp{ResponseLength: uint32(abi.Size[abi.ExModifyQPResp]())})
}

func (c *command) modify(req *abi.ModifyQP) {
	qp := find[*queuePair](c, abi.ObjectQP, req.QPHandle)
	if c.failed() {
		return
	}
	has := func(bit uint32) bool { return req.AttrMask&bit != 0 }
	attrs := qp.Attributes()
	if has(abi.QPAttrPort) {
		c.port(uint64(req.PortNum))
		attrs.Port = ib.Port(req.PortNum)
	}
	c.require(!has(abi.QPAttrAV) || ib.Port(req.Dest.PortNum) == attrs.Port, syscall.EINVAL)
	c.require(!has(abi.QPAttrQKey) || req.QKey&privilegedQKey == 0 || c.Process.NetRaw, syscall.EPERM)
	if has(abi.QPAttrAV) {
		attrs.Path = c.path(req.Dest)
		if qp.Service != transport.UD {
			c.resolve(attrs.Port, &attrs.Path)
			attrs.Path.UDPPort = ethernet.SourcePort(attrs.Path.FlowLabel, qp.Number, ib.QPN(req.DestQPNum))
		}
	}
	if c.driverIn.length > 0 {
		c.require(c.driverIn.length >= abi.Size[mlx5abi.ModifyQP](), syscall.EINVAL)
		private := readExtensible[mlx5abi.ModifyQP](c, c.driverIn)
		c.require(private.CompMask == 0 && private.BurstInfo.Reserved == 0, syscall.EOPNOTSUPP)
	}

	change := transition{qp.known, qp.known}
	if has(abi.QPAttrCurState) {
		change = transition{transport.State(req.CurQPState), transport.State(req.CurQPState)}
	}
	if has(abi.QPAttrState) {
		change.to = transport.State(req.QPState)
	}
	c.require(change.allows(qp.Service, req.AttrMask), syscall.EINVAL)
	c.require(!has(abi.QPAttrPKeyIndex) || int(req.PKeyIndex) < len(qp.Port().PKeys), syscall.EINVAL)
	c.require(!has(abi.QPAttrPathMTU) || ib.MTU(req.PathMTU).Bytes() > 0, syscall.EINVAL)
	c.require(!has(abi.QPAttrMaxQPRdAtomic) || req.MaxRdAtomic <= transport.MaxReads, syscall.EINVAL)
	c.require(!has(abi.QPAttrMaxDestRdAtomic) || req.MaxDestRdAtomic <= transport.MaxReads, syscall.EINVAL)
	// Path migration is not modelled.
	c.require(!has(abi.QPAttrAltPath) && (!has(abi.QPAttrPathMigState) || req.PathMigState == 0), syscall.EOPNOTSUPP)
	// The firmware knows the true state, and refuses a command meant for another.
	c.require(change.to == transport.Reset || change.to == transport.Error || change.from == qp.State(), syscall.EINVAL)
	if c.failed() {
		return
	}
	c.apply(qp, req, &attrs)
	qp.Modify(change.to, attrs)
	qp.known = change.to
	if has(abi.QPAttrAV) {
		qp.source.hold(qp.Port(), attrs.Path)
	}
}

// apply copies the attributes that the mask names, as wide as the adapter keeps them.
func (c *command) apply(qp *queuePair, req *abi.ModifyQP, a *transport.Attributes) {
	cut := func(name string, value uint32, width int) uint32 {
		kept := value & (1<<width - 1)
		if kept != value {
			c.report(incident.Incident{Cause: incident.AttributeCut, QPN: qp.Number, Field: name, Got: uint64(value), Want: uint64(kept)})
		}
		return kept
	}
	for mask := req.AttrMask; mask != 0; mask &= mask - 1 {
		switch mask & -mask {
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
			if !qp.acceptsReads && qp.access&^transport.RemoteWrite != 0 {
				c.report(incident.Incident{Cause: incident.ReadsTurnedOff, QPN: qp.Number})
			}
		}
	}
	if a.Access = qp.access; !qp.acceptsReads {
		a.Access &= transport.RemoteWrite
	}
}

// queryQP reports no send capacities: for a program's queue pair, only the
// program knows them.
func queryQP(c *command) {
	qp := find[*queuePair](c, abi.ObjectQP, request[abi.QueryQP](c).QPHandle)
	if c.failed() {
		return
	}
	qp.known = qp.State()
	a := qp.Attributes()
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
		SQSigAll:        flag(qp.signalAll),
	}
	if qp.Service != transport.UD {
		response.Dest = describePath(a.Path, a.Port)
	}
	if qp.Port().Ethernet != nil { // mlx5_ib writes the priority to eth_prio, but reads sl
		response.Dest.SL = 0
	}
	respond(c, response)
}

func flag(b bool) uint8 {
	if b {
		return 1
	}
	return 0
}

// port returns the port with that number, or fails the command.
func (c *command) port(number uint64) *hca.Port {
	ports := c.file.device.Adapter.Ports
	if c.require(number >= 1 && number <= uint64(len(ports)), syscall.EINVAL); c.failed() {
		return nil
	}
	return ports[number-1]
}
