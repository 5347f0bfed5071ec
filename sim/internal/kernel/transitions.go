package kernel

import (
	"github.com/doorbell-rdma/doorbell/sim/internal/transport"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
)

type transition struct{ from, to transport.State }

// masks holds an attribute mask for each transport service.
type masks struct{ rc, uc, ud uint32 }

func (m masks) of(service transport.Service) uint32 {
	switch service {
	case transport.RC:
		return m.rc
	case transport.UC:
		return m.uc
	}
	return m.ud
}

const (
	initConnected = abi.QPAttrPKeyIndex | abi.QPAttrPort | abi.QPAttrAccessFlags
	initDatagram  = abi.QPAttrPKeyIndex | abi.QPAttrPort | abi.QPAttrQKey
	destination   = abi.QPAttrAV | abi.QPAttrPathMTU | abi.QPAttrDestQPN | abi.QPAttrRQPSN
	rtrConnected  = abi.QPAttrAltPath | abi.QPAttrAccessFlags | abi.QPAttrPKeyIndex
	rtsConnected  = abi.QPAttrCurState | abi.QPAttrAltPath | abi.QPAttrAccessFlags | abi.QPAttrPathMigState
	rtsDatagram   = abi.QPAttrCurState | abi.QPAttrQKey
)

var (
	initMasks = masks{initConnected, initConnected, initDatagram}
	rtsMasks  = masks{rtsConnected | abi.QPAttrMinRNRTimer, rtsConnected, rtsDatagram}
)

// transitions is the state changes that both Linux's table and mlx5_ib allow,
// apart from those to Reset and Error. mlx5_ib has no way into SQD.
var transitions = map[transition]struct{ required, optional masks }{
	{transport.Reset, transport.Init}: {required: initMasks},
	{transport.Init, transport.Init}:  {optional: initMasks},
	{transport.Init, transport.RTR}: {
		required: masks{rc: destination | abi.QPAttrMaxDestRdAtomic | abi.QPAttrMinRNRTimer, uc: destination},
		optional: masks{rtrConnected, rtrConnected, abi.QPAttrPKeyIndex | abi.QPAttrQKey},
	},
	{transport.RTR, transport.RTS}: {
		required: masks{
			abi.QPAttrSQPSN | abi.QPAttrTimeout | abi.QPAttrRetryCnt | abi.QPAttrRNRRetry | abi.QPAttrMaxQPRdAtomic,
			abi.QPAttrSQPSN, abi.QPAttrSQPSN,
		},
		optional: rtsMasks,
	},
	{transport.RTS, transport.RTS}: {optional: rtsMasks},
	{transport.SQE, transport.RTS}: {optional: masks{uc: abi.QPAttrCurState | abi.QPAttrAccessFlags, ud: rtsDatagram}},
}

// allows reports whether a state change may carry exactly these attributes.
func (t transition) allows(service transport.Service, mask uint32) bool {
	rule, known := transitions[t]
	if !known && t.to != transport.Reset && (t.to != transport.Error || t.from == transport.Reset) {
		return false
	}
	required := rule.required.of(service)
	return mask&required == required && mask&^(required|rule.optional.of(service)|abi.QPAttrState) == 0
}
