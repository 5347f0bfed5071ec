package sim_test

import (
	"context"
	"io"
	"net"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/sim/simtest"
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs"
)

// These benchmarks are read as ratios to their impl=tcp lines, from one run.

const smallMessage, largeMessage = 64, 64 << 10

// BenchmarkRoundTrip sends 64 bytes each way between two goroutines.
func BenchmarkRoundTrip(b *testing.B) {
	b.Run("impl=tcp", func(b *testing.B) {
		near := loopback(b, func(far net.Conn) {
			for buf := make([]byte, smallMessage); ; far.Write(buf) { //nolint:errcheck // the next read fails too
				if _, err := io.ReadFull(far, buf); err != nil {
					return
				}
			}
		})
		buf := make([]byte, smallMessage)
		for b.Loop() {
			got(near.Write(buf))
			got(io.ReadFull(near, buf))
		}
	})
	for _, mode := range []struct {
		name string
		take taker
	}{{"polled", poll}, {"events", wait}} {
		b.Run("impl=sim/time=real/cq="+mode.name, func(b *testing.B) { roundTrips(b, simtest.New(b), b.N, mode.take, b.ResetTimer) })
		b.Run("impl=sim/time=virtual/cq="+mode.name, func(b *testing.B) {
			inBubble(b, func(t *testing.T) { roundTrips(t, unchecked(simtest.New(t)), b.N, mode.take, func() {}) })
		})
	}
	b.Run("impl=sim/time=real/cq=polled/idle=1000hosts+10000qps", func(b *testing.B) {
		f := simtest.NewWith(b, sim.Config{Topology: got(topo.FatTree(16))})
		near, far := connectedPeers(b, f, uverbs.RC, uverbs.ConnectConfig{}, smallMessage)
		for range 5000 {
			small := func(p *peer) *uverbs.QP { return got(p.pd.CreateQP(uverbs.QPConfig{SendCQ: p.cq, Sends: 1, Recvs: 1})) }
			connect(b, small(near), small(far), uverbs.ConnectConfig{})
		}
		roundTrips(b, f, b.N, poll, b.ResetTimer)
		b.StopTimer()
	})
}

// BenchmarkStream keeps writes in flight in one direction.
func BenchmarkStream(b *testing.B) {
	b.Run("size=65536/impl=tcp", func(b *testing.B) {
		near := loopback(b, func(far net.Conn) {
			for buf := make([]byte, largeMessage); ; {
				if _, err := far.Read(buf); err != nil {
					return
				}
			}
		})
		buf := make([]byte, largeMessage)
		b.SetBytes(largeMessage)
		for b.Loop() {
			got(near.Write(buf))
		}
	})
	for _, size := range []int{largeMessage, smallMessage} {
		b.Run("size="+strconv.Itoa(size)+"/impl=sim", func(b *testing.B) {
			from, to := connectedPeers(b, simtest.New(b), uverbs.RC, uverbs.ConnectConfig{}, size)
			b.SetBytes(int64(size))
			b.ResetTimer()
			stream(from, to, b.N)
		})
	}
}

// BenchmarkCreate makes objects by the hundred thousand, and then closes them.
func BenchmarkCreate(b *testing.B) {
	const most = 100_000
	for _, kind := range []struct {
		name   string
		create func(*peer)
	}{
		{"MR", func(p *peer) { got(p.pd.Register(p.buf, uverbs.LocalWrite)) }},
		{"CQ", func(p *peer) { got(p.dev.CreateCQ(uverbs.CQConfig{Depth: 1})) }},
		{"QP", func(p *peer) { got(p.pd.CreateQP(uverbs.QPConfig{SendCQ: p.cq, Sends: 1, Recvs: 1})) }},
	} {
		b.Run("object="+kind.name, func(b *testing.B) {
			f := simtest.New(b)
			for left := b.N; left > 0; left -= most {
				p := newPeer(b, f.Host(0), uverbs.QPConfig{}, smallMessage)
				for range min(left, most) {
					kind.create(p)
				}
				check(b, p.dev.Close())
			}
		})
	}
}

func TestTrafficAllocatesNothing(t *testing.T) {
	t.Run("checks=on", func(t *testing.T) { trafficAllocatesNothing(t, simtest.New(t)) })
	t.Run("checks=off", func(t *testing.T) { trafficAllocatesNothing(t, unchecked(simtest.New(t))) })
}

func trafficAllocatesNothing(t *testing.T, f *sim.Fabric) {
	a, b := connectedPeers(t, f, uverbs.RC, uverbs.ConnectConfig{}, largeMessage)
	ud := newPeer(t, f.Host(0), uverbs.QPConfig{Type: uverbs.UD, GIDIndex: new(0)}, 1024)
	self := got(ud.qp.Destination(ud.qp.Endpoint(), uverbs.ConnectConfig{}))
	add := &uverbs.Work{Op: uverbs.OpFetchAdd, Remote: b.mr.Remote(), Buffers: []uverbs.Buffer{a.mr.Slice(0, 8)}}
	inline, out := [][]byte{make([]byte, 40)}, make([]uverbs.Completion, 1)
	traffic := func() {
		stream(a, b, 100)
		check(t, b.qp.Recv(0, b.mr.Slice(0, largeMessage)))
		check(t, a.qp.Read(0, uverbs.Unsignaled, b.mr.Remote(), a.mr.Slice(0, largeMessage)))
		check(t, a.qp.SendInline(0, uverbs.Unsignaled, inline...))
		check(t, a.qp.Post(add))
		check(t, ud.qp.Recv(0, ud.mr.Slice(0, 512)))
		check(t, ud.qp.SendTo(0, 0, self, ud.mr.Slice(512, 600)))
		for _, cq := range [...]*uverbs.CQ{a.cq, b.cq, ud.cq, ud.cq} {
			wait(cq, out)
		}
	}
	for range 20 {
		traffic() // fills the pools
	}
	if n := testing.AllocsPerRun(20, traffic); n != 0 {
		t.Errorf("%v allocations for 1600 packets", n)
	}
}

// taker takes at least one completion, and returns how many.
type taker func(*uverbs.CQ, []uverbs.Completion) int

func poll(cq *uverbs.CQ, out []uverbs.Completion) (n int) {
	for n == 0 {
		n = got(cq.Poll(out))
	}
	return succeeded(out[:n])
}

func wait(cq *uverbs.CQ, out []uverbs.Completion) int {
	return succeeded(out[:got(cq.Wait(context.Background(), out))])
}

func succeeded(completions []uverbs.Completion) int {
	for _, c := range completions {
		got(0, c.Err())
	}
	return len(completions)
}

// roundTrips does what ibv_rc_pingpong does: every send is signalled, and each
// end takes both of its completions before it sends again.
func roundTrips(t testing.TB, f *sim.Fabric, n int, take taker, start func()) {
	near, far := connectedPeers(t, f, uverbs.RC, uverbs.ConnectConfig{}, 2*smallMessage)
	run := func(p *peer, startsAfter int) {
		out := make([]uverbs.Completion, 2)
		for i, awaited := 0, startsAfter; i <= n; i, awaited = i+1, 2 {
			if i == n {
				awaited -= startsAfter
			}
			for awaited > 0 {
				awaited -= take(p.cq, out[:awaited])
			}
			if i < n {
				got(0, p.qp.Recv(0, p.mr.Slice(smallMessage, 2*smallMessage)))
				got(0, p.qp.Send(0, 0, p.mr.Slice(0, smallMessage)))
			}
		}
	}
	check(t, far.qp.Recv(0, far.mr.Slice(smallMessage, 2*smallMessage)))
	start()
	var echo sync.WaitGroup
	echo.Go(func() { run(far, 1) })
	run(near, 0)
	echo.Wait()
}

// stream writes the whole region n times, each signalled and rung by itself.
func stream(from, to *peer, n int) {
	var out [32]uverbs.Completion
	for posted, done := 0, 0; done < n; done += poll(from.cq, out[:]) {
		for ; posted < n && posted-done < len(out); posted++ {
			got(0, from.qp.Write(0, 0, to.mr.Remote(), from.mr.Slice(0, len(from.buf))))
		}
	}
}

func loopback(b *testing.B, serve func(net.Conn)) net.Conn {
	listener := got(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	near, far := got(net.Dial("tcp", listener.Addr().String())), got(listener.Accept())
	var server sync.WaitGroup
	server.Go(func() { serve(far) })
	b.Cleanup(func() {
		near.Close()
		server.Wait()
		far.Close()
	})
	return near
}

// inBubble runs test in virtual time. A bubble needs a *testing.T, which a
// benchmark can get only by running a test.
func inBubble(b *testing.B, test func(*testing.T)) {
	var once sync.Once // -count applies to this test too
	bubble := testing.InternalTest{Name: "bubble", F: func(t *testing.T) { once.Do(func() { synctest.Test(t, test) }) }}
	if !testing.RunTests(func(_, _ string) (bool, error) { return true, nil }, []testing.InternalTest{bubble}) {
		b.FailNow()
	}
}
