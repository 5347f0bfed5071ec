package transfer

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"time"

	"github.com/doorbell-rdma/doorbell/uverbs"
)

// kind is what a message says. The dialler sends the first group, and the listener the second.
type kind string

const (
	kindHello  kind = "hello"  // Version, Nonce; both ends send it
	kindProof  kind = "proof"  // Proof, Link
	kindOpen   kind = "open"   // Lane, Rail, Endpoints; the reply has Endpoints and the probe's Keys
	kindClose  kind = "close"  // Lane; the reply says that its QPs are destroyed
	kindLookUp kind = "lookup" // Engine, Buffer; its keys come before the reply
	kindNotice kind = "notice" // Engine, Buffer, Data

	kindWelcome kind = "welcome" // Proof, Engine, Rails
	kindRails   kind = "rails"   // Rails
	kindKeys    kind = "keys"    // Buffer, Size, ReadOnly, Placement, Keys
	kindRevoke  kind = "revoke"  // Buffer; the reply says that no slice uses it
	kindBye     kind = "bye"     // all QPs are destroyed

	kindReply kind = "reply" // Call, and perhaps Refusal
)

// message is one line of JSON on a session's TCP connection.
type message struct {
	Kind    kind   `json:"kind"`
	Call    uint64 `json:"call,omitzero"`
	Refusal string `json:"refusal,omitzero"`

	Version int         `json:"version,omitzero"`
	Nonce   []byte      `json:"nonce,omitzero"`
	Proof   []byte      `json:"proof,omitzero"`
	Link    uint64      `json:"link,omitzero"`
	Engine  uint64      `json:"engine,omitzero"`
	Rails   []railState `json:"rails,omitzero"`

	Lane      uint64            `json:"lane,omitzero"`
	Rail      int               `json:"rail,omitzero"`
	Endpoints []uverbs.Endpoint `json:"endpoints,omitzero"`

	Buffer    uint64          `json:"buffer,omitzero"`
	Size      int             `json:"size,omitzero"`
	ReadOnly  bool            `json:"read_only,omitzero"`
	Placement []byte          `json:"placement,omitzero"`
	Keys      []uverbs.Remote `json:"keys,omitzero"`
	Data      []byte          `json:"data,omitzero"`
}

// The refusals that a dialler acts on. Any other is text for a person.
const (
	refusedStale = "stale"
	refusedBusy  = "busy"
)

const (
	maxLine   = 2 * MaxNotice
	maxUnsent = 1 << 16 // messages that a peer may leave unread
)

// control is a session's TCP connection. Sending never blocks, so messages can be
// queued under the engine's lock, in the order of the changes that they tell of.
type control struct {
	conn    net.Conn
	lines   *bufio.Scanner
	timeout time.Duration
	ctx     context.Context // its cause says why the connection ended
	end     context.CancelCauseFunc
	queued  signal

	mu       sync.Mutex
	unsent   []message
	lastCall uint64
	calls    map[uint64]chan message
}

func (e *Engine) newControl(conn net.Conn) *control {
	c := &control{conn: conn, lines: bufio.NewScanner(conn), timeout: e.config.Timeout, queued: make(signal, 1), calls: map[uint64]chan message{}}
	c.lines.Buffer(nil, maxLine)
	c.ctx, c.end = context.WithCancelCause(context.Background())
	context.AfterFunc(c.ctx, func() { _ = conn.Close() }) // all that mattered has been answered
	return c
}

// err returns why the connection ended, or nil.
func (c *control) err() error { return context.Cause(c.ctx) }

func (c *control) read() (m message, err error) {
	if !c.lines.Scan() {
		if errors.Is(c.lines.Err(), bufio.ErrTooLong) {
			return m, errProtocol
		}
		return m, fmt.Errorf("%w: the connection ended: %w", ErrUnreachable, cmp.Or(c.lines.Err(), io.EOF))
	}
	if json.Unmarshal(c.lines.Bytes(), &m) != nil {
		return m, errProtocol
	}
	return m, nil
}

func (c *control) write(messages ...message) error {
	var lines []byte
	for _, m := range messages {
		line, err := json.Marshal(m)
		if err != nil {
			return err
		}
		lines = append(append(lines, line...), '\n')
	}
	err := c.conn.SetWriteDeadline(time.Now().Add(c.timeout))
	if err == nil {
		_, err = c.conn.Write(lines)
	}
	if err != nil {
		return fmt.Errorf("%w: %w", ErrUnreachable, err)
	}
	return nil
}

// run passes the peer's messages to handle, until that fails or the connection ends.
func (c *control) run(handle func(message) error) {
	var writer sync.WaitGroup
	defer writer.Wait()
	writer.Go(c.writeQueued)
	for c.err() == nil {
		m, err := c.read()
		switch {
		case err != nil:
		case m.Kind == kindReply:
			c.deliver(m)
		default:
			err = handle(m)
		}
		if err != nil {
			c.end(err)
		}
	}
	_ = c.conn.Close() // now, so that it is closed when the engine is
}

func (c *control) writeQueued() {
	for {
		select {
		case <-c.queued:
		case <-c.ctx.Done():
			return
		}
		c.mu.Lock()
		batch := c.unsent
		c.unsent = nil
		c.mu.Unlock()
		// The reader finds any other failure, after the peer's last words.
		if err := c.write(batch...); errors.Is(err, os.ErrDeadlineExceeded) {
			c.end(err)
		}
	}
}

func (c *control) send(m message) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.unsent) == maxUnsent {
		c.end(fmt.Errorf("%w: it has stopped reading", ErrUnreachable))
		return
	}
	c.unsent = append(c.unsent, m)
	c.queued.raise()
}

func (c *control) reply(to, m message) {
	m.Kind, m.Call = kindReply, to.Call
	c.send(m)
}

func (c *control) deliver(reply message) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if waiter := c.calls[reply.Call]; waiter != nil {
		delete(c.calls, reply.Call)
		waiter <- reply
	}
}

// call sends a message and waits for its reply. A peer that gives none in time is lost.
func (c *control) call(ctx context.Context, m message) (message, error) {
	replies := make(chan message, 1)
	c.mu.Lock()
	c.lastCall++
	m.Call, c.calls[c.lastCall] = c.lastCall, replies
	c.mu.Unlock()
	defer c.deliver(message{Call: m.Call}) // forgets a call that got no reply
	c.send(m)
	timer := time.AfterFunc(c.timeout, func() { c.end(fmt.Errorf("%w: it gave no answer for %v", ErrUnreachable, c.timeout)) })
	defer timer.Stop()
	select {
	case reply := <-replies:
		return reply, nil
	case <-c.ctx.Done():
		if len(replies) > 0 {
			return <-replies, nil
		}
		return message{}, c.err()
	case <-ctx.Done():
		return message{}, ctx.Err()
	}
}

// refusal returns the error that a reply holds, or nil.
func (m message) refusal() error {
	if m.Refusal == "" {
		return nil
	}
	return fmt.Errorf("the peer says %.300q", m.Refusal)
}
