package rdmacm

import (
	"errors"
	"net/netip"
	"slices"
	"syscall"

	"github.com/doorbell-rdma/doorbell/sim/internal/clock"
	"github.com/doorbell-rdma/doorbell/sim/internal/ibcm"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/ib"
)

type state uint8

const (
	idle state = iota
	bound
	listening
	resolvingAddress
	addressResolved
	resolvingRoute
	routeResolved
	connecting // or connected
	disconnected
	evicted // by the removal of its device
	destroyed
)

// id is an rdma_cm identifier.
type id struct {
	stack    *Stack
	file     *file
	number   uint32
	uid      uint64 // the program's name for it; events are dropped while it is zero
	reported uint32 // events that the program has read

	space    uint16
	datagram bool
	state    state
	port     // whose link is nil until the id is bound to a device
	local    netip.AddrPort
	remote   netip.AddrPort
	holds    bool // local's port number
	path     ibcm.Path
	routed   bool // the path is whole
	step     clock.Event

	tos        uint8
	reuse      bool
	oneFamily  *bool
	ackTimeout *uint8

	backlog int // requests that may yet be queued
	psn     ib.PSN
	qpn     ib.QPN // as the program gave it, to connect or accept
	conn    *ibcm.Conn
	members []*member
}

func (f *file) newID(space uint16, datagram bool) *id {
	s := f.stack
	i := &id{stack: s, file: f, number: s.nextNumber(), space: space, datagram: datagram, psn: ib.PSN(s.clock.Rand().Uint32()) & ib.MaxPSN}
	s.ids[i.number], f.ids = i, append(f.ids, i)
	return i
}

// release gives up all that the id holds in the stack and on the network.
func (i *id) release() {
	s := i.stack
	s.clock.Cancel(&i.step)
	if i.conn != nil {
		i.conn.Destroy()
	}
	for len(i.members) > 0 {
		i.members[0].leave()
	}
	if key := i.portNumber(); i.holds {
		s.bound[key] = without(s.bound[key], i)
		if len(s.bound[key]) == 0 {
			delete(s.bound, key)
		}
	}
	i.conn, i.holds = nil, false
}

// destroy also destroys the requests that a listener has not reported.
func (i *id) destroy() {
	i.state = destroyed
	i.release()
	delete(i.stack.ids, i.number)
	i.file.ids = without(i.file.ids, i)
	for _, e := range i.file.withdraw(func(e *event) bool { return e.id == i }) {
		if e.request != nil && e.request.state != destroyed {
			e.request.destroy()
		}
	}
}

func without[T comparable](s []T, v T) []T {
	return slices.DeleteFunc(s, func(e T) bool { return e == v })
}

// report queues an event that carries nothing but an error.
func (i *id) report(kind uint32, err error) {
	i.queue(&event{CMEventResp: abi.CMEventResp{Event: kind, Status: status(err)}})
}

func (i *id) queue(e *event) {
	e.id = i
	if i.uid == 0 && e.request == nil {
		return
	}
	switch e.UID, e.ID = i.uid, i.number; {
	case e.member != nil:
		e.UID, e.ID = e.member.uid, e.member.number
	case e.request != nil:
		e.ID = e.request.number
	}
	i.file.push(e)
}

// status returns an error as an event carries it: Linux's number, negated.
func status(err error) uint32 {
	errno, _ := errors.AsType[syscall.Errno](err)
	return -abi.ErrnoNumber(errno)
}

// portNumber is a port in one of the port spaces.
type portNumber struct{ space, number uint16 }

func (i *id) portNumber() portNumber { return portNumber{i.space, i.local.Port()} }

func (p portNumber) serviceID() uint64 { return uint64(p.space)<<16 | uint64(p.number) }

// isAny reports whether an address names no device. To rdma_cm, loopback is such an address.
func isAny(a netip.Addr) bool { return a.IsUnspecified() || a.IsLoopback() }

func (i *id) servesOneFamily() bool {
	if i.oneFamily != nil {
		return *i.oneFamily
	}
	return i.local.Addr().Is4()
}

func (i *id) bind(local netip.AddrPort) error {
	ip := local.Addr()
	if i.state != idle || ip.Is6() && ip.IsLinkLocalUnicast() && ip.Zone() == "" {
		return syscall.EINVAL
	}
	var at port
	var path ibcm.Path
	var err error
	if ip.IsLoopback() && i.stack.loopbackAttached {
		if own, ok := i.stack.ports[0].source(ip); ok {
			ip = own
		}
	}
	if !isAny(ip) {
		index := slices.IndexFunc(i.stack.ports, func(p port) bool { return p.owns(ip) && !p.absent() })
		if index < 0 {
			return syscall.EADDRNOTAVAIL
		}
		at = i.stack.ports[index]
		if path, err = at.start(ip); err != nil {
			return err
		}
	}
	i.local = local
	if local.Port() == 0 {
		err = i.pickPort()
	} else {
		err = i.conflict(i.reuse)
	}
	if err != nil {
		return err
	}
	i.state, i.port, i.path, i.holds = bound, at, path, true
	i.stack.bound[i.portNumber()] = append(i.stack.bound[i.portNumber()], i)
	return nil
}

func (i *id) pickPort() error {
	const first, count = 32768, 28232 // net.ipv4.ip_local_port_range
	start := i.stack.clock.Rand().IntN(count)
	for n := range count {
		if number := uint16(first + (start+n)%count); i.stack.bound[portNumber{i.space, number}] == nil {
			i.local = netip.AddrPortFrom(i.local.Addr(), number)
			return nil
		}
	}
	return syscall.EADDRNOTAVAIL
}

// conflict returns what stands against the id's use of its port number.
func (i *id) conflict(reuse bool) error {
	ours := i.local.Addr()
	for _, other := range i.stack.bound[i.portNumber()] {
		switch theirs := other.local.Addr(); {
		case other == i || reuse && other.reuse:
		case i.servesOneFamily() && other.servesOneFamily() && ours.Is4() != theirs.Is4():
		case isAny(ours) || isAny(theirs):
			return syscall.EADDRNOTAVAIL
		case ours == theirs:
			return syscall.EADDRINUSE
		}
	}
	return nil
}

func (i *id) listen(backlog uint32) error {
	const most = 1024
	if i.state != bound {
		if err := i.bind(netip.AddrPortFrom(netip.IPv4Unspecified(), 0)); err != nil {
			return err
		}
	}
	if err := i.conflict(false); err != nil {
		return err
	}
	if backlog == 0 || backlog > most {
		backlog = most
	}
	i.state, i.reuse, i.backlog = listening, false, int(backlog)
	return nil
}
