package sim_test

import (
	"bytes"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/sim/simtest"
	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// One status has many causes. The program sees the status, and the diagnosis
// has the cause and the adapter that found it.
func TestEachFailureReportsItsCause(t *testing.T) {
	const requester, responder = 0, 1
	write := func(a *peer, to uverbs.Remote) error { return a.qp.Write(1, 0, to, a.mr.Slice(0, 600)) }
	closed := func(p *peer) *uverbs.MR {
		mr := got(p.pd.Register(p.buf, everyRight))
		got(0, mr.Close())
		return mr
	}
	for _, tc := range []struct {
		cause  sim.Cause
		words  string
		at     int
		status uverbs.Status
		post   func(a, b *peer) error
	}{
		{sim.CauseStaleKey, "was deregistered", responder, uverbs.RemoteAccessError, func(a, b *peer) error { return write(a, closed(b).Remote()) }},
		{sim.CauseUnknownKey, "rkey 0x1 is of no region", responder, uverbs.RemoteAccessError, func(a, _ *peer) error { return write(a, uverbs.Remote{Key: 1}) }},
		{sim.CauseOutOfRange, "600 bytes at offset 425 are out of range of rkey", responder, uverbs.RemoteAccessError, func(a, b *peer) error { return write(a, withoutLen(b.mr.Remote()).At(425)) }},
		{sim.CauseMissingRight, "lacks the access right RemoteWrite", responder, uverbs.RemoteAccessError, func(a, b *peer) error {
			return write(a, got(b.pd.Register(b.buf, uverbs.RemoteRead)).Remote())
		}},
		{sim.CauseForeignKey, "belongs to another PD", responder, uverbs.RemoteAccessError, func(a, b *peer) error {
			return write(a, got(got(b.dev.AllocPD()).Register(b.buf, everyRight)).Remote())
		}},
		{sim.CauseInvalidRequest, "do not allow RemoteWrite", responder, uverbs.RemoteInvalidRequest, func(a, b *peer) error {
			got(0, b.qp.Modify(uverbs.QPAttrs{Access: uverbs.RemoteRead}, uverbs.SetAccess))
			return write(a, b.mr.Remote())
		}},
		{sim.CauseInvalidRequest, "not a multiple of 8", responder, uverbs.RemoteInvalidRequest, func(a, b *peer) error {
			return a.qp.Post(&uverbs.Work{ID: 1, Op: uverbs.OpFetchAdd, Remote: b.mr.Remote().At(4), Buffers: []uverbs.Buffer{a.mr.Slice(0, 8)}})
		}},
		{sim.CauseShortReceive, "room for 7 bytes and needs at least 8", responder, uverbs.RemoteInvalidRequest, func(a, b *peer) error {
			got(0, b.qp.Recv(0, b.mr.Slice(0, 7)))
			return a.qp.Send(1, 0, a.mr.Slice(0, 8))
		}},
		{sim.CauseMissingRight, "lacks the access right LocalWrite", responder, uverbs.RemoteOperationError, func(a, b *peer) error {
			got(0, b.qp.Recv(0, got(b.pd.Register(b.buf, 0)).Slice(0, 100)))
			return a.qp.Send(1, 0, a.mr.Slice(0, 100))
		}},
		{sim.CauseStaleKey, "lkey", requester, uverbs.LocalProtectionError, func(a, b *peer) error {
			return a.qp.Write(1, 0, b.mr.Remote(), closed(a).Slice(0, 600))
		}},
		{sim.CauseMissingRight, "lacks the access right LocalWrite", requester, uverbs.LocalProtectionError, func(a, b *peer) error {
			return a.qp.Read(1, 0, b.mr.Remote(), got(a.pd.Register(a.buf, 0)).Slice(0, 600))
		}},
	} {
		synctest.Test(t, func(t *testing.T) {
			f := simtest.New(t)
			a, b := connectedPeers(t, f, uverbs.RC, uverbs.ConnectConfig{MTU: ib.MTU256}, 1024)
			before := slices.Clone(b.buf)
			check(t, a.qp.Read(0, 0, b.mr.Remote()))
			check(t, tc.post(a, b))
			check(t, a.qp.Write(2, uverbs.Unsignaled, b.mr.Remote()))
			for id, status := range []uverbs.Status{uverbs.Success, tc.status, uverbs.Flushed} {
				if c := a.next(status); c.ID != uint64(id) {
					t.Errorf("%v: request %d completed in the place of %d", tc.cause, c.ID, id)
				}
			}
			if !bytes.Equal(b.buf, before) {
				t.Errorf("%v: the responder's memory has changed", tc.cause)
			}
			found := blames(t, f, tc.cause, tc.words)
			if found.Outcome != sim.Failed || found.Host != "host0" || found.QPN != a.qp.Number() || found.Status != tc.status ||
				found.Port != f.Host(tc.at).Node().Port(1) || !strings.Contains(found.CreatedAt, "rig_test.go:") {
				t.Errorf("the finding's fields are %#v", found)
			}
			for _, other := range f.Diagnose().Findings {
				if other != found && (other.Op != uverbs.OpRecv || other.Cause != tc.cause) {
					t.Errorf("besides: %v", other)
				}
			}
		})
	}
}

func TestAResponderWithNoRoomForReadsIsNamed(t *testing.T) {
	f := simtest.New(t)
	a, b := connectedPeers(t, f, uverbs.RC, uverbs.ConnectConfig{}, 64)
	attrs := got(b.qp.Query())
	attrs.State, attrs.ResponderReads = uverbs.QPReadyToRecv, 0
	check(t, b.qp.Reset())
	check(t, b.qp.Modify(attrs, uverbs.SetState|uverbs.SetAccess|uverbs.SetAddress|uverbs.SetMTU|uverbs.SetPeerQPN|
		uverbs.SetRecvPSN|uverbs.SetResponderReads|uverbs.SetRNRTimer))
	check(t, a.qp.Read(0, 0, b.mr.Remote(), a.mr.Slice(0, 8)))
	a.next(uverbs.RemoteInvalidRequest)
	blames(t, f, sim.CauseInvalidRequest, "do not allow RemoteRead, or its ResponderReads (max_dest_rd_atomic) is 0")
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
	if found := blames(t, f, sim.CausePathMTU, "4096", "1024"); found.Got != 4096 || found.Want != 1024 {
		t.Errorf("the finding's fields are %#v", found)
	}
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
		blames(t, f, sim.CauseNoReceive, "was lost")
		if found := blames(t, f, sim.CauseQKey, "0x11111112", "0x11111111"); found.Outcome != sim.Lost || found.Got != uint64(to.QKey) {
			t.Errorf("the finding's fields are %#v", found)
		}
	})
}

// withoutLen drops the length, so that a request is posted whatever its range, and the peer's adapter judges it.
func withoutLen(r uverbs.Remote) uverbs.Remote { return uverbs.Remote{Addr: r.Addr, Key: r.Key} }
