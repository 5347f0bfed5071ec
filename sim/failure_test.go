package sim_test

import (
	"bytes"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/doorbell-rdma/doorbell/sim/internal/incident"
	"github.com/doorbell-rdma/doorbell/sim/simtest"
	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// One status has many causes. The program sees the status, and the adapter
// that found the fault reports the cause.
func TestEachFailureReportsItsCause(t *testing.T) {
	const requester, responder = 0, 1
	write := func(a *peer, to uverbs.Remote) error { return a.qp.Write(1, 0, to, a.mr.Slice(0, 600)) }
	closed := func(p *peer) *uverbs.MR {
		mr := got(p.pd.Register(p.buf, everyRight))
		got(0, mr.Close())
		return mr
	}
	for _, tc := range []struct {
		cause  incident.Cause
		at     int
		status uverbs.Status
		post   func(a, b *peer) error
	}{
		{incident.StaleKey, responder, uverbs.RemoteAccessError, func(a, b *peer) error { return write(a, closed(b).Remote()) }},
		{incident.UnknownKey, responder, uverbs.RemoteAccessError, func(a, _ *peer) error { return write(a, uverbs.Remote{Key: 1}) }},
		{incident.OutOfRange, responder, uverbs.RemoteAccessError, func(a, b *peer) error { return write(a, b.mr.Remote().At(425)) }},
		{incident.MissingRight, responder, uverbs.RemoteAccessError, func(a, b *peer) error {
			return write(a, got(b.pd.Register(b.buf, uverbs.RemoteRead)).Remote())
		}},
		{incident.OtherPD, responder, uverbs.RemoteAccessError, func(a, b *peer) error {
			return write(a, got(got(b.dev.AllocPD()).Register(b.buf, everyRight)).Remote())
		}},
		{incident.OperationDisabled, responder, uverbs.RemoteInvalidRequest, func(a, b *peer) error {
			got(0, b.qp.Modify(uverbs.QPAttrs{Access: uverbs.RemoteRead}, uverbs.SetAccess))
			return write(a, b.mr.Remote())
		}},
		{incident.MisalignedAtomic, responder, uverbs.RemoteInvalidRequest, func(a, b *peer) error {
			return a.qp.Post(&uverbs.Work{ID: 1, Op: uverbs.OpFetchAdd, Remote: b.mr.Remote().At(4), Buffers: []uverbs.Buffer{a.mr.Slice(0, 8)}})
		}},
		{incident.ReceiveTooShort, responder, uverbs.RemoteInvalidRequest, func(a, b *peer) error {
			got(0, b.qp.Recv(0, b.mr.Slice(0, 7)))
			return a.qp.Send(1, 0, a.mr.Slice(0, 8))
		}},
		{incident.MissingRight, responder, uverbs.RemoteOperationError, func(a, b *peer) error {
			got(0, b.qp.Recv(0, got(b.pd.Register(b.buf, 0)).Slice(0, 100)))
			return a.qp.Send(1, 0, a.mr.Slice(0, 100))
		}},
		{incident.StaleKey, requester, uverbs.LocalProtectionError, func(a, b *peer) error {
			return a.qp.Write(1, 0, b.mr.Remote(), closed(a).Slice(0, 600))
		}},
		{incident.MissingRight, requester, uverbs.LocalProtectionError, func(a, b *peer) error {
			return a.qp.Read(1, 0, b.mr.Remote(), got(a.pd.Register(a.buf, 0)).Slice(0, 600))
		}},
	} {
		synctest.Test(t, func(t *testing.T) {
			f := simtest.New(t)
			a, b := connectedPeers(t, f, uverbs.RC, uverbs.ConnectConfig{MTU: ib.MTU256}, 1024)
			causes, before := f.Host(tc.at).RecordCauses(), slices.Clone(b.buf)
			check(t, a.qp.Read(0, 0, b.mr.Remote()))
			check(t, tc.post(a, b))
			check(t, a.qp.Write(2, uverbs.Unsignaled, b.mr.Remote()))
			for id, status := range []uverbs.Status{uverbs.Success, tc.status, uverbs.Flushed} {
				if c := a.next(status); c.ID != uint64(id) {
					t.Errorf("%v: request %d completed in the place of %d", tc.cause, c.ID, id)
				}
			}
			if !slices.Equal(causes(), []incident.Cause{tc.cause}) || !bytes.Equal(b.buf, before) {
				t.Errorf("reported %q, want %q; or the responder's memory has changed", causes(), tc.cause)
			}
		})
	}
}

func TestEndsDisagreeAboutTheMTU(t *testing.T) {
	f := simtest.New(t)
	a, b := newPeer(t, f.Host(0), uverbs.QPConfig{}, 4096), newPeer(t, f.Host(1), uverbs.QPConfig{}, 4096)
	check(t, a.qp.Connect(b.qp.Endpoint(), uverbs.ConnectConfig{MTU: ib.MTU4096}))
	check(t, b.qp.Connect(a.qp.Endpoint(), uverbs.ConnectConfig{MTU: ib.MTU1024}))
	check(t, a.qp.Write(0, 0, b.mr.Remote(), a.mr.Slice(0, 512)))
	check(t, a.qp.Write(1, 0, b.mr.Remote(), a.mr.Slice(0, 4096)))
	a.next(uverbs.Success)
	a.next(uverbs.RemoteInvalidRequest)
}

func TestWrongQKeyIsCounted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, ud := simtest.New(t), uverbs.QPConfig{Type: uverbs.UD}
		a, b := newPeer(t, f.Host(0), ud, 64), newPeer(t, f.Host(1), ud, 64)
		to := got(a.qp.Destination(b.qp.Endpoint(), uverbs.ConnectConfig{}))
		check(t, a.qp.SendTo(0, 0, to))
		to.QKey++
		check(t, a.qp.SendTo(0, 0, to))
		time.Sleep(time.Millisecond)
		wrongKey, noBuffer := got(b.dev.Port(1)).QKeyViolations, got(f.Host(1).Counters("mlx5_0", 1))["out_of_buffer"]
		if wrongKey != 1 || noBuffer != 1 {
			t.Errorf("%d Q_Key violations and %d datagrams with no buffer, want one each", wrongKey, noBuffer)
		}
	})
}
