//go:build amd64 || arm64

package bridge

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/doorbell-rdma/doorbell/sim/internal/hostnet"
	"github.com/doorbell-rdma/doorbell/sim/internal/memory"
)

// sharing lets a run use the machine's network beside its own. The login node is
// in the machine's network namespace, and each host in its own. The filter stops
// every call that names an address. If the socket is in the wrong namespace for
// it, a socket from the right one takes its place before the call goes on.
type sharing struct {
	child     *child
	simulated map[netip.Addr]bool
	machine   uint64         // the cookie of its network namespace
	cookies   map[int]uint64 // of the run's, by rank
}

func (k *cluster) newSharing() (*sharing, error) {
	s := &sharing{child: k.child, simulated: map[netip.Addr]bool{hostnet.LoginAddress: true}, cookies: map[int]uint64{}}
	for _, h := range k.hosts {
		s.simulated[hostnet.ManagementAddress(h.rank)] = true
	}
	k.fabric.Clock.Lock()
	for _, address := range k.login.FabricAddresses() {
		s.simulated[address] = true
	}
	k.fabric.Clock.Unlock()
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	s.machine, err = namespaceOf(fd)
	return s, err
}

func namespaceOf(socket int) (uint64, error) {
	return unix.GetsockoptUint64(socket, unix.SOL_SOCKET, unix.SO_NETNS_COOKIE)
}

// steer returns errNotOurs if the call may go on.
func (s *sharing) steer(c *call, p *process) error {
	for i, to := range destinations(c) {
		if c.system.rank == loginRank && !s.simulated[to.Addr()] && !s.mayBeInside(c) {
			continue
		}
		// All the messages of a sendmmsg leave by one socket, so only the first may move it.
		if err := s.steerTo(c, p, to, i == 0); err != nil {
			return err
		}
	}
	return errNotOurs
}

// mayBeInside reports whether a socket of the run's network was ever made for the caller's node.
func (s *sharing) mayBeInside(c *call) bool { return s.cookies[c.system.rank] != 0 }

func (s *sharing) steerTo(c *call, p *process, to netip.AddrPort, mayMove bool) error {
	socket, err := p.borrow(c.fd(0))
	if err != nil {
		return err
	}
	defer unix.Close(socket)
	namespace, err := namespaceOf(socket)
	if err != nil {
		return err
	}
	isOutside := namespace == s.machine
	if c.number == unix.SYS_BIND {
		if isOutside && s.simulated[to.Addr()] {
			return unix.EADDRNOTAVAIL
		}
		return nil
	}
	if isOutside != s.isInside(c, to) {
		return nil
	}
	if !isOutside {
		if own, err := s.cookie(c.system.rank); err != nil || namespace != own {
			return err // or it is of a namespace that the program made
		}
	}
	if !mayMove || isBound(socket) {
		return unix.ENETUNREACH
	}
	return s.replace(c, socket, isOutside)
}

// isInside reports whether an address is of the run's network. On a host a
// loopback address is the host's if it has a socket on that port, and otherwise the machine's.
func (s *sharing) isInside(c *call, to netip.AddrPort) bool {
	switch a := to.Addr(); {
	case s.simulated[a]:
		return true
	case c.system.rank == loginRank:
		return false
	case a.IsLoopback() || a.IsUnspecified():
		return hasPort(c, to.Port())
	default:
		return a.IsMulticast() || a.IsLinkLocalUnicast() && a.Is6()
	}
}

func hasPort(c *call, port uint16) bool {
	const timeWait = "06"
	suffix := fmt.Sprintf(":%04X", port)
	for _, table := range []string{"tcp", "tcp6", "udp", "udp6"} {
		text, _ := os.ReadFile(c.proc("net/%s", table))
		for line := range strings.Lines(string(text)) {
			if fields := strings.Fields(line); len(fields) > 3 && strings.HasSuffix(fields[1], suffix) && fields[3] != timeWait {
				return true
			}
		}
	}
	return false
}

func isBound(socket int) bool {
	switch name, _ := unix.Getsockname(socket); name := name.(type) {
	case *unix.SockaddrInet4:
		return name.Port != 0
	case *unix.SockaddrInet6:
		return name.Port != 0
	}
	return true
}

// cookie identifies the network namespace that the run has for a node.
func (s *sharing) cookie(rank int) (uint64, error) {
	if s.cookies[rank] != 0 {
		return s.cookies[rank], nil
	}
	fds, err := s.child.order(order{Task: taskSocket, Rank: rank, Socket: [3]int{unix.AF_UNIX, unix.SOCK_DGRAM}})
	if err != nil {
		return 0, err
	}
	defer closeAll(fds)
	s.cookies[rank], err = namespaceOf(fds[0])
	return s.cookies[rank], err
}

// replace gives the caller a like socket of the other network, under the same number.
func (s *sharing) replace(c *call, old int, inside bool) (err error) {
	var kind [3]int
	for i, option := range []int{unix.SO_DOMAIN, unix.SO_TYPE, unix.SO_PROTOCOL} {
		if kind[i], err = unix.GetsockoptInt(old, unix.SOL_SOCKET, option); err != nil {
			return err
		}
	}
	flags := c.flags(c.fd(0))
	kind[1] |= flags & unix.O_NONBLOCK
	fds := make([]int, 1)
	if inside {
		fds, err = s.child.order(order{Task: taskSocket, Rank: c.system.rank, Socket: kind})
	} else {
		fds[0], err = unix.Socket(kind[0], kind[1]|unix.SOCK_CLOEXEC, kind[2])
	}
	if err != nil {
		return err
	}
	defer closeAll(fds)
	copyOptions(old, fds[0])
	_, err = s.cookie(c.system.rank)
	return errors.Join(err, c.injectAt(fds[0], c.fd(0), flags&unix.O_CLOEXEC != 0))
}

// copyOptions copies those that programs set before they connect. A socket of
// another kind lacks some.
func copyOptions(from, to int) {
	for level, options := range map[int][]int{
		unix.SOL_SOCKET: {unix.SO_REUSEADDR, unix.SO_KEEPALIVE, unix.SO_BROADCAST},
		unix.SOL_TCP:    {unix.TCP_NODELAY, unix.TCP_KEEPIDLE, unix.TCP_KEEPINTVL, unix.TCP_KEEPCNT, unix.TCP_USER_TIMEOUT},
		unix.SOL_IP:     {unix.IP_TOS, unix.IP_RECVERR},
		unix.SOL_IPV6:   {unix.IPV6_V6ONLY, unix.IPV6_RECVERR},
	} {
		for _, option := range options {
			if value, err := unix.GetsockoptInt(from, level, option); err == nil {
				_ = unix.SetsockoptInt(to, level, option, value)
			}
		}
	}
	for _, option := range []int{unix.SO_SNDTIMEO, unix.SO_RCVTIMEO} {
		if value, err := unix.GetsockoptTimeval(from, unix.SOL_SOCKET, option); err == nil {
			_ = unix.SetsockoptTimeval(to, unix.SOL_SOCKET, option, value)
		}
	}
}

// destinations returns the IP addresses that a call names. Linux fails a call
// where this cannot read one.
func destinations(c *call) (all []netip.AddrPort) {
	const (
		mostMessages = 1024 // Linux's UIO_MAXIOV
		mmsghdrSize  = uint64(unsafe.Sizeof(unix.Msghdr{})) + 8
	)
	caller := space{thread: int(c.thread)}
	add := func(address uint64, length uint32) {
		name := make([]byte, min(length, unix.SizeofSockaddrInet6))
		if address == 0 || caller.Read(memory.Address(address), name) != nil {
			return
		}
		if to, ok := parseSockaddr(name, c.number != unix.SYS_CONNECT); ok {
			all = append(all, to)
		}
	}
	count := uint32(1)
	switch c.number {
	case unix.SYS_CONNECT, unix.SYS_BIND:
		add(c.args[1], uint32(c.args[2]))
		return all
	case unix.SYS_SENDTO:
		add(c.args[4], uint32(c.args[5]))
		return all
	case unix.SYS_SENDMMSG:
		count = min(uint32(c.args[2]), mostMessages)
	}
	var header [12]byte // msg_name and msg_namelen
	for i := range uint64(count) {
		if caller.Read(memory.Address(c.args[1]+i*mmsghdrSize), header[:]) == nil {
			add(binary.NativeEndian.Uint64(header[:]), binary.NativeEndian.Uint32(header[8:]))
		}
	}
	return all
}

// parseSockaddr reads a sockaddr_in or sockaddr_in6. Linux's udp_sendmsg takes AF_UNSPEC for AF_INET.
func parseSockaddr(name []byte, unspecifiedIsIPv4 bool) (to netip.AddrPort, ok bool) {
	if len(name) < unix.SizeofSockaddrInet4 {
		return to, false
	}
	var address netip.Addr
	switch family := binary.NativeEndian.Uint16(name); {
	case family == unix.AF_INET, family == unix.AF_UNSPEC && unspecifiedIsIPv4:
		address = netip.AddrFrom4([4]byte(name[4:]))
	case family == unix.AF_INET6 && len(name) >= 24:
		address = netip.AddrFrom16([16]byte(name[8:])).Unmap()
	}
	return netip.AddrPortFrom(address, binary.BigEndian.Uint16(name[2:])), address.IsValid()
}
