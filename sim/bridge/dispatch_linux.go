//go:build amd64 || arm64

package bridge

import (
	"errors"
	"path"

	"golang.org/x/sys/unix"

	"github.com/doorbell-rdma/doorbell/sim/internal/kernel"
	"github.com/doorbell-rdma/doorbell/sim/internal/memory"
	"github.com/doorbell-rdma/doorbell/sim/internal/nldev"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
)

// errWouldBlock parks a call, to be tried again.
var errWouldBlock = errors.New("would block")

// maxTransfer is Linux's MAX_RW_COUNT, to which it cuts a read or write.
const maxTransfer = 1<<31 - memory.PageSize

// dispatch carries out a call. It returns the file concerned, if that is simulated.
func (s *server) dispatch(c *call) (*file, int, error) {
	s.current = c
	fd := c.fd(0)
	switch c.number {
	case sysOpen:
		result, err := s.open(c, unix.AT_FDCWD, c.args[0], int(c.args[1]))
		return nil, result, err
	case unix.SYS_OPENAT:
		result, err := s.open(c, fd, c.args[1], int(c.args[2]))
		return nil, result, err
	case unix.SYS_SOCKET:
		result, err := s.openNetlink(c)
		return nil, result, err
	case unix.SYS_MMAP:
		fd = c.fd(4)
	}
	f := s.fileOf(c, fd)
	if f == nil && !s.steers(c) {
		return nil, 0, errNotOurs
	}
	p, err := s.processOf(c)
	if err != nil {
		return nil, 0, err
	}
	if f == nil {
		return nil, 0, s.sharing.steer(c, p)
	}
	if socket, ok := f.File.(*nldev.Socket); ok {
		if result, err := (netlinkCall{c, socket, space{int(c.thread), p}}).run(); !errors.Is(err, errNotOurs) {
			return f, result, err
		}
	}
	result, err := s.operate(c, f, space{int(c.thread), p})
	if errors.Is(err, unix.EAGAIN) && c.number != unix.SYS_IOCTL && c.flags(fd)&unix.O_NONBLOCK == 0 {
		err = errWouldBlock
	}
	return f, result, err
}

// steers reports whether a call may name an address on the machine's network.
func (s *server) steers(c *call) bool {
	switch c.number {
	case unix.SYS_CONNECT, unix.SYS_BIND, unix.SYS_SENDMSG, unix.SYS_SENDMMSG:
		return s.sharing != nil
	case unix.SYS_SENDTO:
		return s.sharing != nil && c.fd(5) != 0
	}
	return false
}

func (s *server) operate(c *call, f *file, caller space) (int, error) {
	from := kernel.Call{Process: &caller.process.Process, Memory: caller}
	buffer, length := memory.Address(c.args[1]), int(min(c.args[2], maxTransfer))
	switch c.number {
	case unix.SYS_IOCTL:
		from.Process.Memlock = memlock(caller.process.id)
		return 0, c.system.tracer.ioctl(f, from, uint32(c.args[1]), memory.Address(c.args[2]))
	case unix.SYS_READ:
		return c.system.tracer.read(f, from, buffer, length)
	case unix.SYS_WRITE:
		from.Process.Memlock = memlock(caller.process.id)
		return c.system.tracer.write(f, from, buffer, length)
	case unix.SYS_MMAP:
		return 0, f.mmap(c, from)
	case unix.SYS_FSTAT, unix.SYS_NEWFSTATAT, unix.SYS_STATX:
		return 0, f.stat(c, caller)
	case unix.SYS_DUP, unix.SYS_FCNTL:
		return duplicate(c, caller.process)
	case unix.SYS_READV, unix.SYS_WRITEV: // which must not reach the real file
		return 0, unix.EINVAL
	}
	return 0, unix.ENOTSOCK
}

func (s *server) open(c *call, dir int, address uint64, flags int) (int, error) {
	name, ok := space{thread: int(c.thread)}.readPath(memory.Address(address))
	n := c.system.nodes[path.Base(name)]
	if !ok || n == nil || flags&unix.O_PATH != 0 {
		return 0, errNotOurs
	}
	switch {
	case path.IsAbs(name):
		name = c.proc("root%s", name)
	case dir == unix.AT_FDCWD:
		name = c.proc("cwd/%s", name)
	default:
		name = c.proc("fd/%d/%s", dir, name)
	}
	if id, _ := inodeAt(name); id != n.inode {
		return 0, errNotOurs
	}
	p, err := s.processOf(c)
	if err != nil {
		return 0, err
	}
	s.release((*file).unlocked) // what the program has closed is free again
	opened, err := c.system.Kernel.Open(&p.Process, n.Path)
	if errors.Is(err, unix.EAGAIN) && flags&unix.O_NONBLOCK == 0 {
		return 0, errWouldBlock
	}
	c.system.tracer.opened(n, err)
	if err != nil {
		return 0, err
	}
	fd, err := s.install(c, opened, n, flags)
	if err != nil {
		opened.Release()
	}
	s.outdate(c.system) // issm changes the port's capabilities
	return fd, err
}

// mmap has the simulated kernel check the request, and Linux carry it out.
func (f *file) mmap(c *call, from kernel.Call) error {
	protection, flags, offset := c.args[2], c.args[3], c.args[5]
	mapping, err := f.Mmap(from, kernel.MapRequest{
		Offset:     offset,
		Length:     int(c.args[1]),
		Access:     host.Access(protection) & (host.Readable | host.Writable),
		Executable: protection&unix.PROT_EXEC != 0,
		Private:    flags&unix.MAP_SHARED == 0,
	})
	if err != nil {
		return err
	}
	if mapping.Doorbells != nil {
		f.doorbells[offset] = mapping.Doorbells
	}
	return errNotOurs
}

// stat makes an open node a character device, as libibverbs demands.
func (f *file) stat(c *call, caller space) error {
	if f.node == nil {
		return errNotOurs
	}
	if c.number != unix.SYS_FSTAT && c.args[1] != 0 {
		if name, ok := caller.readPath(memory.Address(c.args[1])); !ok || name != "" {
			return errNotOurs
		}
	}
	const mode = unix.S_IFCHR | nodePermissions
	n := f.node
	if c.number == unix.SYS_STATX {
		return store(caller, c.args[4], unix.Statx_t{
			Mask: unix.STATX_BASIC_STATS, Mode: mode, Nlink: 1, Blksize: memory.PageSize, Rdev_major: n.Major, Rdev_minor: n.Minor,
			Dev_major: unix.Major(n.inode.device), Dev_minor: unix.Minor(n.inode.device), Ino: n.inode.number,
		})
	}
	result := c.args[1]
	if c.number == unix.SYS_NEWFSTATAT {
		result = c.args[2]
	}
	return store(caller, result, unix.Stat_t{
		Mode: mode, Nlink: 1, Blksize: memory.PageSize, Rdev: unix.Mkdev(n.Major, n.Minor), Dev: n.inode.device, Ino: n.inode.number,
	})
}

// duplicate keeps the copy of a descriptor inside the window.
func duplicate(c *call, p *process) (int, error) {
	isFcntl := c.number == unix.SYS_FCNTL
	if isFcntl && c.fd(2) >= firstFD {
		return 0, errNotOurs
	}
	borrowed, err := p.borrow(c.fd(0))
	if err != nil {
		return 0, err
	}
	defer unix.Close(borrowed)
	return c.inject(borrowed, isFcntl && c.args[1] == unix.F_DUPFD_CLOEXEC)
}
