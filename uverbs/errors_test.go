package uverbs_test

import (
	"errors"
	"strings"
	"syscall"
	"testing"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/sim/simtest"
	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

func pairOn(t *testing.T, config sim.Config) (a, b *end) {
	fabric := simtest.NewWith(t, config)
	a, b = newEnd(fabric.Host(0)), newEnd(fabric.Host(1))
	t.Cleanup(func() { check(t, errors.Join(a.dev.Close(), b.dev.Close())) })
	return a, b
}

func wantError(t *testing.T, err, target error, words ...string) {
	t.Helper()
	if !errors.Is(err, target) {
		t.Errorf("got %v, want %v", err, target)
		return
	}
	for _, w := range words {
		if !strings.Contains(err.Error(), w) {
			t.Errorf("%q does not name %q", err, w)
		}
	}
}

func failure[T any](_ T, err error) error { return err }

func TestMistakesAreNamed(t *testing.T) {
	a, b := pairOn(t, sim.Config{})
	pd, peer := a.qp.PD(), b.qp.Endpoint()
	manual := try(pd.CreateQP(uverbs.QPConfig{SendCQ: a.cq, Manual: true}))(t)
	datagrams := try(pd.CreateQP(uverbs.QPConfig{SendCQ: a.cq, Type: uverbs.UD}))(t)
	foreign := try(try(a.dev.AllocPD())(t).CreateAH(uverbs.Address{LID: peer.LID}))(t)
	connect := func(c uverbs.ConnectConfig) error { return a.qp.Connect(peer, c) }

	wantError(t, failure(uverbs.Open(a.dev.Host(), "mlx5_9")), uverbs.ErrNoDevice, "mlx5_9", "there are mlx5_0")
	wantError(t, failure(a.dev.Port(3)), syscall.EINVAL, "no port 3")
	wantError(t, failure(pd.Register(nil, 0)), syscall.EINVAL, "empty")
	wantError(t, failure(pd.Register(make([]byte, 1), 1<<5|uverbs.LocalWrite)), syscall.EINVAL, "access bits 0x20")
	wantError(t, failure(a.dev.CreateCQ(uverbs.CQConfig{Depth: -1})), syscall.EINVAL, "-1 completions")
	wantError(t, failure(pd.CreateQP(uverbs.QPConfig{})), syscall.EINVAL, "SendCQ is nil")
	wantError(t, failure(pd.CreateQP(uverbs.QPConfig{SendCQ: b.cq})), syscall.EINVAL, "another Device")
	wantError(t, failure(pd.CreateQP(uverbs.QPConfig{SendCQ: a.cq, Inline: 900})), syscall.EINVAL, "900", "828")
	wantError(t, failure(pd.CreateQP(uverbs.QPConfig{SendCQ: a.cq, PKey: 0x8005})), syscall.EINVAL, "no member")
	wantError(t, failure(pd.CreateQP(uverbs.QPConfig{SendCQ: a.cq, GIDIndex: new(5)})), syscall.ENODATA, "index 5", "empty")

	wantError(t, a.qp.Send(1, 0), uverbs.ErrNotReady, "INIT", "Connect")
	wantError(t, manual.Recv(1), uverbs.ErrNotReady, "RESET")
	wantError(t, datagrams.Send(1, 0), uverbs.ErrInvalidWork, "destination")
	wantError(t, datagrams.SendTo(1, 0, uverbs.Destination{AH: foreign}), uverbs.ErrInvalidWork, "another PD")
	wantError(t, datagrams.Connect(peer, uverbs.ConnectConfig{}), syscall.EINVAL, "Destination")

	wantError(t, manual.Modify(uverbs.QPAttrs{State: uverbs.QPInit, Port: 1}, uverbs.SetState|uverbs.SetPort|uverbs.SetQKey),
		syscall.EINVAL, "RESET→INIT", "needs SetAccess|SetPKeyIndex", "does not take SetQKey")
	wantError(t, manual.Modify(uverbs.QPAttrs{State: uverbs.QPReadyToSend}, uverbs.SetState), syscall.EINVAL, "no move RESET→RTS")
	wantError(t, manual.Modify(uverbs.QPAttrs{State: uverbs.QPInit}, uverbs.SetState|uverbs.SetPort), syscall.EINVAL, "Port is 0, outside 1-1")
	wantError(t, manual.Modify(uverbs.QPAttrs{}, uverbs.SetMTU), syscall.EINVAL, "0 is no code for an MTU")
	check(t, manual.Drain(t.Context(), nil))
	wantError(t, datagrams.Post(&uverbs.Work{}), uverbs.ErrInvalidWork, "no Op")
	wantError(t, failure(datagrams.Destination(peer, uverbs.ConnectConfig{})), syscall.EINVAL, "of an RC QP")

	// None of these spoils the QP for the last call.
	wantError(t, connect(uverbs.ConnectConfig{SL: 16}), syscall.EINVAL, "SL 16")
	wantError(t, connect(uverbs.ConnectConfig{Retries: new(1000)}), syscall.EINVAL, "1000", "0-7")
	wantError(t, connect(uverbs.ConnectConfig{MTU: 9}), syscall.EINVAL, "MTUOf")
	wantError(t, a.qp.Connect(uverbs.Endpoint{}, uverbs.ConnectConfig{}), syscall.EINVAL, "no QPN")
	wantError(t, a.qp.Connect(datagrams.Endpoint(), uverbs.ConnectConfig{}), syscall.EINVAL, "of a UD QP")
	wantError(t, connect(uverbs.ConnectConfig{Timeout: 14}), syscall.EINVAL, "Timeout is 14ns", "time.Duration")
	wantError(t, connect(uverbs.ConnectConfig{RNRDelay: 12}), syscall.EINVAL, "RNRDelay is 12ns")
	check(t, connect(uverbs.ConnectConfig{}))
	wantError(t, connect(uverbs.ConnectConfig{}), uverbs.ErrNotReady, "RTS", "Reset")

	unaligned := uverbs.Completion{Op: uverbs.OpFetchAdd, Status: uverbs.RemoteInvalidRequest}
	wantError(t, unaligned.Err(), uverbs.RemoteInvalidRequest, "multiple of 8")
}

func TestConnectSaysThatThereIsNoSubnetManager(t *testing.T) {
	a, b := pairOn(t, sim.Config{SubnetManager: sim.SubnetManager{Off: true}})
	wantError(t, a.qp.Connect(b.qp.Endpoint(), uverbs.ConnectConfig{}), syscall.ENETDOWN, "no subnet manager")
}

func TestEndsAgreeOnAPartition(t *testing.T) {
	both := []string{"host0", "host1"}
	for _, tc := range []struct {
		name       string
		partitions []sim.Partition
		want       ib.PKey
	}{
		{"default", nil, 0x7fff},
		{"limited at index 0", []sim.Partition{{Key: 0x7fff}, {Key: 1, Full: both}}, 1},
		{"one full member of the default", []sim.Partition{{Key: 0x7fff, Full: both[:1]}, {Key: 1, Full: both}}, 0x7fff},
	} {
		t.Run(tc.name, func(t *testing.T) {
			a, b := pairOn(t, sim.Config{SubnetManager: sim.SubnetManager{Partitions: tc.partitions}})
			check(t, errors.Join(a.qp.Connect(b.qp.Endpoint(), uverbs.ConnectConfig{}), b.qp.Connect(a.qp.Endpoint(), uverbs.ConnectConfig{})))
			for _, e := range []*end{a, b} {
				if key := try(e.dev.PKeys(1))(t)[try(e.qp.Query())(t).PKeyIndex]; key.Partition() != tc.want {
					t.Errorf("uses %v, want partition %v", key, tc.want)
				}
			}
			check(t, errors.Join(b.qp.Recv(1), a.qp.Send(2, 0)))
			done := make([]uverbs.Completion, 1)
			try(a.cq.Wait(t.Context(), done))(t)
			check(t, done[0].Err())
		})
	}
}

func TestCallsOnARemovedDeviceSaySo(t *testing.T) {
	fabric := simtest.New(t)
	e := newEnd(fabric.Host(0))
	simtest.Inject(t, fabric, sim.RemoveDevice(fabric.Host(0)))
	for _, err := range []error{failure(e.dev.AllocPD()), failure(e.dev.Port(1)), e.qp.Flush(), e.cq.Resize(4096)} {
		wantError(t, err, uverbs.ErrDeviceFailed)
		wantError(t, err, syscall.EIO)
	}
	check(t, errors.Join(e.mr.Close(), e.dev.Close()))
}

// If Close took this for a removal, the collector would reuse memory that a peer can still write.
func TestRegionSurvivesOneEIO(t *testing.T) {
	fabric := simtest.New(t)
	h := fabric.Host(0)
	e := newEnd(h)
	defer e.dev.Close()
	simtest.Inject(t, fabric, sim.FailCalls(h, syscall.EIO).Nth(1))
	if err := e.mr.Close(); !errors.Is(err, syscall.EIO) || errors.Is(err, uverbs.ErrDeviceFailed) {
		t.Errorf("the first Close gave %v, want a bare EIO", err)
	}
	check(t, e.mr.Close())
	if left := try(h.Resources("mlx5_0"))(t)["mr"]; left != 0 {
		t.Errorf("%d regions are left", left)
	}
}
