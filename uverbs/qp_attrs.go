package uverbs

import (
	"fmt"
	"math/bits"
	"strings"

	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// QPState is a state of a queue pair.
type QPState uint8

// The states, numbered as enum ibv_qp_state.
const (
	QPReset QPState = iota
	QPInit
	QPReadyToRecv
	QPReadyToSend
	QPSendsDrained // SQD: sends that have started end, and no new one starts
	QPSendError    // SQE: a UC or UD send has failed
	QPError        // all requests are flushed
)

func (s QPState) String() string {
	if names := [...]string{"RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR"}; int(s) < len(names) {
		return names[s]
	}
	return fmt.Sprintf("unknown(%d)", s)
}

// QPAttrs are the attributes of a queue pair, as in struct ibv_qp_attr.
type QPAttrs struct {
	State     QPState
	Port      ib.Port
	PKeyIndex int
	QKey      ib.QKey
	Access    Access // what the peer may do, if a key allows it too

	Address          Address
	MTU              ib.MTU
	PeerQPN          ib.QPN
	RecvPSN, SendPSN ib.PSN

	// Reads and atomics in flight: that this QP starts, and that it serves.
	InitiatorReads, ResponderReads int

	Timeout    ib.Timeout
	Retries    int         // 0 to 7
	RNRRetries int         // 0 to 6, or RetryForever
	RNRTimer   ib.RNRTimer // how long the peer waits when this QP has no receive

	NotifyDrained bool // on a move to SQD, raise EventSendsDrained
	Draining      bool // from Query: in SQD, sends are still in progress
}

// RetryForever is the count of RNR retries that means no limit.
const RetryForever = 7

// QPMask says which of [QPAttrs] to set. Its bits are those of enum ibv_qp_attr_mask.
type QPMask uint32

// The bits, each named for its field.
const (
	SetState          QPMask = abi.QPAttrState
	SetNotifyDrained  QPMask = abi.QPAttrEnSQDAsyncNotify
	SetAccess         QPMask = abi.QPAttrAccessFlags
	SetPKeyIndex      QPMask = abi.QPAttrPKeyIndex
	SetPort           QPMask = abi.QPAttrPort
	SetQKey           QPMask = abi.QPAttrQKey
	SetAddress        QPMask = abi.QPAttrAV
	SetMTU            QPMask = abi.QPAttrPathMTU
	SetTimeout        QPMask = abi.QPAttrTimeout
	SetRetries        QPMask = abi.QPAttrRetryCnt
	SetRNRRetries     QPMask = abi.QPAttrRNRRetry
	SetRecvPSN        QPMask = abi.QPAttrRQPSN
	SetInitiatorReads QPMask = abi.QPAttrMaxQPRdAtomic
	SetRNRTimer       QPMask = abi.QPAttrMinRNRTimer
	SetSendPSN        QPMask = abi.QPAttrSQPSN
	SetResponderReads QPMask = abi.QPAttrMaxDestRdAtomic
	SetPeerQPN        QPMask = abi.QPAttrDestQPN
)

// qpFields names each bit, and copies its field.
var qpFields = map[QPMask]struct {
	name string
	copy func(to, from *QPAttrs)
}{
	SetState:          {"State", func(to, from *QPAttrs) { to.State = from.State }},
	SetNotifyDrained:  {"NotifyDrained", func(to, from *QPAttrs) { to.NotifyDrained = from.NotifyDrained }},
	SetAccess:         {"Access", func(to, from *QPAttrs) { to.Access = from.Access }},
	SetPKeyIndex:      {"PKeyIndex", func(to, from *QPAttrs) { to.PKeyIndex = from.PKeyIndex }},
	SetPort:           {"Port", func(to, from *QPAttrs) { to.Port = from.Port }},
	SetQKey:           {"QKey", func(to, from *QPAttrs) { to.QKey = from.QKey }},
	SetAddress:        {"Address", func(to, from *QPAttrs) { to.Address = from.Address }},
	SetMTU:            {"MTU", func(to, from *QPAttrs) { to.MTU = from.MTU }},
	SetTimeout:        {"Timeout", func(to, from *QPAttrs) { to.Timeout = from.Timeout }},
	SetRetries:        {"Retries", func(to, from *QPAttrs) { to.Retries = from.Retries }},
	SetRNRRetries:     {"RNRRetries", func(to, from *QPAttrs) { to.RNRRetries = from.RNRRetries }},
	SetRecvPSN:        {"RecvPSN", func(to, from *QPAttrs) { to.RecvPSN = from.RecvPSN }},
	SetInitiatorReads: {"InitiatorReads", func(to, from *QPAttrs) { to.InitiatorReads = from.InitiatorReads }},
	SetRNRTimer:       {"RNRTimer", func(to, from *QPAttrs) { to.RNRTimer = from.RNRTimer }},
	SetSendPSN:        {"SendPSN", func(to, from *QPAttrs) { to.SendPSN = from.SendPSN }},
	SetResponderReads: {"ResponderReads", func(to, from *QPAttrs) { to.ResponderReads = from.ResponderReads }},
	SetPeerQPN:        {"PeerQPN", func(to, from *QPAttrs) { to.PeerQPN = from.PeerQPN }},
}

// each yields the bits of m, from the lowest.
func (m QPMask) each(yield func(QPMask) bool) {
	for m != 0 && yield(1<<bits.TrailingZeros32(uint32(m))) {
		m &= m - 1
	}
}

func (m QPMask) String() string {
	var names []string
	for bit := range m.each {
		if field, ok := qpFields[bit]; ok {
			names = append(names, "Set"+field.name)
		} else {
			names = append(names, fmt.Sprintf("%#x", uint32(bit)))
		}
	}
	return strings.Join(names, "|")
}

// take copies the fields of a mask.
func (a *QPAttrs) take(from *QPAttrs, mask QPMask) {
	for bit := range mask.each {
		if field, ok := qpFields[bit]; ok {
			field.copy(a, from)
		}
	}
}

func (a *QPAttrs) request(mask QPMask) abi.ModifyQP {
	r := abi.ModifyQP{
		AttrMask: uint32(mask), QPState: uint8(a.State), PortNum: uint8(a.Port), PKeyIndex: uint16(a.PKeyIndex),
		QKey: uint32(a.QKey), QPAccessFlags: uint32(a.Access), Dest: a.Address.dest(), PathMTU: uint8(a.MTU),
		DestQPNum: uint32(a.PeerQPN), RQPSN: uint32(a.RecvPSN), SQPSN: uint32(a.SendPSN),
		MaxRdAtomic: uint8(a.InitiatorReads), MaxDestRdAtomic: uint8(a.ResponderReads),
		Timeout: uint8(a.Timeout), RetryCnt: uint8(a.Retries), RNRRetry: uint8(a.RNRRetries), MinRNRTimer: uint8(a.RNRTimer),
	}
	if a.NotifyDrained {
		r.EnSQDAsyncNotify = 1
	}
	return r
}

// Query asks the device for the queue pair's attributes. The state may have
// changed by itself, to QPError or QPSendError.
func (qp *QP) Query() (attrs QPAttrs, err error) {
	err = qp.do("query", func() error {
		attrs, err = qp.query()
		if err == nil && attrs.State == QPError {
			qp.foundFailed()
		}
		return err
	})
	return attrs, err
}

func (qp *QP) query() (QPAttrs, error) {
	mask := SetPeerQPN<<1 - 1
	if qp.transport == UD { // EFA refuses a question about what only a connection has
		mask = SetState | SetPKeyIndex | SetPort | SetQKey | SetSendPSN | SetRNRRetries
	}
	r, err := qp.dev.conn.QueryQP(qp.queue.Handle(), uint32(mask))
	return QPAttrs{
		State: QPState(r.QPState), Port: ib.Port(r.PortNum), PKeyIndex: int(r.PKeyIndex), QKey: ib.QKey(r.QKey),
		Access: Access(r.QPAccessFlags), Address: addressOf(&r.Dest), MTU: ib.MTU(r.PathMTU), PeerQPN: ib.QPN(r.DestQPNum),
		RecvPSN: ib.PSN(r.RQPSN), SendPSN: ib.PSN(r.SQPSN), InitiatorReads: int(r.MaxRdAtomic), ResponderReads: int(r.MaxDestRdAtomic),
		Timeout: ib.Timeout(r.Timeout), Retries: int(r.RetryCnt), RNRRetries: int(r.RNRRetry), RNRTimer: ib.RNRTimer(r.MinRNRTimer),
		Draining: r.SQDraining != 0,
	}, err
}
