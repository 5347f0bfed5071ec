//go:build amd64 || arm64

package bridge

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

// Go cannot run code between fork and exec, so this binary executes itself. The
// name that it is given says what it is to be.
const (
	// stageName is the step between Run and the program. Its arguments are CONTROL-FD PATH ARGV...
	stageName = "doorbell-sim-run-stage"
	// keeperName lacks the word "doorbell", so that the keeper outlives a pkill -f of that.
	keeperName = "sim-run-keeper"
	// remoteShell is what MPI launchers call in place of ssh.
	remoteShell = runDir + "/rsh"
)

// Initialisation runs locked to the main thread, so the thread that loads the
// filter is the one that executes the program.
func init() {
	switch {
	case len(os.Args) >= 4 && os.Args[0] == stageName:
		os.Exit(runStage(os.Args[1], os.Args[2], os.Args[3:]))
	case len(os.Args) == 1 && os.Args[0] == keeperName:
		os.Exit(runKeeper())
	case len(os.Args) >= 1 && os.Args[0] == remoteShell:
		os.Exit(runRemoteShell(os.Args[1:]))
	}
}

// start tells the stage to go on. The login node's namespaces come with it.
type start struct {
	ShareNetwork bool
	Each         []string // the hosts on which to run the program, unless it runs on the login node
}

// runStage becomes the program, or the launcher of its copies.
func runStage(controlFD, path string, argv []string) (status int) {
	// Without this the runtime clones new threads from this one, with its filter. The lock of initialisation does not stop that.
	runtime.LockOSThread()
	fd, _ := strconv.Atoi(controlFD)
	control, err := openChannel(fd)
	if err != nil {
		return 1
	}
	// The filter may stop a send of this thread, and nobody serves it yet.
	answer := func(value int, failure error, fds ...int) {
		sent := make(chan struct{})
		go func() {
			control.answer(value, failure, fds...)
			close(sent)
		}()
		<-sent
	}

	keeper, fds, err := prepare()
	answer(keeper, err, fds...)
	var next start
	namespaces, err := control.receive(&next)
	if err != nil {
		return 1
	}
	listener, err := enterLogin(namespaces, next.ShareNetwork)
	if err != nil {
		answer(0, err)
		return 1
	}
	answer(0, nil, listener)
	if next.Each != nil {
		_ = control.Close()
		return runEach(next.Each, path, argv, keeper)
	}
	answer(0, refused(stepExecute, syscall.Exec(path, argv, os.Environ())))
	return 1
}

// prepare makes the mounts that all hosts share and starts the keeper. It returns
// the keeper's process ID, a channel to it, and the run's directory.
func prepare() (keeper int, fds []int, err error) {
	var files unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &files); err != nil || files.Max < endFD {
		return 0, nil, refused(fmt.Sprintf("reserve descriptors %d to %d (ulimit -n is %d)", firstFD, endFD-1, files.Max), unix.EMFILE)
	}
	if _, err := os.Stat(controlSocket); err == nil { // as Linux would say later
		return 0, nil, refused(stepFilter, unix.EBUSY)
	}
	if err := coverDev(); err != nil {
		return 0, nil, err
	}
	dir, errDir := openDir(runDir)
	null, errNull := unix.Open(os.DevNull, unix.O_RDWR|unix.O_CLOEXEC, 0)
	ends, errEnds := socketPair()
	if err := errors.Join(errDir, errNull, errEnds); err != nil {
		return 0, nil, refused("open the keeper's files", err)
	}
	defer closeAll([]int{null, ends[1]})
	keeper, err = syscall.ForkExec("/proc/self/exe", []string{keeperName}, &syscall.ProcAttr{
		Env:   os.Environ(),
		Files: []uintptr{uintptr(null), uintptr(null), uintptr(null), keeperFD: uintptr(ends[1])},
		// As the program's child it would hold up the program's wait, and in its session it would get its signals.
		Sys: &syscall.SysProcAttr{Setsid: true, Cloneflags: unix.CLONE_PARENT | unix.CLONE_NEWNET},
	})
	return keeper, []int{ends[0], dir}, refused(stepHost, err)
}

func enterLogin(namespaces []int, shareNetwork bool) (listener int, err error) {
	defer closeAll(namespaces)
	dir, err := openWorkingDir()
	if err != nil {
		return 0, refused("open the working directory", err)
	}
	defer unix.Close(dir)
	name, _ := os.Getwd()
	entered := namespaces
	if shareNetwork {
		entered = namespaces[netNamespace+1:]
	}
	if err := enter(entered); err != nil {
		return 0, err
	}
	changeDir(name, dir)
	return confine(shareNetwork)
}

// enter moves the calling thread, which must be locked for good, into namespaces.
func enter(namespaces []int) error {
	err := unix.Unshare(unix.CLONE_FS)
	for _, fd := range namespaces {
		err = errors.Join(err, unix.Setns(fd, 0))
	}
	return refused("enter a host's namespaces", err)
}

func openWorkingDir() (int, error) {
	return unix.Open("/proc/self/cwd", unix.O_PATH|unix.O_CLOEXEC, 0)
}

// changeDir returns to a working directory, which entering a mount namespace
// leaves. The descriptor serves where the user may not walk the path. If that
// fails too, relative names led nowhere before, and must not lead below / now.
func changeDir(name string, fd int) {
	if unix.Chdir(name) != nil && unix.Fchdir(fd) != nil {
		_ = unix.Chdir(emptyDir)
	}
}

// confine keeps what the calling thread starts from inheriting its capabilities,
// and puts the thread under the filter.
func confine(shareNetwork bool) (listener int, err error) {
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var sets [2]unix.CapUserData
	err = unix.Capget(&header, &sets[0])
	sets[0].Inheritable, sets[1].Inheritable = 0, 0 // and with them the ambient set
	if err := errors.Join(err, unix.Capset(&header, &sets[0]), unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)); err != nil {
		return 0, refused("give up privileges", err)
	}
	listener, err = loadFilter(shareNetwork)
	return listener, refused(stepFilter, err)
}
