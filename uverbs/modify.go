package uverbs

import (
	"cmp"
	"errors"
	"fmt"
	"syscall"

	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
	"github.com/doorbell-rdma/doorbell/uverbs/internal/provider"
)

// Modify sets the attributes in mask: the raw state machine, beneath
// [QP.Connect]. A move to QPReset empties the queues, so the caller must own both.
func (qp *QP) Modify(attrs QPAttrs, mask QPMask) error {
	if err := qp.dev.hold(&qp.object); err != nil {
		return qp.fail("modify", err)
	}
	defer qp.dev.unhold(&qp.object)
	return qp.modify(attrs, mask)
}

func (qp *QP) modify(a QPAttrs, mask QPMask) error {
	from := QPState(qp.state.Load())
	op := "modify"
	if mask&SetState != 0 {
		op = fmt.Sprintf("move %v→%v", from, a.State)
	}
	address, err := qp.checkAttrs(&a, mask)
	if err != nil {
		return qp.fail(op, err)
	}
	if err := qp.command(a.request(mask)); err != nil {
		cause := cmp.Or(qp.dev.removal(err), address.cause(err))
		if errors.Is(err, syscall.EINVAL) || errors.Is(err, syscall.EOPNOTSUPP) {
			cause = qp.transitionCause(a.State, mask)
		} else if errors.Is(err, syscall.EPERM) && mask&SetQKey != 0 {
			cause = errors.New("a Q_Key with its top bit set needs CAP_NET_RAW")
		}
		return &Error{Object: qp.label(), Op: op, Err: err, Cause: cause}
	}
	qp.remember(&a, mask, address)
	if mask&SetState == 0 || a.State != QPReset {
		return nil
	}
	defer qp.watch.clear()
	return qp.discardCompletions()
}

func (qp *QP) command(request abi.ModifyQP) error {
	if n, ok := qp.queue.(provider.Negotiator); ok {
		return n.Modify(request)
	}
	return qp.dev.conn.ModifyQP(qp.queue.Handle(), request)
}

// remember brings our side into line with a change that the kernel has made.
func (qp *QP) remember(a *QPAttrs, mask QPMask, address resolvedAddress) {
	qp.mu.Lock()
	defer qp.mu.Unlock()
	qp.attrs.take(a, mask)
	if mask&SetAddress != 0 {
		qp.source = address.source
	}
	if mask&SetState != 0 {
		if a.State == QPReset {
			qp.attrs = QPAttrs{}
			qp.queue.Reset()
		}
		qp.enter(uint32(a.State))
	}
}

func badMTU(code ib.MTU) error {
	return fmt.Errorf("%w: %d is no code for an MTU; see ib.MTUOf", syscall.EINVAL, uint8(code))
}

// checkAttrs refuses what the kernel would cut to the width of its field, or refuse, without a word.
func (qp *QP) checkAttrs(a *QPAttrs, mask QPMask) (address resolvedAddress, err error) {
	device := &qp.dev.attrs
	for _, f := range []struct {
		bit         QPMask
		value, most int64
	}{
		{SetPKeyIndex, int64(a.PKeyIndex), int64(max(device.MaxPKeys, 1) - 1)},
		{SetPeerQPN, int64(a.PeerQPN), int64(ib.MulticastQPN)},
		{SetRecvPSN, int64(a.RecvPSN), int64(ib.MaxPSN)},
		{SetSendPSN, int64(a.SendPSN), int64(ib.MaxPSN)},
		{SetInitiatorReads, int64(a.InitiatorReads), int64(min(device.MaxInitiatorReads, 255))},
		{SetResponderReads, int64(a.ResponderReads), int64(min(device.MaxResponderReads, 255))},
		{SetTimeout, int64(a.Timeout), int64(ib.MaxTimeout)},
		{SetRetries, int64(a.Retries), 7},
		{SetRNRRetries, int64(a.RNRRetries), 7},
		{SetRNRTimer, int64(a.RNRTimer), int64(ib.MaxRNRTimer)},
	} {
		if mask&f.bit != 0 && (f.value < 0 || f.value > f.most) {
			return address, fmt.Errorf("%w: %s is %d, outside 0-%d", syscall.EINVAL, qpFields[f.bit].name, f.value, f.most)
		}
	}
	switch {
	case mask&SetPort != 0 && (a.Port == 0 || int(a.Port) > device.Ports):
		return address, fmt.Errorf("%w: Port is %d, outside 1-%d", syscall.EINVAL, a.Port, device.Ports)
	case mask&SetMTU != 0 && a.MTU.Bytes() == 0:
		return address, badMTU(a.MTU)
	case mask&SetAddress == 0:
		return address, nil
	}
	qp.mu.Lock()
	a.Address.Port = cmp.Or(a.Address.Port, qp.attrs.Port)
	qp.mu.Unlock()
	address, err = qp.dev.resolve(a.Address)
	a.Address = address.Address
	return address, err
}

// TransitionError says why a queue pair cannot make a change of state.
type TransitionError struct {
	Type           QPType
	From, To       QPState
	Missing, Extra QPMask // both zero if there is no such move
}

func (e *TransitionError) Error() string {
	move := fmt.Sprintf("%v→%v", e.From, e.To)
	switch {
	case e.Missing != 0 && e.Extra != 0:
		return fmt.Sprintf("%s on %v needs %v, and does not take %v", move, e.Type, e.Missing, e.Extra)
	case e.Missing != 0:
		return fmt.Sprintf("%s on %v needs %v", move, e.Type, e.Missing)
	case e.Extra != 0:
		return fmt.Sprintf("%s on %v does not take %v", move, e.Type, e.Extra)
	}
	return "there is no move " + move
}

// transition is what a move needs and what else it takes, of which each transport has a part.
type transition struct{ required, optional QPMask }

const (
	setOnInit = SetPKeyIndex | SetPort | SetQKey | SetAccess
	setOnRTR  = SetAddress | SetMTU | SetPeerQPN | SetRecvPSN | SetResponderReads | SetRNRTimer
	setOnRTS  = SetSendPSN | SetTimeout | SetRetries | SetRNRRetries | SetInitiatorReads
	setLater  = SetQKey | SetAccess | SetRNRTimer
)

var transitions = map[[2]QPState]transition{
	{QPReset, QPInit}:                {required: setOnInit},
	{QPInit, QPInit}:                 {optional: setOnInit},
	{QPInit, QPReadyToRecv}:          {setOnRTR, setOnInit &^ SetPort},
	{QPReadyToRecv, QPReadyToSend}:   {setOnRTS, setLater},
	{QPReadyToSend, QPReadyToSend}:   {optional: setLater},
	{QPReadyToSend, QPSendsDrained}:  {optional: SetNotifyDrained},
	{QPSendsDrained, QPReadyToSend}:  {optional: setLater},
	{QPSendsDrained, QPSendsDrained}: {optional: setOnInit | setOnRTS&^SetSendPSN | SetAddress | SetResponderReads | SetRNRTimer},
	{QPSendError, QPReadyToSend}:     {optional: SetQKey | SetAccess},
}

var attrsOfType = map[QPType]QPMask{
	RC: ^SetQKey,
	UC: SetNotifyDrained | setOnInit&^SetQKey | SetAddress | SetMTU | SetPeerQPN | SetRecvPSN | SetSendPSN,
	UD: SetNotifyDrained | setOnInit&^SetAccess | SetSendPSN,

	XRCSend: ^(SetQKey | SetResponderReads | SetRNRTimer),
	XRCRecv: ^(SetQKey | SetInitiatorReads | SetRetries | SetRNRRetries),
}

// transitionCause returns what the state table has against a change that the kernel refused, or nil.
func (qp *QP) transitionCause(to QPState, mask QPMask) error {
	e := &TransitionError{Type: qp.Type(), From: QPState(qp.state.Load()), To: to}
	if mask&SetState == 0 {
		e.To = e.From
	}
	t, valid := transitions[[2]QPState{e.From, e.To}]
	if !valid && e.To != QPReset && (e.To != QPError || e.From == QPReset) {
		return e
	}
	has := attrsOfType[qp.transport]
	if qp.service.RNRRetries && e.From == QPReadyToRecv {
		mask &^= SetRNRRetries // which is optional there
	}
	e.Missing, e.Extra = t.required&has&^mask, mask&^SetState&^((t.required|t.optional)&has)
	if e.Missing == 0 && e.Extra == 0 {
		return nil
	}
	return e
}
