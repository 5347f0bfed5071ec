//go:build amd64 || arm64

package bridge

import (
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A filter cannot see what a descriptor stands for. Simulated files therefore
// get numbers from this window, which select(2) can still handle, and calls on
// other descriptors run at full speed.
const (
	firstFD = 768
	endFD   = 1024
)

// rdmaIoctlType is the type byte of every uverbs and umad ioctl.
const rdmaIoctlType = 0x1b

// x32Call marks the number of a call of the x32 ABI (__X32_SYSCALL_BIT in asm/unistd.h).
const x32Call = 0x40000000

// Offsets in struct seccomp_data. An argument's low half comes first.
const (
	numberOffset = 0
	archOffset   = 4
	argsOffset   = 16
)

// condition compares one word of a call, after masking, with a value.
type condition struct {
	offset, mask, value uint32
	differs             bool
}

func argIs(arg, mask, value uint32) condition {
	return condition{offset: argsOffset + 8*arg, mask: mask, value: value}
}

func argHasAny(arg, bits uint32) condition {
	return condition{offset: argsOffset + 8*arg, mask: bits, differs: true}
}

func inWindow(arg uint32) condition { return argIs(arg, ^uint32(endFD-firstFD-1), firstFD) }

// rule is [when] for one call of this architecture.
func rule(action, call uint32, conditions ...condition) []unix.SockFilter {
	const all = ^uint32(0)
	return when(action, slices.Insert(conditions, 0,
		condition{offset: numberOffset, mask: all, value: call},
		condition{offset: archOffset, mask: all, value: auditArch})...)
}

// when returns the instructions that end with action if a call meets every
// condition, and otherwise go on to the next rule.
func when(action uint32, conditions ...condition) []unix.SockFilter {
	const perCondition = 3
	var code []unix.SockFilter
	for i, c := range conditions {
		test := unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: c.value}
		test.Jf = uint8((len(conditions)-1-i)*perCondition + 1)
		if c.differs {
			test.Jt, test.Jf = test.Jf, 0
		}
		code = append(code,
			unix.SockFilter{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: c.offset},
			unix.SockFilter{Code: unix.BPF_ALU | unix.BPF_AND | unix.BPF_K, K: c.mask},
			test)
	}
	return append(code, unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: action})
}

// filter selects the calls that may concern a simulated device and, if the
// machine's network is shared, those that name a network address.
func filter(shareNetwork bool) []unix.SockFilter {
	const trap, all = unix.SECCOMP_RET_USER_NOTIF, ^uint32(0)
	// Libraries open a device for writing, except that OpenSM opens issm
	// read-only and non-blocking.
	open := func(call, flags uint32) []unix.SockFilter {
		return rule(trap, call, argIs(flags, unix.O_CREAT|unix.O_DIRECTORY, 0), argHasAny(flags, unix.O_ACCMODE|unix.O_NONBLOCK))
	}
	code := slices.Concat(
		open(unix.SYS_OPENAT, 2),
		open(sysOpen, 1),
		rule(trap, unix.SYS_IOCTL, argIs(1, 0xff00, rdmaIoctlType<<8)),
		rule(trap, unix.SYS_MMAP, inWindow(4), argIs(3, unix.MAP_ANONYMOUS, 0)),
		rule(trap, unix.SYS_FCNTL, inWindow(0), argIs(1, all, unix.F_DUPFD)),
		rule(trap, unix.SYS_FCNTL, inWindow(0), argIs(1, all, unix.F_DUPFD_CLOEXEC)),
		rule(trap, unix.SYS_SOCKET, argIs(0, all, unix.AF_NETLINK), argIs(2, all, unix.NETLINK_RDMA)),
	)
	for _, call := range append([]uint32{
		unix.SYS_READ, unix.SYS_WRITE, unix.SYS_READV, unix.SYS_WRITEV,
		unix.SYS_FSTAT, unix.SYS_NEWFSTATAT, unix.SYS_STATX, unix.SYS_DUP,
	}, socketCalls...) {
		code = append(code, rule(trap, call, inWindow(0))...)
	}
	if shareNetwork {
		code = slices.Concat(code,
			rule(trap, unix.SYS_CONNECT), rule(trap, unix.SYS_BIND), rule(trap, unix.SYS_SENDMSG), rule(trap, unix.SYS_SENDMMSG),
			rule(trap, unix.SYS_SENDTO, argHasAny(5, all)),
			// A ring's requests pass no filter.
			rule(unix.SECCOMP_RET_ERRNO|uint32(unix.ENOSYS), unix.SYS_IO_URING_SETUP),
			// A 32-bit program numbers its calls differently, so its addresses would go unchecked.
			when(unix.SECCOMP_RET_KILL_PROCESS, condition{offset: archOffset, mask: all, value: auditArch, differs: true}),
			when(unix.SECCOMP_RET_ERRNO|uint32(unix.ENOSYS), condition{offset: numberOffset, mask: x32Call, differs: true}))
	}
	return append(code, unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW})
}

// loadFilter puts the calling thread under the filter, and returns the
// descriptor on which its calls arrive.
func loadFilter(shareNetwork bool) (int, error) {
	// Without WAIT_KILLABLE_RECV a signal restarts a call that has been carried
	// out already, and the answer lands in a stack frame that is gone.
	const flags = unix.SECCOMP_FILTER_FLAG_NEW_LISTENER | unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV
	code := filter(shareNetwork)
	program := unix.SockFprog{Len: uint16(len(code)), Filter: &code[0]}
	fd, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, flags, uintptr(unsafe.Pointer(&program)))
	if errno != 0 {
		return 0, errno
	}
	return int(fd), nil
}
