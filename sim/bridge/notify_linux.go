//go:build amd64 || arm64

package bridge

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

// notification mirrors struct seccomp_notif in linux/seccomp.h.
type notification struct {
	id     uint64
	thread int32
	_      uint32
	number int32
	_      uint32 // the architecture, which the filter has checked
	_      uint64
	args   [6]uint64
}

// response mirrors struct seccomp_notif_resp.
type response struct {
	id    uint64
	value int64
	errno int32
	flags uint32
}

// injection mirrors struct seccomp_notif_addfd.
type injection struct {
	id                             uint64
	flags, source, target, fdFlags uint32
}

// errRestart is Linux's ERESTARTSYS. On the way out of the call, the delivery
// of a signal turns it into EINTR or a restart, as the handler asked.
const errRestart = unix.Errno(512)

// errNotOurs has the real kernel carry out the call.
var errNotOurs = errors.New("left to Linux")

// call is a system call whose thread waits for the answer.
type call struct {
	notification
	listener int
	system   *system  // on which the caller runs
	stat     *os.File // the thread's, kept while the call is parked: an idle run does little but read it
}

func listenerIoctl[T any](listener int, request uintptr, arg *T) error {
	for {
		switch _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(listener), request, uintptr(unsafe.Pointer(arg))); errno {
		case 0:
			return nil
		case unix.EINTR:
		default:
			return errno
		}
	}
}

// receive takes the next call. It fails if the caller was interrupted meanwhile.
func receive(l listener) (*call, error) {
	c := &call{listener: l.fd, system: l.system}
	return c, listenerIoctl(l.fd, unix.SECCOMP_IOCTL_NOTIF_RECV, &c.notification)
}

// answer ends the call.
func (c *call) answer(value int, err error) {
	c.forget()
	r := response{id: c.id}
	switch errno := unix.EIO; {
	case err == nil:
		r.value = int64(value)
	case errors.Is(err, errNotOurs):
		r.flags = unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE
	default:
		errors.As(err, &errno)
		r.errno = -int32(errno)
	}
	_ = listenerIoctl(c.listener, unix.SECCOMP_IOCTL_NOTIF_SEND, &r) // fails only if the caller was killed
}

// abandoned reports whether the caller was killed, which ends the call too.
func (c *call) abandoned() bool {
	if listenerIoctl(c.listener, unix.SECCOMP_IOCTL_NOTIF_ID_VALID, &c.id) == nil {
		return false
	}
	c.forget()
	return true
}

func (c *call) forget() { _ = c.stat.Close() } // which may be nil

// signalled reports whether a signal waits for the call to end. The thread
// sleeps interruptibly until Linux picks it for a signal, and killably (state D)
// from then on. The pending sets would not say which thread was picked.
func (c *call) signalled() bool {
	if c.stat == nil {
		c.stat, _ = os.Open(c.proc("task/%d/stat", c.thread))
	}
	stat := make([]byte, 64) // the ID, a name of up to 15 bytes, and the state
	_, _ = c.stat.ReadAt(stat, 0)
	return bytes.HasPrefix(stat[bytes.LastIndexByte(stat, ')')+1:], []byte(" D"))
}

// inject gives the caller a copy of a descriptor, with the highest free number
// of the window. Linux hands out the lowest, so the two do not meet.
func (c *call) inject(source int, closeOnExec bool) (int, error) {
	for fd := endFD - 1; fd >= firstFD; fd-- {
		if !errors.Is(unix.Lstat(c.proc("fd/%d", fd), new(unix.Stat_t)), unix.ENOENT) {
			continue
		}
		err := c.injectAt(source, fd, closeOnExec)
		if errors.Is(err, unix.EBADF) && c.widenFileLimit() {
			err = c.injectAt(source, fd, closeOnExec)
		}
		if errors.Is(err, unix.EBADF) { // the caller has lowered its hard limit
			break
		}
		return fd, err
	}
	return 0, unix.EMFILE
}

// injectAt gives the caller a copy of a descriptor, in place of whatever has that number.
func (c *call) injectAt(source, number int, closeOnExec bool) error {
	request := injection{id: c.id, flags: unix.SECCOMP_ADDFD_FLAG_SETFD, source: uint32(source), target: uint32(number)}
	if closeOnExec {
		request.fdFlags = unix.O_CLOEXEC
	}
	return listenerIoctl(c.listener, unix.SECCOMP_IOCTL_NOTIF_ADDFD, &request)
}

// widenFileLimit lifts a soft RLIMIT_NOFILE that keeps the window from the caller.
func (c *call) widenFileLimit() bool {
	var limit unix.Rlimit
	if unix.Prlimit(int(c.thread), unix.RLIMIT_NOFILE, nil, &limit) != nil || limit.Cur >= endFD {
		return false
	}
	limit.Cur = endFD
	return unix.Prlimit(int(c.thread), unix.RLIMIT_NOFILE, &limit, nil) == nil
}

// fd returns an argument that is a descriptor.
func (c *call) fd(arg int) int { return int(int32(c.args[arg])) }

// proc returns a path in the caller's folder of /proc.
func (c *call) proc(format string, args ...any) string {
	return fmt.Sprintf("/proc/%d/", c.thread) + fmt.Sprintf(format, args...)
}

// flags returns the O_ flags of one of the caller's descriptors.
func (c *call) flags(fd int) int {
	info, _ := os.ReadFile(c.proc("fdinfo/%d", fd))
	return int(procField(info, "flags", 8))
}

// procField returns the number in a "name: value" line, or zero.
func procField(text []byte, name string, base int) uint64 {
	_, rest, _ := strings.Cut(string(text), "\n"+name+":")
	value, _, _ := strings.Cut(rest, "\n")
	n, _ := strconv.ParseUint(strings.TrimSpace(value), base, 64)
	return n
}
