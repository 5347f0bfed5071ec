package cli

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"time"
)

// End is one side of a two-sided tool.
type End func(ctx context.Context, env *Env) error

// headStart lets the server act before the client. Virtual time passes only once
// every goroutine waits, so any amount is enough to fix their order.
const headStart = time.Microsecond

// ErrPeerLeft marks a failure that only follows from the other end's.
var ErrPeerLeft = errors.New("hung up")

// BothEnds runs server on e.Peer and, once that waits, client on e.Host. The
// client reaches the server by the name e.Peer.Name().
//
// The output is the same on every run: the client's is the command's, the
// server's Stdout is dropped, and its Stderr follows at the end. The end that
// fails first cancels the other, and only its error is returned. If both fail at
// one instant the server's error counts, unless it is [ErrPeerLeft].
func (e *Env) BothEnds(ctx context.Context, server, client End) error {
	var serverNotes bytes.Buffer
	serverEnv := *e
	serverEnv.Host, serverEnv.Peer = e.Peer, e.Host
	serverEnv.Port, serverEnv.PeerPort = e.PeerPort, e.Port
	serverEnv.Stdout, serverEnv.Stderr = io.Discard, &screen{w: &serverNotes}

	both, cancel := context.WithCancel(ctx)
	defer cancel()
	stopped := func() bool { return both.Err() != nil }
	run := func(end End, env *Env) error {
		if stopped() {
			return nil
		}
		err := end(both, env)
		if err == nil || stopped() {
			return nil
		}
		time.Sleep(time.Nanosecond) // the other end may be failing at this same instant
		cancel()
		return err
	}

	var serverErr error
	var serving sync.WaitGroup
	serving.Go(func() { serverErr = run(server, &serverEnv) })
	time.Sleep(headStart)
	clientErr := run(client, e)
	serving.Wait()

	for line := range strings.Lines(serverNotes.String()) {
		fmt.Fprint(e.Stderr, "server: ", line)
	}
	if serverErr == nil || clientErr != nil && errors.Is(serverErr, ErrPeerLeft) {
		return cmp.Or(clientErr, ctx.Err())
	}
	return fmt.Errorf("server: %w", serverErr)
}
