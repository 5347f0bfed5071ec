package mads

import (
	"syscall"
	"time"

	"github.com/doorbell-rdma/doorbell/sim/internal/clock"
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// Wait says how long a message waits for its response. With the zero value it
// does not, and a response is dropped.
type Wait struct {
	Timeout time.Duration
	Retries uint32
	// Done, unless nil, gets the response, which is only lent. Otherwise it gets
	// the message itself, with ETIMEDOUT, or with ECONNABORTED if the peer ended
	// an RMPP transfer.
	Done func(from Address, m mad.Message, err error)
}

type transactionKey struct {
	tid      uint64
	class    mad.Class
	response bool
	peer     peer // of a response; two ports may use one TID
}

func keyOf(m mad.Message, response bool, other *Address) transactionKey {
	key := transactionKey{tid: m.TID(), class: m.Class(), response: response}
	if response {
		key.peer = other.peer()
	}
	return key
}

// transaction is a message that waits for a response or for RMPP's ACKs.
type transaction struct {
	Wait
	agent   *Agent
	key     transactionKey
	to      Address
	message mad.Message
	left    uint32 // retries
	timer   clock.Event
	window
}

// TID returns a transaction ID that no other agent of the port uses.
func (a *Agent) TID(low uint32) uint64 { return uint64(a.id)<<32 | uint64(low) }

// Post sends one MAD with its TID as it is, and waits for nothing. The CM needs
// that: it answers with Send, under the TID of the peer.
func (a *Agent) Post(to Address, m mad.Message) error { return a.port.transmit(to, m) }

// Send sends a copy of m, which holds at least its class's headers. A request
// gets the agent's number in the top half of its TID.
func (a *Agent) Send(to Address, m mad.Message, wait Wait) error {
	if len(m) < mad.ClassHeaderOffset || len(m) < m.Class().DataOffset() {
		return syscall.EINVAL
	}
	segmented := a.doesRMPP() && m.IsRMPP()
	if !segmented && len(m) > mad.Size || m.Class().QPN() != a.QPN {
		return syscall.EINVAL
	}
	t := a.newTransaction()
	t.Wait, t.to, t.left, t.window = wait, to, wait.Retries, window{}
	t.message = append(t.message[:0], m...)
	response := m.Method().IsResponse()
	if !response {
		t.message.SetTID(a.TID(uint32(m.TID())))
	}
	t.key = keyOf(t.message, response, &to)

	err := t.start(segmented)
	if !t.timer.Pending() {
		a.recycle(t)
	}
	return err
}

func (t *transaction) start(segmented bool) error {
	a := t.agent
	_, duplicate := a.pending[t.key]
	var err error
	switch {
	case duplicate && (a.doesRMPP() || !t.message.IsRMPP()):
		return syscall.EINVAL
	case segmented:
		err = t.startRMPP()
	default:
		err = a.port.transmit(t.to, t.message)
		if err == nil && t.Timeout != 0 && !duplicate {
			a.port.clock().Timeout(&t.timer, t.Timeout)
		}
	}
	if t.timer.Pending() {
		a.pending[t.key] = t
	}
	return err
}

func (a *Agent) newTransaction() *transaction {
	if last := len(a.spare) - 1; last >= 0 {
		t := a.spare[last]
		a.spare = a.spare[:last]
		return t
	}
	t := &transaction{agent: a}
	t.timer.Fire = t.expire
	return t
}

func (a *Agent) recycle(t *transaction) {
	t.Done = nil
	if len(t.message) <= mad.Size {
		a.spare = append(a.spare, t)
	}
}

// answeredBy returns the transaction that m, a response or an ACK, belongs to.
func (a *Agent) answeredBy(from Address, m mad.Message) *transaction {
	t := a.pending[keyOf(m, !m.Method().IsResponse(), &from)]
	if t == nil || m.Class() == mad.ClassDirected || t.to.LID == ib.PermissiveLID {
		return t
	}
	if t.to.peer() != from.peer() && (!t.to.Global || !from.Global || t.to.GID.GUID() != wellKnownSA) {
		return nil
	}
	return t
}

func (t *transaction) expire() {
	if t.left == 0 || t.segments != 0 && t.acked == t.segments {
		t.finish(t.to, t.message, syscall.ETIMEDOUT)
		return
	}
	t.left--
	// The first transmission succeeded, so a failure now is a loss like any other.
	if t.segments != 0 {
		t.sent = t.acked
		_ = t.sendWindow()
		return
	}
	_ = t.agent.port.transmit(t.to, t.message)
	t.agent.port.clock().Timeout(&t.timer, t.Timeout)
}

func (t *transaction) finish(from Address, m mad.Message, err error) {
	a := t.agent
	a.port.clock().Cancel(&t.timer)
	delete(a.pending, t.key)
	if t.Done != nil {
		t.Done(from, m, err)
	}
	a.recycle(t)
}
