package kernel

import (
	"github.com/doorbell-rdma/doorbell/sim/internal/transport"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
)

// Transition is a change of a queue pair's state.
type Transition struct{ From, To transport.State }

// ignoredAttrs is what RC has and one end of XRC lacks. Linux takes them out of
// a request (modify_qp_mask), so that a program may treat both ends as RC.
var ignoredAttrs = map[QPType]uint32{
	abi.QPTXRCIni: abi.QPAttrMaxDestRdAtomic | abi.QPAttrMinRNRTimer,
	abi.QPTXRCTgt: abi.QPAttrMaxQPRdAtomic | abi.QPAttrRetryCnt | abi.QPAttrRNRRetry,
}

// masks holds an attribute mask for each transport service.
type masks struct{ rc, uc, ud uint32 }

func (m masks) of(kind QPType) uint32 {
	switch kind {
	case abi.QPTRC:
		return m.rc
	case abi.QPTXRCIni, abi.QPTXRCTgt:
		return m.rc &^ ignoredAttrs[kind]
	case abi.QPTUC:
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

// transitions is the state changes of qp_state_table in Linux's core/verbs.c,
// apart from those to Reset and Error. No simulated card has the SQD state.
var transitions = map[Transition]struct{ required, optional masks }{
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

// Allows reports whether a state change may carry exactly these attributes,
// like Linux's ib_modify_qp_is_ok. A driver's own type has the rules of UD.
func (t Transition) Allows(kind QPType, mask uint32) bool {
	rule, known := transitions[t]
	if !known && t.To != transport.Reset && (t.To != transport.Error || t.From == transport.Reset) {
		return false
	}
	required := rule.required.of(kind)
	return mask&required == required && mask&^(required|rule.optional.of(kind)|abi.QPAttrState) == 0
}
