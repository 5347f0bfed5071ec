//go:build amd64 || arm64

package bridge

import (
	"errors"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/doorbell-rdma/doorbell/sim/internal/memory"
	"github.com/doorbell-rdma/doorbell/sim/internal/nldev"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
)

// A real RDMA netlink socket would show the machine's own adapters. The program
// gets a pipe in its place, like the other simulated files, and the server answers these calls on it.
var socketCalls = []uint32{
	unix.SYS_BIND, unix.SYS_GETSOCKNAME, unix.SYS_SETSOCKOPT, unix.SYS_GETSOCKOPT,
	unix.SYS_SENDTO, unix.SYS_SENDMSG, unix.SYS_RECVFROM, unix.SYS_RECVMSG,
}

// openNetlink serves socket(2).
func (s *server) openNetlink(c *call) (int, error) {
	const flags = unix.SOCK_NONBLOCK | unix.SOCK_CLOEXEC // which are O_NONBLOCK and O_CLOEXEC
	if kind := c.fd(1) &^ flags; kind != unix.SOCK_RAW && kind != unix.SOCK_DGRAM {
		return 0, unix.ESOCKTNOSUPPORT
	}
	return s.install(c, c.system.OpenNetlink(uint32(c.thread)), nil, c.fd(1)&flags)
}

// span is struct iovec, and messageHeader struct msghdr, with the caller's addresses.
type (
	span struct {
		address memory.Address
		length  uint64
	}
	messageHeader struct {
		name          memory.Address
		nameLength    uint32
		_             uint32
		spans         memory.Address
		spanCount     uint64
		_             memory.Address // msg_control
		controlLength uint64
		flags, _      uint32
	}
)

// netlinkCall is one call on a netlink socket.
type netlinkCall struct {
	*call
	socket *nldev.Socket
	caller space
}

// run returns errNotOurs for a call that is not particular to sockets.
func (c netlinkCall) run() (int, error) {
	buffer := []span{{memory.Address(c.args[1]), c.args[2]}}
	switch c.number {
	case unix.SYS_BIND:
		return 0, c.bind()
	case unix.SYS_GETSOCKNAME:
		return 0, c.storeCut(c.args[1], c.args[2], netlinkAddress(c.socket.Port))
	case unix.SYS_SETSOCKOPT: // sizes of buffers and details of errors, which change no answer
		return 0, nil
	case unix.SYS_GETSOCKOPT:
		return 0, c.option()
	case unix.SYS_WRITE, unix.SYS_SENDTO:
		return c.send(buffer)
	case unix.SYS_SENDMSG:
		_, spans, err := c.message()
		if err != nil {
			return 0, err
		}
		return c.send(spans)
	case unix.SYS_READ:
		n, _, err := c.receive(buffer, 0)
		return n, err
	case unix.SYS_RECVFROM:
		n, _, err := c.receive(buffer, c.args[3])
		if err == nil && c.args[4] != 0 {
			err = c.storeCut(c.args[4], c.args[5], netlinkAddress(0))
		}
		return n, err
	case unix.SYS_RECVMSG:
		return c.receiveMessage()
	}
	return 0, errNotOurs
}

// netlinkAddress returns a struct sockaddr_nl. Port 0 is the kernel.
func netlinkAddress(port uint32) []byte {
	return abi.Bytes(&unix.RawSockaddrNetlink{Family: unix.AF_NETLINK, Pid: port})
}

// storeCut stores as much of a value as the caller has room for, and then its whole length.
func (c netlinkCall) storeCut(address, lengthAddress uint64, value []byte) error {
	room, err := load[uint32](c.caller, lengthAddress)
	if err == nil {
		err = c.caller.Write(memory.Address(address), value[:min(int(room), len(value))])
	}
	if err != nil {
		return err
	}
	return store(c.caller, lengthAddress, uint32(len(value)))
}

func (c netlinkCall) bind() error {
	address, err := load[unix.RawSockaddrNetlink](c.caller, c.args[1])
	switch {
	case err != nil:
		return err
	case c.fd(2) < unix.SizeofSockaddrNetlink || address.Family != unix.AF_NETLINK:
		return unix.EINVAL
	case address.Pid != 0:
		c.socket.Port = address.Pid
	}
	return nil
}

var socketOptions = map[int]int32{
	unix.SO_TYPE: unix.SOCK_RAW, unix.SO_DOMAIN: unix.AF_NETLINK, unix.SO_PROTOCOL: unix.NETLINK_RDMA,
	unix.SO_ERROR: 0, unix.SO_SNDBUF: nldev.MaxRequest, unix.SO_RCVBUF: nldev.MaxRequest,
}

func (c netlinkCall) option() error {
	value, known := socketOptions[c.fd(2)]
	if c.fd(1) != unix.SOL_SOCKET || !known {
		return unix.ENOPROTOOPT
	}
	return c.storeCut(c.args[3], c.args[4], abi.Bytes(&value))
}

// message reads the arguments of sendmsg or recvmsg.
func (c netlinkCall) message() (messageHeader, []span, error) {
	const mostSpans = 1024 // UIO_MAXIOV
	header, err := load[messageHeader](c.caller, c.args[1])
	if err == nil && header.spanCount > mostSpans {
		err = unix.EMSGSIZE
	}
	var spans []span
	for i := uint64(0); i < header.spanCount && err == nil; i++ {
		var next span
		next, err = load[span](c.caller, uint64(header.spans)+i*uint64(unsafe.Sizeof(next)))
		spans = append(spans, next)
	}
	return header, spans, err
}

func (c netlinkCall) send(spans []span) (int, error) {
	var datagram []byte
	for _, s := range spans {
		if s.length > uint64(nldev.MaxRequest-len(datagram)) {
			return 0, unix.EMSGSIZE
		}
		part := make([]byte, s.length)
		if err := c.caller.Read(s.address, part); err != nil {
			return 0, err
		}
		datagram = append(datagram, part...)
	}
	return len(datagram), c.socket.Send(datagram)
}

// receive returns the call's result, and whether the datagram was longer than the spans.
func (c netlinkCall) receive(spans []span, flags uint64) (n int, cut bool, err error) {
	datagram, err := c.socket.Receive(flags&unix.MSG_PEEK != 0)
	if errors.Is(err, unix.EAGAIN) && flags&unix.MSG_DONTWAIT == 0 && c.flags(c.fd(0))&unix.O_NONBLOCK == 0 {
		err = errWouldBlock
	}
	for i := 0; i < len(spans) && err == nil; i++ {
		part := datagram[n:][:min(spans[i].length, uint64(len(datagram)-n))]
		err = c.caller.Write(spans[i].address, part)
		n += len(part)
	}
	cut = n < len(datagram)
	if flags&unix.MSG_TRUNC != 0 {
		n = len(datagram)
	}
	return n, cut, err
}

func (c netlinkCall) receiveMessage() (int, error) {
	header, spans, err := c.message()
	if err != nil {
		return 0, err
	}
	n, cut, err := c.receive(spans, c.args[2])
	if err != nil {
		return 0, err
	}
	header.controlLength, header.flags = 0, 0
	if cut {
		header.flags = unix.MSG_TRUNC
	}
	if err := store(c.caller, c.args[1], header); err != nil || header.name == 0 {
		return n, err
	}
	return n, c.storeCut(uint64(header.name), c.args[1]+uint64(unsafe.Offsetof(header.nameLength)), netlinkAddress(0))
}
