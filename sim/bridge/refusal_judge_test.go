//go:build judge && linux

package bridge_test

import (
	"os/exec"
	"runtime"
	"strings"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/doorbell-rdma/doorbell/sim/simtest"
)

// forbid makes a system call fail for the calling thread and its children, as
// a container's seccomp profile does.
func forbid(call uint32) {
	code := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS},
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: call, Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ERRNO | uint32(unix.EPERM)},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW},
	}
	program := &unix.SockFprog{Len: uint16(len(code)), Filter: &code[0]}
	check(unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
	if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, uintptr(unsafe.Pointer(program))); errno != 0 {
		panic(errno)
	}
}

func TestJudgeForbiddenCallNamesItsStep(t *testing.T) {
	for call, want := range map[uint32]string{
		unix.SYS_MOUNT:            "make the mount namespace private: operation not permitted (see ",
		unix.SYS_OPEN_TREE:        "bind /dev: operation not permitted",
		unix.SYS_SECCOMP:          "load a seccomp filter with a listener: operation not permitted (see the container's seccomp profile)",
		unix.SYS_PROCESS_VM_READV: "reach the program's memory: operation not permitted (see ",
	} {
		cmd, host, ended := exec.Command("true"), simtest.New(t).Host(0), make(chan error)
		go func() {
			runtime.LockOSThread() // for good, so that the thread ends and its filter with it
			forbid(call)
			ended <- run(t, cmd, host)
		}()
		err := <-ended
		if expect(t, want, err, unix.EPERM); err == nil || !strings.HasPrefix(err.Error(), want) || cmd.ProcessState == nil {
			t.Errorf("Run = %v, with the child in state %v; want %q", err, cmd.ProcessState, want)
		}
	}
}
