package cm_test

import (
	"context"
	"errors"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/cm"
)

func awaitDone(t *testing.T, c *cm.Conn, limit time.Duration) error {
	t.Helper()
	select {
	case <-c.Done():
	case <-time.After(limit):
		t.Fatalf("the connection has not ended after %v", limit)
	}
	return c.Err()
}

// lastWords waits on a connection's CQ until that fails.
func lastWords(ctx context.Context, c *cm.Conn) (completions []uverbs.Completion, err error) {
	for batch := make([]uverbs.Completion, 8); err == nil; {
		var n int
		n, err = c.CQ().Wait(ctx, batch)
		completions = append(completions, batch[:n]...)
	}
	return completions, err
}

func failedQP(t *testing.T, r rig) {
	ctx := within(t, time.Minute)
	client, server := r.conns(t, cm.Config{}, cm.Config{})
	a, b := endOf(client), endOf(server)
	waited := start(func() ([]uverbs.Completion, error) { return lastWords(ctx, server) })
	wrong := b.mr.Remote()
	wrong.Key++
	check(t, a.qp.Write(1, 0, wrong, a.mr.Slice(0, 8)))
	if awaitDone(t, client, 20*time.Second) == nil || awaitDone(t, server, 20*time.Second) == nil {
		t.Error("an end has no error")
	}
	_, err := waited()
	wantError(t, err, server.Err())
	completions, err := lastWords(ctx, client)
	if wantError(t, err, client.Err()); len(completions) != 1 || completions[0].Status != uverbs.RemoteAccessError {
		t.Errorf("the client's completions are %v", completions)
	}
}

func disconnectDelivers(t *testing.T, r rig) {
	ctx := within(t, time.Minute)
	for _, flags := range []uverbs.Flags{0, uverbs.Unsignaled, uverbs.Unsignaled | uverbs.More} {
		client, server := r.conns(t, cm.Config{}, cm.Config{})
		a, b := endOf(client), endOf(server)
		check(t, a.qp.SendInline(1, 0, []byte("first")))
		check(t, a.qp.SendInline(2, flags, []byte("last")))
		disconnected := start(func() (int, error) { return 0, client.Disconnect(ctx) })
		time.Sleep(20 * time.Millisecond) // the sends are held up until the receives are there
		check(t, errors.Join(b.qp.Recv(1, b.mr.Slice(0, 5)), b.qp.Recv(2, b.mr.Slice(5, 9))))
		_, err := disconnected()
		check(t, err)

		received, err := lastWords(ctx, server)
		if wantError(t, err, cm.ErrDisconnected); len(received) != 2 || string(b.mr.Bytes()[:9]) != "firstlast" {
			t.Errorf("with flags %v the server got %v", flags, received)
		}
		want := 1
		if flags == 0 {
			want = 2
		}
		if sent, _ := lastWords(ctx, client); len(sent) != want || sent[0].ID != 1 {
			t.Errorf("with flags %v the client's completions are %v", flags, sent)
		}
	}
}

func TestDeadLinkEndsAConnInSeconds(t *testing.T) {
	onEach(t, fabrics[:2], func(t *testing.T, f *sim.Fabric, r rig) {
		client, server := r.conns(t, cm.Config{}, cm.Config{})
		time.Sleep(time.Hour)
		must(f.Inject(cutHost(f, 1).For(2 * time.Second)))
		check(t, client.QP().SendInline(1, uverbs.Unsignaled, []byte("nobody polls")))
		wantError(t, awaitDone(t, client, 2*time.Second), uverbs.RetryExceeded)
		wantError(t, awaitDone(t, server, 7*time.Second), cm.ErrDisconnected)
	})
}

func TestIdleConnNoticesItsDeadLink(t *testing.T) {
	onEach(t, fabrics[:2], func(t *testing.T, f *sim.Fabric, r rig) {
		client, server := r.conns(t, cm.Config{}, cm.Config{})
		patient, _ := r.conns(t, cm.Config{Timeout: 2 * time.Second}, cm.Config{})
		must(f.Inject(cutHost(f, 1).For(4 * time.Second)))
		time.Sleep(time.Minute)
		check(t, client.Err())

		must(f.Inject(cutHost(f, 1).For(10 * time.Second)))
		_, err := lastWords(within(t, 6*time.Second), client)
		wantError(t, err, syscall.ENETDOWN, "port 1 has been down for 5s")
		wantError(t, awaitDone(t, server, 15*time.Second), cm.ErrDisconnected)
		time.Sleep(time.Minute)
		check(t, patient.Err())
	})
}

// A Conn sleeps on its CQ's channel to hear of failures, and never polls.
func TestSimulatorBlamesNoProgramForAConnsWatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, r := simulated(t, "pair")
		client, server := r.conns(t, cm.Config{}, cm.Config{})
		a, b := endOf(client), endOf(server)
		for _, when := range []string{"idle", "with completions to poll"} {
			time.Sleep(time.Minute)
			if d := f.Diagnose(); len(d.Findings) > 0 {
				t.Errorf("%s: %v", when, d)
			}
			check(t, errors.Join(b.qp.Recv(1), a.qp.Send(2, 0)))
		}
	})
}

func TestSimulatorExplainsAWaitOnAConn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, r := simulated(t, "pair")
		client, server := r.conns(t, cm.Config{}, cm.Config{})
		a, b := endOf(client), endOf(server)
		time.Sleep(time.Second)
		check(t, errors.Join(a.qp.Recv(1), b.qp.Recv(1), a.qp.Send(2, uverbs.Unsignaled)))
		_, err := a.cq.Wait(within(t, time.Second), make([]uverbs.Completion, 1))
		if wantError(t, err, context.DeadlineExceeded); !strings.Contains(f.Diagnose().String(), "unsignalled") {
			t.Errorf("the diagnosis is: %v", f.Diagnose())
		}
	})
}

func TestFailureOfTheCallersQPEndsAConn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, r := simulated(t, "pair")
		l, address := r.listen(t, cm.Config{})
		accepted := start(func() (*cm.Conn, error) { return l.Accept(t.Context()) })
		a := newEnd(t, r.client, "", uverbs.QPConfig{})
		client := owned(t, must(must(cm.Resolve(t.Context(), r.client, address, cm.Config{})).Connect(t.Context(), a.qp, nil)))
		server := owned(t, must(accepted()))
		must(f.Inject(sim.Drop(sim.Packets{Traffic: sim.DataTraffic})))
		check(t, a.qp.SendInline(1, 0, []byte("lost")))
		a.next(t)
		wantError(t, awaitDone(t, client, time.Millisecond), uverbs.RetryExceeded)
		wantError(t, awaitDone(t, server, time.Millisecond), cm.ErrDisconnected)
	})
}

func TestDisconnectSaysWhatBecameOfSends(t *testing.T) {
	virtually(t, "lost", func(t *testing.T) {
		f, r := simulated(t, "pair")
		client, _ := r.conns(t, cm.Config{}, cm.Config{})
		must(f.Inject(cutHost(f, 0)))
		check(t, client.QP().SendInline(1, uverbs.Unsignaled, []byte("lost")))
		wantError(t, client.Disconnect(within(t, 2*time.Second)), uverbs.RetryExceeded)
	})
	virtually(t, "never received", func(t *testing.T) {
		_, r := simulated(t, "pair")
		client, server := r.conns(t, cm.Config{}, cm.Config{})
		check(t, client.QP().SendInline(1, 0, []byte("no receive")))
		wantError(t, client.Disconnect(within(t, 50*time.Millisecond)), context.DeadlineExceeded)
		wantError(t, awaitDone(t, server, time.Millisecond), cm.ErrDisconnected)
	})
	virtually(t, "delivered before the peer left", func(t *testing.T) {
		_, r := simulated(t, "pair")
		client, server := r.conns(t, cm.Config{}, cm.Config{})
		a, b := endOf(client), endOf(server)
		check(t, errors.Join(a.qp.Recv(1), b.qp.Recv(1), a.qp.Send(2, uverbs.Unsignaled)))
		b.succeeds(t)
		check(t, server.Disconnect(t.Context()))
		check(t, client.Disconnect(t.Context()))
	})
	virtually(t, "none, on a dead link", func(t *testing.T) {
		f, r := simulated(t, "pair")
		client, _ := r.conns(t, cm.Config{}, cm.Config{})
		must(f.Inject(cutHost(f, 0)))
		check(t, client.Disconnect(within(t, 8*time.Second)))
	})
}

func TestVanishedPeerDoesNotHoldUpAccept(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, r := simulated(t, "roce:3")
		l, address := r.listen(t, cm.Config{})
		must(f.Inject(dropFrom(f, 2).Skip(1).For(time.Second))) // all but its request
		accepted := start(func() (*cm.Conn, error) { return l.Accept(within(t, 300*time.Millisecond)) })
		owned(t, must(cm.Dial(t.Context(), f.Host(2), address, cm.Config{})))
		owned(t, must(cm.Dial(t.Context(), r.client, address, cm.Config{})))
		first := owned(t, must(accepted()))
		second := owned(t, must(l.Accept(within(t, 5*time.Second))))
		if first.Remote.Addr() != r.clientIP || second.Remote.Addr() != f.Host(2).Addr() {
			t.Errorf("Accept gave %v and then %v", first.Remote, second.Remote)
		}
	})
}

func TestClientsThatStartTogetherDoNotWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, r := simulated(t, "roce:2")
		l, address := r.listen(t, cm.Config{})
		ctx := within(t, time.Second)
		var dials []func() (*cm.Conn, error)
		for range 150 {
			dials = append(dials, start(func() (*cm.Conn, error) { return cm.Dial(ctx, r.client, address, cm.Config{}) }))
		}
		time.Sleep(time.Millisecond)
		for range dials {
			owned(t, must(l.Accept(ctx)))
		}
		for _, dialled := range dials {
			owned(t, must(dialled()))
		}
	})
}
