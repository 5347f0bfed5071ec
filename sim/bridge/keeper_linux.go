//go:build amd64 || arm64

package bridge

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/doorbell-rdma/doorbell/sim/internal/hostnet"
)

// keeperFD is the keeper's end of its channel to Run.
const keeperFD = 3

// loginRank stands for the login node, where a host's rank is wanted.
const loginRank = -1

// The namespaces that make a host, in the order in which they are kept and sent.
var namespaceKinds = [...]string{netNamespace: "net", "uts", "ipc", "mnt"}

const netNamespace = 0

// plan is the first thing that the keeper hears.
type plan struct {
	ShareNetwork bool
	Addresses    []netip.Prefix // of all hosts
}

// order is a request to the keeper.
type order struct {
	Task task
	Rank int

	Name       string              // for taskBoot
	Interfaces []hostnet.Interface // likewise
	State      hostnet.State       // for taskConnect
	Socket     [3]int              // for taskSocket: the arguments of socket(2)
}

type task uint8

const (
	taskBoot    task = iota // create a host; its /dev/infiniband, /sys and namespaces come back
	taskConnect             // change its links
	taskJob                 // serve a client, whose channel comes along, on the host; a listener comes back
	taskSocket              // make a socket in the host's network
)

// keeper is the process that does for Run what takes capabilities in the run's
// user namespace, which a Go program cannot join. It holds the hosts' namespaces,
// starts programs in them, and kills the whole run if Run's process dies.
type keeper struct {
	plan
	router     *hostnet.Router
	namespaces map[int][]int // by rank
}

func runKeeper() (status int) {
	closeAll(inheritedFDs(keeperFD + 1))
	run, errRun := ownMembers()
	control, err := openChannel(keeperFD)
	if err != nil || errRun != nil {
		return 1
	}
	defer run.killAll()

	k := &keeper{namespaces: map[int][]int{}}
	if _, err := control.receive(&k.plan); err != nil {
		return 1
	}
	k.router, err = hostnet.NewRouter(k.Addresses)
	control.answer(0, refused(stepNetwork, err))
	for {
		var o order
		given, err := control.receive(&o)
		if err != nil {
			return 0
		}
		fds, err := k.obey(o, given)
		control.answer(0, err, fds...)
	}
}

func (k *keeper) obey(o order, given []int) ([]int, error) {
	switch o.Task {
	case taskBoot:
		return k.boot(o)
	case taskConnect:
		return nil, refused(stepNetwork, k.router.Connect(o.Rank, o.State))
	case taskJob:
		return k.startJob(k.namespaces[o.Rank], given[0])
	default:
		return onOwnThread(func() ([]int, error) {
			if err := enter(k.namespaces[o.Rank][:netNamespace+1]); err != nil {
				return nil, err
			}
			fd, err := unix.Socket(o.Socket[0], o.Socket[1]|unix.SOCK_CLOEXEC, o.Socket[2])
			if err != nil {
				return nil, refused("create a socket", err)
			}
			return []int{fd}, nil
		})
	}
}

// onOwnThread calls f on a thread that ends afterwards, with all that f did to it.
func onOwnThread(f func() ([]int, error)) (fds []int, err error) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread()
		fds, err = f()
	}()
	<-done
	return fds, err
}

func (k *keeper) boot(o order) ([]int, error) {
	isLogin := o.Rank == loginRank
	fds, err := onOwnThread(func() ([]int, error) { return createHost(o.Name, isLogin, isLogin && k.ShareNetwork) })
	if err != nil {
		return nil, err
	}
	dirs, namespaces := fds[:2:2], fds[2:]
	k.namespaces[o.Rank] = namespaces
	if !isLogin {
		return dirs, refused(stepNetwork, k.router.Attach(o.Rank, namespaces[netNamespace], o.Interfaces))
	}
	for _, fd := range namespaces { // for the stage; the answer closes what it sends
		copied, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
		if err != nil {
			return dirs, refused(stepHost, err)
		}
		dirs = append(dirs, copied)
	}
	return dirs, refused(stepNetwork, k.router.AttachLogin(namespaces[netNamespace]))
}

// createHost moves the calling thread to new namespaces. It returns their
// /dev/infiniband and /sys, and then the namespaces.
func createHost(name string, isLogin, realInterfaces bool) (fds []int, err error) {
	const longestName = 64 // Linux's HOST_NAME_MAX
	flags := unix.CLONE_FS | unix.CLONE_NEWNS | unix.CLONE_NEWNET | unix.CLONE_NEWUTS
	if !isLogin {
		flags |= unix.CLONE_NEWIPC
	}
	if err := unix.Unshare(flags); err != nil {
		return nil, refused(stepHost, err)
	}
	if err := unix.Sethostname([]byte(name[:min(len(name), longestName)])); err != nil {
		return nil, refused("set the host's name", err)
	}
	if err := mountHost(name, isLogin, realInterfaces); err != nil {
		return nil, err
	}
	paths := []string{nodeDir, sysDir}
	for _, kind := range namespaceKinds {
		if kind != "ipc" || !isLogin { // which keeps the machine's
			paths = append(paths, "/proc/thread-self/ns/"+kind)
		}
	}
	for _, path := range paths {
		fd, errOpen := unix.Open(path, unix.O_CLOEXEC, 0)
		fds, err = append(fds, fd), errors.Join(err, errOpen)
	}
	if err != nil {
		closeAll(fds)
		return nil, refused(fmt.Sprint("open the namespaces of ", name), err)
	}
	return fds, nil
}

// inheritedFDs returns the descriptors from first on that this process was given.
func inheritedFDs(first int) (fds []int) {
	entries, _ := os.ReadDir("/proc/self/fd")
	for _, entry := range entries {
		var fd int
		_, _ = fmt.Sscan(entry.Name(), &fd) // every name is a number
		if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); err == nil && flags&unix.FD_CLOEXEC == 0 && fd >= first {
			fds = append(fds, fd)
		}
	}
	return fds
}
