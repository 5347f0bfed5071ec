package cm_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/umad/topo"
	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/cm"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

func (r rig) ownedStreams(t testing.TB, config cm.StreamConfig) (client, server *cm.Stream) {
	client, server = r.streams(config, config)
	t.Cleanup(func() { client.Close(); server.Close() })
	return client, server
}

func TestStreamFillsTheLink(t *testing.T) {
	onEach(t, []string{"pair", "fattree:4"}, func(t *testing.T, _ *sim.Fabric, r rig) { fillsTheLink(t, r, 0.95) })
	onEach(t, []string{"roce:2"}, func(t *testing.T, _ *sim.Fabric, r rig) { fillsTheLink(t, r, 0.88) }) // headers take 7%
	virtually(t, "NDR", func(t *testing.T) {
		graph := topo.Pair()
		for _, node := range graph.Nodes {
			for i := range node.Ports {
				node.Ports[i].Speed = ib.NDR
			}
		}
		_, r := simulatedWith(t, sim.Config{Topology: graph})
		fillsTheLink(t, r, 0.95)
	})
}

func fillsTheLink(t *testing.T, r rig, share float64) {
	client, server := r.ownedStreams(t, cm.StreamConfig{})
	const writes, size = 8, 1 << 20
	began := time.Now()
	written := start(func() (n int, err error) {
		for i, block := 0, make([]byte, size); i < writes && err == nil; i++ {
			n, err = client.Write(block)
		}
		return n, err
	})
	must(io.CopyN(io.Discard, server, writes*size))
	must(written())
	gbps := 8 * writes * size / float64(time.Since(began))
	link := must(owned(t, must(uverbs.Open(r.client, ""))).Port(1)).Gbps()
	if t.Logf("%.1f of %.0f Gb/s, modelled", gbps, link); gbps < share*link {
		t.Errorf("that is under %v of it", share)
	}
}

func TestSlowReaderHoldsTheWriterBack(t *testing.T) {
	for name, size := range map[string]int{"small writes": 3, "large writes": 50_000} {
		virtually(t, name, func(t *testing.T) {
			_, r := simulated(t, "pair")
			const buffer = 8192
			client, server := r.ownedStreams(t, cm.StreamConfig{Buffer: buffer})
			pinned, sent := r.server.Limits().Pinned, noise(6*buffer)
			write := func(from int) (int, error) {
				for from < len(sent) {
					n, err := client.Write(sent[from:min(from+size, len(sent))])
					if from += n; err != nil {
						return from, err
					}
				}
				return from, client.CloseWrite()
			}
			check(t, client.SetWriteDeadline(time.Now().Add(time.Second)))
			taken, err := write(0)
			if timeout, ok := errors.AsType[net.Error](err); taken != buffer || !ok || !timeout.Timeout() {
				t.Fatalf("with no reader, the stream took %d bytes and then gave %v", taken, err)
			}

			check(t, client.SetWriteDeadline(time.Time{}))
			written := start(func() (int, error) { return write(taken) })
			var got bytes.Buffer
			for must(got.ReadFrom(io.LimitReader(server, 1001))) > 0 {
				time.Sleep(time.Millisecond)
			}
			if must(written()); !bytes.Equal(got.Bytes(), sent) || rnrs(r) != 0 || r.server.Limits().Pinned != pinned {
				t.Errorf("%d bytes of %d arrived, with %d RNRs", got.Len(), len(sent), rnrs(r))
			}
		})
	}
}

func TestBacklogBoundsUnacceptedStreams(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, r := simulated(t, "pair")
		l := must(cm.ListenStream(t.Context(), r.server, ":7", cm.StreamConfig{Config: cm.Config{Backlog: 2}}))
		dial := func() (*cm.Stream, error) {
			return cm.DialStream(within(t, time.Minute), r.client, "host0:7", cm.StreamConfig{})
		}
		owned(t, must(dial()))
		second := owned(t, must(dial()))
		_, err := dial()
		wantError(t, err, context.DeadlineExceeded)

		late := start(dial)
		time.Sleep(10 * time.Second)
		owned(t, must(l.Accept()))
		owned(t, must(late()))
		check(t, l.Close())
		_, err = second.Read(make([]byte, 1))
		wantError(t, err, syscall.ECONNRESET)
	})
}

func TestListenerOutlastsALackOfMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, r := simulatedWith(t, sim.Config{Limits: sim.Limits{Memlock: 1 << 20}})
		hog := hogMemory(t, r.server, 0)
		l := owned(t, must(cm.ListenStream(t.Context(), r.server, ":7", cm.StreamConfig{})))
		dial := func() (*cm.Stream, error) { return cm.DialStream(t.Context(), r.client, "host0:7", cm.StreamConfig{}) }

		_, err := dial()
		wantError(t, err, syscall.ECONNREFUSED)
		_, err = l.Accept()
		if wantError(t, err, syscall.ENOMEM, "RLIMIT_MEMLOCK"); !err.(*net.OpError).Temporary() { //nolint:errorlint // net/http asserts the same
			t.Error("net/http would stop serving")
		}
		check(t, hog.Close())
		owned(t, must(dial()))
		owned(t, must(l.Accept()))
	})
}

// hogMemory locks all that a host may lock, but for some bytes.
func hogMemory(t *testing.T, h host.Host, spare uint64) *uverbs.MR {
	pd, limits := must(owned(t, must(uverbs.Open(h, ""))).AllocPD()), h.Limits()
	return must(pd.Register(make([]byte, limits.Memlock-limits.Pinned-spare), 0))
}

// transfer sends bytes one way, and returns how long that took.
func transfer(t testing.TB, from, to net.Conn, size int) time.Duration {
	t.Helper()
	began, sent, got := time.Now(), noise(size), make([]byte, size)
	written := start(func() (int, error) { return from.Write(sent) })
	_, err := io.ReadFull(to, got)
	check(t, err)
	if must(written()); !bytes.Equal(got, sent) {
		t.Fatal("other bytes arrived than were written")
	}
	return time.Since(began)
}

func TestHundredStreamsFitTheUsualLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, r := simulatedWith(t, sim.Config{Limits: sim.Limits{Memlock: 8 << 20}})
		var ends [][2]*cm.Stream
		for range 100 {
			client, server := r.ownedStreams(t, cm.StreamConfig{})
			transfer(t, client, server, 40_000) // the earlier ones are busy while the later ones open
			transfer(t, server, client, 40_000)
			ends = append(ends, [2]*cm.Stream{client, server})
		}
		busy := r.server.Limits().Pinned
		time.Sleep(time.Second)
		idle := r.server.Limits().Pinned
		if t.Logf("%d KiB are locked, and were %d", idle>>10, busy>>10); idle > 100*40<<10 || busy < 2*idle {
			t.Error("the rings did not grow, or did not shrink")
		}
		const size = 1 << 20
		if took := transfer(t, ends[99][0], ends[99][1], size); took > 100*time.Microsecond {
			t.Errorf("the last stream got none of the memory that was given back, and took %v", took)
		}
	})
}

func TestStreamGoesOnWithoutMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, r := simulatedWith(t, sim.Config{Limits: sim.Limits{Memlock: 2 << 20}})
		client, server := r.ownedStreams(t, cm.StreamConfig{})
		hogs := []io.Closer{hogMemory(t, r.client, 0), hogMemory(t, r.server, 0)}
		const size = 1 << 20
		slow := transfer(t, client, server, size)

		// A whole Buffer is taken with nobody reading, as it is with large rings.
		must(server.Write(noise(256 << 10)))
		check(t, server.CloseWrite())
		if got := must(io.ReadAll(client)); !bytes.Equal(got, noise(256<<10)) {
			t.Errorf("%d bytes arrived, or other ones", len(got))
		}

		check(t, errors.Join(hogs[0].Close(), hogs[1].Close()))
		time.Sleep(time.Second)
		if fast := transfer(t, client, server, size); fast > slow/2 {
			t.Errorf("it took %v with no memory, and %v with", slow, fast)
		}
	})
}

func TestStreamOnEachKindOfHost(t *testing.T) {
	for name, c := range map[string]struct {
		spec string
		kind sim.HostKind
	}{
		"64 KiB pages":     {"pair", sim.HostKind{PageSize: 64 << 10}},
		"container":        {"roce:2", sim.HostKind{Container: true}},
		"virtual function": {"pair", sim.HostKind{VirtualFunction: true}},
		"timeout floor":    {"roce:2", sim.HostKind{TimeoutFloor: true}},
	} {
		virtually(t, name, func(t *testing.T) {
			f, r := simulatedWith(t, sim.Config{Topology: must(topo.Generate(c.spec)), Kind: c.kind})
			client, server := r.ownedStreams(t, cm.StreamConfig{})
			transfer(t, client, server, 100_000)
			must(f.Inject(sim.Drop(sim.Packets{}).For(10 * time.Second)))
			transfer(t, server, client, 100_000)
		})
	}
}
