package sim_test

import (
	"errors"
	"io"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/sim/simtest"
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/cm"
)

func TestKindsThatCannotBeSimulated(t *testing.T) {
	for want, config := range map[string]sim.Config{
		"PageSize is 8192": {Kind: sim.HostKind{PageSize: 8192}},
		"PageSize is -1":   {KindOf: map[int]sim.HostKind{1: {PageSize: -1}}},
		"names host 2":     {KindOf: map[int]sim.HostKind{2: {}}},
	} {
		if _, err := sim.New(config); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q in it", err, want)
		}
	}
}

func TestKindOfOneHost(t *testing.T) {
	const large = 64 << 10
	graph, _ := topo.RoCE(2)
	fabric := simtest.NewWith(t, sim.Config{
		Topology: graph,
		KindOf:   map[int]sim.HostKind{1: {PageSize: large, VirtualFunction: true, NoAtomics: true}},
	})
	usual, odd := simtest.Pair(t, fabric)
	if a := usual.Device.Attrs(); a.NodeGUID == 0 || a.Atomics == uverbs.AtomicsNone || fabric.Host(0).PageSize() != 4096 {
		t.Errorf("host 0 is not the usual kind: %+v", a)
	}
	if a := odd.Device.Attrs(); a.NodeGUID != 0 || a.Atomics != uverbs.AtomicsNone {
		t.Errorf("host 1 has node GUID %v and atomics %v, want neither", a.NodeGUID, a.Atomics)
	}
	before := fabric.Host(1).Limits().Pinned
	if _, err := odd.PD.Register(make([]byte, 1), 0); err != nil || fabric.Host(1).Limits().Pinned != before+large {
		t.Errorf("one byte pinned %d bytes (%v), want a page of %d", fabric.Host(1).Limits().Pinned-before, err, large)
	}
}

func TestVirtualFunctionRefusesAnAddressWithoutGID(t *testing.T) {
	fabric := simtest.NewWith(t, sim.Config{Kind: sim.HostKind{VirtualFunction: true}})
	a, b := simtest.NewPeer(t, fabric.Host(0), simtest.PeerConfig{}), simtest.NewPeer(t, fabric.Host(1), simtest.PeerConfig{})
	bare := uverbs.Endpoint{LID: b.QP.Endpoint().LID, QPN: b.QP.Number()}
	if err := a.QP.Connect(bare, uverbs.ConnectConfig{}); !errors.Is(err, syscall.EINVAL) || !strings.Contains(err.Error(), "needs a GID") {
		t.Errorf("got %v, want a refusal that asks for a GID", err)
	}
}

func TestStreamsOnEachKind(t *testing.T) {
	roce, _ := topo.RoCE(2)
	for name, config := range map[string]sim.Config{
		"to a VF":     {KindOf: map[int]sim.HostKind{1: {VirtualFunction: true}}},
		"from a VF":   {KindOf: map[int]sim.HostKind{0: {VirtualFunction: true}}},
		"containers":  {Topology: roce, Kind: sim.HostKind{Container: true, VirtualFunction: true, TimeoutFloor: true}},
		"large pages": {Kind: sim.HostKind{PageSize: 64 << 10, HighUARs: true, NoAtomics: true, MultiPlane: true}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { streamGreeting(t, simtest.NewWith(t, config)) })
		})
	}
}

func streamGreeting(t *testing.T, fabric *sim.Fabric) {
	listener, err := cm.ListenStream(t.Context(), fabric.Host(1), ":7", cm.StreamConfig{})
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	go func() {
		if conn, err := listener.Accept(); err == nil {
			_, _ = io.WriteString(conn, "hello")
			_ = conn.Close()
		}
	}()
	conn, err := cm.DialStream(t.Context(), fabric.Host(0), "host1:7", cm.StreamConfig{})
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	if got, err := io.ReadAll(conn); err != nil || string(got) != "hello" {
		t.Errorf("read %q, %v", got, err)
	}
}

func TestLateOverrunSparesAnIdleQP(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fabric := simtest.NewWith(t, sim.Config{Kind: sim.HostKind{LateOverrun: true}})
		fabric.SetChecks(fabric.Checks() &^ sim.CheckCQDepth)
		a := simtest.NewPeer(t, fabric.Host(0), simtest.PeerConfig{CQ: uverbs.CQConfig{Depth: 3}})
		idle, err := a.PD.CreateQP(uverbs.QPConfig{SendCQ: a.CQ})
		if err != nil {
			t.Fatal(err)
		}
		simtest.Connect(t, a.QP, idle, uverbs.ConnectConfig{})
		writeAndExpect := func(qp *uverbs.QP, writes int, want ...uverbs.QPState) {
			for range writes {
				if err := qp.Write(1, 0, uverbs.Remote{}); err != nil {
					t.Fatal(err)
				}
			}
			time.Sleep(time.Second)
			for i, each := range []*uverbs.QP{a.QP, idle} {
				if attrs, err := each.Query(); err != nil || attrs.State != want[i] {
					t.Errorf("QP %d is in %v (%v), want %v", i, attrs.State, err, want[i])
				}
			}
		}
		writeAndExpect(a.QP, a.CQ.Depth()+2, uverbs.QPError, uverbs.QPReadyToSend)
		writeAndExpect(idle, 1, uverbs.QPError, uverbs.QPError)
	})
}

func TestSegmentOfLengthZeroIsTwoGiB(t *testing.T) {
	a, _ := simtest.Pair(t, simtest.New(t))
	const opcode, segments, send = 3, 7, 0x0a // in struct mlx5_wqe_ctrl_seg
	wqe := [32]byte{opcode: send, segments: 2}
	if err := a.QP.MLX().Send.PostRaw(1, 0, wqe[:]); err != nil {
		t.Fatal(err)
	}
	if status := simtest.Wait(t, a.CQ).Status; status != uverbs.LocalLengthError {
		t.Errorf("the send ended with %v, want a length error", status)
	}
}
