package cm

import (
	"context"
	"errors"
	"sync"
	"syscall"
	"time"

	"github.com/doorbell-rdma/doorbell/uverbs"
)

// Accept waits for a request and accepts it, with a QP of the connection's own.
// It passes over peers that give up or vanish half way. One that is slow to
// confirm holds up the others for 200 ms, and comes from a later call.
func (l *Listener) Accept(ctx context.Context) (*Conn, error) {
	if err := l.config.needs(uverbs.RC); err != nil {
		return nil, fail("accept", l.address, err)
	}
	for {
		if outcome, ok := l.handshakes.take(); ok {
			return outcome.conn, outcome.err
		}
		if err := l.startHandshake(ctx); err != nil {
			return nil, err
		}
	}
}

// startHandshake takes a request and waits a little for its outcome. It returns early for that of another.
func (l *Listener) startHandshake(ctx context.Context) error {
	const patience = 200 * time.Millisecond
	waiting, cancel := l.handshakes.untilOutcome(ctx)
	defer cancel()
	request, err := l.Next(waiting)
	if errors.Is(err, context.Canceled) && ctx.Err() == nil {
		return nil
	} else if err != nil {
		return err
	}
	// The queues are made here, so that the simulator can name the caller if they leak.
	c := &Conn{Path: request.Path, PrivateData: request.PrivateData, id: request.id}
	err = c.prepare(&l.config, l.config.PrivateData, MaxAcceptData)
	l.handshakes.start(l.alive, func() (*Conn, error) {
		return c.opened("accept", request.use(true, func() error {
			if err != nil {
				return err
			}
			return c.accept(l.alive, request, l.config.PrivateData)
		}))
	}, cancel)
	sleep(waiting, patience)
	return nil
}

// handshakes are those that Accept has begun, until it returns their outcomes.
type handshakes struct {
	mu       sync.Mutex
	running  int // not a WaitGroup, since one may start while close waits
	finished sync.Cond
	outcomes []outcome
	some     context.Context // ends when there is an outcome
	announce context.CancelFunc
}

type outcome struct {
	conn *Conn
	err  error
}

// start runs a handshake, keeps its outcome unless the peer was at fault, and then calls done.
func (h *handshakes) start(listening context.Context, handshake func() (*Conn, error), done func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.running++
	go func() {
		defer h.finish()
		defer done()
		conn, err := handshake()
		h.mu.Lock()
		keep := listening.Err() == nil && !peersFault(err)
		if keep {
			h.outcomes = append(h.outcomes, outcome{conn, err})
			h.announce()
		}
		h.mu.Unlock()
		if !keep && conn != nil {
			_ = conn.Close() // there is nobody to tell
		}
	}()
}

func (h *handshakes) finish() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.running--
	h.finished.Broadcast()
}

func (h *handshakes) take() (o outcome, ok bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if ok = len(h.outcomes) > 0; ok {
		o, h.outcomes = h.outcomes[0], h.outcomes[1:]
	}
	if len(h.outcomes) == 0 && (h.some == nil || h.some.Err() != nil) {
		h.some, h.announce = context.WithCancel(context.Background())
	}
	return o, ok
}

// untilOutcome returns a child of ctx that also ends when there is an outcome to take.
func (h *handshakes) untilOutcome(ctx context.Context) (context.Context, context.CancelFunc) {
	h.mu.Lock()
	defer h.mu.Unlock()
	child, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(h.some, cancel)
	return child, func() {
		stop()
		cancel()
	}
}

// close ends the connections that Accept has not returned. The listener has ended already.
func (h *handshakes) close() {
	h.mu.Lock()
	for h.running > 0 {
		h.finished.Wait()
	}
	h.mu.Unlock()
	for o, ok := h.take(); ok; o, ok = h.take() {
		if o.conn != nil {
			_ = o.conn.Close() // there is nobody to tell
		}
	}
}

func peersFault(err error) bool {
	_, lost := errors.AsType[*uverbs.RouteError](err)
	return lost || errors.Is(err, syscall.ECONNABORTED) || errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, syscall.EHOSTUNREACH)
}
