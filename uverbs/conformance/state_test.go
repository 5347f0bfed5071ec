package conformance_test

import (
	"errors"
	"syscall"
	"time"

	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

var stateCases = []testCase{
	{"QP/query gives what was set", stateQuery},
	{"QP/by hand, across the wrap of the PSN", stateByHand},
	{"QP/flush completes every request", stateFlush},
	{"QP/drain", stateDrain},
	{"QP/reset and reuse after a failure", stateReuse},
	{"QP/reset forgets requests", stateResetForgets},
	{"QP/SQD holds sends back", stateSendsDrained},
}

func stateQuery(b *bench) {
	near, far := b.near.createQP(uverbs.QPConfig{}), b.far.createQP(uverbs.QPConfig{})
	b.expectState(near, uverbs.QPInit)
	b.join(near, far, uverbs.ConnectConfig{SL: 1, MTU: ib.MTU512, Timeout: time.Second, Retries: new(3), RNRRetries: new(2), RNRDelay: 10 * time.Millisecond})
	a := try(near.Query()).on(b)
	equal(b, "State", a.State, uverbs.QPReadyToSend)
	equal(b, "Port", a.Port, b.near.port.Port)
	equal(b, "PeerQPN", a.PeerQPN, far.Number())
	equal(b, "SendPSN", a.SendPSN, near.Endpoint().PSN)
	equal(b, "RecvPSN", a.RecvPSN, far.Endpoint().PSN)
	equal(b, "MTU", a.MTU, ib.MTU512)
	equal(b, "Timeout", a.Timeout, 18)
	equal(b, "Retries", a.Retries, 3)
	equal(b, "RNRRetries", a.RNRRetries, 2)
	equal(b, "RNRTimer", a.RNRTimer, 20)
	if b.near.port.LinkLayer == ib.InfiniBand {
		equal(b, "LID", a.Address.LID, b.far.port.LID)
		equal(b, "SL", a.Address.SL, 1) // on RoCE, neither mlx5_ib nor rxe gives it back
	} else {
		equal(b, "GID", a.Address.GID, far.Endpoint().GID)
	}
}

func stateByHand(b *bench) {
	const psn = ib.MaxPSN - 3
	// Connect found a working path, which the manual QPs borrow.
	nearGuide, farGuide := b.rc()
	near, far := b.near.createQP(uverbs.QPConfig{Manual: true}), b.far.createQP(uverbs.QPConfig{Manual: true})
	b.refused(near.Recv(1), uverbs.ErrNotReady, "RESET")
	for _, end := range [][3]*uverbs.QP{{near, far, nearGuide}, {far, near, farGuide}} {
		qp, a := end[0], try(end[2].Query()).on(b)
		a.PeerQPN, a.SendPSN, a.RecvPSN, a.MTU = end[1].Number(), psn, psn, ib.MTU256
		move := func(to uverbs.QPState, mask uverbs.QPMask) error {
			a.State = to
			return qp.Modify(a, uverbs.SetState|mask)
		}
		b.refused(move(uverbs.QPReadyToSend, 0), syscall.EINVAL, "no move RESET→RTS")
		b.refused(move(uverbs.QPInit, uverbs.SetPort|uverbs.SetAccess), syscall.EINVAL, "needs SetPKeyIndex")
		b.ok(move(uverbs.QPInit, uverbs.SetPort|uverbs.SetAccess|uverbs.SetPKeyIndex))
		b.ok(move(uverbs.QPReadyToRecv, uverbs.SetAddress|uverbs.SetMTU|uverbs.SetPeerQPN|uverbs.SetRecvPSN|uverbs.SetResponderReads|uverbs.SetRNRTimer))
		b.refused(qp.Send(1, 0), uverbs.ErrNotReady, "RTR")
		b.ok(move(uverbs.QPReadyToSend, uverbs.SetSendPSN|uverbs.SetTimeout|uverbs.SetRetries|uverbs.SetRNRRetries|uverbs.SetInitiatorReads))
	}
	b.transfer(near, far, 10*256)
}

func stateFlush(b *bench) {
	receives := b.near.createCQ(uverbs.CQConfig{})
	near, _ := b.join(b.near.createQP(uverbs.QPConfig{RecvCQ: receives}), b.far.createQP(uverbs.QPConfig{}), uverbs.ConnectConfig{})
	b.ok(errors.Join(near.Recv(1), near.Recv(2), near.Send(3, 0), near.Send(4, 0))) // far has no receive
	b.ok(near.Flush())
	b.near.expect(failed(3, uverbs.Flushed), failed(4, uverbs.Flushed))
	b.expectOn(receives, failed(1, uverbs.Flushed), failed(2, uverbs.Flushed))

	b.ok(near.Send(5, 0))
	b.near.expect(failed(5, uverbs.Flushed))
	if !b.onRXE("has no doorbell for receives, and so misses one that is posted late") {
		b.ok(near.Recv(6))
		b.expectOn(receives, failed(6, uverbs.Flushed))
	}
}

func stateDrain(b *bench) {
	near, _ := b.rc()
	b.ok(errors.Join(near.Recv(1), near.Recv(2), near.Send(4, 0), near.Send(8, uverbs.More)))
	var ids uint64
	b.ok(near.Drain(b.ctx, func(c uverbs.Completion) {
		equal(b, "the status", c.Status, uverbs.Flushed)
		ids += c.ID
	}))
	equal(b, "the sum of the IDs", ids, 15)
	b.near.expectNothing()
}

func stateReuse(b *bench) {
	near, far := b.connect(uverbs.QPConfig{Sends: 4, Recvs: 4})
	for range 3 {
		b.transfer(near, far, 5000)
		b.denied(near, uverbs.Remote{Addr: 1, Key: 1})
		b.ok(errors.Join(near.Reset(), far.Reset()))
		b.join(near, far, uverbs.ConnectConfig{})
	}
	b.transfer(near, far, 8)
}

func stateResetForgets(b *bench) {
	near, far := b.rc()
	b.ok(errors.Join(far.Recv(7, b.far.slice(0, 1)), far.Send(8, 0))) // near has no receive
	b.ok(errors.Join(far.Reset(), near.Reset()))
	b.join(near, far, uverbs.ConnectConfig{})
	b.transfer(near, far, 100)
	b.far.expectNothing()
}

func stateSendsDrained(b *bench) {
	near, far := b.rc()
	b.transfer(near, far, 8)
	err := near.Modify(uverbs.QPAttrs{State: uverbs.QPSendsDrained, NotifyDrained: true}, uverbs.SetState|uverbs.SetNotifyDrained)
	if !b.onRXE("has SQD, to which Linux's mlx5 driver makes no move") {
		b.refused(err, syscall.EINVAL)
		b.transfer(near, far, 8)
		return
	}
	b.ok(err)
	b.ok(far.Recv(1))
	b.ok(near.Send(2, 0))
	b.near.expectEvent(uverbs.Event{Type: uverbs.EventSendsDrained, QP: near})
	b.far.expectNothing()
	b.ok(near.Modify(uverbs.QPAttrs{State: uverbs.QPReadyToSend}, uverbs.SetState))
	b.ok(near.Send(3, uverbs.Unsignaled)) // rings the doorbell again
	b.near.expect(sent(2))
	b.far.expect(received(1, 0))
}
