//go:build amd64 || arm64

package bridge

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

// stageName is the name by which this binary is the step between Run and the
// program. Go cannot run code between fork and exec, so it executes itself in
// the new namespaces, with the arguments CONTROL-FD PATH ARGV...
const stageName = "doorbell-sim-run-stage"

// Initialisation runs locked to the main thread, so the thread that loads the
// filter is the one that executes the program.
func init() {
	if len(os.Args) < 4 || os.Args[0] != stageName {
		return
	}
	control, err := strconv.Atoi(os.Args[1])
	if err != nil {
		return
	}
	_ = unix.Sendmsg(control, stage(control, os.Args[2], os.Args[3:]).encode(), nil, nil, 0) // or Run is gone
	os.Exit(1)
}

// stage prepares the namespaces and becomes the program, or says why it cannot.
func stage(control int, path string, argv []string) *stepError {
	unix.CloseOnExec(control)
	var files unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &files); err != nil || files.Max < endFD {
		return refused(fmt.Sprintf("reserve descriptors %d to %d (ulimit -n is %d)", firstFD, endFD-1, files.Max), unix.EMFILE)
	}
	if err := coverDirectories(); err != nil {
		return err
	}
	nodes, errNodes := unix.Open(nodeDir, unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	classes, errClasses := unix.Open(classDir, unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err := errors.Join(errNodes, errClasses); err != nil {
		return refused("open the private /dev and /sys/class", err)
	}
	if err := errors.Join(dropCapabilities(), unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)); err != nil {
		return refused("give up privileges", err)
	}
	listener, err := loadFilter()
	if err != nil {
		return refused(stepFilter, err)
	}
	if err := unix.Sendmsg(control, []byte{0}, unix.UnixRights(listener, nodes, classes), nil, 0); err != nil {
		return refused("hand over the seccomp listener", err)
	}
	// The answer comes when the devices are there.
	if n, _, _, _, err := unix.Recvmsg(control, make([]byte, 1), nil, 0); n != 1 {
		return refused("wait for the simulator", err)
	}
	return refused(stepExecute, syscall.Exec(path, argv, os.Environ()))
}

// dropCapabilities keeps the program from inheriting the right to mount.
func dropCapabilities() error {
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var sets [2]unix.CapUserData
	if err := unix.Capget(&header, &sets[0]); err != nil {
		return err
	}
	sets[0].Inheritable, sets[1].Inheritable = 0, 0 // and with them the ambient set
	return unix.Capset(&header, &sets[0])
}
