package cases_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/doorbell-rdma/doorbell/mlx"
	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/sim/simtest"
	_ "github.com/doorbell-rdma/doorbell/tools/internal/cli/onethread"
	"github.com/doorbell-rdma/doorbell/tools/internal/fabtest/cases"
	"github.com/doorbell-rdma/doorbell/tools/internal/fabtest/harness"
	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
)

// end is one side's set-up, and afterwards its result.
type end struct {
	host    host.Host
	options harness.Options
	test    harness.Test
	ctx     context.Context
	err     error
	took    time.Duration
}

func newEnds(t *testing.T, fabric *sim.Fabric, name string, iterations int) (server, client *end) {
	all := cases.All()
	o := harness.Defaults()
	o.Tests, o.Sizes, o.Iterations, o.Warmup, o.Verify = []string{name}, []int{1000}, iterations, 0, true
	server = &end{fabric.Host(0), o, all[slices.IndexFunc(all, func(c harness.Test) bool { return c.Name == name })], t.Context(), nil, 0}
	client = new(*server)
	client.host, client.options.Server = fabric.Host(1), fabric.Host(0).Name()
	return server, client
}

func play(t *testing.T, server, client *end) {
	listener, err := harness.Listen(t.Context(), server.host, server.options)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = listener.Close() }()
	var both sync.WaitGroup
	for _, e := range []*end{server, client} {
		both.Go(func() {
			connect := listener.Accept
			if e == client {
				connect = func() (net.Conn, error) { return harness.Dial(e.ctx, e.host, e.options) }
			}
			conn, err := connect()
			e.err = err
			if err != nil {
				return
			}
			session, err := harness.NewSession(e.ctx, e.host, e.options, conn)
			e.err = err
			if err == nil {
				start := time.Now()
				e.err = session.Run(e.ctx, e.test, io.Discard, func(harness.Result) {})
				e.took = time.Since(start)
				session.Close()
			}
		})
	}
	both.Wait()
}

func wantFailure(t *testing.T, who string, err, target error, text string) {
	t.Helper()
	if !errors.Is(err, target) || !strings.Contains(err.Error(), text) {
		t.Errorf("the %s ended with %v, want %v naming %q", who, err, target, text)
	}
}

// watchedHost shows the memory that the driver lends, and each event of its rings.
type watchedHost struct {
	host.Host
	lent  func([]byte)
	event func(mlx.Event)
}

type watchedFile struct {
	host.File
	watchedHost *watchedHost
}

func (h *watchedHost) Open(path string) (host.File, error) {
	file, err := h.Host.Open(path)
	return watchedFile{file, h}, err
}

func (f watchedFile) Ioctl(request uint32, arg []byte, lent ...[]byte) error {
	for _, b := range lent {
		f.watchedHost.lent(b)
	}
	return f.File.Ioctl(request, arg, lent...)
}

func (f watchedFile) Hooks() host.Hooks {
	hooks := f.File.Hooks()
	hooks.Trace = func(e host.QueueEvent) { f.watchedHost.event(e.(mlx.Event)) }
	return hooks
}

func TestCorruptByteIsFound(t *testing.T) {
	for _, name := range []string{"msg_pingpong", "dgram_pingpong", "rma_pingpong", "msg_bw", "rdm_tagged_pingpong"} {
		synctest.Test(t, func(t *testing.T) {
			server, client := newEnds(t, simtest.New(t), name, 10)
			server.options.Setup, client.options.Setup = harness.OutOfBand, harness.OutOfBand
			third := make([]byte, 1000)
			harness.Fill(third, 2)
			var memory [][]byte
			server.host = &watchedHost{server.host, func(b []byte) { memory = append(memory, b) }, func(e mlx.Event) {
				for _, b := range memory { // as the third message completes
					if at := bytes.Index(b, third); at >= 0 && e.Kind == mlx.EventCQE {
						b[at+777] ^= 1
					}
				}
			}}
			play(t, server, client)
			wantFailure(t, "server", server.err, syscall.EIO, "Error at iteration=3 size=1000 byte=777")
			wantFailure(t, "client", client.err, syscall.ECONNABORTED, "the peer failed: Error at iteration=3")
		})
	}
}

func TestInterruptedPeerIsNoticedAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, client := newEnds(t, simtest.New(t), "msg_pingpong", 1<<30)
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		server.ctx = ctx
		start := time.Now()
		play(t, server, client)
		if client.err == nil || time.Since(start) > time.Second {
			t.Errorf("the client ended with %v after %v", client.err, time.Since(start))
		}
	})
}

func TestSilentPeerTimesOut(t *testing.T) {
	for _, method := range []harness.Method{harness.Spin, harness.Sread, harness.FD, harness.Waitset, harness.Yield} {
		synctest.Test(t, func(t *testing.T) {
			server, client := newEnds(t, simtest.New(t), "av_xfer", 10)
			client.options.Method, client.options.Timeout, server.options.Timeout = method, time.Second, time.Hour
			server.test.Run = func(t *harness.T) { // it stops as a frozen process does
				t.Connect()
				time.Sleep(time.Minute)
			}
			play(t, server, client)
			wantFailure(t, "client", client.err, syscall.ETIMEDOUT, "1s timeout expired")
			if client.took > 1200*time.Millisecond {
				t.Errorf("with %s the client gave up after %v", method, client.took)
			}
		})
	}
}

func TestBenchmarkWithLostDatagramsTimesOut(t *testing.T) {
	for _, method := range []harness.Method{harness.Spin, harness.Sread, harness.FD} {
		synctest.Test(t, func(t *testing.T) {
			fabric := plainFabric(t)
			server, client := newEnds(t, fabric, "dgram_pingpong", 10)
			client.options.Method, client.options.Timeout, server.options.Method = method, 100*time.Millisecond, harness.Sread
			simtest.Inject(t, fabric, sim.Drop(sim.Packets{MinSize: 1000}))
			play(t, server, client)
			wantFailure(t, "client", client.err, syscall.ETIMEDOUT, "100ms timeout expired")
		})
	}
}

func TestDeadHostIsNoticedWithinTheTimeout(t *testing.T) {
	for _, name := range []string{"msg_pingpong", "dgram_pingpong", "rma_bw"} {
		synctest.Test(t, func(t *testing.T) {
			fabric := plainFabric(t)
			server, client := newEnds(t, fabric, name, 1<<30)
			simtest.Inject(t, fabric, sim.Kill(fabric.Host(0).Node()).After(200*time.Microsecond))
			play(t, server, client)
			if !errors.Is(client.err, syscall.ECONNRESET) || client.took == 0 || client.took > client.options.Timeout {
				t.Errorf("%s: the client ended with %v after %v", name, client.err, client.took)
			}
		})
	}
}

// The target of RDMA sees no completion, and learns of progress only from the peer.
func TestEndsMayHaveDifferentTimeouts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, client := newEnds(t, simtest.New(t), "rma_simple", 1)
		server.options.Timeout, client.options.Timeout = time.Second, time.Hour
		server.test.Run = func(t *harness.T) {
			e := t.Connect()
			window := e.Expose(1, uverbs.RemoteWrite)
			for i := 0; t.Client && i < 30; i++ {
				time.Sleep(100 * time.Millisecond)
				e.PostSignaled(uverbs.Work{Op: uverbs.OpWrite, Remote: window.Theirs(0)}, e.Slot(), 1)
			}
			e.Finish()
		}
		client.test = server.test
		mustPass(t, server, client)
	})
}

func mustPass(t *testing.T, server, client *end) {
	play(t, server, client)
	if err := errors.Join(server.err, client.err); err != nil {
		t.Error(err)
	}
}

func TestPairsDoNotHearEachOthersMulticast(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fabric := simtest.New(t)
		var pairs sync.WaitGroup
		for i := range uint16(2) {
			server, client := newEnds(t, fabric, "mcast", 100)
			server.options.SourcePort, client.options.ServerPort = 9000+i, 9000+i
			pairs.Go(func() { mustPass(t, server, client) })
		}
		pairs.Wait()
	})
}

// registrations runs a test, and returns the memory of that size or more that its client lends the kernel.
func registrations(t *testing.T, name string, size int) (all [][]byte) {
	synctest.Test(t, func(t *testing.T) {
		server, client := newEnds(t, simtest.New(t), name, 1)
		server.options.Sizes, client.options.Sizes = []int{size}, []int{size}
		server.options.Setup, client.options.Setup = harness.OutOfBand, harness.OutOfBand
		client.host = &watchedHost{client.host, func(b []byte) {
			if len(b) >= size {
				all = append(all, b)
			}
		}, func(mlx.Event) {}}
		mustPass(t, server, client)
	})
	return all
}

func TestLargeFunctionalTestHasFewBuffers(t *testing.T) {
	const size = 2 << 20
	total := 0
	for _, b := range registrations(t, "cq_data", size) {
		total += len(b)
	}
	if total < size || total > 8*size {
		t.Errorf("%d bytes were registered for messages of %d", total, size)
	}
}

func TestUnmapMemRegistersOneAddressAgain(t *testing.T) {
	all := registrations(t, "unmap_mem", 1<<20)
	if last := all[len(all)-3:]; &last[0][0] != &last[1][0] || &last[1][0] != &last[2][0] {
		t.Errorf("the generations lie at %p, %p and %p", last[0], last[1], last[2])
	} else if last[2][0] != 0 {
		t.Error("the old pages are still there")
	}
}

func TestEndsThatDisagreeSaySo(t *testing.T) {
	for want, change := range map[string]func(*harness.Options){
		"different tests":      func(o *harness.Options) { o.Tests = []string{"msg_bw"} },
		"different sizes (-S)": func(o *harness.Options) { o.Sizes = []int{64} },
	} {
		synctest.Test(t, func(t *testing.T) {
			server, client := newEnds(t, simtest.New(t), "msg", 1)
			change(&client.options)
			play(t, server, client)
			wantFailure(t, "server", server.err, syscall.EINVAL, want)
			wantFailure(t, "client", client.err, syscall.EINVAL, want)
		})
	}
}

// The simulator runs in the same process, so this holds it to no allocation per packet too.
func TestMeasuringLoopsAllocateNothing(t *testing.T) { countAllocations(t, 3) }

// countAllocations runs each benchmark with one in so many of the ways to wait.
func countAllocations(t *testing.T, oneIn int) {
	for i, test := range cases.All() {
		for j, method := range []harness.Method{harness.Spin, harness.Sread, harness.Waitset} {
			if !test.Benchmark || (i+j)%oneIn != 0 {
				continue
			}
			const few, many = 200, 2200
			allocations := func(iterations int) (n int64) {
				synctest.Test(t, func(t *testing.T) {
					fabric := plainFabric(t)
					server, client := newEnds(t, fabric, test.Name, iterations)
					server.options.Method, client.options.Method = method, method
					var before, after runtime.MemStats
					runtime.ReadMemStats(&before)
					play(t, server, client)
					runtime.ReadMemStats(&after)
					if err := errors.Join(server.err, client.err); err != nil {
						t.Fatal(err)
					}
					n = int64(after.Mallocs - before.Mallocs)
				})
				return n
			}
			allocations(1) // whatever the process makes only once
			if extra := allocations(many) - allocations(few); extra > (many-few)/20 {
				t.Errorf("%s with %s: %d more allocations in %d more iterations", test.Name, method, extra, many-few)
			}
		}
	}
}

func plainFabric(t *testing.T) *sim.Fabric {
	fabric, err := sim.New(sim.Config{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = fabric.Close() })
	return fabric
}
