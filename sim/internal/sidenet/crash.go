package sidenet

import (
	"net/netip"
	"slices"
	"syscall"
)

// Crash takes a host off the network, until reboot is called. Its own
// connections and listeners fail. Their peers hear nothing until the host is
// back and resets them, as with TCP. Both need the clock's lock.
func (n *Network) Crash(host netip.Addr) (reboot func()) {
	n.crashed[host]++
	for at, l := range n.listeners {
		if at.Addr() == host {
			delete(n.listeners, at)
			l.crashed = true
			n.clock.Raise(&l.changed)
		}
	}
	for _, c := range n.conns[host] {
		c.fail(syscall.ENETDOWN)
	}
	return func() {
		n.crashed[host]--
		if n.crashed[host] > 0 {
			return
		}
		for _, c := range n.conns[host] {
			c.peer.fail(syscall.ECONNRESET)
		}
		delete(n.conns, host)
	}
}

func (c *conn) fail(err syscall.Errno) {
	if c.broken == 0 {
		c.broken = err
	}
	c.clock.Raise(&c.in.changed)
	c.clock.Raise(&c.out.changed)
}

// track lists a connection under its host until it is closed in good order.
func (n *Network) track(c *conn) {
	host := c.local.Addr()
	n.conns[host] = append(n.conns[host], c)
	c.untrack = func() {
		n.conns[host] = slices.DeleteFunc(n.conns[host], func(other *conn) bool { return other == c })
	}
}
