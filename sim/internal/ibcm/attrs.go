package ibcm

import (
	"syscall"

	"github.com/doorbell-rdma/doorbell/sim/internal/mads"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// QPAttrs returns what takes the connection's queue pair to a state. The PSN to
// expect is left out: it is the one that the caller put in its own parameters.
func (c *Conn) QPAttrs(target uint32) (abi.QPAttr, error) {
	a := abi.QPAttr{QPState: target}
	switch {
	case c.state < reqSent || c.state > established:
		return a, syscall.EINVAL
	case target == abi.QPStateInit:
		a.QPAttrMask = abi.QPAttrState | abi.QPAttrAccessFlags | abi.QPAttrPKeyIndex | abi.QPAttrPort
		a.QPAccessFlags, a.PKeyIndex, a.PortNum = abi.AccessRemoteWrite, c.to.PKeyIndex, uint8(c.port.end.Number)
		if c.ours.ResponderResources != 0 {
			a.QPAccessFlags |= abi.AccessRemoteRead | abi.AccessRemoteAtomic
		}
	case c.state == reqSent:
		return a, syscall.EINVAL
	case target == abi.QPStateRTR:
		a.QPAttrMask = abi.QPAttrState | abi.QPAttrAV | abi.QPAttrPathMTU | abi.QPAttrDestQPN | abi.QPAttrRQPSN |
			abi.QPAttrMaxDestRdAtomic | abi.QPAttrMinRNRTimer // which stays 0, the longest
		a.AHAttr, a.PathMTU = c.AHAttr(), uint32(c.Path.MTU)
		a.DestQPNum, a.MaxDestRdAtomic = uint32(c.theirs.QPN), c.ours.ResponderResources
	case target == abi.QPStateRTS:
		a.QPAttrMask = abi.QPAttrState | abi.QPAttrSQPSN | abi.QPAttrRetryCnt | abi.QPAttrRNRRetry | abi.QPAttrMaxQPRdAtomic | abi.QPAttrTimeout
		a.SQPSN, a.MaxRdAtomic, a.Timeout = uint32(c.theirs.PSN), c.ours.InitiatorDepth, uint8(c.ackTimeout)
		a.RetryCnt, a.RNRRetry = c.ours.RetryCount, c.theirs.RNRRetryCount
	default:
		return a, syscall.EINVAL
	}
	return a, nil
}

// AHAttr returns the address of the peer.
func (c *Conn) AHAttr() abi.AHAttr { return AHAttr(c.to, c.port.end.Number, c.Path.Rate) }

// AHAttr returns an address as a program gives it to its adapter.
func AHAttr(to mads.Address, port ib.Port, rate ib.Rate) abi.AHAttr {
	a := abi.AHAttr{DLID: uint16(to.LID), SL: uint8(to.SL), SrcPathBits: to.PathBits, StaticRate: uint8(rate), PortNum: uint8(port)}
	if to.Global {
		a.IsGlobal = 1
		a.GRH = abi.GlobalRoute{DGID: to.GID, FlowLabel: to.FlowLabel, SGIDIndex: to.GIDIndex, HopLimit: to.HopLimit, TrafficClass: to.TrafficClass}
	}
	return a
}
