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
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

func (r rig) ownedStreams(t testing.TB, config cm.StreamConfig) (client, server *cm.Stream) {
	client, server = r.streams(config, config)
	t.Cleanup(func() { client.Close(); server.Close() })
	return client, server
}

func TestStreamFillsTheLink(t *testing.T) {
	onEach(t, fabrics[:2], func(t *testing.T, _ *sim.Fabric, r rig) { fillsTheLink(t, r) })
	virtually(t, "NDR", func(t *testing.T) {
		graph := topo.Pair()
		for _, node := range graph.Nodes {
			for i := range node.Ports {
				node.Ports[i].Speed = ib.NDR
			}
		}
		_, r := simulatedWith(t, sim.Config{Topology: graph})
		fillsTheLink(t, r)
	})
}

func fillsTheLink(t *testing.T, r rig) {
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
	if t.Logf("%.1f of %.0f Gb/s, modelled", gbps, link); gbps < 0.8*link {
		t.Error("that is under 80%")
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

func TestDeadPeerBecomesAnError(t *testing.T) {
	for name, c := range map[string]struct {
		call  func(*cm.Stream, []byte) (int, error)
		limit time.Duration
	}{
		"to a writer":       {(*cm.Stream).Write, time.Second},
		"to an idle reader": {(*cm.Stream).Read, 31 * time.Second},
	} {
		virtually(t, name, func(t *testing.T) {
			f, r := simulated(t, "roce:2")
			client, _ := r.ownedStreams(t, cm.StreamConfig{})
			time.Sleep(time.Hour) // a live peer is not given up
			cut(f, 0)
			began := time.Now()
			_, err := c.call(client, make([]byte, 1<<20))
			if wantError(t, err, syscall.ETIMEDOUT, "retry"); time.Since(began) > c.limit {
				t.Errorf("that took %v", time.Since(began))
			}
		})
	}
}

func TestCloseDeliversWhatWasWritten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, r := simulated(t, "pair")
		client, server := r.ownedStreams(t, cm.StreamConfig{})
		sent := noise(200_000)
		must(client.Write(sent))
		check(t, client.Close())
		time.Sleep(time.Minute)
		if got := must(io.ReadAll(server)); !bytes.Equal(got, sent) {
			t.Errorf("%d bytes of %d arrived", len(got), len(sent))
		}
		_, err := server.Write(sent)
		wantError(t, err, syscall.ECONNRESET)
	})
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
		_, r := simulatedWith(t, sim.Config{Limits: sim.Limits{Memlock: 800 << 10}})
		l := owned(t, must(cm.ListenStream(t.Context(), r.server, ":7", cm.StreamConfig{})))
		dial := func() (*cm.Stream, error) {
			return cm.DialStream(t.Context(), r.client, "host0:7", cm.StreamConfig{Buffer: 4096})
		}
		owned(t, must(dial()))
		first := must(l.Accept())

		_, err := dial()
		wantError(t, err, syscall.ECONNREFUSED)
		_, err = l.Accept()
		if wantError(t, err, syscall.ENOMEM, "RLIMIT_MEMLOCK"); !err.(*net.OpError).Temporary() { //nolint:errorlint // net/http asserts the same
			t.Error("net/http would stop serving")
		}
		check(t, first.Close())
		owned(t, must(dial()))
		owned(t, must(l.Accept()))
	})
}
