package cm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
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

	handshakes handshakes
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
	l.handshakes.finished.L = &l.handshakes.mu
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
	l.handshakes.close()
	return fail("close", l.address, err)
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
			if err != nil || l.serves(&r.Path) {
				return r, fail("accept", l.address, err)
			}
			_ = r.Close() // which refuses it
		case e.Event == abi.CMEventDeviceRemoval:
			l.failure = uverbs.ErrDeviceFailed
		}
	}
	return nil, fail("accept", l.address, l.failure)
}

// serves keeps other hosts from a listener on a loopback address, which to Linux is one on every device.
func (l *Listener) serves(path *Path) bool {
	peer := path.Remote.Addr()
	if !l.address.Addr().IsLoopback() || peer.IsLoopback() || peer == path.Local.Addr() {
		return true
	}
	own, _ := l.id.host.Addrs() // with none, the peer is refused
	return slices.Contains(own, peer.WithZone(""))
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
		r.PrivateData, r.reads, r.ece = e.connData(), e.reads(), e.ece()
	}
	if r.Path, err = i.path(&l.config); err != nil {
		return nil, errors.Join(err, i.close())
	}
	return r, nil
}
