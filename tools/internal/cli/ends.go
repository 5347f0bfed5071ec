package cli

import (
	"bytes"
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

// headStart lets one end act before the other. Virtual time passes only once
// every goroutine waits, so any amount is enough to fix their order.
const headStart = time.Microsecond

// BothEnds runs server on e.Peer and, once that waits, client on e.Host. The
// client reaches the server by the name e.Peer.Name().
//
// The output is the same on every run: the client's is the command's, the
// server's Stdout is dropped, and its Stderr follows at the end. An end that
// fails cancels the other.
func (e *Env) BothEnds(ctx context.Context, server, client End) error {
	var serverNotes bytes.Buffer
	serverEnv := *e
	serverEnv.Host, serverEnv.Peer = e.Peer, e.Host
	serverEnv.Stdout, serverEnv.Stderr, serverEnv.terminal = io.Discard, shared(&serverNotes), false

	both, cancel := context.WithCancel(ctx)
	defer cancel()
	run := func(end End, env *Env) error {
		err := end(both, env)
		if stopped := both.Err() != nil; stopped && errors.Is(err, context.Canceled) {
			err = nil
		}
		if err != nil {
			time.Sleep(headStart) // the other end may fail at this same instant
			cancel()
		}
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
	switch {
	case serverErr == nil && clientErr == nil:
		return ctx.Err()
	case serverErr == nil, clientErr != nil && clientErr.Error() == serverErr.Error():
		return clientErr
	}
	return errors.Join(clientErr, fmt.Errorf("server: %w", serverErr))
}
