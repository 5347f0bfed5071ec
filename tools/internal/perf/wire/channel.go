// Package wire is perftest's side channel, over TCP or rdma_cm.
//
// All that crosses it is a swap: the client writes, and the server reads and then
// writes. The first swap is of versions. If that shows doorbell at both ends, the
// rest are lines of JSON, among which an end says that it is alive, or why it failed.
package wire

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/doorbell-rdma/doorbell/tools/internal/cli"
)

// perftest reads its peer's version up to the first NUL. 6.24 is the last that negotiates nothing more.
const (
	ourVersion  = "6.24\x00doorbell 1\x00"
	oldest      = 5.70
	negotiates  = 6.28 // with every peer, even one that cannot
	widerStruct = 6.29
)

// ErrSilent says that the peer has said nothing for the time allowed.
var ErrSilent = errors.New("was silent")

// Channel is a connection to the peer. One goroutine makes its swaps.
type Channel struct {
	// Version is perftest's, and zero if the peer is doorbell.
	Version float64

	conn    io.ReadWriteCloser
	overCM  bool
	client  bool
	timeout time.Duration

	in      chan []byte // chunks from perftest, or values from doorbell
	pending []byte      // of a chunk
	alive   context.Context
	end     context.CancelCauseFunc
	heard   atomic.Bool
	writing sync.Mutex
	helpers sync.WaitGroup
}

// line is what doorbell sends. An empty one says that the sender is alive.
type line struct {
	Value   json.RawMessage `json:"value,omitempty"`
	Failure string          `json:"failure,omitempty"`
}

// Open takes over a connection, and learns who the peer is.
func Open(ctx context.Context, conn io.ReadWriteCloser, client bool, timeout time.Duration) (*Channel, error) {
	c := &Channel{conn: conn, client: client, timeout: timeout, in: make(chan []byte, 8)}
	_, c.overCM = conn.(*messages)
	c.alive, c.end = context.WithCancelCause(context.Background())
	c.helpers.Go(func() { c.end(c.read()) })
	if err := c.swapVersions(ctx); err != nil {
		c.Close(nil)
		return nil, err
	}
	if !c.Stock() {
		c.helpers.Go(c.beat)
	}
	return c, nil
}

func (c *Channel) swapVersions(ctx context.Context) error {
	theirs, err := c.swapBytes(ctx, []byte(ourVersion))
	if err != nil {
		return fmt.Errorf("couldn't exchange versions: %w", err)
	}
	if string(theirs) == ourVersion {
		return nil
	}
	number, _, _ := bytes.Cut(theirs, []byte{0})
	switch c.Version, err = strconv.ParseFloat(string(number), 64); {
	case err != nil || !(c.Version >= oldest):
		return fmt.Errorf("the peer is neither doorbell perf nor a perftest of version %.2f or later: it sent %q", oldest, bytes.TrimRight(theirs, "\x00"))
	case c.Version == negotiates:
		return fmt.Errorf("the peer is perftest 26.01 (version %.2f), which talks to no older version; use an earlier or a later release, or doorbell", c.Version)
	}
	return nil
}

// Stock reports whether the peer is perftest itself.
func (c *Channel) Stock() bool { return c.Version != 0 }

// Alive returns a context that ends, with the reason as its cause, when the peer has gone or failed.
func (c *Channel) Alive() context.Context { return c.alive }

// Spoke reports whether the peer has begun the next swap.
func (c *Channel) Spoke() bool { return len(c.in) > 0 }

// read passes on what the peer sends, and returns why that ended.
func (c *Channel) read() error {
	first := make([]byte, len(ourVersion))
	_, err := io.ReadFull(c.conn, first)
	switch {
	case err != nil:
	case !c.deliver(first):
	case string(first) == ourVersion:
		return c.readLines()
	default:
		for more := true; more; {
			chunk := make([]byte, longText)
			var n int
			n, err = c.conn.Read(chunk)
			more = (n == 0 || c.deliver(chunk[:n])) && err == nil
		}
	}
	return gone(err)
}

func (c *Channel) readLines() error {
	lines := bufio.NewScanner(c.conn)
	for lines.Scan() {
		var l line
		c.heard.Store(true)
		switch err := json.Unmarshal(lines.Bytes(), &l); {
		case err != nil:
			return fmt.Errorf("the peer sent %.40q: %w", lines.Bytes(), err)
		case l.Failure != "":
			return peerFailure(l.Failure)
		case l.Value != nil && !c.deliver(l.Value):
			return nil
		}
	}
	return gone(lines.Err())
}

func (c *Channel) deliver(b []byte) bool {
	select {
	case c.in <- b:
		return true
	case <-c.alive.Done():
		return false
	}
}

func gone(err error) error {
	switch {
	case err == nil || errors.Is(err, io.EOF):
		return fmt.Errorf("the peer %w", cli.ErrPeerLeft)
	case errors.Is(err, syscall.ETIMEDOUT):
		return fmt.Errorf("the peer %w, and its host does not answer (%w)", ErrSilent, err)
	}
	return fmt.Errorf("the peer %w (%w)", cli.ErrPeerLeft, err)
}

type peerFailure string

func (f peerFailure) Error() string { return "the peer failed: " + string(f) }
func (peerFailure) Unwrap() error   { return cli.ErrPeerLeft }

// beatPeriod is fixed, since the two ends may have different timeouts.
const beatPeriod = 250 * time.Millisecond

// beat tells doorbell at the other end that this one is alive, and ends the channel if that one is not.
func (c *Channel) beat() {
	tick := time.NewTicker(beatPeriod)
	defer tick.Stop()
	for silence := time.Duration(0); silence < max(c.timeout, 4*beatPeriod); {
		select {
		case <-c.alive.Done():
			return
		case <-tick.C:
		}
		c.writeLine(line{})
		if silence += beatPeriod; c.heard.Swap(false) {
			silence = 0
		}
	}
	c.end(fmt.Errorf("the peer %w for %v", ErrSilent, max(c.timeout, 4*beatPeriod)))
}

// write returns no error: the reader hears of it too, and may first hear why.
func (c *Channel) write(b []byte) {
	c.writing.Lock()
	defer c.writing.Unlock()
	_, _ = c.conn.Write(b)
}

func (c *Channel) writeLine(l line) {
	b, _ := json.Marshal(l) // it holds only text and valid JSON
	c.write(append(b, '\n'))
}

// next returns what came next. Unless patient, it waits no longer than the timeout.
func (c *Channel) next(ctx context.Context, patient bool) ([]byte, error) {
	var late <-chan time.Time
	if !patient {
		timer := time.NewTimer(c.timeout)
		defer timer.Stop()
		late = timer.C
	}
	select {
	case b := <-c.in:
		return b, nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	case <-late:
		return nil, fmt.Errorf("the peer %w for %v", ErrSilent, c.timeout)
	case <-c.alive.Done():
		if c.Spoke() {
			return <-c.in, nil
		}
		return nil, context.Cause(c.alive)
	}
}

// await returns once perftest has begun its half of a swap, however long its test takes.
func (c *Channel) await(ctx context.Context) (err error) {
	if len(c.pending) == 0 {
		c.pending, err = c.next(ctx, true)
	}
	return err
}

func (c *Channel) take(ctx context.Context, n int) ([]byte, error) {
	for len(c.pending) < n {
		chunk, err := c.next(ctx, false)
		if err != nil {
			return nil, err
		}
		c.pending = append(c.pending, chunk...)
	}
	b := c.pending[:n:n]
	c.pending = c.pending[n:]
	return b, nil
}

// inTurn makes one swap.
func (c *Channel) inTurn(write func(), read func() error) error {
	if c.client {
		write()
	}
	err := read()
	if err == nil && !c.client {
		write()
	}
	return err
}

func (c *Channel) swapBytes(ctx context.Context, ours []byte) (theirs []byte, err error) {
	err = c.inTurn(func() { c.write(ours) }, func() (err error) {
		theirs, err = c.take(ctx, len(ours))
		return err
	})
	return theirs, err
}

// Swap gives doorbell at the other end a value, and returns the one that it gave.
func Swap[V any](ctx context.Context, c *Channel, ours V) (theirs V, _ error) {
	value, err := json.Marshal(ours)
	if err != nil {
		return theirs, err
	}
	err = c.inTurn(func() { c.writeLine(line{Value: value}) }, func() error {
		b, err := c.next(ctx, true)
		if err != nil {
			return err
		}
		return json.Unmarshal(b, &theirs)
	})
	return theirs, err
}

// Close ends the channel. Doorbell at the other end is told of a failure.
func (c *Channel) Close(failure error) {
	if failure != nil && !c.Stock() && c.alive.Err() == nil {
		c.writeLine(line{Failure: fmt.Sprintf("%.1000s", failure)})
	}
	c.end(io.ErrClosedPipe)
	_ = c.conn.Close() // all that matters has been said
	c.helpers.Wait()
}
