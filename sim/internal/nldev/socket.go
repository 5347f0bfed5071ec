// Package nldev answers RDMA netlink for one machine, as Linux's core/nldev.c
// does for a caller without CAP_NET_ADMIN: it shows everything but keys, and
// changes nothing.
package nldev

import (
	"errors"
	"slices"
	"syscall"

	"github.com/doorbell-rdma/doorbell/sim/internal/kernel"
	"github.com/doorbell-rdma/doorbell/sim/internal/rdmacm"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
)

// MaxRequest is the longest datagram that a socket takes: Linux's default net.core.wmem_default.
const MaxRequest = 212992

// maxUnread bounds the bytes of answers that a program can pile up. One dump may exceed it.
const maxUnread = 16 << 20

// Socket is an open NETLINK_RDMA socket. A front end moves its datagrams.
type Socket struct {
	kernel.BaseFile
	// Port is the socket's address: nl_pid.
	Port uint32

	kernel  *kernel.Kernel
	cm      *rdmacm.Stack
	devices []Device // by index
	unread  [][]byte
	size    int // of unread
}

// Open returns a socket that speaks of those devices, numbered from 0.
func Open(k *kernel.Kernel, cm *rdmacm.Stack, devices []Device, port uint32) *Socket {
	return &Socket{Port: port, kernel: k, cm: cm, devices: devices}
}

// Send takes a datagram of requests, and queues their answers. Like Linux's
// rdma_nl_rcv_skb, it stops in silence at a message whose length is wrong.
func (s *Socket) Send(datagram []byte) error {
	for len(datagram) >= headerSize {
		length := int64(native.Uint32(datagram))
		if length < headerSize || length > int64(len(datagram)) {
			break
		}
		if s.size >= maxUnread {
			return syscall.ENOBUFS
		}
		s.answer(datagram[:length])
		datagram = datagram[min(aligned(int(length)), len(datagram)):]
	}
	return nil
}

// Receive returns the next datagram, or EAGAIN. With peek, the datagram stays.
func (s *Socket) Receive(peek bool) ([]byte, error) {
	if len(s.unread) == 0 {
		return nil, syscall.EAGAIN
	}
	next := s.unread[0]
	if !peek {
		s.unread, s.size = s.unread[1:], s.size-len(next)
		s.Readiness().Set(len(s.unread) > 0)
	}
	return next, nil
}

func (s *Socket) answer(message []byte) {
	kind, flags, sequence := native.Uint16(message[4:]), native.Uint16(message[6:]), message[8:12]
	reply := func(kind, flags uint16, body []byte) {
		header := native.AppendUint16(native.AppendUint16(native.AppendUint32(nil, uint32(headerSize+len(body))), kind), flags)
		s.unread = append(s.unread, slices.Concat(header, sequence, native.AppendUint32(nil, s.Port), body))
		s.size += headerSize + len(body)
		s.Readiness().Set(true)
	}
	var bodies []attrs
	var err error
	dump := flags&flagDump != 0
	if flags&flagRequest != 0 && kind >= firstOwnType {
		bodies, err = s.run(kind, dump, message[headerSize:])
	}
	if errno, failed := errors.AsType[syscall.Errno](err); failed {
		reply(typeError, 0, append(native.AppendUint32(nil, -uint32(errno)), message...))
		return
	}
	if dump {
		for _, body := range bodies {
			reply(kind, flagMulti, body)
		}
		reply(typeDone, flagMulti, make([]byte, 4))
		return
	}
	for _, body := range bodies {
		reply(kind, 0, body)
	}
	if flags&flagAck != 0 {
		reply(typeError, flagCapped, append(make([]byte, 4), message[:headerSize]...))
	}
}

// run returns the body of each message that answers a request.
func (s *Socket) run(kind uint16, dump bool, body []byte) ([]attrs, error) {
	const clientShift = 10 // RDMA_NL_GET_TYPE
	found, err := parseAttrs(body)
	if err != nil || kind>>clientShift != abi.NLDevices {
		return nil, syscall.EINVAL
	}
	r, command := &request{dump, found}, kind&(1<<clientShift-1)
	switch command {
	case abi.NLCmdGet:
		return s.eachDevice(r, describeDevice)
	case abi.NLCmdResGet:
		return s.eachDevice(r, s.summarize)
	case abi.NLCmdPortGet:
		return s.ports(r)
	case abi.NLCmdGetChardev:
		return s.chardev(r)
	case abi.NLCmdStatGet:
		return s.statistics(r)
	case abi.NLCmdSysGet: // devices are shared among network namespaces, and fork is safe
		return []attrs{attrs{}.u8(abi.NLSysAttrNetnsMode, 1).u8(abi.NLSysAttrCopyOnFork, 1)}, nil
	case abi.NLCmdSet, abi.NLCmdNewlink, abi.NLCmdDellink, abi.NLCmdSysSet, abi.NLCmdStatSet, abi.NLCmdStatDel,
		abi.NLCmdResQPGetRaw, abi.NLCmdResCQGetRaw, abi.NLCmdResMRGetRaw:
		return nil, syscall.EPERM
	}
	if i := slices.IndexFunc(tables, func(t table) bool { return t.command == command }); i >= 0 {
		return s.resources(r, tables[i])
	}
	return nil, syscall.EINVAL
}
