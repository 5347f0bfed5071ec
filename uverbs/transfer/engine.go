package transfer

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

// Config describes an engine. The zero value uses every adapter, and only dials.
type Config struct {
	// Listen is the TCP address, such as ":7000", at which peers reach this
	// engine's buffers. It needs Secret or Admit.
	Listen string
	// Secret must be the same in two engines for either to admit the other. It is never sent.
	Secret []byte
	// Admit, unless nil, says whether a peer that dials from an address is let in.
	// Several calls may run at once.
	Admit func(from net.Addr) bool

	// Devices names the adapters to use; all usable ones if empty.
	Devices []string
	// IgnoreDistance uses far adapters as much as those nearest to the memory.
	IgnoreDistance bool
	// Timeout is how long a transfer may make no progress, and a peer give no answer; 10 s if zero.
	Timeout time.Duration

	// PKey picks the partition, as in [uverbs.QPConfig].
	PKey ib.PKey
	// Path sets the service level, traffic class and the like of what this engine sends.
	Path uverbs.ConnectConfig
}

const defaultTimeout = 10 * time.Second

// Engine owns a host's adapters and the buffers that are registered with them.
// It, its buffers and its peers are safe for concurrent use.
type Engine struct {
	host     host.Host
	config   Config
	id       uint64 // tells this engine from an earlier one at its address
	rails    []*rail
	shape    laneShape
	listener net.Listener
	notices  chan Notice

	ctx     context.Context // ends with the engine
	cancel  context.CancelFunc
	workers sync.WaitGroup
	closing sync.Once
	pinning chan struct{} // held to change where buffers are registered, or the state of a rail

	mu       sync.Mutex
	closed   bool
	closeErr error
	serial   uint64 // of the last buffer or lane
	buffers  map[uint64]*Buffer
	links    map[string]*link
	sessions map[*session]struct{}
	lanes    map[uint64]*lane
	guests   map[uint64]*guest // by the dialler's link
}

// New opens a host's adapters and, if the config says so, starts to listen.
// The context is only for this call.
func New(ctx context.Context, h host.Host, config Config) (*Engine, error) {
	switch {
	case config.Listen != "" && len(config.Secret) == 0 && config.Admit == nil:
		return nil, fmt.Errorf("transfer: %w", invalid("an engine that listens needs a Secret or Admit, since its peers can change its memory"))
	case config.Timeout < 0:
		return nil, fmt.Errorf("transfer: %w", invalid("the Timeout is %v", config.Timeout))
	}
	config.Secret, config.Timeout = bytes.Clone(config.Secret), cmp.Or(config.Timeout, defaultTimeout)
	e := &Engine{
		host: h, config: config, id: randomID(h), shape: shapeFor(h.Limits()),
		notices: make(chan Notice, maxNotices), pinning: make(chan struct{}, 1),
		buffers: map[uint64]*Buffer{}, links: map[string]*link{}, sessions: map[*session]struct{}{},
		lanes: map[uint64]*lane{}, guests: map[uint64]*guest{},
	}
	e.ctx, e.cancel = context.WithCancel(context.Background())
	err := e.openRails()
	for _, r := range e.rails {
		e.workers.Go(func() { e.keep(r) })
	}
	if err == nil && config.Listen != "" {
		e.listener, err = h.Listen(ctx, config.Listen)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("transfer: %w", err), e.Close())
	}
	if e.listener != nil {
		e.workers.Go(e.accept)
	}
	return e, nil
}

// randomID is never zero.
func randomID(h host.Host) uint64 {
	secret := h.Secret()
	return binary.BigEndian.Uint64(secret[:]) | 1
}

// Addr returns the address that the engine listens on, or nil.
func (e *Engine) Addr() net.Addr {
	if e.listener == nil {
		return nil
	}
	return e.listener.Addr()
}

// Close ends the engine's transfers and connections, and closes its buffers and adapters.
func (e *Engine) Close() error {
	e.closing.Do(func() {
		e.mu.Lock()
		e.closed = true
		jobs := e.abort(errEngineClosed, func(*job) bool { return true })
		for _, g := range e.guests {
			e.workers.Go(g.dismiss)
		}
		e.mu.Unlock()
		if e.listener != nil {
			_ = e.listener.Close() // it has failed already, or has nothing to lose
		}
		await(jobs)
		e.cancel()
		e.workers.Wait()
	})
	return e.closeErr
}

// sleep reports whether the time passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return true
	case <-ctx.Done():
		return false
	}
}

// signal wakes one waiter, now or later.
type signal chan struct{}

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}
