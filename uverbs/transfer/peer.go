package transfer

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
)

// Peer is a way to the buffers of the engine that listens at an address. If its
// connection is lost, the transfers under way fail and the next call connects again.
type Peer struct {
	link   *link
	closed bool
}

// link is what the Peers of one address share.
type link struct {
	engine   *Engine
	address  string
	dialling chan struct{} // held by the one caller that connects
	peers    int
	session  *session // the last one, which may have ended
}

// id lets the listener find the session that a new one replaces, even if every Peer was closed between the two.
func (k *link) id() uint64 {
	sum := sha256.Sum256([]byte(k.address))
	return k.engine.id ^ binary.BigEndian.Uint64(sum[:])
}

// Dial connects to the engine that listens at host:port, and returns once a rail
// reaches it. The Peers of one address share their connections.
func (e *Engine) Dial(ctx context.Context, address string) (*Peer, error) {
	if _, _, err := net.SplitHostPort(address); err != nil {
		return nil, fmt.Errorf("transfer: dial: %w", invalid("%q is not a host and a port, such as \"node1:7000\"", address))
	}
	e.mu.Lock()
	k := e.links[address]
	if k == nil {
		k = &link{engine: e, address: address, dialling: make(chan struct{}, 1)}
		e.links[address] = k
	}
	k.peers++
	e.mu.Unlock()
	p := &Peer{link: k}
	if _, err := p.session(ctx); err != nil {
		return nil, errors.Join(fmt.Errorf("transfer: dial %s: %w", address, err), p.Close())
	}
	return p, nil
}

// Close ends the transfers that were started on this Peer, and the connection if no other Peer shares it.
func (p *Peer) Close() error {
	k, e := p.link, p.link.engine
	e.mu.Lock()
	if p.closed {
		e.mu.Unlock()
		return nil
	}
	p.closed = true
	jobs := e.abort(errPeerClosed, func(j *job) bool { return j.peer == p })
	e.mu.Unlock()
	await(jobs)

	e.mu.Lock()
	k.peers--
	s, last := k.session, k.peers == 0
	if last {
		delete(e.links, k.address)
	}
	e.mu.Unlock()
	if last && s != nil {
		s.end(errPeerClosed)
		<-s.gone
	}
	return nil
}

func (p *Peer) whyClosed() error {
	switch {
	case p.link.engine.closed:
		return errEngineClosed
	case p.closed:
		return errPeerClosed
	}
	return nil
}

// current returns the session if it is alive, and whether a lane of it has worked.
func (p *Peer) current() (s *session, proven bool, err error) {
	p.link.engine.mu.Lock()
	defer p.link.engine.mu.Unlock()
	if s = p.link.session; s == nil || s.err() != nil {
		return nil, false, p.whyClosed()
	}
	return s, s.proven, p.whyClosed()
}

// session returns a session that has had a working lane, and connects if it must.
func (p *Peer) session(caller context.Context) (*session, error) {
	s, proven, err := p.current()
	if err = cmp.Or(caller.Err(), err); err != nil || proven {
		return s, err
	}
	e := p.link.engine
	// The caller's own cause is left out: in an errgroup it is another call's error.
	ctx, end := context.WithCancelCause(context.WithoutCancel(caller))
	defer end(nil)
	defer context.AfterFunc(caller, func() { end(caller.Err()) })()
	ctx, cancel := context.WithTimeoutCause(ctx, e.config.Timeout, fmt.Errorf("%w: it gave no answer for %v", ErrUnreachable, e.config.Timeout))
	defer cancel()
	select {
	case p.link.dialling <- struct{}{}:
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	if s, _, err = p.current(); s == nil && err == nil {
		s, err = p.connect(ctx)
	}
	<-p.link.dialling
	if err != nil {
		return nil, err
	}
	return s, s.awaitLane(ctx)
}

func (p *Peer) connect(ctx context.Context) (*session, error) {
	k, e := p.link, p.link.engine
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(e.ctx, func() { cancel(errEngineClosed) })()
	conn, err := e.host.Dial(ctx, k.address)
	if err != nil {
		return nil, cmp.Or(context.Cause(ctx), fmt.Errorf("%w: %w", ErrUnreachable, err))
	}
	c := e.newControl(conn)
	stop := c.until(ctx)
	welcome, err := e.introduce(c, k.id())
	if !stop() {
		err = context.Cause(ctx)
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if err = cmp.Or(err, p.whyClosed()); err != nil {
		c.end(err)
		_ = conn.Close() // at once, and not in the background
		return nil, err
	}
	k.session = e.startSession(c, welcome)
	return k.session, nil
}

// sessionFor returns a session that has had the descriptor's keys.
func (p *Peer) sessionFor(ctx context.Context, d Descriptor) (*session, error) {
	if d.engine == 0 {
		return nil, invalid("the descriptor is empty")
	}
	for again := true; ; again = false {
		s, err := p.session(ctx)
		if err != nil {
			return nil, err
		}
		// An idle session may be the last to hear that its peer has restarted.
		if err = s.lookUp(ctx, d); err == nil || s.err() == nil || !again {
			return s, err
		}
	}
}
