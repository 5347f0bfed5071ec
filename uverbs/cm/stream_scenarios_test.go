package cm_test

import (
	"bytes"
	"context"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"syscall"
	"testing"
	"time"

	"golang.org/x/net/nettest"

	"github.com/doorbell-rdma/doorbell/uverbs/cm"
)

func noise(size int) []byte {
	b := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b)
	return b
}

func conformsToNetConn(t *testing.T, r rig) {
	nettest.TestConn(t, func() (net.Conn, net.Conn, func(), error) {
		client, server := r.streams(cm.StreamConfig{}, cm.StreamConfig{})
		return client, server, func() { client.Close(); server.Close() }, nil
	})
}

func streamHalfClose(t *testing.T, r rig) {
	client, server := r.streams(cm.StreamConfig{Buffer: 1}, cm.StreamConfig{Buffer: 20_000})
	owned(t, client)
	echoed := start(func() (int, error) {
		defer server.Close()
		return server.Write(must(io.ReadAll(server)))
	})
	sent := noise(50_001)
	must(client.Write(sent))
	check(t, client.CloseWrite())
	_, err := client.Write(sent)
	wantError(t, err, syscall.EPIPE)
	if got := must(io.ReadAll(client)); must(echoed()) != len(sent) || !bytes.Equal(got, sent) {
		t.Errorf("the echo has %d bytes of %d, or other ones", len(got), len(sent))
	}
}

func streamToQP(t *testing.T, r rig) {
	ctx := within(t, time.Minute)
	streams := owned(t, must(cm.ListenStream(ctx, r.server, r.at(0), cm.StreamConfig{})))
	_, err := cm.Dial(ctx, r.client, streams.Addr().String(), r.from(cm.Config{}))
	wantError(t, err, syscall.ECONNREFUSED)

	l, address := r.listen(t, cm.Config{})
	accepted := start(func() (*cm.Conn, error) { return l.Accept(ctx) })
	_, err = cm.DialStream(ctx, r.client, address, cm.StreamConfig{Config: r.from(cm.Config{})})
	wantError(t, err, cm.ErrProtocol, "not a stream")
	<-owned(t, must(accepted())).Done()
}

func overHTTPS(t *testing.T, r rig) {
	server := &httptest.Server{
		Listener: must(cm.ListenStream(t.Context(), r.server, r.at(0), cm.StreamConfig{})),
		Config: &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
			must(w.Write(must(io.ReadAll(request.Body))))
		})},
	}
	server.StartTLS()
	defer server.Close()
	trust := server.Client().Transport.(*http.Transport).TLSClientConfig.Clone()
	trust.ServerName = "example.com" // the name in httptest's certificate
	var stream *cm.Stream
	client := &http.Client{Transport: &http.Transport{
		TLSClientConfig: trust,
		DialContext: func(ctx context.Context, _, address string) (_ net.Conn, err error) {
			if stream != nil {
				t.Error("the second request did not reuse the stream")
			}
			stream, err = cm.DialStream(ctx, r.client, address, cm.StreamConfig{Config: r.from(cm.Config{})})
			return stream, err
		},
	}}
	for _, size := range []int{10, 400_000} {
		response := must(client.Post(server.URL, "", bytes.NewReader(noise(size))))
		if got := must(io.ReadAll(response.Body)); response.TLS == nil || !bytes.Equal(got, noise(size)) {
			t.Errorf("the echo of %d bytes has %d, or other ones", size, len(got))
		}
		check(t, response.Body.Close())
	}
	check(t, stream.Close())
	check(t, cm.Flush(t.Context(), r.client))
}

// allocationsPerEcho counts those of the whole process, pumps included.
func allocationsPerEcho(t *testing.T, r rig) float64 {
	client, server := r.streams(cm.StreamConfig{}, cm.StreamConfig{})
	defer client.Close()
	defer server.Close()
	message := make([]byte, 1000)
	echo := func() {
		check(t, client.SetDeadline(time.Now().Add(time.Minute)))
		must(client.Write(message))
		must(io.ReadFull(server, message))
		must(server.Write(message))
		must(io.ReadFull(client, message))
	}
	for range 20 {
		echo()
	}
	return testing.AllocsPerRun(100, echo)
}
