package pingpong

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"time"

	"github.com/doorbell-rdma/doorbell/tools/internal/cli"
)

// The exchange is the stock tools': the client's addresses, the server's once
// it is ready to receive, then done from the client. A stock peer hangs up there.
// Ours stays, and later sends finished.
const (
	done     = "done\x00"
	finished = "f"
)

// srqRecords is how many addresses srq sends, whatever the number of QPs.
const srqRecords = 256

// sideChannel is the TCP connection between the two ends.
type sideChannel struct {
	conn    net.Conn
	records int
	timeout time.Duration
}

// do makes one read or write, bounded by ctx and the timeout.
func (s *sideChannel) do(ctx context.Context, call func() (int, error)) error {
	_ = s.conn.SetDeadline(time.Now().Add(s.timeout)) // a broken connection shows in the call
	defer context.AfterFunc(ctx, func() { s.conn.Close() })()
	_, err := call()
	if err != nil && ctx.Err() != nil {
		return ctx.Err()
	}
	return err
}

func (s *sideChannel) write(ctx context.Context, b []byte) error {
	return s.do(ctx, func() (int, error) { return s.conn.Write(b) })
}

func (s *sideChannel) read(ctx context.Context, size int) ([]byte, error) {
	b := make([]byte, size)
	return b, s.do(ctx, func() (int, error) { return io.ReadFull(s.conn, b) })
}

// explain says what a failure during the exchange means.
func (s *sideChannel) explain(step string, err error) error {
	const hint = "\nboth ends must run the same pingpong; if they do, see the peer's error"
	switch {
	case err == nil || errors.Is(err, context.Canceled):
		return err
	case errors.Is(err, os.ErrDeadlineExceeded):
		return fmt.Errorf("couldn't %s: %v was silent for %v"+hint, step, s.conn.RemoteAddr(), s.timeout)
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return fmt.Errorf("couldn't %s: %v %w"+hint, step, s.conn.RemoteAddr(), cli.ErrPeerLeft)
	}
	return fmt.Errorf("couldn't %s: %w"+hint, step, err)
}

func (s *sideChannel) sendAddresses(ctx context.Context, local []address) error {
	padded := make([]address, s.records)
	copy(padded, local)
	var b []byte
	for _, a := range padded {
		b = a.appendRecord(b)
	}
	return s.explain("send the local address", s.write(ctx, b))
}

// readAddresses returns the addresses of the peer's QPs, which must be as many as ours.
func (s *sideChannel) readAddresses(ctx context.Context, qps int) ([]address, error) {
	b, err := s.read(ctx, s.records*recordSize)
	if err != nil {
		return nil, s.explain("read the remote address", err)
	}
	var remote []address
	for record := range slices.Chunk(b, recordSize) {
		a, err := parseRecord(record)
		if err != nil {
			return nil, err
		}
		if a != (address{}) { // the rest are padding; an EFA may have QP 0
			remote = append(remote, a)
		}
	}
	if len(remote) != qps {
		return nil, fmt.Errorf("the peer has %d QPs and this end has %d; give both the same -q", len(remote), qps)
	}
	return remote, nil
}

func (s *sideChannel) sendDone(ctx context.Context) error {
	return s.explain("finish the exchange", s.write(ctx, []byte(done)))
}

func (s *sideChannel) readDone(ctx context.Context) error {
	b, err := s.read(ctx, len(done))
	if err == nil && string(b) != done {
		err = fmt.Errorf("the peer sent %q", b)
	}
	return s.explain("finish the exchange", err)
}

// awaitPeer returns once the peer has finished too. Until then it may be
// resending a message whose ACK was lost, and needs our QP to answer. A stock
// peer does not say, so it gets the time for some retries.
func (s *sideChannel) awaitPeer(ctx context.Context, retries time.Duration) {
	_ = s.write(ctx, []byte(finished)) // a stock peer has hung up
	if _, err := s.read(ctx, len(finished)); err != nil {
		select {
		case <-time.After(retries):
		case <-ctx.Done():
		}
	}
}
