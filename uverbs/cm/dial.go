package cm

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync/atomic"
	"syscall"

	"github.com/doorbell-rdma/doorbell/uverbs"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
)

const (
	addressTimeoutMs = 3000 // three ARP probes

	// The kernel may send its query to the SA only once, so resolveRoute asks
	// again: soon in case a packet was lost, and then more slowly in case the SA is busy.
	firstRouteTimeoutMs, lastRouteTimeoutMs = 125, 2000
)

// Dial connects to host:port, where host is a name, an IPv4 address or an IPv6
// address in brackets. It tries each address of a name in turn.
func Dial(ctx context.Context, h host.Host, address string, config Config) (*Conn, error) {
	return overRoutes(ctx, h, address, config, func(r *Route) (*Conn, error) { return r.Connect(ctx, nil, config.PrivateData) })
}

// Route is a resolved address, good for one Connect, Lookup or Join. Each of
// those uses it up, whether it succeeds or not.
type Route struct {
	Path
	pending
}

// pending is an id that waits for its one use.
type pending struct {
	id     *id
	config Config
	used   atomic.Bool
}

// use runs the one call, and closes the id unless the call has kept it.
func (p *pending) use(keeps bool, call func() error) error {
	if p.used.Swap(true) {
		return fmt.Errorf("%w: a route or a request serves one call, even one that fails", net.ErrClosed)
	}
	err := call()
	if err != nil || !keeps {
		_ = p.id.close() // the call's outcome stands
	}
	return err
}

func (p *pending) discard() error {
	if p.used.Swap(true) {
		return nil
	}
	return p.id.close()
}

// Resolve finds the device and the path that reach host:port, or a multicast
// group's address. It sends nothing to the peer's listener.
func Resolve(ctx context.Context, h host.Host, address string, config Config) (*Route, error) {
	return overRoutes(ctx, h, address, config, func(r *Route) (*Route, error) { return r, nil })
}

// Close frees a route that was not used. Otherwise it does nothing.
func (r *Route) Close() error { return r.discard() }

// overRoutes tries each address until use succeeds. A refusal outranks other errors, since it says most.
func overRoutes[T any](ctx context.Context, h host.Host, address string, config Config, use func(*Route) (*T, error)) (*T, error) {
	config, err := config.settled()
	var peers []netip.AddrPort
	if err == nil {
		peers, err = peersOf(ctx, h, address, config.Source.Addr())
	}
	if err != nil {
		return nil, fail("dial", netip.AddrPort{}, err)
	}
	var failure error
	for _, peer := range peers {
		route, err := resolve(ctx, h, peer, config)
		if err = fail("dial", peer, err); err == nil {
			var result *T
			if result, err = use(route); err == nil {
				return result, nil
			}
		}
		refusal, refused := errors.AsType[*RefusedError](err)
		if ctx.Err() != nil || refused && refusal.Reason == ReasonConsumer {
			return nil, err
		}
		if failure == nil || refused {
			failure = err
		}
	}
	return nil, failure
}

func peersOf(ctx context.Context, h host.Host, address string, source netip.Addr) ([]netip.AddrPort, error) {
	peers, err := lookup(ctx, h, address)
	if err != nil {
		return nil, err
	}
	if peers[0].Addr().IsUnspecified() { // this host, as in package net
		if peers, err = lookup(ctx, h, net.JoinHostPort(h.Name(), fmt.Sprint(peers[0].Port()))); err != nil {
			return nil, err
		}
	}
	peers = slices.DeleteFunc(peers, func(p netip.AddrPort) bool { return source.IsValid() && p.Addr().Is4() != source.Unmap().Is4() })
	if len(peers) == 0 {
		return nil, invalid("%v cannot reach %s: one is IPv4 and one is not", source, address)
	}
	return peers, nil
}

func resolve(ctx context.Context, h host.Host, peer netip.AddrPort, config Config) (*Route, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	i, err := newID(h, &config)
	if err != nil {
		return nil, err
	}
	r := &Route{pending: pending{id: i, config: config}}
	err = i.resolveAddress(ctx, config.Source, peer)
	if err == nil && !peer.Addr().IsMulticast() {
		err = i.resolveRoute(ctx)
	}
	if err == nil {
		r.Path, err = i.path(&config)
	}
	if err != nil {
		_ = i.close() // the first error says more
		return nil, err
	}
	return r, nil
}

func (i *id) resolveAddress(ctx context.Context, source, peer netip.AddrPort) (err error) {
	if source.IsValid() {
		if err := i.bind(source); err != nil {
			return fmt.Errorf("bind to %v: %w", source, err)
		}
	}
	request := abi.CMResolveIP{ID: i.number, TimeoutMs: addressTimeoutMs}
	if request.DstAddr, err = sockaddr(i.host, peer); err != nil {
		return err
	}
	if err := tell(i, abi.CMCmdResolveIP, &request); err != nil {
		return &UnreachableError{Step: StepAddress, Err: err}
	}
	_, err = i.await(ctx, StepAddress, abi.CMEventAddrResolved)
	return err
}

func (i *id) resolveRoute(ctx context.Context) error {
	for timeout := uint32(firstRouteTimeoutMs); ; timeout *= 2 {
		if err := tell(i, abi.CMCmdResolveRoute, &abi.CMResolveRoute{ID: i.number, TimeoutMs: timeout}); err != nil {
			return &UnreachableError{Step: StepRoute, Err: err}
		}
		_, err := i.await(ctx, StepRoute, abi.CMEventRouteResolved)
		if !errors.Is(err, syscall.ETIMEDOUT) || timeout >= lastRouteTimeoutMs {
			return err
		}
	}
}

// Connect connects an RC QP of the route's device, and sends the listener up to
// [MaxConnectData] bytes. The QP may have receives posted, and stays the caller's
// to close. If it is nil, the connection makes its own.
func (r *Route) Connect(ctx context.Context, qp *uverbs.QP, data []byte) (*Conn, error) {
	c := &Conn{Path: r.Path, id: r.id, qp: qp}
	return c.opened("dial", r.use(true, func() error {
		if err := c.prepare(&r.config, data, MaxConnectData); err != nil {
			return err
		}
		return c.connect(ctx, &r.config, data)
	}))
}

func (c *Conn) connect(ctx context.Context, config *Config, data []byte) error {
	if c.Remote.Addr().IsMulticast() {
		return invalid("a multicast group takes Join, not a connection")
	}
	offered := reads{maxReads, maxReads}.within(c.qp)
	if err := tell(c.id, abi.CMCmdConnect, &abi.CMConnect{ID: c.id.number, ConnParam: parameters(c.qp, offered, data)}); err != nil {
		return &UnreachableError{Step: StepConnect, Err: err}
	}
	reply, err := c.id.await(ctx, StepConnect, abi.CMEventConnectResponse)
	if err != nil {
		return err
	}
	c.PrivateData = reply.connData()
	if err = c.id.ready(c.qp, config, reply.reads().within(c.qp)); err == nil {
		// With no parameters, ACCEPT sends the RTU.
		if err = tell(c.id, abi.CMCmdAccept, &abi.CMAccept{ID: c.id.number}); err != nil {
			err = &staleError{err}
		}
	}
	return withdrawn(err)
}

// withdrawn explains the EINVAL that the kernel gives once the peer has ended the exchange.
func withdrawn(err error) error {
	if _, stale := errors.AsType[*staleError](err); stale && errors.Is(err, syscall.EINVAL) {
		return fmt.Errorf("%w: the peer gave up before the connection was made", syscall.ECONNABORTED)
	}
	return err
}
