//go:build amd64 || arm64

package bridge

import (
	"encoding/binary"
	"testing"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// verdict runs the filter on a call. The interpreter loads big-endian words.
func verdict(t *testing.T, shareNetwork bool, arch, number uint32, args ...int) uint32 {
	t.Helper()
	var program []bpf.Instruction
	for _, f := range filter(shareNetwork) {
		program = append(program, bpf.RawInstruction{Op: f.Code, Jt: f.Jt, Jf: f.Jf, K: f.K}.Disassemble())
	}
	vm, err := bpf.NewVM(program)
	if err != nil {
		t.Fatal(err)
	}
	data := make([]byte, 64)
	binary.BigEndian.PutUint32(data[numberOffset:], number)
	binary.BigEndian.PutUint32(data[archOffset:], arch)
	for i, arg := range args {
		binary.BigEndian.PutUint32(data[argsOffset+8*i:], uint32(arg))
	}
	action, err := vm.Run(data)
	if err != nil {
		t.Fatal(err)
	}
	return uint32(action)
}

func TestFilterSelectsOnlyWhatMayBeADevice(t *testing.T) {
	const trap, allow = unix.SECCOMP_RET_USER_NOTIF, unix.SECCOMP_RET_ALLOW
	for _, tc := range []struct {
		name   string
		number uint32
		args   []int
		want   uint32
	}{
		{"open uverbs", unix.SYS_OPENAT, []int{unix.AT_FDCWD, 1, unix.O_RDWR | unix.O_CLOEXEC}, trap},
		{"open issm", unix.SYS_OPENAT, []int{unix.AT_FDCWD, 1, unix.O_NONBLOCK}, trap},
		{"open to read", unix.SYS_OPENAT, []int{unix.AT_FDCWD, 1, unix.O_CLOEXEC}, allow},
		{"create", unix.SYS_OPENAT, []int{unix.AT_FDCWD, 1, unix.O_WRONLY | unix.O_CREAT}, allow},
		{"opendir", unix.SYS_OPENAT, []int{unix.AT_FDCWD, 1, unix.O_NONBLOCK | unix.O_DIRECTORY}, allow},
		{"verbs ioctl on any descriptor", unix.SYS_IOCTL, []int{5, 0xc0181b01}, trap},
		{"terminal ioctl", unix.SYS_IOCTL, []int{firstFD, unix.TCGETS}, allow},
		{"read below the window", unix.SYS_READ, []int{firstFD - 1}, allow},
		{"read at its start", unix.SYS_READ, []int{firstFD}, trap},
		{"write at its end", unix.SYS_WRITE, []int{endFD - 1}, trap},
		{"write above it", unix.SYS_WRITE, []int{endFD}, allow},
		{"stat by path", unix.SYS_NEWFSTATAT, []int{unix.AT_FDCWD}, allow},
		{"map a device", unix.SYS_MMAP, []int{0, 4096, 0, unix.MAP_SHARED, firstFD}, trap},
		{"map memory", unix.SYS_MMAP, []int{0, 4096, 0, unix.MAP_ANONYMOUS, firstFD}, allow},
		{"duplicate", unix.SYS_FCNTL, []int{firstFD, unix.F_DUPFD_CLOEXEC}, trap},
		{"set flags", unix.SYS_FCNTL, []int{firstFD, unix.F_SETFL}, allow},
		{"RDMA netlink", unix.SYS_SOCKET, []int{unix.AF_NETLINK, unix.SOCK_RAW, unix.NETLINK_RDMA}, trap},
		{"receive on it", unix.SYS_RECVMSG, []int{endFD - 1}, trap},
		{"receive on another socket", unix.SYS_RECVMSG, []int{5}, allow},
		{"route netlink", unix.SYS_SOCKET, []int{unix.AF_NETLINK, unix.SOCK_RAW, unix.NETLINK_ROUTE}, allow},
	} {
		if got := verdict(t, false, auditArch, tc.number, tc.args...); got != tc.want {
			t.Errorf("%s: action %#x, want %#x", tc.name, got, tc.want)
		}
		if got := verdict(t, false, unix.AUDIT_ARCH_I386, tc.number, tc.args...); got != allow {
			t.Errorf("%s with another architecture's numbers: action %#x", tc.name, got)
		}
	}
}

func TestFilterStopsAddressesOnlyOnASharedNetwork(t *testing.T) {
	for name, call := range map[string][]int{
		"connect": {unix.SYS_CONNECT, 3}, "bind": {unix.SYS_BIND, 3}, "sendto": {unix.SYS_SENDTO, 3, 1, 1, 0, 1, 16},
		"sendmsg": {unix.SYS_SENDMSG, 3}, "sendmmsg": {unix.SYS_SENDMMSG, 3}, "io_uring": {unix.SYS_IO_URING_SETUP},
	} {
		for _, shared := range []bool{false, true} {
			if action := verdict(t, shared, auditArch, uint32(call[0]), call[1:]...); (action != unix.SECCOMP_RET_ALLOW) != shared {
				t.Errorf("%s, shared %v: action %#x", name, shared, action)
			}
		}
	}
	if action := verdict(t, true, auditArch, unix.SYS_SENDTO, 3, 1, 1); action != unix.SECCOMP_RET_ALLOW {
		t.Errorf("a send with no address: action %#x", action)
	}
}

func TestNoCallOfAnotherABIReachesASharedNetwork(t *testing.T) {
	const connect32 = 362
	if action := verdict(t, true, unix.AUDIT_ARCH_I386, connect32, 3); action != unix.SECCOMP_RET_KILL_PROCESS {
		t.Errorf("a 32-bit connect: action %#x", action)
	}
	if action := verdict(t, true, auditArch, x32Call|unix.SYS_CONNECT, 3); action != unix.SECCOMP_RET_ERRNO|uint32(unix.ENOSYS) {
		t.Errorf("an x32 connect: action %#x", action)
	}
}
