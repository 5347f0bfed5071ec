package mlx5ib

import (
	"flag"
	"fmt"
	"os"
	"runtime"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/doorbell-rdma/doorbell/sim/internal/kernel"
	"github.com/doorbell-rdma/doorbell/sim/internal/memory"
	"github.com/doorbell-rdma/doorbell/uverbs/host"
)

func init() {
	flag.Func("uverbs", "put the probes to the real mlx5_ib behind this `NODE`, as root; see hack/mlx5-checks", func(node string) error {
		linux = realKernel{node}
		return nil
	})
}

// realKernel is the kernel that the test itself runs on.
type realKernel struct{ node string }

func (realKernel) is61() bool {
	var name unix.Utsname
	return unix.Uname(&name) == nil && strings.HasPrefix(string(name.Release[:]), "6.1.")
}

func (r *rig) check(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (realKernel) mapArena(r *rig) {
	start, _, errno := unix.Syscall6(unix.SYS_MMAP, arenaBase, uintptr(len(r.arena)), unix.PROT_READ|unix.PROT_WRITE,
		unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_FIXED_NOREPLACE, ^uintptr(0), 0)
	r.check(errorOf(errno))
	base := *(*unsafe.Pointer)(unsafe.Pointer(&start)) // it is outside the Go heap
	r.arena = unsafe.Slice((*byte)(base), len(r.arena))
	r.t.Cleanup(func() { r.check(unix.MunmapPtr(base, uintptr(len(r.arena)))) })
	r.check(unix.Mprotect(r.at(r.readOnly, memory.PageSize), unix.PROT_READ))
}

func (k realKernel) open(r *rig) kernel.File {
	fd, err := unix.Open(k.node, unix.O_RDWR|unix.O_CLOEXEC, 0)
	r.check(err)
	r.t.Cleanup(func() { r.check(unix.Close(fd)) })
	return &realFile{rig: r, fd: fd}
}

func (realKernel) pinned(r *rig) (bytes uint64) {
	status, err := os.ReadFile("/proc/self/status")
	r.check(err)
	_, line, _ := strings.Cut(string(status), "VmPin:")
	_, err = fmt.Sscan(line, &bytes)
	r.check(err)
	return bytes << 10
}

type realFile struct {
	kernel.BaseFile
	rig *rig
	fd  int
}

// Ioctl makes the call with the limit and the capability that the simulated process has.
func (f *realFile) Ioctl(c kernel.Call, request uint32, arg memory.Address) error {
	runtime.LockOSThread() // capabilities are the thread's
	defer runtime.UnlockOSThread()
	header, sets := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, [2]unix.CapUserData{{Permitted: 1 << unix.CAP_NET_RAW}}
	if c.Process.NetRaw {
		sets[0].Effective = sets[0].Permitted
	}
	f.rig.check(unix.Capset(&header, &sets[0]))
	f.rig.check(unix.Setrlimit(unix.RLIMIT_MEMLOCK, &unix.Rlimit{Cur: c.Process.Memlock, Max: host.Unlimited}))
	_, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(f.fd), uintptr(request), uintptr(arg))
	return errorOf(errno)
}

func errorOf(errno unix.Errno) error {
	if errno == 0 {
		return nil
	}
	return errno
}
