package cm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"syscall"

	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
)

// Listener receives connection requests or, for UD, lookups. It is safe for concurrent use.
type Listener struct {
	id      *id
	config  Config
	address netip.AddrPort
	turn    chan struct{}   // holds a token while a goroutine reads events
	failure error           // guarded by turn
	alive   context.Context // ends at Close
	end     context.CancelFunc
}

// Listen listens on host:port. With no host it takes IPv4 and IPv6 on every
// device; with port 0 the kernel picks one.
func Listen(ctx context.Context, h host.Host, address string, config Config) (*Listener, error) {
	config, err := config.settled()
	var locals []netip.AddrPort
	if err = cmp.Or(err, fits(config.PrivateData, MaxAcceptData)); err == nil {
		locals, err = lookup(ctx, h, address)
	}
	if err != nil {
		return nil, fail("listen", netip.AddrPort{}, err)
	}
	l := &Listener{config: config, address: locals[0], turn: make(chan struct{}, 1)}
	if l.id, err = newID(h, &config); err != nil {
		return nil, fail("listen", l.address, err)
	}
	if err := l.listen(); err != nil {
		_ = l.id.close() // the first error says more
		return nil, fail("listen", l.address, err)
	}
	l.alive, l.end = context.WithCancel(context.Background())
	return l, nil
}

func (l *Listener) listen() error {
	l.id.listening = true
	if l.address.Addr() == netip.IPv6Unspecified() {
		if err := l.id.setOption(abi.CMOptionIDAfonly, make([]byte, 4)); err != nil {
			return err
		}
	}
	if err := l.id.bind(l.address); err != nil {
		return err
	}
	if err := tell(l.id, abi.CMCmdListen, &abi.CMListen{ID: l.id.number, Backlog: uint32(min(l.config.Backlog, 1<<20))}); err != nil {
		return err
	}
	path, err := l.id.path(&l.config)
	l.address = netip.AddrPortFrom(l.address.Addr(), path.Local.Port())
	return err
}

func (i *id) bind(address netip.AddrPort) (err error) {
	request := abi.CMBindIP{ID: i.number}
	if request.Addr, err = sockaddr(i.host, address); err != nil {
		return err
	}
	switch err = tell(i, abi.CMCmdBindIP, &request); {
	case errors.Is(err, syscall.EADDRNOTAVAIL) && address.Addr().IsUnspecified():
		return syscall.EADDRINUSE // Linux says the other where a wildcard is involved
	case errors.Is(err, syscall.EADDRNOTAVAIL):
		return fmt.Errorf("%w: this host does not have the address, or a listener on all addresses has the port", err)
	case errors.Is(err, syscall.ENODEV):
		return fmt.Errorf("%w: no RDMA device has the address in its GID table", err)
	case errors.Is(err, syscall.EACCES):
		return fmt.Errorf("%w: ports below 1024 need CAP_NET_BIND_SERVICE", err)
	}
	return err
}

// Addr returns the address that the listener is bound to.
func (l *Listener) Addr() Addr { return Addr{l.address} }

// Close stops listening, and refuses the requests that Next has not returned.
func (l *Listener) Close() error {
	err := l.id.close()
	l.end()
	return fail("close", l.address, err)
}

// Accept waits for a request and accepts it, with a QP of the connection's own.
// It passes over peers that give up or vanish half way, but one that vanishes
// holds it up for a minute: a busy server gives each [Request] a goroutine.
func (l *Listener) Accept(ctx context.Context) (*Conn, error) {
	if err := l.config.needs(uverbs.RC); err != nil {
		return nil, fail("accept", l.address, err)
	}
	for {
		request, err := l.Next(ctx)
		if err != nil {
			return nil, err
		}
		handshake, cancel := context.WithCancel(ctx)
		stop := context.AfterFunc(l.alive, cancel)
		c, err := request.Accept(handshake, nil, l.config.PrivateData)
		open := stop()
		if cancel(); err == nil || open && !peersFault(err) {
			return c, err
		}
	}
}

func peersFault(err error) bool {
	_, lost := errors.AsType[*uverbs.RouteError](err)
	return lost || errors.Is(err, syscall.ECONNABORTED) || errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, syscall.EHOSTUNREACH)
}

// Request is a peer that waits for one Accept, Answer or Reject. Each of those
// uses it up, whether it succeeds or not.
type Request struct {
	Path
	// PrivateData is what the peer sent, padded with zeros.
	PrivateData []byte

	pending
	reads reads
}

// Next waits for a request. It fails with [uverbs.ErrDeviceFailed] once the
// device that the listener is bound to has been removed.
func (l *Listener) Next(ctx context.Context) (*Request, error) {
	select {
	case l.turn <- struct{}{}:
		defer func() { <-l.turn }()
	case <-ctx.Done():
		return nil, fail("accept", l.address, ctx.Err())
	}
	for l.failure == nil {
		switch e, err := l.id.next(ctx); {
		case err != nil:
			return nil, fail("accept", l.address, err)
		case e.Event == abi.CMEventConnectRequest:
			r, err := l.request(e)
			return r, fail("accept", l.address, err)
		case e.Event == abi.CMEventDeviceRemoval:
			l.failure = uverbs.ErrDeviceFailed
		}
	}
	return nil, fail("accept", l.address, l.failure)
}

func (l *Listener) request(e *event) (*Request, error) {
	i, err := l.id.adopt(e.ID)
	if err != nil {
		return nil, err
	}
	r := &Request{pending: pending{id: i, config: l.config}}
	if l.config.Type == uverbs.UD {
		r.PrivateData = e.lookupData()
	} else {
		r.PrivateData, r.reads = e.connData(), e.reads()
	}
	if r.Path, err = i.path(&l.config); err != nil {
		return nil, errors.Join(err, i.close())
	}
	return r, nil
}

// Accept connects an RC QP of the request's device, sends the peer up to
// [MaxAcceptData] bytes, and waits for it to confirm. The QP may have receives
// posted, and stays the caller's to close. If it is nil, the connection makes its own.
func (r *Request) Accept(ctx context.Context, qp *uverbs.QP, data []byte) (*Conn, error) {
	c := &Conn{Path: r.Path, PrivateData: r.PrivateData, id: r.id, qp: qp}
	return c.opened("accept", r.use(true, func() error {
		if err := c.prepare(&r.config, data, MaxAcceptData); err != nil {
			return err
		}
		return c.accept(ctx, r, data)
	}))
}

func (c *Conn) accept(ctx context.Context, r *Request, data []byte) error {
	agreed := r.reads.within(c.qp)
	if err := c.id.ready(c.qp, &r.config, agreed); err != nil {
		return withdrawn(err)
	}
	if err := tell(c.id, abi.CMCmdAccept, &abi.CMAccept{UID: anyUID, ID: c.id.number, ConnParam: parameters(c.qp, agreed, data)}); err != nil {
		return withdrawn(&staleError{err})
	}
	e, err := c.id.await(ctx, StepConnect, abi.CMEventEstablished, abi.CMEventDisconnected)
	if err == nil && e.Event == abi.CMEventDisconnected {
		// The confirmation was lost or overtaken. What the peer sent meanwhile has arrived.
		c.watch(func() error { return ErrDisconnected }, c.hangUp)
	}
	return err
}

// Reject refuses the request, and sends the peer up to [MaxRejectData] bytes.
func (r *Request) Reject(data []byte) error {
	return fail("reject", r.Remote, r.use(false, func() error {
		limit := MaxRejectData
		if r.config.Type == uverbs.UD {
			limit = MaxAnswerData
		}
		if err := fits(data, limit); err != nil {
			return err
		}
		request := abi.CMReject{ID: r.id.number}
		request.PrivateDataLen = uint8(copy(request.PrivateData[:], data))
		if err := tell(r.id, abi.CMCmdReject, &request); !errors.Is(err, syscall.EINVAL) {
			return err
		}
		return nil // the peer has given up already
	}))
}

// Close refuses a request that was not used. Otherwise it does nothing.
func (r *Request) Close() error { return r.discard() }
