package rdmacm

import (
	"net/netip"
	"syscall"

	"github.com/doorbell-rdma/doorbell/sim/internal/memory"
	"github.com/doorbell-rdma/doorbell/umad/mad"
	"github.com/doorbell-rdma/doorbell/uverbs/abi"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
)

// word is the size of the responses that are one number.
const word = 4

var commands = [...]func(*call) error{
	abi.CMCmdCreateID:  command(word, createID),
	abi.CMCmdDestroyID: command(word, destroyID),
	abi.CMCmdMigrateID: command(0, migrateID),
	abi.CMCmdGetEvent:  command(abi.Size[abi.CMEventResp]()-laterFields-word, getEvent),
	abi.CMCmdSetOption: command(0, setOption),

	abi.CMCmdQuery:      command(0, query),
	abi.CMCmdQueryRoute: command(abi.Size[abi.CMQueryRouteResp]()-laterFields, queryRoute),
	abi.CMCmdInitQPAttr: command(abi.Size[abi.QPAttr](), initQPAttr),

	abi.CMCmdBindIP: command(0, func(c *call, r *abi.CMBindIP) error { return c.bind(r.ID, r.Addr[:], anySize) }),
	abi.CMCmdBind: command(0, func(c *call, r *abi.CMBind) error {
		if r.Reserved != 0 {
			return syscall.EINVAL
		}
		return c.bind(r.ID, r.Addr[:], int(r.AddrSize))
	}),
	abi.CMCmdResolveIP: command(0, func(c *call, r *abi.CMResolveIP) error {
		return c.resolve(r.ID, r.SrcAddr[:], anySize, r.DstAddr[:], anySize, r.TimeoutMs)
	}),
	abi.CMCmdResolveAddr: command(0, func(c *call, r *abi.CMResolveAddr) error {
		if r.Reserved != 0 {
			return syscall.EINVAL
		}
		return c.resolve(r.ID, r.SrcAddr[:], int(r.SrcSize), r.DstAddr[:], int(r.DstSize), r.TimeoutMs)
	}),
	abi.CMCmdResolveRoute: command(0, func(c *call, r *abi.CMResolveRoute) error {
		return c.file.withDevice(r.ID, func(i *id) error { return i.resolveRoute(milliseconds(r.TimeoutMs)) })
	}),

	abi.CMCmdListen: command(0, func(c *call, r *abi.CMListen) error {
		return c.file.with(r.ID, func(i *id) error { return i.listen(r.Backlog) })
	}),
	abi.CMCmdConnect: command(0, func(c *call, r *abi.CMConnect) error {
		return c.file.withDevice(r.ID, func(i *id) error { return i.connect(r) })
	}),
	abi.CMCmdAccept: command(0, func(c *call, r *abi.CMAccept) error {
		return c.file.withDevice(r.ID, func(i *id) error { return i.accept(r) })
	}),
	abi.CMCmdReject: command(0, func(c *call, r *abi.CMReject) error {
		return c.file.withDevice(r.ID, func(i *id) error { return i.reject(r) })
	}),
	abi.CMCmdDisconnect: command(0, disconnect),
	abi.CMCmdNotify:     command(0, notify),

	abi.CMCmdJoinIPMcast: command(word, func(c *call, r *abi.CMJoinIPMcast) error {
		return c.join(&abi.CMJoinMcast{Response: r.Response, UID: r.UID, ID: r.ID}, r.Addr[:], anySize)
	}),
	abi.CMCmdJoinMcast:  command(word, func(c *call, r *abi.CMJoinMcast) error { return c.join(r, r.Addr[:], int(r.AddrSize)) }),
	abi.CMCmdLeaveMcast: command(word, leave),
}

// anySize is the size of an address in the older commands, which state none.
const anySize = -1

func parseAddress(b []byte, size int) (netip.AddrPort, error) {
	a, actual := abi.Sockaddr(b)
	switch {
	case abi.Decode[uint16](b) == familyIB && size == abi.Size[sockaddrIB]():
		return a, syscall.EAFNOSUPPORT
	case actual == 0 || size != anySize && size != actual:
		return a, syscall.EINVAL
	}
	return a, nil
}

func createID(c *call, r *abi.CMCreateID) error {
	datagram := r.Ps == abi.CMPortSpaceUDP || r.Ps == abi.CMPortSpaceIPoIB || r.Ps == abi.CMPortSpaceIB && r.QPType == abi.QPTUD
	switch {
	case r.Ps == abi.CMPortSpaceIB && !datagram && r.QPType != abi.QPTRC:
		return syscall.EOPNOTSUPP // UC and XRC, which Linux takes here
	case !datagram && r.Ps != abi.CMPortSpaceTCP && r.Ps != abi.CMPortSpaceIB:
		return syscall.EINVAL
	}
	i := c.file.newID(r.Ps, datagram)
	i.uid = r.UID
	err := c.respond(r.Response, abi.Bytes(&i.number))
	if err != nil {
		i.destroy()
	}
	return err
}

func destroyID(c *call, r *abi.CMDestroyID) error {
	return c.file.withAny(r.ID, func(i *id) error {
		i.destroy()
		return c.respond(r.Response, abi.Bytes(&i.reported))
	})
}

func migrateID(c *call, r *abi.CMMigrateID) error {
	opened := c.Process.FrontEnd.Lookup(host.FD(r.FD))
	from, ok := opened.(*file)
	if opened == nil {
		return syscall.ENOENT
	} else if !ok {
		return syscall.EINVAL
	}
	return from.with(r.ID, func(i *id) error {
		from.ids = without(from.ids, i)
		i.file, c.file.ids = c.file, append(c.file.ids, i)
		c.file.push(from.withdraw(func(e *event) bool { return e.id == i })...)
		return c.Memory.Write(memory.Address(r.Response), abi.Bytes(&i.reported))
	})
}

func (c *call) bind(number uint32, address []byte, size int) error {
	local, err := parseAddress(address, size)
	if err != nil {
		return err
	}
	return c.file.with(number, func(i *id) error { return i.bind(local) })
}

func (c *call) resolve(number uint32, from []byte, fromSize int, to []byte, toSize int, timeout uint32) error {
	var local netip.AddrPort
	remote, err := parseAddress(to, toSize)
	if fromSize == 0 {
		fromSize = anySize
	}
	if err == nil && abi.Decode[uint16](from) != 0 {
		local, err = parseAddress(from, fromSize)
	}
	if err != nil {
		return err
	}
	return c.file.with(number, func(i *id) error { return i.resolveAddress(local, remote, milliseconds(timeout)) })
}

func initQPAttr(c *call, r *abi.CMInitQPAttr) error {
	return c.file.withDevice(r.ID, func(i *id) error {
		attrs, err := i.qpAttrs(r.QPState)
		if err != nil {
			return err
		}
		return c.respond(r.Response, abi.Bytes(&attrs))
	})
}

func disconnect(c *call, r *abi.CMDisconnect) error {
	return c.file.withDevice(r.ID, func(i *id) error {
		if i.conn == nil {
			return syscall.EINVAL
		}
		i.conn.Disconnect()
		return nil
	})
}

func notify(c *call, r *abi.CMNotify) error {
	return c.file.withDevice(r.ID, func(i *id) error {
		if i.conn == nil || r.Event != abi.EventCommEst {
			return syscall.EINVAL
		}
		return i.conn.Establish()
	})
}

func (c *call) join(r *abi.CMJoinMcast, address []byte, size int) error {
	group, err := parseAddress(address, size)
	if err != nil {
		return err
	}
	how := mad.FullMember
	if r.JoinFlags == abi.CMJoinFlagSendonlyFullmember {
		how = mad.SendOnlyFullMember
	} else if r.JoinFlags != abi.CMJoinFlagFullmember {
		return syscall.EINVAL
	}
	return c.file.withDevice(r.ID, func(i *id) error {
		m, err := i.join(group.Addr(), r.UID, how)
		if err != nil {
			return err
		}
		if err = c.respond(r.Response, abi.Bytes(&m.number)); err != nil {
			m.leave()
		}
		return err
	})
}

func leave(c *call, r *abi.CMDestroyID) error {
	m := c.file.stack.members[r.ID]
	if m == nil {
		return syscall.ENOENT
	}
	return c.file.with(m.id.number, func(*id) error {
		m.leave()
		return c.respond(r.Response, abi.Bytes(&m.reported))
	})
}

func setOption(c *call, r *abi.CMSetOption) error {
	const longest = 4 << 20
	if r.Optlen > longest {
		return syscall.EINVAL
	}
	return c.file.with(r.ID, func(i *id) error {
		value := make([]byte, r.Optlen)
		switch err := c.Memory.Read(memory.Address(r.Optval), value); {
		case err != nil && len(value) > 0:
			return err
		case r.Level == abi.CMOptionID:
			return i.setOption(r.Optname, value)
		case r.Level == abi.CMOptionIB && r.Optname == abi.CMOptionIBPath:
			return i.takePath(value)
		}
		return syscall.ENOSYS
	})
}

func (i *id) setOption(name uint32, value []byte) error {
	on := abi.Decode[uint32](value) != 0
	switch {
	case name > abi.CMOptionIDAckTimeout:
		return syscall.ENOSYS
	case name == abi.CMOptionIDTOS && len(value) == 1:
		i.tos = value[0]
	case name == abi.CMOptionIDAckTimeout && len(value) == 1 && !i.datagram:
		i.ackTimeout = &value[0]
	case name == abi.CMOptionIDReuseaddr && len(value) == word && (i.state == idle || on && i.state != listening):
		i.reuse = on
	case name == abi.CMOptionIDAfonly && len(value) == word && (i.state == idle || i.state == bound):
		i.oneFamily = &on
	default:
		return syscall.EINVAL
	}
	return nil
}

// takePath takes a program's own path record in place of the SA's.
func (i *id) takePath(value []byte) error {
	size := abi.Size[pathData]()
	for ; len(value) > 0 && len(value)%size == 0 && i.state == addressResolved; value = value[size:] {
		if data := abi.Decode[pathData](value); data.flags == pathFlags {
			var record mad.PathRecord
			_ = record.Decode(data.record[:]) // it is whole
			i.setPath(record)
			return nil
		}
	}
	return syscall.EINVAL
}
