package transfer_test

import (
	"bytes"
	"context"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/doorbell-rdma/doorbell/sim"
	"github.com/doorbell-rdma/doorbell/uverbs/transfer"
)

// laggard is a host whose first connection delivers its proof late, as TCP does after a loss.
type laggard struct {
	*sim.Host
	lag   time.Duration
	dials atomic.Int32
}

type laggingConn struct {
	net.Conn
	lag time.Duration
}

func (h *laggard) Dial(ctx context.Context, address string) (net.Conn, error) {
	conn, err := h.Host.Dial(ctx, address)
	if err == nil && h.dials.Add(1) == 1 {
		conn = laggingConn{conn, h.lag}
	}
	return conn, err
}

func (c laggingConn) Write(p []byte) (int, error) {
	if !bytes.Contains(p, []byte("proof")) {
		return c.Conn.Write(p)
	}
	time.AfterFunc(c.lag, func() {
		_, _ = c.Conn.Write(p)
		_ = c.Conn.Close()
	})
	return len(p), nil
}

// Close ends reading at once, and leaves the rest to the late write.
func (c laggingConn) Close() error { return c.SetReadDeadline(time.Now()) }

func TestAnAbandonedDialDoesNotEndTheNextSession(t *testing.T) {
	bubble(t, "rail:2x2", sim.Config{}, func(r *rig) {
		near := &laggard{Host: r.near, lag: time.Second}
		r.client = newEngine(r, near, transfer.Config{Secret: secret})
		r.startServer()
		ctx, cancel := context.WithTimeout(r.Context(), near.lag/2)
		defer cancel()
		_, err := r.client.Dial(ctx, r.address())
		wantError(r, err, context.DeadlineExceeded)

		r.connect()
		time.Sleep(near.lag)
		r.copies(try(r.server.Register(make([]byte, 4096)))(r), try(r.client.Register(random(4096, 2)))(r))
		if n := near.dials.Load(); n != 2 {
			r.Errorf("the client connected %d times, want 2", n)
		}
	})
}
