package traffic_test

import (
	"encoding/binary"
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/doorbell-rdma/doorbell/mlx"
	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/tools/internal/traffic"
	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
)

// nullHost is a simulated host whose adapter takes commands, and hears no doorbell.
type nullHost struct{ host.Host }

type nullFile struct{ host.File }

func (h nullHost) Open(path string) (host.File, error) {
	f, err := h.Host.Open(path)
	return nullFile{f}, err
}

func (nullFile) Hooks() host.Hooks { return host.Hooks{} }

func (nullFile) Mmap(_ uint64, length int, _ host.Access) (*host.Mapping, error) {
	return &host.Mapping{Bytes: make([]byte, length), Release: func() error { return nil }}, nil
}

const nullDepth, nullWindow = 128, 4096

// nullFlow is a flow on the null device, and the adapter's side of its CQ.
type nullFlow struct {
	side
	*traffic.Flow
	sent, produced uint32
}

func newNullFlow(t testing.TB) *nullFlow {
	fabric := must(sim.New(sim.Config{}))(t)
	t.Cleanup(func() { check(t, fabric.Close()) })
	n := &nullFlow{side: open(t, nullHost{fabric.Host(0)}, traffic.Config{CQ: uverbs.CQConfig{Depth: nullWindow}})}
	n.Flow = must(n.NewFlow(uverbs.QPConfig{Sends: nullDepth}))(t)
	check(t, n.Connect(n.Offer(n.slots.MR.Remote()), uverbs.ConnectConfig{}))
	return n
}

// forge writes a window's completions ahead of time. A full queue keeps each behind its request.
func (n *nullFlow) forge(signal int) {
	ring := n.CQ.MLX().Config().Memory
	entries := uint32(len(ring) / 64)
	for range nullWindow / signal {
		n.sent += uint32(signal)
		cqe := ring[n.produced%entries*64:][:64]
		binary.BigEndian.PutUint32(cqe[56:], uint32(n.QP.Number()))
		binary.BigEndian.PutUint32(cqe[60:], (n.sent-1)<<16|uint32(mlx.CQERequester)<<4|n.produced/entries&1)
		n.produced++
	}
}

// A poll must not get ahead of the posts, so it may stand for no more than the queue holds.
const signalRarely = nullDepth / 16

func (n *nullFlow) engine(t testing.TB, op uverbs.Op, size, signal int) {
	n.Load = traffic.Load{Op: op, Size: size, Count: nullWindow, From: n.slots, Depth: nullDepth, Signal: signal}
	check(t, n.Run(t.Context(), traffic.Plan{Patience: time.Minute}, n.Flow))
	check(t, n.Err)
}

// bare is the least that a program can do for the same requests.
func (n *nullFlow) bare(t testing.TB, op uverbs.Op, size, signal int) {
	var done [16]uverbs.Completion
	qp, cq, buffer, to := n.QP, n.CQ, n.slots.Buffer(0, size), n.Peer.Memory
	for posted, completed := 0, 0; completed < nullWindow; {
		for last := min(completed+nullDepth, nullWindow); posted < last; {
			var flags uverbs.Flags
			if posted++; posted&(signal-1) != 0 {
				flags = uverbs.Unsignaled
			}
			var err error
			if op == uverbs.OpWrite {
				err = qp.Write(0, flags, to, buffer)
			} else {
				err = qp.Send(0, flags, buffer)
			}
			if err != nil {
				t.Fatal(err)
			}
		}
		got, err := cq.Poll(done[:])
		if err != nil {
			t.Fatal(err)
		}
		for i := range got {
			if done[i].Status != uverbs.Success {
				t.Fatal(done[i].Err())
			}
		}
		completed += got * signal
	}
}

// BenchmarkLoop gives the time for each message in the fastest window, which other work on the machine has left alone.
func BenchmarkLoop(b *testing.B) {
	for _, c := range []struct {
		op           uverbs.Op
		size, signal int
	}{{uverbs.OpWrite, 8, 1}, {uverbs.OpWrite, 8, signalRarely}, {uverbs.OpSend, 8, 1}, {uverbs.OpWrite, size, 1}} {
		for name, loop := range map[string]func(*nullFlow, testing.TB, uverbs.Op, int, int){"engine": (*nullFlow).engine, "bare": (*nullFlow).bare} {
			b.Run(fmt.Sprintf("op=%v/size=%d/signal=%d/impl=%s", c.op, c.size, c.signal, name), func(b *testing.B) {
				n, least := newNullFlow(b), time.Duration(math.MaxInt64)
				for b.Loop() {
					n.forge(c.signal)
					start := time.Now()
					loop(n, b, c.op, c.size, c.signal)
					least = min(least, time.Since(start))
				}
				b.ReportMetric(float64(least)/nullWindow, "ns/op")
			})
		}
	}
}

func TestARunAllocatesNothing(t *testing.T) {
	n := newNullFlow(t)
	if allocations := testing.AllocsPerRun(3, func() {
		n.forge(1)
		n.engine(t, uverbs.OpWrite, size, 1)
	}); allocations != 0 || n.Sent.Completed != nullWindow {
		t.Errorf("%v allocations for %d messages", allocations, n.Sent.Completed)
	}
}
