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
	"github.com/doorbell-rdma/doorbell/tools/internal/fabtest/cases"
	"github.com/doorbell-rdma/doorbell/tools/internal/fabtest/harness"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
)

// end is one side's set-up, and afterwards its result.
type end struct {
	host    host.Host
	options harness.Options
	test    harness.Test
	ctx     context.Context
	err     error
}

func newEnds(t *testing.T, fabric *sim.Fabric, name string, iterations int) (server, client *end) {
	all := cases.All()
	o := harness.Defaults()
	o.Tests, o.Sizes, o.Iterations, o.Warmup, o.Verify = []string{name}, []int{1000}, iterations, 0, true
	server = &end{fabric.Host(0), o, all[slices.IndexFunc(all, func(c harness.Test) bool { return c.Name == name })], t.Context(), nil}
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
			if e.err = err; err != nil {
				return
			}
			session, err := harness.NewSession(e.ctx, e.host, e.options, conn)
			if e.err = err; err == nil {
				e.err = session.Run(e.ctx, e.test, io.Discard, func(harness.Result) {})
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
	hooks.Trace = f.watchedHost.event
	return hooks
}

func TestCorruptByteIsFound(t *testing.T) {
	for _, name := range []string{"msg_pingpong", "dgram_pingpong", "rma_pingpong"} {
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
			server, client := newEnds(t, simtest.New(t), "dgram_pingpong", 10)
			client.options.Method, client.options.Timeout, server.options.Timeout = method, time.Second, time.Hour
			server.test.Run = func(t *harness.T) { // it stops as a frozen process does
				t.Connect()
				time.Sleep(time.Minute)
			}
			play(t, server, client)
			wantFailure(t, "client", client.err, syscall.ETIMEDOUT, "1s timeout expired")
		})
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
func TestMeasuringLoopsAllocateNothing(t *testing.T) {
	for _, test := range cases.All() {
		for _, method := range []harness.Method{harness.Spin, harness.Sread, harness.Waitset} {
			if !test.Benchmark {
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
