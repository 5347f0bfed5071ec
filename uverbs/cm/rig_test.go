package cm_test

import (
	"context"
	"io"
	"net"
	"net/netip"
	"strconv"
	"testing"
	"time"

	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/cm"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
)

// rig is two ends on a fabric, simulated or real.
type rig struct {
	server, client     host.Host
	serverIP, clientIP netip.Addr
	absent             netip.Addr // on their subnet, but nobody's
}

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

// owned closes v when the test ends.
func owned[T io.Closer](t testing.TB, v T) T {
	t.Cleanup(func() {
		if err := v.Close(); err != nil {
			t.Errorf("Close: %v", err)
		}
	})
	return v
}

func within(t testing.TB, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}

// start runs f beside the test, and returns a function that waits for its result.
func start[T any](f func() (T, error)) func() (T, error) {
	var (
		v    T
		err  error
		done = make(chan struct{})
	)
	go func() {
		defer close(done)
		v, err = f()
	}()
	return func() (T, error) {
		<-done
		return v, err
	}
}

func (r rig) at(port uint16) string {
	return net.JoinHostPort(r.serverIP.String(), strconv.Itoa(int(port)))
}

// from returns the config with the client's address as its source.
func (r rig) from(config cm.Config) cm.Config {
	config.Source = netip.AddrPortFrom(r.clientIP, 0)
	return config
}

func (r rig) listen(t testing.TB, config cm.Config) (l *cm.Listener, address string) {
	l = owned(t, must(cm.Listen(t.Context(), r.server, r.at(0), config)))
	return l, l.Addr().String()
}

func (r rig) conns(t testing.TB, dial, listen cm.Config) (client, server *cm.Conn) {
	ctx := within(t, time.Minute)
	l, address := r.listen(t, listen)
	accepted := start(func() (*cm.Conn, error) { return l.Accept(ctx) })
	client = owned(t, must(cm.Dial(ctx, r.client, address, r.from(dial))))
	return client, owned(t, must(accepted()))
}

// streams returns the two ends of a stream, which the caller closes.
func (r rig) streams(dial, listen cm.StreamConfig) (client, server *cm.Stream) {
	ctx := context.Background()
	l := must(cm.ListenStream(ctx, r.server, r.at(0), listen))
	defer l.Close()
	dial.Config = r.from(dial.Config)
	client = must(cm.DialStream(ctx, r.client, l.Addr().String(), dial))
	return client, must(l.Accept()).(*cm.Stream)
}

// end is a QP with its own device, as a caller who brings one has it.
type end struct {
	pd *uverbs.PD
	cq *uverbs.CQ
	qp *uverbs.QP
	mr *uverbs.MR
}

func newEnd(t testing.TB, h host.Host, device string, config uverbs.QPConfig) end {
	dev := owned(t, must(uverbs.Open(h, device)))
	e := end{pd: must(dev.AllocPD()), cq: must(dev.CreateCQ(uverbs.CQConfig{}))}
	config.SendCQ = e.cq
	e.qp, e.mr = must(e.pd.CreateQP(config)), register(e.pd)
	return e
}

func endOf(c *cm.Conn) end {
	return end{pd: c.QP().PD(), cq: c.CQ(), qp: c.QP(), mr: register(c.QP().PD())}
}

func register(pd *uverbs.PD) *uverbs.MR {
	return must(pd.Register(make([]byte, 4096), uverbs.RemoteWrite|uverbs.RemoteRead))
}

func (e end) next(t testing.TB) uverbs.Completion {
	t.Helper()
	var c [1]uverbs.Completion
	_, err := e.cq.Wait(within(t, 20*time.Second), c[:])
	check(t, err)
	return c[0]
}

func (e end) succeeds(t testing.TB) uverbs.Completion {
	t.Helper()
	c := e.next(t)
	check(t, e.qp.Explain(c))
	return c
}

func padded(data string, size int) string { return data + string(make([]byte, size-len(data))) }
