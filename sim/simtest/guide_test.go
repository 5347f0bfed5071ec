package simtest_test

import (
	"errors"
	"fmt"
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/sim/simtest"
	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/cm"
)

// The code of docs/testing.md.

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestStreamOutlivesACutCable(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fabric := simtest.New(t)
		listener, err := cm.ListenStream(t.Context(), fabric.Host(0), ":7471", cm.StreamConfig{})
		check(t, err)
		defer listener.Close()
		client, err := cm.DialStream(t.Context(), fabric.Host(1), "host0:7471", cm.StreamConfig{})
		check(t, err)
		defer client.Close()
		server, err := listener.Accept()
		check(t, err)
		defer server.Close()

		simtest.Inject(t, fabric, sim.Cut(fabric.Host(0).Node().Port(1)).For(5*time.Second))
		fmt.Fprint(client, "hello")
		check(t, client.CloseWrite())
		if got, err := io.ReadAll(server); string(got) != "hello" || err != nil {
			t.Errorf("the server read %q, and then %v", got, err)
		}
	})
}

func TestWrite(t *testing.T) {
	a, b := simtest.Pair(t, simtest.New(t))
	copy(a.MR.Bytes(), "hello")
	check(t, a.QP.Write(1, 0, b.MR.Remote(), a.MR.Slice(0, 5)))
	check(t, simtest.Wait(t, a.CQ).Err())
	if got := string(b.MR.Bytes()[:5]); got != "hello" {
		t.Errorf("the peer has %q", got)
	}
}

func TestSendOverUC(t *testing.T) {
	fabric := simtest.New(t)
	config := simtest.PeerConfig{QP: uverbs.QPConfig{Type: uverbs.UC}}
	a, b := simtest.NewPeer(t, fabric.Host(0), config), simtest.NewPeer(t, fabric.Host(1), config)
	simtest.Connect(t, a.QP, b.QP, uverbs.ConnectConfig{})

	check(t, b.QP.Recv(1, b.MR.Slice(0, 64)))
	check(t, a.QP.Send(2, 0, a.MR.Slice(0, 5)))
	if got := simtest.Wait(t, b.CQ); got.Err() != nil || got.Len != 5 {
		t.Errorf("the receive ended with %+v", got)
	}
}

func TestCutCable(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fabric := simtest.New(t)
		a, b := simtest.Pair(t, fabric)
		port := fabric.Host(0).Node().Port(1)
		simtest.Inject(t, fabric, sim.Cut(port))

		check(t, a.QP.Write(1, 0, b.MR.Remote(), a.MR.Slice(0, 5)))
		if err := simtest.Wait(t, a.CQ).Err(); !errors.Is(err, uverbs.RetryExceeded) {
			t.Errorf("the write ended with %v", err)
		}
		if found, ok := fabric.Diagnose().Find(sim.CauseLinkDown); !ok || found.Port != port {
			t.Error("it failed for another reason")
		}
	})
}

func TestWritesSurviveLoss(t *testing.T) {
	simtest.Seeds(t, 50, sim.Config{}, func(t *testing.T, fabric *sim.Fabric) {
		a, b := simtest.Pair(t, fabric)
		simtest.Inject(t, fabric, sim.Drop(sim.Packets{}).Rate(0.05))
		for range 20 {
			check(t, a.QP.Write(1, 0, b.MR.Remote(), a.MR.Slice(0, 64)))
			check(t, simtest.Wait(t, a.CQ).Err())
		}
	})
}

// The tests that the guide shows failing. Each runs in a process of its own.

func failNoReceive(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, _ := simtest.Pair(t, simtest.New(t))
		check(t, a.QP.Send(1, 0, a.MR.Slice(0, 5))) // the peer posts no receive
		check(t, simtest.Wait(t, a.CQ).Err())
	})
}

func failUnsignaled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := simtest.Pair(t, simtest.New(t))
		check(t, a.QP.Write(1, uverbs.Unsignaled, b.MR.Remote(), a.MR.Slice(0, 5)))
		check(t, simtest.Wait(t, a.CQ).Err())
	})
}

func failEarlyReuse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := simtest.Pair(t, simtest.New(t))
		check(t, a.QP.Write(1, 0, b.MR.Remote(), a.MR.Slice(0, 5)))
		copy(a.MR.Bytes(), "later") // the buffer is still the adapter's
		check(t, simtest.Wait(t, a.CQ).Err())
	})
}

func failFewRetries(t *testing.T) {
	simtest.Seeds(t, 50, sim.Config{}, func(t *testing.T, fabric *sim.Fabric) {
		a, b := simtest.Pair(t, fabric)
		simtest.Inject(t, fabric, sim.Drop(sim.Packets{}).Rate(0.5))
		check(t, a.QP.Write(1, 0, b.MR.Remote(), a.MR.Slice(0, 64)))
		check(t, simtest.Wait(t, a.CQ).Err())
	})
}

func TestCheckTurnedOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fabric := simtest.New(t)
		fabric.SetChecks(sim.AllChecks &^ sim.CheckBuffers)
		a, b := simtest.Pair(t, fabric)
		check(t, a.QP.Write(1, 0, b.MR.Remote(), a.MR.Slice(0, 5)))
		copy(a.MR.Bytes(), "later")
		check(t, simtest.Wait(t, a.CQ).Err())
	})
}
