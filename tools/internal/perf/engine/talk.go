package engine

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"

	"github.com/doorbell-rdma/doorbell/tools/internal/cli"
	"github.com/doorbell-rdma/doorbell/uverbs/transfer"
)

// The client sends lines of JSON, and the server answers each: first the work,
// then with --verify each round, and last that it is done.
type line struct {
	Tool  string `json:"tool"`
	Work  work   `json:"work,omitzero"`
	Round int    `json:"round,omitzero"`
	Done  bool   `json:"done,omitzero"`

	Secret []byte              `json:"secret,omitzero"` // of the server's engine, which takes over the port
	Buffer transfer.Descriptor `json:"buffer,omitzero"`
	Error  string              `json:"error,omitzero"`
}

const tool = "doorbell perf transfer 1"

type talk struct {
	conn  net.Conn
	lines *bufio.Scanner
	stop  func() bool
}

func newTalk(ctx context.Context, conn net.Conn) *talk {
	return &talk{conn, bufio.NewScanner(conn), context.AfterFunc(ctx, func() { conn.Close() })}
}

func (t *talk) close() {
	t.stop()
	t.conn.Close()
}

func (t *talk) say(l line) error {
	l.Tool = tool
	if err := json.NewEncoder(t.conn).Encode(l); err != nil {
		return fmt.Errorf("the other end %w: %w", cli.ErrPeerLeft, err)
	}
	return nil
}

func (t *talk) hear() (l line, err error) {
	switch {
	case !t.lines.Scan():
		return l, fmt.Errorf("the other end %w: %w", cli.ErrPeerLeft, cmp.Or(t.lines.Err(), io.EOF))
	case json.Unmarshal(t.lines.Bytes(), &l) != nil || l.Tool != tool:
		return l, errors.New("the other end is not this version of doorbell perf transfer")
	case l.Error != "":
		return l, errors.New("server: " + cli.Safe(l.Error))
	}
	return l, nil
}

func (t *talk) ask(l line) (line, error) {
	if err := t.say(l); err != nil {
		return line{}, err
	}
	return t.hear()
}
