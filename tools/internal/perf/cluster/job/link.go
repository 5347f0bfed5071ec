package job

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
	"syscall"
	"time"
)

const longestMessage = 64 << 20

// ErrLost is the error of a [Link] whose other end has gone.
var ErrLost = errors.New("was lost")

// Link carries messages between a rank and its leader, each as a line of JSON. Both ends
// also send empty lines, so that a host which has lost its power or network is noticed.
type Link struct {
	conn    net.Conn
	timeout time.Duration
	lines   chan []byte
	writing chan struct{} // a lock that does not stop virtual time
	alive   context.Context
	end     context.CancelCauseFunc
}

func newLink(conn net.Conn, timeout time.Duration) *Link {
	l := &Link{conn: conn, timeout: timeout, lines: make(chan []byte, 1), writing: make(chan struct{}, 1)}
	l.alive, l.end = context.WithCancelCause(context.Background())
	go l.read()
	go l.beat()
	return l
}

func (l *Link) read() {
	lines := bufio.NewScanner(l.conn)
	lines.Buffer(nil, longestMessage)
	for l.conn.SetReadDeadline(time.Now().Add(l.timeout)) == nil && lines.Scan() && lines.Err() == nil {
		if len(lines.Bytes()) == 0 {
			continue
		}
		select {
		case l.lines <- []byte(lines.Text()):
		case <-l.alive.Done():
		}
	}
	l.fail(cmp.Or(lines.Err(), io.EOF))
}

func (l *Link) beat() {
	for {
		select {
		case <-time.After(l.timeout / 4):
			l.write(nil)
		case <-l.alive.Done():
			return
		}
	}
}

// write leaves a failure to the reader, which may yet have the other end's last words to read.
func (l *Link) write(line []byte) {
	l.writing <- struct{}{}
	defer func() { <-l.writing }()
	_ = l.conn.SetWriteDeadline(time.Now().Add(l.timeout))
	if _, err := l.conn.Write(append(line, '\n')); errors.Is(err, os.ErrDeadlineExceeded) {
		l.fail(err)
	}
}

func (l *Link) fail(err error) {
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		err = fmt.Errorf("it was silent for %v", l.timeout)
	case errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET):
		err = errors.New("its process has ended")
	}
	l.end(fmt.Errorf("%w: %w", ErrLost, err))
	l.conn.Close()
}

// Send sends a message. If that fails, so does the next [Link.Receive].
func (l *Link) Send(message any) {
	line, err := json.Marshal(message)
	if err != nil {
		l.fail(err)
		return
	}
	l.write(line)
}

// Receive waits for the next message. The error is ctx's, or matches [ErrLost].
func (l *Link) Receive(ctx context.Context, message any) error {
	var line []byte
	select {
	case line = <-l.lines:
	case <-ctx.Done():
		return ctx.Err()
	case <-l.alive.Done():
		if len(l.lines) == 0 {
			return l.Err()
		}
		line = <-l.lines
	}
	if err := json.Unmarshal(line, message); err != nil {
		l.fail(fmt.Errorf("its message makes no sense: %w", err))
		return l.Err()
	}
	return nil
}

// Err returns why the link has ended, or nil.
func (l *Link) Err() error { return context.Cause(l.alive) }

// Done is closed when the link has ended.
func (l *Link) Done() <-chan struct{} { return l.alive.Done() }

// Close hangs up.
func (l *Link) Close() { l.fail(net.ErrClosed) }
