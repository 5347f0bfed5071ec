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

	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
)

const (
	addressTimeoutMs = 3000 // three ARP probes

	// The kernel may send its query to the SA only once, so resolveRoute asks
	// again: soon in case a packet was lost, and then more slowly in case the SA is busy.
	firstRouteTimeoutMs, lastRouteTimeoutMs = 125, 2000
)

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

// overRoutes gives use a route to each address of host:port, until it succeeds.
func overRoutes[T any](ctx context.Context, h host.Host, address string, config Config, use func(*Route) (*T, error)) (*T, error) {
	config, err := config.settled()
	var peers []netip.AddrPort
	if err == nil {
		peers, err = peersOf(ctx, h, address, config.Source.Addr())
	}
	if err != nil {
		return nil, fail("dial", netip.AddrPort{}, err)
	}
	result, err := overPeers(ctx, h, peers, config, use)
	if unreachable, ok := errors.AsType[*UnreachableError](err); ok && unreachable.Step != StepConnect && peers[0].Addr().IsLoopback() {
		// On RoCE, Linux has no path to a loopback address. One of an RDMA port's own leads to the same host.
		if own := ownAddresses(h, peers[0].Port()); len(own) > 0 {
			return overPeers(ctx, h, own, config, use)
		}
	}
	return result, err
}

func ownAddresses(h host.Host, port uint16) (own []netip.AddrPort) {
	addresses, _ := h.Addrs() // with none, the first error stands
	for _, a := range addresses {
		if a.IsGlobalUnicast() {
			own = append(own, netip.AddrPortFrom(a, port))
		}
	}
	return own
}

// overPeers tries each address until use succeeds. A refusal outranks other errors, since it says most.
func overPeers[T any](ctx context.Context, h host.Host, peers []netip.AddrPort, config Config, use func(*Route) (*T, error)) (*T, error) {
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
