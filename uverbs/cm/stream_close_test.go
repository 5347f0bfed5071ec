package cm_test

import (
	"bytes"
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/uverbs/cm"
)

func wantAll(t *testing.T, from io.Reader, sent []byte) {
	t.Helper()
	if got, err := io.ReadAll(from); err != nil || !bytes.Equal(got, sent) {
		t.Errorf("%d bytes of %d arrived, and then %v", len(got), len(sent), err)
	}
}

func TestWriteCloseExitLosesNothing(t *testing.T) {
	for name, fault := range map[string]sim.Fault{
		"on a good link":                  sim.Drop(sim.Packets{}).Nth(1 << 30),
		"on one that takes over a second": sim.Delay(sim.Packets{MinSize: 1024}, 20*time.Millisecond),
	} {
		virtually(t, name, func(t *testing.T) {
			f, r := simulatedWith(t, sim.Config{Limits: sim.Limits{Memlock: 1 << 20}})
			writer := &process{Host: r.client}
			r.client = writer
			client, server := r.ownedStreams(t, cm.StreamConfig{})
			hogMemory(t, r.server, 0) // so that the bytes take many round trips
			must(f.Inject(fault))
			sent := noise(250_000)
			must(client.Write(sent))
			check(t, client.Close())
			writer.exit()
			time.Sleep(2 * time.Minute)
			wantAll(t, server, sent)
			_, err := server.Write(sent)
			wantError(t, err, syscall.ECONNRESET)
		})
	}
}

// closeInOutage returns the reader of a stream whose writer's Close has given up.
func closeInOutage(t *testing.T, f *sim.Fabric, r rig, lasts time.Duration, sent []byte) *cm.Stream {
	client, server := r.ownedStreams(t, cm.StreamConfig{})
	must(f.Inject(sim.Drop(sim.Packets{}).For(lasts)))
	must(client.Write(sent))
	began := time.Now()
	if wantError(t, client.Close(), syscall.ETIMEDOUT, "not acknowledged", "background"); time.Since(began) != 200*time.Millisecond {
		t.Errorf("Close took %v", time.Since(began))
	}
	return server
}

func TestDeliveryGoesOnAfterClose(t *testing.T) {
	for name, c := range map[string]struct {
		kind  sim.HostKind
		lasts time.Duration
	}{
		"over a new link":             {sim.HostKind{}, outage},
		"on a card that tries longer": {sim.HostKind{TimeoutFloor: true}, 2 * time.Second},
	} {
		virtually(t, name, func(t *testing.T) {
			f, r := simulatedWith(t, sim.Config{Kind: c.kind})
			sent := noise(200_000)
			server := closeInOutage(t, f, r, c.lasts, sent)
			check(t, cm.Flush(t.Context(), r.client))
			wantAll(t, server, sent)
			check(t, server.Close())
			if leaks := f.Leaks(); len(leaks) > 0 {
				t.Errorf("left open: %v", leaks)
			}
		})
	}
}

func TestDeliveryAfterCloseEnds(t *testing.T) {
	virtually(t, "by itself", func(t *testing.T) {
		f, r := simulated(t, "pair")
		closeInOutage(t, f, r, time.Hour, noise(10)).Close()
		time.Sleep(61 * time.Second)
		if leaks := f.Leaks(); len(leaks) > 0 {
			t.Errorf("left open: %v", leaks)
		}
	})
	virtually(t, "by Flush", func(t *testing.T) {
		f, r := simulated(t, "pair")
		closeInOutage(t, f, r, time.Hour, noise(10))
		wantError(t, cm.Flush(within(t, time.Second), r.client), context.DeadlineExceeded, "10 bytes")
	})
	// A goroutine that outlived the fabric would fail the bubble.
	virtually(t, "with the fabric", func(t *testing.T) {
		f := must(sim.New(sim.Config{}))
		defer f.Close()
		closeInOutage(t, f, rigOf(f), time.Hour, noise(10))
		time.Sleep(10 * time.Second)
	})
}

// webServer serves HTTP, and has some idle connections, each of a client of its own.
func webServer(t *testing.T, r rig, secure bool, clients int) (*httptest.Server, []*http.Client) {
	server := &httptest.Server{
		Listener: must(cm.ListenStream(t.Context(), r.server, r.at(80), cm.StreamConfig{})),
		Config:   &http.Server{Handler: http.NotFoundHandler()},
	}
	if secure {
		server.StartTLS()
	} else {
		server.Start()
	}
	var made []*http.Client
	for range clients {
		transport := server.Client().Transport.(*http.Transport).Clone()
		transport.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) {
			return cm.DialStream(ctx, r.client, r.at(80), cm.StreamConfig{})
		}
		if secure {
			transport.TLSClientConfig.ServerName = "example.com" // the name in httptest's certificate
		}
		t.Cleanup(transport.CloseIdleConnections)
		client := &http.Client{Transport: transport, Timeout: 50 * time.Millisecond}
		response := must(client.Get(server.URL))
		must(io.Copy(io.Discard, response.Body))
		check(t, response.Body.Close())
		made = append(made, client)
	}
	time.Sleep(time.Millisecond)
	return server, made
}

func TestCloseDoesNotHoldUpHTTP(t *testing.T) {
	for name, secure := range map[string]bool{"HTTP": false, "HTTPS": true} {
		virtually(t, name+" client timeout", func(t *testing.T) {
			f, r := simulated(t, "pair")
			server, clients := webServer(t, r, secure, 1)
			defer server.Config.Close()
			must(f.Inject(cutHost(f, 0)))
			began := time.Now()
			_, err := clients[0].Get(server.URL) //nolint:bodyclose // there is none
			if wantError(t, err, context.DeadlineExceeded); time.Since(began) > 251*time.Millisecond {
				t.Errorf("that took %v", time.Since(began))
			}
		})
		for link, dead := range map[string]bool{"good": false, "dead": true} {
			virtually(t, name+" shutdown on a "+link+" link", func(t *testing.T) {
				f, r := simulated(t, "pair")
				server, _ := webServer(t, r, secure, 10)
				most := 5 * time.Millisecond
				if dead {
					must(f.Inject(cutHost(f, 1)))
				}
				if dead && secure { // TLS writes as it closes
					most += 200 * time.Millisecond
				}
				began := time.Now()
				if check(t, server.Config.Shutdown(t.Context())); time.Since(began) > most {
					t.Errorf("that took %v", time.Since(began))
				}
			})
		}
	}
}

func TestClosedListenerFreesItsPort(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, r := simulated(t, "pair")
		client, _ := r.ownedStreams(t, cm.StreamConfig{})
		address := client.RemoteAddr().String()
		_, err := cm.DialStream(t.Context(), r.client, address, cm.StreamConfig{})
		wantError(t, err, syscall.ECONNREFUSED, "nothing listens")
		owned(t, must(cm.ListenStream(t.Context(), r.server, address, cm.StreamConfig{})))
	})
}
