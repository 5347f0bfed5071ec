package cm_test

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/cm"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// scenarios run on the simulator and on the real kernel, which must agree.
var scenarios = map[string]func(*testing.T, rig){
	"dial and disconnect": dialAndDisconnect,
	"failed QP":           failedQP,
	"disconnect delivers": disconnectDelivers,
	"own queues":          ownQueues,
	"no listener":         noListener,
	"rejected":            rejected,
	"request dropped":     requestDropped,
	"dial given up":       dialGivenUp,
	"nobody there":        nobodyThere,
	"bad listens":         badListens,
	"wildcard":            wildcard,
	"tuning":              tuning,
	"lookup":              lookup,
	"stream half-close":   streamHalfClose,
	"stream to a QP":      streamToQP,
	"bad calls":           badCalls,
	"kernel errnos":       kernelErrnos,
	"HTTPS":               overHTTPS,
}

func wantError(t testing.TB, err, target error, words ...string) {
	t.Helper()
	if !errors.Is(err, target) {
		t.Fatalf("error = %v, want %v", err, target)
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			t.Errorf("error %q does not say %q", err, word)
		}
	}
}

func dialAndDisconnect(t *testing.T, r rig) {
	client, server := r.conns(t, cm.Config{PrivateData: []byte("ping")}, cm.Config{PrivateData: []byte("pong")})
	if string(server.PrivateData) != padded("ping", cm.MaxConnectData) || string(client.PrivateData) != padded("pong", cm.MaxAcceptData) {
		t.Errorf("private data: the server has %q and the client %q", server.PrivateData, client.PrivateData)
	}
	if client.Local != server.Remote || client.Remote != server.Local || client.Local.Addr() != r.clientIP || client.MTU != server.MTU {
		t.Errorf("the paths disagree: %+v and %+v", client.Path, server.Path)
	}

	a, b := endOf(client), endOf(server)
	copy(b.mr.Bytes(), "there")
	check(t, a.qp.Read(1, 0, b.mr.Remote(), a.mr.Slice(0, 5)))
	a.succeeds(t)
	check(t, b.qp.Read(1, 0, a.mr.Remote(), b.mr.Slice(5, 10)))
	if b.succeeds(t); string(b.mr.Bytes()[:10]) != "therethere" {
		t.Errorf("after a read each way the buffer holds %q", b.mr.Bytes()[:10])
	}

	check(t, b.qp.Recv(2, b.mr.Slice(0, 8)))
	check(t, server.Err())
	check(t, client.Disconnect(within(t, 20*time.Second)))
	if c := b.next(t); c.Status != uverbs.Flushed {
		t.Errorf("the server's receive ended as %v", c.Status)
	}
	<-server.Done()
	wantError(t, server.Err(), cm.ErrDisconnected)
}

func ownQueues(t *testing.T, r rig) {
	ctx := within(t, time.Minute)
	l, address := r.listen(t, cm.Config{})
	route := owned(t, must(cm.Resolve(ctx, r.client, address, r.from(cm.Config{}))))
	a := newEnd(t, r.client, route.Device, uverbs.QPConfig{})
	connected := start(func() (*cm.Conn, error) { return route.Connect(ctx, a.qp, nil) })

	request := owned(t, must(l.Next(ctx)))
	b := newEnd(t, r.server, request.Device, uverbs.QPConfig{})
	srq := must(b.pd.CreateSRQ(uverbs.SRQConfig{}))
	b.qp = must(b.pd.CreateQP(uverbs.QPConfig{SendCQ: b.cq, SRQ: srq, Manual: true}))
	check(t, srq.Recv(7, b.mr.Slice(0, 64)))
	server := owned(t, must(request.Accept(ctx, b.qp, nil)))
	client := must(connected())

	check(t, a.qp.SendInline(1, 0, []byte("hello")))
	a.succeeds(t)
	if c := b.succeeds(t); c.ID != 7 || string(b.mr.Bytes()[:c.Len]) != "hello" {
		t.Errorf("received %+v", c)
	}
	_, err := route.Connect(ctx, a.qp, nil)
	wantError(t, err, net.ErrClosed)

	check(t, client.Close())
	<-server.Done()
	if state := must(a.qp.Query()).State; state != uverbs.QPError {
		t.Errorf("after Close the caller's QP is in %v", state)
	}
}

func noListener(t *testing.T, r rig) {
	_, err := cm.Dial(within(t, time.Minute), r.client, r.at(7999), r.from(cm.Config{}))
	wantError(t, err, syscall.ECONNREFUSED, r.at(7999), "reason 8", "invalid service ID")
	if refusal, _ := errors.AsType[*cm.RefusedError](err); refusal.Reason != cm.ReasonNoListener {
		t.Errorf("reason = %v", refusal.Reason)
	}
}

// refusal dials a listener that treats the request in some way.
func refusal(t *testing.T, r rig, treat func(*cm.Request) error) *cm.RefusedError {
	ctx := within(t, time.Minute)
	l, address := r.listen(t, cm.Config{})
	dialed := start(func() (*cm.Conn, error) { return cm.Dial(ctx, r.client, address, r.from(cm.Config{})) })
	check(t, treat(must(l.Next(ctx))))
	_, err := dialed()
	wantError(t, err, syscall.ECONNREFUSED, "reason 28", "consumer")
	refusal, _ := errors.AsType[*cm.RefusedError](err)
	return refusal
}

func rejected(t *testing.T, r rig) {
	got := refusal(t, r, func(request *cm.Request) error { return request.Reject([]byte("busy")) })
	if got.Reason != cm.ReasonConsumer || string(got.PrivateData) != padded("busy", cm.MaxRejectData) {
		t.Errorf("refusal = %v with %q", got.Reason, got.PrivateData)
	}
}

func requestDropped(t *testing.T, r rig) {
	if got := refusal(t, r, (*cm.Request).Close); string(got.PrivateData) != padded("", cm.MaxRejectData) {
		t.Errorf("the refusal carries %q", got.PrivateData)
	}
}

func dialGivenUp(t *testing.T, r rig) {
	l, address := r.listen(t, cm.Config{})
	ctx, cancel := context.WithCancel(t.Context())
	dialed := start(func() (*cm.Conn, error) { return cm.Dial(ctx, r.client, address, r.from(cm.Config{})) })
	request := must(l.Next(within(t, time.Minute)))
	cancel()
	_, err := dialed()
	wantError(t, err, context.Canceled, "no answer")

	// Whether the withdrawal or the reply is first is a race.
	if _, err = request.Accept(within(t, time.Minute), nil, nil); !errors.Is(err, syscall.ECONNREFUSED) {
		wantError(t, err, syscall.ECONNABORTED, "gave up")
	}
}

func nobodyThere(t *testing.T, r rig) {
	_, err := cm.Dial(within(t, time.Minute), r.client, netip.AddrPortFrom(r.absent, 7).String(), r.from(cm.Config{}))
	wantError(t, err, syscall.EHOSTUNREACH, "unreachable", r.absent.String(), "no neighbour")
	if e, _ := errors.AsType[*cm.UnreachableError](err); e.Step != cm.StepAddress || errors.Is(err, syscall.ECONNREFUSED) {
		t.Errorf("error = %#v", e)
	}
}

func badListens(t *testing.T, r rig) {
	l, address := r.listen(t, cm.Config{})
	for address, want := range map[string]error{
		address: syscall.EADDRINUSE,
		netip.AddrPortFrom(netip.IPv6Unspecified(), l.Addr().Port()).String(): syscall.EADDRINUSE,
	} {
		_, err := cm.Listen(t.Context(), r.server, address, cm.Config{})
		wantError(t, err, want, address)
	}
	if _, err := cm.Listen(t.Context(), r.server, netip.AddrPortFrom(r.absent, 0).String(), cm.Config{}); !errors.Is(err, syscall.ENODEV) {
		wantError(t, err, syscall.EADDRNOTAVAIL)
	}
	owned(t, must(cm.Listen(t.Context(), r.server, address, cm.Config{Type: uverbs.UD})))

	waiting := start(func() (*cm.Conn, error) { return l.Accept(t.Context()) })
	check(t, l.Close())
	_, err := waiting()
	wantError(t, err, net.ErrClosed)
	owned(t, must(cm.Listen(t.Context(), r.server, address, cm.Config{})))
}

func wildcard(t *testing.T, r rig) {
	ctx := within(t, time.Minute)
	l := owned(t, must(cm.Listen(ctx, r.server, ":0", cm.Config{})))
	accepted := start(func() (*cm.Conn, error) { return l.Accept(ctx) })
	owned(t, must(cm.Dial(ctx, r.client, r.at(l.Addr().Port()), r.from(cm.Config{}))))
	if server := owned(t, must(accepted())); server.Local.Addr() != r.serverIP || server.Remote.Addr() != r.clientIP {
		t.Errorf("the server's path is %+v", server.Path)
	}
}

func tuning(t *testing.T, r rig) {
	client, server := r.conns(t, cm.Config{Timeout: time.Second, Retries: new(3), RNRRetries: new(0), RNRDelay: 10 * time.Millisecond}, cm.Config{})
	got := must(client.QP().Query())
	if got.Timeout != ib.TimeoutFor(time.Second) || got.Retries != 3 || got.RNRRetries != 0 || got.RNRTimer != ib.RNRTimerFor(10*time.Millisecond) {
		t.Errorf("the tuned end has %+v", got)
	}
	got = must(server.QP().Query())
	if got.Timeout == 0 || got.Retries != 7 || got.RNRRetries != uverbs.RetryForever || got.RNRTimer.Duration() >= time.Millisecond {
		t.Errorf("the default end has %+v", got)
	}
}

func lookup(t *testing.T, r rig) {
	ctx, ud := within(t, time.Minute), cm.Config{Type: uverbs.UD}
	l, address := r.listen(t, ud)
	resolve := func(address string) *cm.Route { return must(cm.Resolve(ctx, r.client, address, r.from(ud))) }
	route := resolve(address)
	a := newEnd(t, r.client, route.Device, uverbs.QPConfig{Type: uverbs.UD, QKey: cm.QKey})
	var reply []byte
	ask := func() (to uverbs.Destination, err error) {
		to, reply, err = route.Lookup(ctx, a.pd, []byte("who"))
		return to, err
	}

	asked := start(ask)
	request := must(l.Next(ctx))
	b := newEnd(t, r.server, request.Device, uverbs.QPConfig{Type: uverbs.UD, QKey: cm.QKey})
	check(t, b.qp.Recv(1, b.mr.Slice(0, 100)))
	check(t, request.Answer(b.qp, []byte("me")))
	to := must(asked())
	if string(request.PrivateData) != padded("who", cm.MaxLookupData) || string(reply) != padded("me", cm.MaxAnswerData) {
		t.Errorf("private data: %q and %q", request.PrivateData, reply)
	}
	check(t, a.qp.SendTo(2, 0, to, a.mr.Slice(0, 9)))
	if c := b.succeeds(t); c.Len != uverbs.GRHSize+9 || c.SourceQPN != a.qp.Number() {
		t.Errorf("received %+v", c)
	}

	route = resolve(address)
	asked = start(ask)
	check(t, must(l.Next(ctx)).Reject([]byte("no")))
	_, err := asked()
	if e, ok := errors.AsType[*cm.RefusedError](err); !ok || e.Reason != cm.ReasonConsumer || string(e.PrivateData) != padded("no", cm.MaxAnswerData) {
		t.Errorf("a rejected lookup gave %v", err)
	}

	route = resolve(r.at(7999))
	_, err = ask()
	wantError(t, err, syscall.ECONNREFUSED, "nothing listens")
}

// multicast needs IPv4 on RoCE.
func multicast(t *testing.T, r rig) {
	ctx := within(t, time.Minute)
	join := func(r rig, sendOnly bool) (end, *cm.Group) {
		route := must(cm.Resolve(ctx, r.client, "239.1.2.3", r.from(cm.Config{Type: uverbs.UD, SendOnly: sendOnly})))
		e := newEnd(t, r.client, route.Device, uverbs.QPConfig{Type: uverbs.UD, QKey: cm.QKey})
		check(t, e.qp.Recv(1, e.mr.Slice(0, 100)))
		return e, owned(t, must(route.Join(ctx, e.qp)))
	}
	other := rig{client: r.server, clientIP: r.serverIP}
	stays, _ := join(other, false)
	leaves, left := join(other, false)
	sender, group := join(r, true)
	check(t, left.Close())
	wantError(t, left.Err(), net.ErrClosed)

	check(t, sender.qp.SendTo(2, 0, group.Destination, sender.mr.Slice(0, 9)))
	if c := stays.succeeds(t); c.Len != uverbs.GRHSize+9 {
		t.Errorf("the member received %+v", c)
	}
	if c := sender.succeeds(t); c.ID != 2 {
		t.Errorf("a member that only sends received %+v", c)
	}
	if n := must(leaves.cq.Poll(make([]uverbs.Completion, 1))); n != 0 {
		t.Error("a QP that has left received the datagram")
	}
}
