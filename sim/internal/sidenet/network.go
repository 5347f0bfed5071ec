// Package sidenet is the hosts' TCP network, over which programs exchange
// their RDMA addresses. It lives in memory and takes no time.
//
// Unlike net.Pipe it buffers, so both ends may write before they read. It waits
// on the fabric's clock, so the fabric runs meanwhile and Close wakes everyone.
package sidenet

import (
	"context"
	"net"
	"net/netip"
	"syscall"

	"github.com/doorbell-rdma/doorbell/sim/internal/clock"
)

const firstEphemeral, ephemeralPorts = 32768, 28232

// Network joins the hosts of one fabric. Its methods take the clock's lock.
type Network struct {
	clock     *clock.Clock
	listeners map[netip.AddrPort]*listener
	portsUsed map[netip.Addr]int
	conns     map[netip.Addr][]*conn
	crashed   map[netip.Addr]int
}

// New returns a network on which nobody listens.
func New(c *clock.Clock) *Network {
	return &Network{
		clock: c, listeners: map[netip.AddrPort]*listener{},
		portsUsed: map[netip.Addr]int{}, conns: map[netip.Addr][]*conn{}, crashed: map[netip.Addr]int{},
	}
}

// Failure wraps an error as package net does.
func Failure(op string, address netip.AddrPort, err error) error {
	failure := &net.OpError{Op: op, Net: "tcp", Err: err}
	if address.IsValid() {
		failure.Addr = net.TCPAddrFromAddrPort(address)
	}
	return failure
}

// ephemeral returns a host's next port, which is free unless all are taken.
func (n *Network) ephemeral(host netip.Addr) (address netip.AddrPort) {
	for range ephemeralPorts {
		address = netip.AddrPortFrom(host, uint16(firstEphemeral+n.portsUsed[host]%ephemeralPorts))
		n.portsUsed[host]++
		if n.listeners[address] == nil {
			break
		}
	}
	return address
}

// Listen starts to accept connections at an address.
func (n *Network) Listen(at netip.AddrPort) (net.Listener, error) {
	n.clock.Lock()
	defer n.clock.Unlock()
	if n.crashed[at.Addr()] > 0 {
		return nil, Failure("listen", at, syscall.ENETDOWN)
	}
	if at.Port() == 0 {
		at = n.ephemeral(at.Addr())
	}
	if n.listeners[at] != nil {
		return nil, Failure("listen", at, syscall.EADDRINUSE)
	}
	l := &listener{network: n, address: at}
	n.listeners[at] = l
	return l, nil
}

// Dial connects a host to a listener. As with TCP, it does not wait for Accept.
func (n *Network) Dial(from netip.Addr, to netip.AddrPort) (net.Conn, error) {
	n.clock.Lock()
	defer n.clock.Unlock()
	l := n.listeners[to]
	switch {
	case n.crashed[from] > 0:
		return nil, Failure("dial", to, syscall.ENETDOWN)
	case n.crashed[to.Addr()] > 0:
		return nil, Failure("dial", to, syscall.EHOSTUNREACH)
	case l == nil || n.clock.Closed():
		return nil, Failure("dial", to, syscall.ECONNREFUSED)
	}
	near, far := newConns(n.clock, n.ephemeral(from), to)
	near.peer, far.peer = far, near
	n.track(near)
	n.track(far)
	l.backlog = append(l.backlog, far)
	n.clock.Raise(&l.changed)
	return near, nil
}

type listener struct {
	network *Network
	address netip.AddrPort
	backlog []*conn
	closed  bool
	crashed bool
	changed clock.Signal
}

func (l *listener) Accept() (net.Conn, error) {
	c := l.network.clock
	c.Lock()
	defer c.Unlock()
	if c.Wait(context.Background(), &l.changed, func() bool { return l.closed || l.crashed || len(l.backlog) > 0 }) != nil || l.closed {
		return nil, Failure("accept", l.address, net.ErrClosed)
	}
	if l.crashed {
		return nil, Failure("accept", l.address, syscall.ENETDOWN)
	}
	accepted := l.backlog[0]
	l.backlog = l.backlog[1:]
	return accepted, nil
}

func (l *listener) Close() error {
	c := l.network.clock
	c.Lock()
	defer c.Unlock()
	if l.closed {
		return Failure("close", l.address, net.ErrClosed)
	}
	l.closed = true
	if !l.crashed {
		delete(l.network.listeners, l.address)
	}
	for _, unaccepted := range l.backlog {
		unaccepted.shut()
	}
	c.Raise(&l.changed)
	return nil
}

func (l *listener) Addr() net.Addr { return net.TCPAddrFromAddrPort(l.address) }
